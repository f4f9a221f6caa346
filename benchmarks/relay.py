"""A UDP relay between a sender and a receiver, which delays or drops each datagram as told."""

import heapq
import itertools
import select
import socket
import sys
import time
from collections.abc import Callable
from typing import TypeAlias

_BUFFER_SIZE = 4 << 20

# Given a datagram, and whether it is from the sender: its delay in seconds, or None to drop it.
Fate: TypeAlias = Callable[[bytes, bool], float | None]


class Relay:
    """It is told the receiver's port, and learns the sender's from what arrives."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._near = socket.socket(type=socket.SOCK_DGRAM)
        self._far = socket.socket(type=socket.SOCK_DGRAM)
        for each in (self._near, self._far):
            each.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_SIZE)
            each.bind((address, 0))
        self.port_for_sender: int = self._near.getsockname()[1]
        self.port_for_receiver: int = self._far.getsockname()[1]
        self._sender: tuple[str, int] | None = None
        self._order = itertools.count()
        self._due: list[tuple[float, int, socket.socket, bytes, tuple[str, int]]] = []

    def forward(self, receiver_port: int, fate: Fate) -> None:
        """Relay until the next command or the end of input. What is on its way then is kept."""
        due, receiver = self._due, (self._address, receiver_port)
        while True:
            timeout = max(0.0, due[0][0] - time.monotonic()) if due else None
            ready = select.select([self._near, self._far, sys.stdin], [], [], timeout)[0]
            if sys.stdin in ready:
                return
            for each in ready:
                (data, source), now = each.recvfrom(2048), time.monotonic()
                if from_sender := each is self._near:
                    self._sender = source
                way_out, to = (self._far, receiver) if from_sender else (self._near, self._sender)
                if to is not None and (delay := fate(data, from_sender)) is not None:
                    heapq.heappush(due, (now + delay, next(self._order), way_out, data, to))
            while due and due[0][0] <= time.monotonic():
                _, _, way_out, data, to = heapq.heappop(due)
                way_out.sendto(data, to)

    def close(self) -> None:
        self._near.close()
        self._far.close()
