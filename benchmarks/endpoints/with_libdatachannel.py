"""The libdatachannel endpoint, through libdatachannel-py. Callbacks run on its own threads."""

import json
import os
import queue
import sys
import threading
import time

from libdatachannel import Configuration, Description, PeerConnection

from . import ECHO, HIGH_WATER, LOW_WATER


class Endpoint:
    def __init__(self):
        self._kept, self._messages, self._bytes = [], 0, 0

    def offer(self):
        self._open()
        self._channel = self._pc.create_data_channel("bench")
        self._kept.append(self._channel)
        self._opened, self._echoes = threading.Event(), queue.SimpleQueue()
        self._channel.on_open(self._opened.set)
        self._channel.on_message(self._echoes.put)
        return self._describe()

    def answer(self, sdp):
        self._open()
        self._pc.on_data_channel(self._serve)
        self._pc.set_remote_description(Description(sdp, "offer"))
        return self._describe()

    def accept(self, sdp):
        self._pc.set_remote_description(Description(sdp, "answer"))
        self._opened.wait()
        self.ping(1, 1)

    def flood(self, size):
        def run(channel, message):
            low = threading.Event()
            channel.set_buffered_amount_low_threshold(LOW_WATER)
            channel.on_buffered_amount_low(low.set)
            while True:
                if not channel.send(message) and channel.buffered_amount() > HIGH_WATER:
                    low.wait()
                    low.clear()

        threading.Thread(target=run, args=(self._channel, b"D" * size), daemon=True).start()

    def ping(self, size, count):
        rtts, message = [], b"P" * size
        for _ in range(count):
            start = time.perf_counter()
            self._channel.send(message)
            self._echoes.get()
            rtts.append(time.perf_counter() - start)
        return {"rtts": rtts}

    def count(self):
        now = time.monotonic()
        return {"time": now, "messages": self._messages, "bytes": self._bytes, "rtp": 0}

    def _open(self):
        configuration = Configuration()
        configuration.ice_servers = []
        self._pc = PeerConnection(configuration)
        self._kept.append(self._pc)
        gathered = self._gathered = threading.Event()
        self._pc.on_gathering_state_change(
            lambda state: state == PeerConnection.GatheringState.Complete and gathered.set()
        )

    def _describe(self):
        self._gathered.wait()
        return {"sdp": str(self._pc.local_description())}

    def _serve(self, channel):
        def on_message(message):
            if message[0] == ECHO:
                channel.send(message)
            else:
                self._messages += 1
                self._bytes += len(message)

        self._kept.append(channel)
        channel.on_message(on_message)


if __name__ == "__main__":
    endpoint = Endpoint()
    print("{}", flush=True)
    for line in sys.stdin:
        fields = json.loads(line)
        print(json.dumps(getattr(endpoint, fields.pop("op"))(**fields) or {}), flush=True)
    os._exit(0)  # the library's threads would otherwise call into a finalizing interpreter
