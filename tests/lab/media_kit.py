"""Made-up media, and peers that are ready to carry it."""

import random
from contextlib import asynccontextmanager

import attrs
import trio

from trio_rtc import Codec, EncodedFrame, RtpPacket
from trio_rtc.testing import connect

from .peers import open_pair

VP8 = Codec("video/VP8", 90000)
VP9 = Codec("video/VP9", 90000)
PCMU = Codec("audio/PCMU", 8000)
FRAME_TIME = 1 / 30


def vp8_frame(number, size=3000, *, keyframe=None):
    """Frame 0 is a keyframe. Only the header is real (RFC 6386 9.1)."""
    keyframe = number == 0 if keyframe is None else keyframe
    header = bytes.fromhex("1000009d012a8002e001" if keyframe else "110000")
    data = header + random.Random(number).randbytes(size - len(header))
    return EncodedFrame(data=data, timestamp=number * 3000, keyframe=keyframe)


def packet(number, **fields):
    defaults = {"payload": b"\x00" + number.to_bytes(4), "timestamp": number * 960}
    return RtpPacket(sequence_number=number % 2**16, **defaults | fields)


@attrs.define
class Flow:
    """One stream, from ``a``'s sender to ``b``'s track."""

    a: object
    b: object
    host_a: object
    host_b: object
    sender: object
    track: object

    @property
    def outbound(self):
        return self.a.get_stats().outbound_rtp[0]

    @property
    def inbound(self):
        return self.b.get_stats().inbound_rtp[0]


@asynccontextmanager
async def open_flow(net, kind="video", **options):
    async with open_pair(net, **options) as pair:
        sender = pair.a.add_track(kind, stream_ids=["camera"])
        await connect(pair.a, pair.b)
        await sender.wait_ready()
        yield Flow(pair.a, pair.b, pair.host_a, pair.host_b, sender, await pair.b.accept_track())


async def play(sender, frames):
    for frame in frames:
        sender.send_frame(frame)
        await trio.sleep(FRAME_TIME)


async def drain(channel, quiet=1.0):
    """All that comes until nothing has for a while."""
    items = []
    with trio.move_on_after(quiet) as scope:
        async for item in channel:
            items.append(item)
            scope.deadline = trio.current_time() + quiet
    return items


async def returns(function, seconds=1.0):
    with trio.move_on_after(seconds) as scope:
        await function()
    return not scope.cancelled_caught
