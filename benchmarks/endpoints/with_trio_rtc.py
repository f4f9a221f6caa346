"""The trio_rtc endpoint: the public API, on default settings unless a workload says otherwise."""

import argparse
import itertools
import json
import os
import sys
import time

import trio

import trio_rtc
from trio_rtc._runtime.net.real import without_offload

from . import ECHO, vp8_keyframe

VIDEO_CLOCK_RATE = 90000


class Endpoint:
    def __init__(self, nursery, options):
        self._nursery, self._options = nursery, options
        self._connections, self._channels, self._senders = [], [], []
        self._messages = self._bytes = 0

    async def offer(self, media=False, channels=1):
        pc = await self._open()
        if media:
            self._senders.append(pc.add_transceiver("video", direction="sendonly").sender)
        self._channels += (pc.create_data_channel("bench") for _ in range(channels))
        return await self._describe(pc)

    async def answer(self, sdp, forward=False):
        """With `forward`, its video goes out on every connection that offered media."""
        pc = await self._open()
        pc.set_remote_description(trio_rtc.SessionDescription("offer", sdp))
        self._nursery.start_soon(self._accept_channels, pc)
        if pc.transceivers:
            self._nursery.start_soon(self._forward if forward else self._read_frames, pc)
        return await self._describe(pc)

    async def accept(self, sdp):
        self._connections[-1].set_remote_description(trio_rtc.SessionDescription("answer", sdp))
        await self.ping(1, 1)

    async def flood(self, size):
        async def run(channel, message):
            while True:
                await channel.send(message)

        self._nursery.start_soon(run, self._channels[-1], b"D" * size)

    async def ping(self, size, count, burst=1):
        rtts, message, channel = [], b"P" * size, self._channels[-1]
        for _ in range(count):
            start = time.perf_counter()
            for _ in range(burst - 1):
                await channel.send(b"D" * size)
            await channel.send(message)
            await channel.receive()
            rtts.append(time.perf_counter() - start)
        return {"rtts": rtts}

    async def circulate(self, size, in_flight):
        """Keep that many echoes going, on all channels of all connections in turn."""

        async def run(message):
            for channel in turns:
                await channel.send(message)
                await channel.receive()
                self._messages += 1

        turns = itertools.cycle(self._channels)
        for _ in range(in_flight):
            self._nursery.start_soon(run, b"P" * size)

    async def play(self, fps, packets):
        async def run(sender, data):
            await sender.wait_ready()
            start = trio.current_time()
            for index in itertools.count():
                await trio.sleep_until(start + index / fps)
                timestamp = index * VIDEO_CLOCK_RATE // fps
                sender.send_frame(trio_rtc.EncodedFrame(data=data, timestamp=timestamp))

        self._nursery.start_soon(run, self._senders[-1], vp8_keyframe(packets))

    async def count(self):
        receivers = (pc for pc in self._connections if pc.transceivers)
        rtp = sum(stream.packets for pc in receivers for stream in pc.get_stats().inbound_rtp)
        now = time.monotonic()
        return {"time": now, "messages": self._messages, "bytes": self._bytes, "rtp": rtp}

    async def _open(self):
        return await self._nursery.start(self._hold_connection)

    async def _hold_connection(self, task_status):
        async with trio_rtc.open_peer_connection(**self._options) as pc:
            self._connections.append(pc)
            task_status.started(pc)
            await trio.sleep_forever()

    async def _describe(self, pc):
        pc.set_local_description()
        return {"sdp": (await pc.wait_gathering_complete()).sdp}

    async def _accept_channels(self, pc):
        while True:
            self._nursery.start_soon(self._serve, await pc.accept_data_channel())

    async def _serve(self, channel):
        async for message in channel:
            if message[0] == ECHO:
                await channel.send(message)
            else:
                self._messages += 1
                self._bytes += len(message)

    async def _read_frames(self, pc):
        async for _ in (await pc.accept_track()).frames:
            pass

    async def _forward(self, pc):
        async for packet in (await pc.accept_track()).packets:
            for sender in self._senders:
                sender.send_rtp(packet)


async def main(options):
    stdin = trio.lowlevel.FdStream(os.dup(sys.stdin.fileno()))
    async with trio.open_nursery() as nursery:
        endpoint, pending = Endpoint(nursery, options), b""
        print("{}", flush=True)
        async for data in stdin:
            *lines, pending = (pending + data).split(b"\n")
            for fields in map(json.loads, lines):
                reply = await getattr(endpoint, fields.pop("op"))(**fields)
                print(json.dumps(reply or {}), flush=True)
        nursery.cancel_scope.cancel()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--no-offload", action="store_true")
    parser.add_argument("--limits", type=json.loads, default={})
    arguments = parser.parse_args()
    network = without_offload() if arguments.no_offload else None
    trio.run(main, {"limits": trio_rtc.Limits(**arguments.limits), "network": network})
