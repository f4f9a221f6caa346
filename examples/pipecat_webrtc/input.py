"""The start of the pipeline: the client's microphone, camera and screen."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

import av
from pipecat.frames.frames import (
    CancelFrame,
    EndFrame,
    Frame,
    InputAudioRawFrame,
    StartFrame,
    UserImageRawFrame,
    UserImageRequestFrame,
)
from pipecat.pipeline.capabilities import BotCapabilities
from pipecat.processors.frame_processor import FrameDirection, FrameProcessor
from pipecat.transports.base_input import BaseInputTransport
from pipecat.transports.base_transport import TransportParams

from trio_rtc import aio

from .call import CAMERA, MICROPHONE, SCREEN, Call

MAX_REQUESTS = 32  # for pictures of one source, unanswered


@dataclass
class _Demand:
    """Which pictures of a source the pipeline wants."""

    framerate: int | None = 0  # None is all of them, and 0 only those that are requested.
    requests: deque[UserImageRequestFrame] = field(default_factory=deque)
    due: float = 0.0

    def takes_one_at(self, now: float) -> bool:
        if self.framerate is None or self.requests:
            return True
        if not self.framerate or now < self.due:
            return False
        # Keep to a grid, with room for jitter, but don't make up for a pause.
        self.due = max(self.due, now - 0.5 / self.framerate) + 1 / self.framerate
        return True


class Input(BaseInputTransport):
    def __init__(
        self,
        call: Call,
        params: TransportParams,
        joined: Callable[[FrameProcessor], None],
        left: Callable[[FrameProcessor], Awaitable[None]],
        name: str | None,
    ) -> None:
        # The base class would warn that it can't serve the sources, which is our job.
        super().__init__(params.model_copy(update={"video_in_sources": {}}), name=name)
        self._call, self._options, self._joined, self._left = call, params, joined, left
        self._demands = {CAMERA: _Demand(), SCREEN: _Demand()}
        self._reading: asyncio.Task[None] | None = None
        self._track_status = asyncio.Event()
        call.messages.on_track_status = self._track_status.set
        for source, wish in params.video_in_sources.items():
            self.capture(source, 0 if wish.on_request_only else wish.framerate)

    @property
    def capabilities(self) -> BotCapabilities:
        options = self._options
        unknown = options.video_in_enabled and not options.video_in_sources
        return BotCapabilities(
            audio_in=options.audio_in_enabled,
            video_in=options.video_in_enabled,
            screen_in=None if unknown else SCREEN in options.video_in_sources,
        )

    def capture(self, source: str, framerate: int | None) -> None:
        if source not in self._demands:
            raise ValueError(f"the video sources are {CAMERA!r} and {SCREEN!r}, not {source!r}")
        self._demands[source].framerate = framerate

    async def start(self, frame: StartFrame) -> None:
        await super().start(frame)
        await self.set_transport_ready(frame)
        self._reading = self._reading or self.create_task(self._read())
        self._joined(self)

    async def stop(self, frame: EndFrame) -> None:
        await super().stop(frame)
        await self._finish()

    async def cancel(self, frame: CancelFrame) -> None:
        await super().cancel(frame)
        await self._finish()

    async def cleanup(self) -> None:
        await super().cleanup()  # type: ignore[no-untyped-call]
        await self._finish()

    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        await super().process_frame(frame, direction)
        if isinstance(frame, UserImageRequestFrame):
            await self._request_picture(frame)

    async def refuse_hopeless_requests(self) -> None:
        """A function call that waits for a picture must get a result, even if none will come."""
        for source, demand in self._demands.items():
            while demand.requests and not self._call.is_sending(source):
                await _refuse(demand.requests.popleft(), f"The client is not sending {source}.")

    async def _request_picture(self, request: UserImageRequestFrame) -> None:
        source = request.video_source or CAMERA
        demand = self._demands.get(source)
        if demand is None or not self._options.video_in_enabled:
            await _refuse(request, f"The bot does not receive {source}.")
        elif len(demand.requests) >= MAX_REQUESTS:
            await _refuse(request, f"Too many requests are waiting for {source}.")
        else:
            demand.requests.append(request)
            await self.refuse_hopeless_requests()

    async def _finish(self) -> None:
        reading, self._reading = self._reading, None
        if reading:
            await self.cancel_task(reading)
        await self._left(self)

    async def _read(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._call.for_each_session(self._read_tracks))
            while await self._track_status.wait():
                self._track_status.clear()
                await self.refuse_hopeless_requests()

    async def _read_tracks(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            with suppress(aio.RtcError):
                while True:
                    tasks.create_task(self._read_track(await self._call.connection.accept_track()))

    async def _read_track(self, track: aio.RemoteTrack) -> None:
        source = self._call.source_of(track)
        with suppress(aio.RtcError):
            if source == MICROPHONE and self._options.audio_in_enabled:
                await self._listen(track)
            elif source in self._demands and self._options.video_in_enabled:
                await self._look(track, source)
            else:
                await track.packets.aclose()  # or else they would be held for a reader

    async def _listen(self, track: aio.RemoteTrack) -> None:
        rate, is_stereo = self.sample_rate, self._options.audio_in_channels == 2
        async with aio.media.open_audio_decoder(
            track, sample_rate=rate, channels=2 if is_stereo else 1
        ) as decoder:
            async for sound in decoder:
                frame = InputAudioRawFrame(sound.to_ndarray().tobytes(), rate, 1 + is_stereo)
                await self.push_audio_frame(frame)

    async def _look(self, track: aio.RemoteTrack, source: str) -> None:
        demand, now = self._demands[source], self.get_event_loop().time
        async with aio.media.open_video_decoder(track) as decoder:
            async for picture in decoder:
                # A camera that is turned off may go on sending black.
                if not (self._call.is_sending(source) and demand.takes_one_at(now())):
                    continue
                frame = UserImageRawFrame(
                    image=await asyncio.to_thread(_to_rgb, picture),
                    size=(picture.width, picture.height),
                    format="RGB",
                    user_id=self._call.pc_id,
                )
                frame.transport_source = source
                if demand.requests:
                    frame.request = request = demand.requests.popleft()
                    frame.text, frame.append_to_context = request.text, request.append_to_context
                await self.push_video_frame(frame)


def _to_rgb(picture: av.VideoFrame) -> bytes:
    return picture.to_ndarray(format="rgb24").tobytes()


async def _refuse(request: UserImageRequestFrame, reason: str) -> None:
    if request.result_callback:
        await request.result_callback({"error": reason})
