"""Puts one relay under one load, and takes its figures."""

import os
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager, closing
from functools import partial
from pathlib import Path

import trio

import trio_rtc
from tests.stacks.janus_server import open_janus

from ..endpoints import PAYLOAD_SIZE, vp8_keyframe
from ..rig import REPOSITORY, Process, cpu_time
from .audience import LightViewer

FRAME_RATE = 30
_VP8 = [trio_rtc.Codec("video/VP8", 90_000)]
_WARM_UP = 6  # seconds, or twice the window's length if that is less
_CORES = sorted(os.sched_getaffinity(0))


@asynccontextmanager
async def _open_ours(*options, tree=REPOSITORY):
    async def join(pc):
        if not pc.transceivers:
            pc.add_transceiver("video", direction="recvonly")
        pc.set_local_description()
        answer = relay.call("answer", sdp=(await pc.wait_gathering_complete()).sdp)["sdp"]
        pc.set_remote_description(trio_rtc.SessionDescription("answer", answer))

    with closing(Process("relay", *options, tree=tree, package=__package__)) as relay:
        relay.wait_ready()
        yield join, relay.cpu


@asynccontextmanager
async def _open_janus():
    async def join(pc):
        handle, room = await attach("videoroom"), {"room": 1}
        if pc.transceivers:
            await handle.ask({"request": "create"} | room)
            await handle.ask({"request": "join", "ptype": "publisher", "id": 1} | room)
            await handle.offer(pc, request="publish")
            await handle.event("media")
        else:
            asking = {"request": "join", "ptype": "subscriber", "streams": [{"feed": 1}]}
            await handle.answer(pc, asking | room, request="start")

    with tempfile.TemporaryDirectory() as folder:
        async with open_janus(Path(folder)) as attach:
            yield join, partial(cpu_time, attach.pid)


RELAYS = {
    "trio_rtc": _open_ours,
    "trio_rtc-no-gso": partial(_open_ours, "--no-offload"),
    "janus": _open_janus,
}


async def _film(sender, packets):
    keyframe = vp8_keyframe(packets)[: packets * (PAYLOAD_SIZE - 20)]
    other, start = bytes.fromhex("110000").ljust(len(keyframe), b"\0"), trio.current_time()
    for index in range(FRAME_RATE * 3600):
        await trio.sleep_until(start + index / FRAME_RATE)
        data, timestamp = other if index % FRAME_RATE else keyframe, index * 90_000 // FRAME_RATE
        sender.send_frame(trio_rtc.EncodedFrame(data=data, timestamp=timestamp))


class WholeViewer:
    """One that decrypts and reads its packets."""

    network, received = None, 0

    async def watch(self):
        async for packet in (await self.pc.accept_track()).packets:
            self.received += bool(packet.payload)


async def measure(open_relay, count, packets, seconds, whole):
    viewers = [WholeViewer() if index < whole else LightViewer() for index in range(count)]

    def sample():
        return trio.current_time(), cpu(), sum(viewer.received for viewer in viewers)

    async def open_connection(network=None):
        opening = trio_rtc.open_peer_connection(codecs=_VP8, network=network)
        return await stack.enter_async_context(opening)

    os.sched_setaffinity(0, {_CORES[-1]})  # which the relay inherits
    async with open_relay() as (join, cpu), trio.open_nursery() as nursery:
        os.sched_setaffinity(0, {_CORES[0]})
        async with AsyncExitStack() as stack:
            publisher = await open_connection()
            nursery.start_soon(_film, publisher.add_track("video"), packets)
            await join(publisher)
            for viewer in viewers:
                viewer.pc = await open_connection(viewer.network)
                await join(viewer.pc)
                await viewer.pc.wait_connected()
                if isinstance(viewer, WholeViewer):
                    nursery.start_soon(viewer.watch)
            await trio.sleep(min(_WARM_UP, 2 * seconds))
            before = sample()
            await trio.sleep(seconds)
            elapsed, used, received = (new - old for old, new in zip(before, sample(), strict=True))
            nursery.cancel_scope.cancel()
    return {
        "us_per_packet": 1e6 * used / max(received, 1),
        "core": used / elapsed,
        "delivered": received / (elapsed * FRAME_RATE * packets * count),
    }
