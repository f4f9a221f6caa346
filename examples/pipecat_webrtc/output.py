"""The end of the pipeline: sound, pictures and messages to the client."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import numpy as np
from loguru import logger
from PIL import Image
from pipecat.frames.frames import (
    CancelFrame,
    EndFrame,
    Frame,
    InterruptionFrame,
    OutputAudioRawFrame,
    OutputImageRawFrame,
    OutputTransportMessageFrame,
    OutputTransportMessageUrgentFrame,
    StartFrame,
)
from pipecat.processors.frame_processor import FrameDirection, FrameProcessor
from pipecat.transports.base_output import BaseOutputTransport
from pipecat.transports.base_transport import TransportParams

from trio_rtc import aio

from .call import Call

# Pipecat takes sound as heard once it is written, so a write returns only when this little is left
# to play. With less, a busy loop would leave gaps.
LEAD_TIME = 0.06
TAIL_TIME = 0.3  # for the last sound to cross the network and the client's jitter buffer


class Output(BaseOutputTransport):
    def __init__(
        self,
        call: Call,
        params: TransportParams,
        joined: Callable[[FrameProcessor], None],
        left: Callable[[FrameProcessor], Awaitable[None]],
        name: str | None,
    ) -> None:
        super().__init__(params, name=name)
        self._call, self._options, self._joined, self._left = call, params, joined, left
        self._voice: aio.media.AudioEncoder | None = None
        self._video: aio.media.VideoEncoder | None = None
        self._uninterruptible_until = 0.0

    async def start(self, frame: StartFrame) -> None:
        await super().start(frame)
        self._joined(self)
        with suppress(aio.ClosedError):  # The client may already have gone.
            await self._open_encoders()
        await self.set_transport_ready(frame)

    async def stop(self, frame: EndFrame) -> None:
        await super().stop(frame)
        if self._voice and self._call.is_under_way:
            with suppress(aio.ClosedError):
                await self._voice.wait_played()
                await asyncio.sleep(TAIL_TIME)
        await self._finish()

    async def cancel(self, frame: CancelFrame) -> None:
        await super().cancel(frame)
        await self._finish()

    async def cleanup(self) -> None:
        await super().cleanup()  # type: ignore[no-untyped-call]
        await self._finish()

    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        await super().process_frame(frame, direction)
        if isinstance(frame, InterruptionFrame) and self._voice and not self._must_finish():
            self._voice.clear()

    async def send_message(
        self, frame: OutputTransportMessageFrame | OutputTransportMessageUrgentFrame
    ) -> None:
        try:
            self._call.send_app_message(frame.message)
        except (TypeError, ValueError) as error:  # It would end the task that also plays sound.
            await self.push_error(f"a message can't be sent as JSON: {error}", exception=error)

    async def write_audio_frame(self, frame: OutputAudioRawFrame) -> bool:
        # A greeting is kept for a client that is still connecting, within Pipecat's patience.
        with suppress(TimeoutError):
            async with asyncio.timeout(self._options.audio_out_write_timeout_secs / 2):
                await self._call.wait_connected()
        voice = self._voice  # It plays on through an outage, so the bot keeps its pace.
        if voice is None or not self._call.is_under_way:
            if self._options.audio_out_mixer:  # A mixer writes as fast as it is let.
                await asyncio.sleep(frame.num_frames / frame.sample_rate)
            return False
        try:
            await voice.send_pcm(
                frame.audio, sample_rate=frame.sample_rate, channels=frame.num_channels
            )
        except aio.ClosedError:
            return False
        if not frame.interruptible:
            self._uninterruptible_until = self.get_event_loop().time() + voice.queued_time
        # The encoder has no event for this level. Short steps notice an interruption.
        while (excess := voice.queued_time - LEAD_TIME) > 0:  # noqa: ASYNC110
            await asyncio.sleep(min(max(excess, 0.01), LEAD_TIME))
        return True

    async def write_video_frame(self, frame: OutputImageRawFrame) -> bool:
        if self._video is None or not self._call.is_connected():
            return False
        mode = frame.format or self._options.video_out_color_format
        width, height = frame.size
        try:
            if mode == "RGB":
                picture = np.frombuffer(frame.image, np.uint8).reshape(height, width, 3)
            else:
                picture = np.asarray(Image.frombytes(mode, frame.size, frame.image).convert("RGB"))
            await self._video.send(picture)
        except ValueError as error:
            logger.error("{} can't send {}: {}", self, frame, error)
            return False
        except aio.ClosedError:
            return False
        return True

    def _must_finish(self) -> bool:
        return self.get_event_loop().time() < self._uninterruptible_until

    async def _open_encoders(self) -> None:
        options, senders = self._options, self._call.senders
        if options.audio_out_enabled and "audio" in senders and not self._voice:
            self._voice = await aio.media.open_audio_encoder(
                senders["audio"],
                channels=2 if options.audio_out_channels == 2 else 1,
                bitrate=options.audio_out_bitrate,
                dtx=not options.audio_out_auto_silence,
            )
        if options.video_out_enabled and "video" in senders and not self._video:
            self._video = await aio.media.open_video_encoder(senders["video"])

    async def _finish(self) -> None:
        if voice := self._voice:
            voice.clear()
            await voice.aclose()
        if video := self._video:
            await video.aclose()
        self._voice = self._video = None
        await self._left(self)
