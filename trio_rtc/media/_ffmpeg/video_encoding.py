"""Encodes a stream of pictures, for a live peer or for a file.

For a peer, a `FrameBudget` says how many bits each frame may take, a `RateControl` gets that size
from the encoder, and a `QualityScaler` shrinks the pictures when the bits are too few for them. A
picture is dropped only when the frames before it have overshot all the same.
"""

import math
from collections.abc import Mapping, Sequence

import av

from ..._model.codecs import lacks_fragments
from ..._model.media import Codec, EncodedFrame
from .._frame_budget import FrameBudget
from .._picture_clock import FrameInterval, Moment, PictureClock
from .._quality_scaler import QualityScaler
from .codecs import find_names, require_names
from .pictures import PictureCopier, Size, fit, is_sharp
from .rate_control import CodedPicture, FixedRateControl, FrameOrder, RateControl, open_rate_control
from .video_contexts import CAN_HURRY, Setup, find_encoder

MIN_BITRATE = 30_000
_MIN_SIDE, _MIN_SIDES = 16, {"av1": 64, "hevc": 64}  # one of the codec's largest blocks
_MAX_KEYFRAME_TIME = 1.0  # seconds' worth of bits; a larger keyframe is made again, smaller
# If the encoder doesn't tell its quantizer, only an overshoot shows that the picture is too large.
_UNKNOWN_COARSENESS = 0.75
# Sharpness is looked at this often, while the quantizer is coarse or the picture is scaled.
_SHARPNESS_INTERVAL, _COARSE = 1.0, 0.5


def _min_side(codec: Codec) -> int:
    return _MIN_SIDES.get(require_names(codec).canonical, _MIN_SIDE)


def _frames(outputs: list[CodedPicture], codec: Codec) -> list[EncodedFrame]:
    return [
        EncodedFrame(data=each.data, timestamp=each.timestamp, codec=codec, keyframe=each.keyframe)
        for each in outputs
    ]


class VideoEncoding:
    """For a live peer. ``encoder`` is FFmpeg's name for one, or None for the codec's usual one."""

    def __init__(
        self, max_bitrate: int, encoder: str | None = None, options: Mapping[str, str] | None = None
    ) -> None:
        self.hurried = False  # set it to trade quality for speed
        self._max_bitrate = max_bitrate
        self._encoder = None if encoder is None else find_encoder(encoder)
        self._options = dict(options or {})
        self._copier = PictureCopier()
        self._budget = FrameBudget()
        self._scale, self._adapts = 1.0, True
        self._source_size: Size = (0, 0)
        self._scaler = QualityScaler(0)
        self._is_coarse = False
        self._keyframe_is_coming = False  # from an encoder that holds pictures back
        self._sharp, self._sharpness_due = False, -math.inf
        self._control: RateControl | None = None

    def choose_codec(self, codecs: Sequence[Codec]) -> Codec:
        """The first of the codecs that the encoder makes."""
        if self._encoder is None:
            return codecs[0]
        for codec in codecs:
            if (names := find_names(codec)) and names.canonical == self._encoder.canonical_name:
                return codec
        accepted = ", ".join(sorted({codec.mime_type for codec in codecs}))
        raise ValueError(
            f"the encoder {self._encoder.name!r} makes {self._encoder.canonical_name},"
            f" but the peer accepts {accepted}"
        )

    def set_scale(self, scale: float, *, adapts: bool) -> None:
        """Scale every picture by this, and if it ``adapts``, further while the bits are too few."""
        if (scale, adapts) != (self._scale, self._adapts):
            self._scale, self._adapts, self._source_size = scale, adapts, (0, 0)

    def encode(
        self, frame: av.VideoFrame, moment: Moment, codec: Codec, bitrate: int, keyframe: bool
    ) -> list[EncodedFrame] | None:
        """Encode a picture, or return None if there are no bits left for it."""
        bitrate = max(min(bitrate, self._max_bitrate), MIN_BITRATE)
        self._budget.advance(moment.position)
        if self._budget.is_overdrawn:
            return None
        frame = self._copier.upright(frame)
        if self._source_size != (frame.width, frame.height):
            self._source_size = frame.width, frame.height
            self._scaler = QualityScaler(round(frame.width * frame.height * self._scale**2))
        may_scale = self._adapts and (self._is_coarse or self._scaler.scale < 1)
        if moment.position >= self._sharpness_due and may_scale:
            self._sharp = is_sharp(frame)
            self._sharpness_due = moment.position + _SHARPNESS_INTERVAL
        keyframe = keyframe and not self._keyframe_is_coming
        bits = self._budget.offer(bitrate, keyframe)
        timestamp = round(moment.time * codec.clock_rate)
        order = FrameOrder(timestamp, keyframe, bits, bitrate, self._budget.interval, self._sharp)
        is_first = self._control is None
        outputs = self._encode(frame, codec, order)
        while is_first and outputs and self._shrinks_for(outputs[0], bitrate):
            outputs = self._encode(frame, codec, order)
        for output in outputs:
            self._account(output, moment, bitrate)
        return _frames(outputs, codec)

    def close(self) -> None:
        control, self._control = self._control, None
        if control is not None:
            control.close()

    def _encode(self, frame: av.VideoFrame, codec: Codec, order: FrameOrder) -> list[CodedPicture]:
        name = require_names(codec).encoder if self._encoder is None else self._encoder.name
        size = fit(self._source_size, self._scale * self._scaler.scale, _min_side(codec))
        hurried = self.hurried and name in CAN_HURRY
        setup = Setup(name, size, self._options, hurried, small_slices=lacks_fragments(codec))
        if self._control is None or self._control.setup != setup or not self._control.suits(order):
            self.close()
            order = order._replace(keyframe=True, bits=self._budget.offer(order.bitrate, True))
            self._control = open_rate_control(setup, order, self._max_bitrate)
        self._keyframe_is_coming |= order.keyframe
        return self._control.encode(self._copier.copy(frame, size), order)

    def _shrinks_for(self, keyframe: CodedPicture, bitrate: int) -> bool:
        strain = 8 * len(keyframe.data) / (bitrate * _MAX_KEYFRAME_TIME)
        return strain > 1 and self._adapts and self._scaler.shrink(strain)

    def _account(self, output: CodedPicture, moment: Moment, bitrate: int) -> None:
        bits = 8 * len(output.data)
        self._budget.spend(bits, bitrate)
        coarseness = output.coarseness or _UNKNOWN_COARSENESS
        self._is_coarse = coarseness > _COARSE
        if output.keyframe:
            self._keyframe_is_coming = False
        elif self._adapts:
            need = bits / self._budget.interval * coarseness
            self._scaler.observe(moment.position, need, bitrate, self._budget.is_deep_in_debt)


class FileEncoding:
    """Encodes upright pictures at one size for a file, which doesn't mind uneven frames."""

    def __init__(self, codec: Codec, size: Size, bitrate: int) -> None:
        self._codec = codec
        self._setup = Setup(require_names(codec).encoder, fit(size, 1, _min_side(codec)))
        self._bitrate = bitrate
        self._copier = PictureCopier()
        self._clock, self._interval = PictureClock(), FrameInterval()
        self._position = 0.0
        self._control: RateControl | None = None

    def encode(self, frame: av.VideoFrame, time: float, keyframe: bool) -> list[EncodedFrame]:
        moment = self._clock.place(None, time)
        if self._control is not None:
            self._interval.add(moment.position - self._position)
        self._position, interval = moment.position, self._interval.seconds
        timestamp = round(moment.time * self._codec.clock_rate)
        order = FrameOrder(timestamp, keyframe, self._bitrate * interval, self._bitrate, interval)
        if self._control is None or not self._control.suits(order):
            self.close()
            self._control = FixedRateControl(self._setup, self._bitrate, interval)
        picture = self._copier.copy(frame, self._setup.size)
        return _frames(self._control.encode(picture, order), self._codec)

    def close(self) -> None:
        control, self._control = self._control, None
        if control is not None:
            control.close()
