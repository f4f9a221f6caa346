"""Video calls over a changing virtual link, and what their viewer sees.

The source is an ideal encoder. It makes each frame as large as the estimate allows, and a keyframe
when the viewer asks. Times are seconds from the start of the run.
"""

import itertools
import math
import statistics
import struct
from contextlib import AsyncExitStack

import attrs
import trio

from trio_rtc import EncodedFrame, open_peer_connection
from trio_rtc.testing import connect, open_virtual_network

from . import hooks
from .scheduling import seeded_scheduling

M = 1_000_000
FRAME_RATE = 30
FREEZE = 0.2  # a longer gap between pictures
_KEY, _DELTA = bytes.fromhex("1000009d012a8002e001"), bytes.fromhex("11000000000000000000")


def link(bitrate, round_trip=0.05, **rest):
    return {"bits_per_second": bitrate, "delay": round_trip / 2, **rest}


@attrs.define
class Video:
    """One source, and its record. A ``fixed`` bitrate ignores the estimate, as a camera does."""

    cap: float = 50 * M
    fixed: float | None = None
    key_every: int = 0
    key_size: float = 4  # in frames
    begin: float = 0.0
    bitrate_range: dict = attrs.Factory(dict)
    connection: int = 0  # Videos with the same number share a connection.
    sender: object = None
    shown: list = attrs.Factory(list)  # when it was sent, its delay, and its bytes
    estimates: list = attrs.Factory(list)
    keyframes: int = 0

    def bitrate(self, start, end):
        return 8 * sum(size for sent, _, size in self.shown if start <= sent < end) / (end - start)

    def delay(self, start, end):
        """The 95th percentile."""
        delays = [delay for sent, delay, _ in self.shown if start <= sent < end]
        return statistics.quantiles(delays, n=20)[-1] if len(delays) > 1 else math.inf

    def frozen(self, start, end):
        times = [start, *(s + d for s, d, _ in self.shown if start <= s + d < end), end]
        return sum(b - a for a, b in itertools.pairwise(times) if b - a > FREEZE)

    def reaches(self, bitrate, after=0.0):
        """How long the estimate took to get there."""
        times = (time for time, estimate in self.estimates if time >= after and estimate >= bitrate)
        return next(times, math.inf) - after

    def estimate(self, at):
        return next(estimate for time, estimate in self.estimates if time >= at)

    async def send(self, start):
        async def watch():
            while True:
                await self.sender.wait_keyframe_request()
                wanted.add(True)

        wanted = {True}
        async with trio.open_nursery() as nursery:
            nursery.start_soon(watch)
            for number in range(round(self.begin * FRAME_RATE), 1000 * FRAME_RATE):
                await trio.sleep_until(start + (time := number / FRAME_RATE))
                estimate = self.sender.estimated_bitrate or 300_000
                self.estimates.append((time, estimate))
                key = bool(wanted or (self.key_every and number % self.key_every == 0))
                wanted.clear()
                self.keyframes += key
                size = (self.fixed or min(self.cap, 0.93 * estimate)) / 8 / FRAME_RATE
                data = (_KEY if key else _DELTA) + struct.pack("!d", time)
                data += bytes(int(size * (self.key_size if key else 1)))
                self.sender.send_frame(EncodedFrame(data=data, timestamp=number * 3000))

    async def view(self, track, start):
        broken = True
        async for frame in track.frames:
            broken = (broken or frame.follows_gap) and not frame.keyframe
            if not broken:
                (sent,) = struct.unpack_from("!d", frame.data, len(_KEY))
                self.shown.append((sent, trio.current_time() - start - sent, len(frame.data)))


@attrs.define
class Run:
    start: float
    queue: hooks.QueueLog
    connections: list
    uploaded: list = attrs.Factory(list)  # when each message came, and its bytes
    competing_bytes: int = 0

    def upload_bitrate(self, start, end):
        return 8 * sum(size for time, size in self.uploaded if start <= time < end) / (end - start)

    def queue_delay(self, start, end):
        """The 95th percentile of the bottleneck's delay."""
        waits = self.queue.waits(self.start + start, self.start + end)
        return statistics.quantiles(waits, n=20)[-1]


async def _upload(channel):
    while True:
        await channel.send(bytes(16384))


async def _download(connection, run):
    async for message in await connection.accept_data_channel():
        run.uploaded.append((trio.current_time() - run.start, len(message)))


async def run_calls(links, seconds, *videos, upload=None, seed=1, beside=None, **options):
    """Send the videos from one host, whose link has each of ``links`` from that time on.

    ``upload`` is the priority of a channel that sends all it can. ``beside`` is a task that gets
    the network and the run. The other options are the senders' connections'.
    """
    async with open_virtual_network(seed=seed) as net, AsyncExitStack() as stack:
        stack.enter_context(seeded_scheduling(seed))
        near, far, pairs = net.add_host(), net.add_host(), []
        # On a narrow link, the random sizes of signatures would make each run different.
        net.set_link(near, delay=links[0]["delay"])
        for number in range(1 + max(video.connection for video in videos)):
            ours = await stack.enter_async_context(open_peer_connection(network=near, **options))
            theirs = await stack.enter_async_context(open_peer_connection(network=far))
            for video in videos:
                if video.connection == number:
                    video.sender = ours.add_track("video")
                    video.sender.set_bitrate_range(**video.bitrate_range)
            if upload and not pairs:
                channel = ours.create_data_channel("file", priority=upload)
            await connect(ours, theirs)
            pairs.append((ours, theirs))
        net.set_link(near, **links[0])
        run = Run(start := trio.current_time(), hooks.watch_queue(near), [a for a, _ in pairs])
        async with trio.open_nursery() as nursery:
            for video in videos:
                nursery.start_soon(video.send, start)
                nursery.start_soon(
                    video.view, await pairs[video.connection][1].accept_track(), start
                )
            if upload:
                nursery.start_soon(_upload, channel)
                nursery.start_soon(_download, pairs[0][1], run)
            if beside:
                nursery.start_soon(beside, net, run)
            for time in sorted(links)[1:]:
                await trio.sleep_until(start + time)
                net.set_link(near, **links[time])
            await trio.sleep_until(start + seconds)
            nursery.cancel_scope.cancel()
        run.competing_bytes = hooks.competing_bytes(near)
        for pair in pairs:
            for connection in pair:
                connection.close()
    return run
