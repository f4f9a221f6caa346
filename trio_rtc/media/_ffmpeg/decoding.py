"""Decodes a peer's video. What can't be decoded is logged and left out, never raised."""

import logging
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, cast

import av

from ..._model.media import EncodedFrame
from .._timeline import Timeline
from .codecs import Names, find_names

logger = logging.getLogger("trio_rtc.media")

MAX_PIXELS = 4096 * 4096  # a few bytes can declare a picture of gigabytes
_VIDEO_CLOCK_RATE = 90_000


class VideoDecoding:
    """Decodes one video stream.

    After a gap or an error it skips to the next keyframe, so that it never gives a corrupt picture.
    """

    def __init__(self) -> None:
        self.needs_keyframe = True
        self._timeline = Timeline()
        self._names: Names | None = None
        self._context: av.VideoCodecContext | None = None

    def decode_newest(self, frames: Sequence[EncodedFrame]) -> av.VideoFrame | None:
        newest = None
        for frame in frames:
            if frame.codec is not None:
                time = self._timeline.place(frame, frame.codec.clock_rate)
                newest = next(reversed(self.decode(frame, time)), newest)
        return newest

    def decode(self, frame: EncodedFrame, time: float) -> list[av.VideoFrame]:
        names = find_names(frame.codec)
        if names is None or not frame.data:
            return []
        if self.needs_keyframe or frame.follows_gap or names != self._names:
            self.needs_keyframe = not frame.keyframe
        if self.needs_keyframe:
            return []
        if self._context is None or names != self._names:
            self._names, self._context = names, _open_video_decoder(names)
        packet = av.Packet(frame.data)
        packet.pts = round(time * _VIDEO_CLOCK_RATE)
        packet.time_base = Fraction(1, _VIDEO_CLOCK_RATE)
        return self._feed(packet)

    def drain(self) -> list[av.VideoFrame]:
        """The pictures held back for reordering. Nothing can be decoded after this."""
        return self._feed(None)

    def _feed(self, packet: "av.Packet[Any] | None") -> list[av.VideoFrame]:
        try:
            return [] if self._context is None else self._context.decode(packet)
        except av.FFmpegError as error:
            logger.debug("a video frame could not be decoded: %s", error)
            self.needs_keyframe, self._context = True, None
            return []


def _open_video_decoder(names: Names) -> av.VideoCodecContext:
    context = cast(av.VideoCodecContext, av.CodecContext.create(names.decoder, "r"))
    context.thread_count = 1  # threads that each take a frame would delay the output
    context.options = {"max_pixels": str(MAX_PIXELS)}
    return context
