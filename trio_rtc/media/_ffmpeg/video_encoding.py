"""Encodes pictures for a live peer: no look-ahead, no B-frames, and a bitrate that can change.

FFmpeg can't retune most encoders, so a change of rate opens a new one. That costs a keyframe,
which is why small changes are ignored and rises are slower than falls.
"""

import os
from fractions import Fraction
from typing import cast

import attrs
import av
from av.video.frame import PictureType
from av.video.reformatter import VideoReformatter

from ..._model.media import Codec, EncodedFrame
from .codecs import Names, require_names
from .scheduling import keep_priority

MIN_BITRATE = 30_000
# The encoder is reopened when the bits per frame fall below, or rise above, this multiple of its
# setting. Unless a keyframe is due anyway, it must first have been open for this many seconds.
_FALL, _FALL_INTERVAL = 0.85, 1.0
_RISE, _RISE_INTERVAL = 1.25, 3.0
_MIN_SIDE, _MIN_AV1_SIDE = 16, 64  # one macroblock; one superblock
_MAX_SIDE = 8192  # every encoder takes this
_BUFFER_TIME = 0.5  # seconds at the target rate that a burst may reach
_KEYFRAME_INTERVAL = 3000  # frames; peers ask when they need one
_FIRST_FRAME_RATE, _MAX_FRAME_RATE = 30, 120
_MAX_CLOCK_SKEW = 1.0  # seconds between a frame's own time and ours, before ours is used

_VPX = {"deadline": "realtime", "lag-in-frames": "0", "qmin": "2", "qmax": "63"}
_OPTIONS = {
    "libvpx": {**_VPX, "cpu-used": "-6", "noise-sensitivity": "0"},
    "libvpx-vp9": {**_VPX, "cpu-used": "8", "row-mt": "1"},
    # Constrained baseline, which a decoder of any negotiated profile accepts.
    "libx264": {
        "preset": "veryfast",
        "tune": "zerolatency",
        "profile": "baseline",
        "forced-idr": "1",
    },
    "libsvtav1": {"preset": "11", "svtav1-params": "pred-struct=1:rc=2:rtc=1"},
}


@attrs.frozen
class _Settings:
    names: Names
    width: int
    height: int
    bitrate: int
    frame_rate: int


def _open_encoder(settings: _Settings) -> av.VideoCodecContext:
    name = settings.names.encoder
    if name == "libsvtav1":
        os.environ.setdefault("SVT_LOG", "1")  # the only way to keep its banner off standard error
    context = cast(av.VideoCodecContext, av.CodecContext.create(name, "w"))
    context.width, context.height, context.pix_fmt = settings.width, settings.height, "yuv420p"
    context.framerate = Fraction(settings.frame_rate)
    context.time_base = 1 / context.framerate
    context.bit_rate, context.gop_size = settings.bitrate, _KEYFRAME_INTERVAL
    options = dict(_OPTIONS[name])
    if name != "libsvtav1":
        options["minrate"] = options["maxrate"] = str(settings.bitrate)
        options["bufsize"] = str(round(settings.bitrate * _BUFFER_TIME))
    context.options = {**options}
    with keep_priority():
        context.open()
    return context


def check_picture(frame: object) -> None:
    if not isinstance(frame, av.VideoFrame):
        raise TypeError(f"expected an av.VideoFrame, not {type(frame).__name__}")


class VideoEncoding:
    def __init__(self, size: tuple[int, int] | None = None) -> None:
        self._size = size  # None follows the pictures
        self._reformatter = VideoReformatter()
        self._settings: _Settings | None = None
        self._context: av.VideoCodecContext | None = None
        self._opened_at = 0.0
        self._count = 0
        self._timestamps: dict[int, int] = {}  # of the pictures inside the encoder, by count
        self._offset: float | None = None  # from the pictures' time to ours
        self._time: float | None = None
        self._interval = 1 / _FIRST_FRAME_RATE

    def encode(
        self,
        frame: av.VideoFrame,
        time: float | None,
        codec: Codec,
        bitrate: int,
        keyframe: bool,
        now: float,
    ) -> list[EncodedFrame]:
        """Encode a picture. ``time`` is the picture's own, if it has one.

        The frames' timestamps are on the clock of ``now``.
        """
        names = require_names(codec)
        picture = self._copy(frame, _MIN_AV1_SIDE if names.canonical == "av1" else _MIN_SIDE)
        timestamp = round(self._advance(time, now) * codec.clock_rate)
        frame_rate = max(1, round(1 / self._interval))
        wanted = _Settings(
            names, picture.width, picture.height, max(bitrate, MIN_BITRATE), frame_rate
        )
        if self._context is None or self._should_reopen(wanted, keyframe, now):
            self.close()
            self._settings, self._context, self._opened_at = wanted, _open_encoder(wanted), now
        elif keyframe:
            picture.pict_type = PictureType.I
        picture.pts = self._count
        self._timestamps[self._count] = timestamp
        self._count += 1
        return [
            EncodedFrame(
                data=bytes(packet),
                timestamp=self._timestamps.pop(packet.pts or 0, timestamp),
                codec=codec,
                keyframe=packet.is_keyframe,
            )
            for packet in self._context.encode(picture)
        ]

    def close(self) -> None:
        context, self._context = self._context, None
        self._timestamps.clear()
        if context is not None and context.is_open:
            context.encode(None)

    def _copy(self, frame: av.VideoFrame, min_side: int) -> av.VideoFrame:
        """Copy a picture into 4:2:0 with even sides.

        We set fields of the frame that we encode, and the caller's frame may be shared with others.
        """
        size = self._size or (frame.width, frame.height)
        scale = _MAX_SIDE / max(_MAX_SIDE, *size)
        width, height = (max(min_side, int(side * scale) & ~1) for side in size)
        converted = self._reformatter.reformat(frame, width, height, "yuv420p")
        return av.VideoFrame.from_ndarray(converted.to_ndarray(), "yuv420p")

    def _advance(self, own_time: float | None, now: float) -> float:
        time = now
        if own_time is not None:
            if self._offset is None or abs(own_time + self._offset - now) > _MAX_CLOCK_SKEW:
                self._offset = now - own_time
            time = own_time + self._offset
        if self._time is not None:
            if time <= self._time:
                time, self._offset = max(now, self._time + 0.001), None
            step = min(max(time - self._time, 1 / _MAX_FRAME_RATE), 1.0)
            self._interval += (step - self._interval) / 16
        self._time = time
        return time

    def _should_reopen(self, wanted: _Settings, keyframe: bool, now: float) -> bool:
        current = self._settings
        assert current is not None
        if attrs.evolve(wanted, bitrate=current.bitrate, frame_rate=current.frame_rate) != current:
            return True
        # The encoder's budget is for each frame, so the frame rate counts as much as the bitrate.
        change = (wanted.bitrate / wanted.frame_rate) / (current.bitrate / current.frame_rate)
        age = now - self._opened_at
        if change < _FALL:
            return keyframe or age >= _FALL_INTERVAL
        return change > _RISE and (keyframe or age >= _RISE_INTERVAL)
