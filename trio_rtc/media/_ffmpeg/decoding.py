"""Decodes a peer's video. What can't be decoded is logged and left out, never raised."""

from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any, cast

import av
from av.codec.codec import UnknownCodecError

from ..._log import get_logger
from ..._model.media import EncodedFrame
from .._timeline import Timeline
from .codecs import Names, find_names

logger = get_logger("trio_rtc.media")

MAX_PIXELS = 4096 * 4096  # a few bytes can declare a picture of gigabytes
_VIDEO_CLOCK_RATE = 90_000
_MAX_REORDERING = 16  # pictures, in H.264 and H.265
# We warn after this many errors, or frames, with no picture. A recovery point may take seconds.
_MAX_ERRORS, _MAX_FAILURES = 3, 300
_NO_DECODER = "this FFmpeg has no decoder for it: install PyAV's own wheel, or use another codec"
_REFUSED = (
    "FFmpeg refuses its frames: check that the sender uses the codec that it negotiated, sends its"
    " parameter sets, does not encrypt its frames, and keeps to 4096 x 4096 pixels"
)
_NO_OUTPUT = "its frames give no picture: have the sender make a full keyframe every second or two"


class VideoDecoding:
    """Decodes one video stream.

    After a gap or an error it skips to the next keyframe, so that it never gives a corrupt picture.
    """

    def __init__(self) -> None:
        self.needs_keyframe = True
        self._timeline = Timeline()
        self._names: Names | None = None
        self._context: av.VideoCodecContext | None = None
        self._early: list[av.VideoFrame] = []
        self._delay = 0  # frames that had no picture to show
        self._failures = 0  # frames that were given to a decoder since its last picture
        self._error = _NO_OUTPUT
        self._warned = False

    def decode_newest(self, frames: Sequence[EncodedFrame]) -> av.VideoFrame | None:
        """The picture to show after these frames.

        A decoder that reorders gives several pictures at a keyframe, and then none for as many
        frames. Those pictures are shown one for each frame.
        """
        newest = None
        for frame in frames:
            if frame.codec is not None:
                time = self._timeline.place(frame, frame.codec.clock_rate)
                pictures = self.decode(frame, time)
                self._early += pictures
                if not self._early and not self.needs_keyframe:
                    self._delay = min(self._delay + 1, _MAX_REORDERING)
                due = max(len(self._early) - self._delay, 1)
                newest = next(reversed(self._early[:due]), newest)
                del self._early[:due]
        return newest

    def decode(self, frame: EncodedFrame, time: float) -> list[av.VideoFrame]:
        names = find_names(frame.codec)
        if names is None or not frame.data:
            return []
        pictures = []
        if self.needs_keyframe or frame.follows_gap or names != self._names:
            self.needs_keyframe = not frame.keyframe
            if self.needs_keyframe:
                return []
            # Only a decoder that starts here knows to leave out what refers to the frames before.
            pictures, self._names, self._delay = self.drain(), names, 0
        packet = av.Packet(frame.data)
        packet.pts = round(time * _VIDEO_CLOCK_RATE)
        packet.time_base = Fraction(1, _VIDEO_CLOCK_RATE)
        return pictures + self._feed(packet, names)

    def drain(self) -> list[av.VideoFrame]:
        """The pictures held back for reordering. Decoding can then only go on at a keyframe."""
        context, self._context = self._context, None
        pictures, self._early = self._early, []
        with suppress(av.FFmpegError):
            pictures += [] if context is None else _timed(context.decode(None))
        return pictures

    def _feed(self, packet: "av.Packet[Any]", names: Names) -> list[av.VideoFrame]:
        try:
            self._context = self._context or _open_video_decoder(names)
            if pictures := self._context.decode(packet):
                self._failures, self._error = 0, _NO_OUTPUT
                return _timed(pictures)
            self._failures += 1
        except (av.FFmpegError, UnknownCodecError) as error:
            logger.debug("a video frame could not be decoded: %s", error)
            self.needs_keyframe, self._context = True, None
            self._failures += _MAX_FAILURES // _MAX_ERRORS
            is_missing = isinstance(error, UnknownCodecError)
            self._error = _NO_DECODER if is_missing else _REFUSED
        if self._failures >= _MAX_FAILURES and not self._warned:
            self._warned = True
            logger.warning("%s video can't be decoded, because %s", names.canonical, self._error)
        return []


def _timed(pictures: list[av.VideoFrame]) -> list[av.VideoFrame]:
    for picture in pictures:
        picture.time_base = Fraction(1, _VIDEO_CLOCK_RATE)
    return pictures


def _open_video_decoder(names: Names) -> av.VideoCodecContext:
    context = cast(av.VideoCodecContext, av.CodecContext.create(names.decoder, "r"))
    context.thread_count = 1  # threads that each take a frame would delay the output
    context.options = {"max_pixels": str(MAX_PIXELS)}
    return context
