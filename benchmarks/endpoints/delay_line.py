"""A UDP relay that delays and loses datagrams, for kernels without netem.

It is driven like an endpoint. Each peer is given a stand-in port in place of the other's own.
"""

import collections
import json
import random
import select
import socket
import sys
import time

SO_RCVBUFFORCE = 33  # asm-generic/socket.h
BUFFER_SIZE = 16 << 20
BATCH = 64


class DelayLine:
    def __init__(self, address, delay):
        self._address, self._delay = address, delay
        self._loss, self._random = 0.0, random.Random()
        self._partner, self._real_port = {}, {}
        self._queue = collections.deque()

    def open(self, offerer_port):
        """Bind both stand-ins now, so that no early connectivity check is lost."""
        as_offerer, self._as_answerer = self._bind(), self._bind()
        self._partner |= {as_offerer: self._as_answerer, self._as_answerer: as_offerer}
        self._real_port[as_offerer] = offerer_port
        return {"port": as_offerer.getsockname()[1]}

    def complete(self, answerer_port):
        self._real_port[self._as_answerer] = answerer_port
        return {"port": self._as_answerer.getsockname()[1]}

    def lose(self, fraction):
        self._loss = fraction
        return {}

    def run(self):
        print("{}", flush=True)
        while True:
            timeout = self._send_due()
            for source in select.select([sys.stdin, *self._partner], [], [], timeout)[0]:
                if source is not sys.stdin:
                    self._drain(source)
                elif line := sys.stdin.readline():
                    fields = json.loads(line)
                    print(json.dumps(getattr(self, fields.pop("op"))(**fields)), flush=True)
                else:
                    return

    def _bind(self):
        sock = socket.socket(type=socket.SOCK_DGRAM)
        try:
            sock.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, BUFFER_SIZE)
        except PermissionError:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, BUFFER_SIZE)
        sock.bind((self._address, 0))
        return sock

    def _drain(self, sock):
        for _ in range(BATCH):
            try:
                data = sock.recv(2048, socket.MSG_DONTWAIT)
            except BlockingIOError:
                return
            if self._random.random() >= self._loss:
                self._queue.append((time.monotonic() + self._delay, sock, data))

    def _send_due(self):
        """Returns the time until the next datagram is due, or None."""
        now = time.monotonic()
        while self._queue and self._queue[0][0] <= now:
            _, sock, data = self._queue.popleft()
            self._partner[sock].sendto(data, (self._address, self._real_port[sock]))
        return max(0, self._queue[0][0] - time.monotonic()) if self._queue else None


if __name__ == "__main__":
    DelayLine(sys.argv[1], float(sys.argv[2])).run()
