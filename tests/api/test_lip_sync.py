"""Sound and pictures that were captured together stay together, however late either is sent."""

import itertools
import math
from contextlib import asynccontextmanager

import attrs
import pytest
import trio

from trio_rtc import EncodedFrame
from trio_rtc.testing import connect

from ..lab.media_kit import vp8_frame
from ..lab.peers import open_pair

STEP = 0.1
SOUND = b"\xf8\xff\xfe"


@asynccontextmanager
async def open_hop(net):
    """Yields the senders and the tracks, each as audio and then video."""
    async with open_pair(net) as pair:
        senders = [pair.a.add_track(kind, stream_ids=["s"]) for kind in ("audio", "video")]
        await connect(pair.a, pair.b)
        await senders[0].wait_ready()
        yield senders, [await pair.b.accept_track() for _ in senders]


async def publish(audio, video, lag, *, dated=True):
    """Sound and a picture are captured every `STEP`, and the picture is sent ``lag`` later."""
    start = trio.current_time()

    async def send(sender, lag, frame_for):
        for number in itertools.count():
            await trio.sleep_until(start + number * STEP + lag)
            captured_at = start + number * STEP if dated else None
            sender.send_frame(attrs.evolve(frame_for(number), captured_at=captured_at))

    def sound(number):
        return EncodedFrame(data=SOUND + number.to_bytes(2), timestamp=number * 4800)

    def picture(number):
        data = vp8_frame(0, 100).data + number.to_bytes(2)
        return EncodedFrame(data=data, timestamp=number * 9000)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(send, audio, 0, sound)
        nursery.start_soon(send, video, lag, picture)


async def forward(track, sender, unit, delay=0.0):
    send = sender.send_rtp if unit == "packets" else sender.send_frame
    async for item in getattr(track, unit):
        await trio.sleep_until(item.received_at + delay)
        send(item)


async def skew(tracks, number=50):
    """How much later than its sound a picture is dated: by the reports, and by ``captured_at``."""
    dates = []
    for track in tracks:
        async for frame in track.frames:
            if frame.data.endswith(number.to_bytes(2)):
                dates.append((track.wall_clock_time(frame.timestamp), frame.captured_at))
                break
    return [picture - sound for sound, picture in zip(*dates, strict=True)]


@pytest.mark.parametrize("unit", ["packets", "frames"])
@pytest.mark.parametrize(("lag", "delay"), [(0.3, 0), (0, 0.3), (1.5, 0.2)])
async def test_two_forwarders_keep_the_publishers_timing(net, unit, lag, delay):
    async with (
        open_hop(net) as first,
        open_hop(net) as second,
        open_hop(net) as third,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(publish, *first[0], lag)
        for (_, tracks), (senders, _) in (first, second), (second, third):
            nursery.start_soon(forward, tracks[0], senders[0], unit)
            nursery.start_soon(forward, tracks[1], senders[1], unit, delay)
        assert await skew(third[1]) == pytest.approx([0, 0], abs=0.002)
        nursery.cancel_scope.cancel()


async def test_a_frame_with_no_date_counts_as_captured_when_it_is_sent(net):
    async with open_hop(net) as (senders, tracks), trio.open_nursery() as nursery:
        nursery.start_soon(lambda: publish(*senders, 0.3, dated=False))
        assert await skew(tracks) == pytest.approx([0.3, 0.3], abs=0.002)
        nursery.cancel_scope.cancel()


@pytest.mark.parametrize("captured_at", [-1e6, 1e18, math.inf, math.nan])
async def test_a_date_that_is_far_from_now_is_ignored(net, captured_at):
    async with open_hop(net) as ((sender, _), (track, _)):
        for number in range(3):
            sent_at = trio.current_time()
            frame = EncodedFrame(data=SOUND, timestamp=48000 * number, captured_at=captured_at)
            sender.send_frame(frame)
            frame = await track.frames.receive()
            assert (frame.captured_at is None) == (number == 0)
            await trio.sleep_until(sent_at + 1)
    assert frame.captured_at == pytest.approx(frame.received_at, abs=0.002)
