"""Sends stored frames as they are, for as long as a browser can show them.

Encoders that look ahead code a later picture early and hide it, for those before it to refer to.
In AV1, and as a rule in VP9, it travels with a picture that is shown. In VP8 it is a frame by
itself, which Chromium takes for an error, and it freezes until the next keyframe. Marking that
frame as shown would flash a later picture. So from the first such frame on, video is transcoded.
"""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

import attrs

from .._log import about
from .._model.media import Codec, EncodedFrame
from .._proto.payload.formats import format_class
from ._support import Worker, require_av
from ._video_encoder import VideoEncoder, open_video_encoder

if TYPE_CHECKING:
    import av

    from .._api.local_source import LocalSource
    from .._api.sender import RtpSender
    from ._ffmpeg.decoding import VideoDecoding

# The frames since the last keyframe are kept, for the decoder to catch up on. Beyond these bounds
# the picture stands still until the next keyframe.
_MAX_KEPT_FRAMES, _MAX_KEPT_SIZE = 600, 1 << 24


class Outlet:
    def __init__(self, sender: "RtpSender | LocalSource", stack: AsyncExitStack) -> None:
        self._sender = sender
        self._stack = stack
        self._worker = Worker()
        self._kept: list[EncodedFrame] = []
        self._kept_size = 0
        self._can_transcode = True
        self._transcoder: tuple[VideoDecoding, VideoEncoder] | None = None

    async def send(self, frame: EncodedFrame, codec: Codec, time: float) -> None:
        # Timestamps taken from Trio's clock carry on from one file to the next.
        frame = attrs.evolve(frame, timestamp=round(time * codec.clock_rate), captured_at=time)
        form = format_class(codec)
        if form is not None and form.may_hide and self._can_transcode:
            own = attrs.evolve(frame, codec=codec, keyframe=form.is_keyframe(frame.data))
            if self._transcoder is None and self._kept_size and form.is_hidden(own.data):
                await self._begin_transcoding()
            if self._transcoder is not None:
                decoding, encoder = self._transcoder
                if (picture := await self._decode(decoding, [own])) is not None:
                    await encoder.send(picture)
                return
            self._keep(own)
        self._sender.send_frame(frame)

    async def _decode(
        self, decoding: "VideoDecoding", frames: list[EncodedFrame]
    ) -> "av.VideoFrame | None":
        with about(self._sender._home.journal):
            return await self._worker.run(decoding.decode_newest, frames)

    def _keep(self, frame: EncodedFrame) -> None:
        if frame.keyframe:
            self._kept, self._kept_size = [frame], len(frame.data)
        elif self._kept:
            self._kept.append(frame)
            self._kept_size += len(frame.data)
        if len(self._kept) > _MAX_KEPT_FRAMES or self._kept_size > _MAX_KEPT_SIZE:
            self._kept = []

    async def _begin_transcoding(self) -> None:
        try:
            await require_av("._ffmpeg.decoding")
        except ModuleNotFoundError:
            self._can_transcode = False  # The sender warns of the frames.
            return
        from ._ffmpeg.decoding import VideoDecoding

        decoding, kept, self._kept = VideoDecoding(), self._kept, []
        await self._decode(decoding, kept)
        encoder = await self._stack.enter_async_context(open_video_encoder(self._sender))
        self._transcoder = decoding, encoder


@asynccontextmanager
async def open_outlet(sender: "RtpSender | LocalSource") -> AsyncIterator[Outlet]:
    async with AsyncExitStack() as stack:
        yield Outlet(sender, stack)
