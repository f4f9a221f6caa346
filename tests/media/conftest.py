"""Media links on the virtual network. Codec work is done in line, so virtual time can't skip it."""

from contextlib import asynccontextmanager

import attrs
import pytest
import trio
import trio.testing

import trio_rtc
from trio_rtc.testing import connect, open_virtual_network

from ..lab.peers import Pair, open_pair


@attrs.define
class Link:
    """Audio and video from ``pair.a`` to ``pair.b``."""

    net: object
    pair: Pair
    audio: trio_rtc.RtpSender
    video: trio_rtc.RtpSender
    audio_track: trio_rtc.RemoteTrack = None
    video_track: trio_rtc.RemoteTrack = None

    async def connect(self):
        await connect(self.pair.a, self.pair.b)
        self.audio_track = await self.pair.b.accept_track()
        self.video_track = await self.pair.b.accept_track()

    async def hang_up(self):
        await trio.sleep(0.5)
        await self.pair.a.aclose()


def _run_in_virtual_time(function, *, clock, **options):
    return trio.run(function, clock=trio.testing.MockClock(autojump_threshold=0), **options)


def pytest_itemcollected(item):
    # pytest-trio uses a clock only if the test itself names it, not if a fixture does.
    if "open_link" in getattr(item, "fixturenames", ()):
        item.add_marker(pytest.mark.trio(run=_run_in_virtual_time))


async def run_in_line(function, *args, **_):
    await trio.lowlevel.checkpoint()
    for _ in range(8):  # other tasks get turns, as they would beside a thread
        await trio.lowlevel.cancel_shielded_checkpoint()
    return function(*args)


@pytest.fixture
def no_threads(monkeypatch):
    monkeypatch.setattr(trio.to_thread, "run_sync", run_in_line)


@pytest.fixture
def open_link(no_threads):
    @asynccontextmanager
    async def open_link(*names, connected=True):
        """``names`` such as "opus" and "VP8" are the only codecs to negotiate."""
        codecs = [
            codec
            for codec in trio_rtc.DEFAULT_CODECS
            if not names or codec.mime_type.partition("/")[2] in names
        ]
        async with open_virtual_network() as net, open_pair(net, codecs=codecs) as pair:
            link = Link(net, pair, pair.a.add_track("audio"), pair.a.add_track("video"))
            if connected:
                await link.connect()
            yield link

    return open_link


def collect(nursery, channel):
    """A list that a task fills from the channel."""
    items = []

    async def run():
        async for item in channel:
            items.append(item)

    nursery.start_soon(run)
    return items


async def each(items):
    for item in items:
        yield item


async def send_in_decoding_order(frames, sender):
    """Send video at 25 frames a second, with the timestamps that it has."""
    for frame in frames:
        sender.send_frame(frame)
        await trio.sleep(0.04)
