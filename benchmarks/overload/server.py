"""The process under load. It reads everything, and counts what is still of use."""

import os
import struct
import sys
import time
from collections import Counter
from contextlib import AsyncExitStack

import trio

import trio_rtc

from ..commands import read_command, reply

STAMP = struct.Struct("d")  # at the end of each frame: when it was sent, on the system's clock
_FRESH = 0.5


def _is_fresh(frame):
    return time.monotonic() - STAMP.unpack(frame.data[-STAMP.size :])[0] < _FRESH


class Server:
    def __init__(self):
        self.counts = Counter()
        self.blocking = 0.0
        self.connections = []

    async def read_track(self, pc):
        track, decodable = await pc.accept_track(), False
        async for frame in track.frames:
            decodable = frame.keyframe or (decodable and not frame.follows_gap)
            self.counts[track.kind] += _is_fresh(frame) and (decodable or track.kind == "audio")
            if self.blocking and track.kind == "video":
                time.sleep(self.blocking)  # noqa: ASYNC251

    async def read_channel(self, pc):
        async for message in await pc.accept_data_channel():
            self.counts["bytes"] += len(message)

    async def watch(self, pc):
        await pc.wait_connected()
        async for state in pc.watch_state():
            self.counts[state.connection_state] += 1

    def totals(self):
        streams = [each for pc in self.connections for each in pc.get_stats().inbound_rtp]
        return {
            "dropped": sum(each.packets_dropped for each in streams)
            + sum(pc.get_stats().ice.packets_dropped for pc in self.connections),
            "nacks": sum(each.nack_count for each in streams),
            "keyframe requests": sum(each.pli_count for each in streams),
        }


async def until_failure(function, *arguments):
    try:
        await function(*arguments)
    except trio_rtc.RtcError:
        pass  # `watch` counts it


async def serve(use_mux):
    server = Server()
    async with AsyncExitStack() as stack:
        mux = await stack.enter_async_context(trio_rtc.open_udp_mux(0)) if use_mux else None
        nursery = await stack.enter_async_context(trio.open_nursery())
        reply()
        while command := await trio.to_thread.run_sync(read_command):
            server.blocking = command.get("blocking", server.blocking)
            if command["op"] == "answer":
                opening = trio_rtc.open_peer_connection(ice_options=trio_rtc.IceOptions(mux=mux))
                server.connections.append(pc := await stack.enter_async_context(opening))
                pc.set_remote_description(trio_rtc.SessionDescription("offer", command["sdp"]))
                pc.set_local_description()
                readers = [server.read_track] * len(pc.transceivers) or [server.read_channel]
                for task in server.watch, *readers:
                    nursery.start_soon(until_failure, task, pc)
                reply(sdp=(await pc.wait_gathering_complete()).sdp)
            else:
                totals = server.totals() if command["op"] == "totals" else {}
                reply(time=time.monotonic(), **server.counts, **totals)


if __name__ == "__main__":
    os.nice(int(sys.argv[1]))
    trio.run(serve, "--no-mux" not in sys.argv)
