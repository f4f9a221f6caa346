"""The far ends of the calls, which can be switched on and off."""

import random
import time
from collections import Counter
from functools import partial

import trio

import trio_rtc

from .server import STAMP, until_failure

FRAME_RATE, SOUND_RATE, BITRATE = 30, 50, 2_500_000
_CODECS = [trio_rtc.Codec("video/VP8", 90_000), trio_rtc.Codec("audio/opus", 48_000, channels=2)]
_KEYFRAME, _OTHER_FRAME = bytes.fromhex("1000009d012a8002e001"), bytes.fromhex("110000")
_SOUND = b"\xfc".ljust(72, b"\0")
_MESSAGE = bytes(16_384)


class Callers:
    """The first ``active`` calls send media. The data channels send while ``flooding``."""

    def __init__(self, server, stack, nursery, adaptive):
        self.active = self.calls = 0
        self.flooding = False
        self.counts = Counter()
        self.channels = []
        self._server, self._stack, self._nursery, self._adaptive = server, stack, nursery, adaptive

    async def ask(self, op, **fields):
        return await trio.to_thread.run_sync(partial(self._server.call, op, **fields))

    async def add_call(self):
        pc = await self._open()
        sound, video = pc.add_track("audio"), pc.add_track("video")
        video.set_bitrate_range(0, BITRATE)
        await self._connect(pc)
        self._start(self._speak, sound, self.calls)
        self._start(self._film, video, self.calls)
        self.calls += 1

    async def add_upload(self):
        pc = await self._open()
        self.channels.append(channel := pc.create_data_channel("upload"))
        await self._connect(pc)
        self._start(self._upload, channel)

    def _start(self, *task):
        self._nursery.start_soon(until_failure, *task)

    async def _open(self):
        limits = trio_rtc.Limits(send_buffer_size=262_144)
        opening = trio_rtc.open_peer_connection(
            codecs=_CODECS, pacing=self._adaptive, limits=limits
        )
        return await self._stack.enter_async_context(opening)

    async def _connect(self, pc):
        pc.set_local_description()
        answer = await self.ask("answer", sdp=(await pc.wait_gathering_complete()).sdp)
        pc.set_remote_description(trio_rtc.SessionDescription("answer", answer["sdp"]))
        await pc.wait_connected()
        self._start(self._watch, pc)

    async def _watch(self, pc):
        async for state in pc.watch_state():
            self.counts[state.connection_state] += 1

    async def _tick(self, due, rate, number):
        """Wait for a call's next frame, and return the time after it."""
        while number >= self.active:
            await trio.sleep(0.2)
            due = trio.current_time() + random.random() / rate
        await trio.sleep_until(due)
        return max(due + 1 / rate, trio.current_time() - 0.1)

    async def _speak(self, sender, number):
        due = trio.current_time()
        while True:
            due = await self._tick(due, SOUND_RATE, number)
            data = _SOUND + STAMP.pack(time.monotonic())
            sender.send_frame(trio_rtc.EncodedFrame(data=data, timestamp=round(due * 50) * 960))
            self.counts["audio"] += 1

    async def _film(self, sender, number):
        async def take_requests():
            nonlocal header
            while True:
                await sender.wait_keyframe_request()
                header = _KEYFRAME

        header, due = _KEYFRAME, trio.current_time()
        self._start(take_requests)
        while True:
            due = await self._tick(due, FRAME_RATE, number)
            bitrate = min(BITRATE, (self._adaptive and sender.estimated_bitrate) or BITRATE)
            data = header.ljust(bitrate // 8 // FRAME_RATE, b"\0") + STAMP.pack(time.monotonic())
            sender.send_frame(trio_rtc.EncodedFrame(data=data, timestamp=round(due * 90_000)))
            header = _OTHER_FRAME
            self.counts["video"] += 1
            self.counts["bits"] += 8 * len(data)

    async def _upload(self, channel):
        while True:
            if self.flooding:
                await channel.send(_MESSAGE)
            else:
                await trio.sleep(1)
