"""Makes an encoder give each frame the size that is asked for.

FFmpeg passes few changes on to an encoder that is open, so there are three ways:

libvpx
    It takes a new ``qmax``. So it is starved of bits, and we choose each frame's quantizer.
libx264
    It takes a new ``bit_rate``. So its buffer holds one frame, and we set each frame's rate.
Others
    They are opened again for a large change, which costs a keyframe.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import av
import numpy
from av.video.frame import PictureType

from .frame_cost import FrameCost, Pixels
from .video_contexts import Setup, open_context

_NOMINAL_FRAME_RATE = 30  # for encoders that are steered frame by frame, it is only a unit
_MAX_DELAY = 256  # pictures inside an encoder whose timestamps are kept
_STEP_EXPONENT = 0.75  # near the coarse end, the bitrate falls as this power of the step
_LAMBDA_PER_QUANTIZER = 118  # FFmpeg's FF_QP2LAMBDA


class _Quantizers(NamedTuple):
    """A codec's quantizers, as FFmpeg numbers them."""

    numbers: tuple[int, ...]
    steps: tuple[float, ...]  # at those numbers, for an orthonormal DCT
    limit: int  # beyond this, a smaller picture looks better
    sharp_limit: int  # or beyond this, if the picture is sharp

    def step(self, number: float) -> float:
        return float(numpy.exp(numpy.interp(number, self.numbers, numpy.log(self.steps))))

    def coarseness(self, number: float, sharp: bool) -> float:
        """How many times more bits a frame would have taken at the limit."""
        limit = self.sharp_limit if sharp else self.limit
        return float((self.step(number) / self.step(limit)) ** _STEP_EXPONENT)


_VP9_STEPS = (0, 2, 6, 12, 24, 32, 48, 63), (0.5, 1.9, 3.9, 6.9, 13, 22, 69, 228)
_QUANTIZERS = {
    "libvpx": _Quantizers((0, 4, 10, 26, 38, 49, 63), (2, 4, 8, 17.5, 30, 62, 142), 59, 63),
    "libvpx-vp9": _Quantizers(*_VP9_STEPS, 55, 63),
    "libsvtav1": _Quantizers(*_VP9_STEPS, 55, 63),
    "libx264": _Quantizers((4, 52), (1, 256), 43, 49),
    "libx265": _Quantizers((4, 52), (1, 256), 43, 49),
}


class FrameOrder(NamedTuple):
    timestamp: int
    keyframe: bool
    bits: float  # for this frame
    bitrate: int  # and the rates that it is a part of
    interval: float
    sharp: bool = False  # see `pictures.is_sharp`


class CodedPicture(NamedTuple):
    data: bytes
    timestamp: int
    keyframe: bool
    coarseness: float | None  # see `_Quantizers.coarseness`


class RateControl(ABC):
    """One open encoder."""

    def __init__(self, setup: Setup, context: av.VideoCodecContext) -> None:
        self.setup = setup
        self._context = context
        self._count = 0
        self._timestamps: dict[int, int] = {}  # of the pictures inside the encoder, by count

    def suits(self, order: FrameOrder) -> bool:
        """False if a new encoder would serve this order better."""
        return True

    @abstractmethod
    def encode(self, picture: av.VideoFrame, order: FrameOrder) -> list[CodedPicture]: ...

    def close(self) -> None:
        self._context.encode(None)

    def _feed(self, picture: av.VideoFrame, order: FrameOrder) -> list[CodedPicture]:
        picture.pts, picture.time_base = self._count, self._context.time_base
        picture.pict_type = PictureType.I if order.keyframe else PictureType.NONE
        self._timestamps[self._count] = order.timestamp
        self._timestamps.pop(self._count - _MAX_DELAY, None)
        self._count += 1
        return [
            CodedPicture(
                bytes(packet),
                self._timestamps.pop(packet.pts or 0, order.timestamp),
                packet.is_keyframe,
                self._coarseness(packet, order.sharp),
            )
            for packet in self._context.encode(picture)
        ]

    def _coarseness(self, packet: "av.Packet[Any]", sharp: bool) -> float | None:
        quantizers = _QUANTIZERS.get(self.setup.encoder)
        if quantizers is None or not packet.has_sidedata("quality_stats"):
            return None
        quality = int.from_bytes(bytes(packet.get_sidedata("quality_stats"))[:4], "little")
        return quantizers.coarseness(quality / _LAMBDA_PER_QUANTIZER, sharp)


class QuantizerControl(RateControl):
    _STARVING_BITRATE = 1000  # no frame fits, so libvpx always takes the coarsest quantizer allowed
    _STEADINESS = 1.5  # the weight of a change of step, against a miss of the size
    _MAX_REFINING, _OVERSHOOT = 0.7, 1.3
    _KEYFRAME_TOLERANCE = 1.15
    # At a fine quantizer libvpx never stops touching up a picture that doesn't change. So after a
    # few fine frames it rests at the coarsest, which leaves the picture as it is. Anything finer
    # would teach VP9 that its starving bitrate is enough, and it would ignore our quantizers.
    _FINE, _FINE_FRAMES = 8, 4

    def __init__(self, setup: Setup) -> None:
        rate = self._STARVING_BITRATE
        super().__init__(setup, open_context(setup, rate, _NOMINAL_FRAME_RATE, rate))
        self._quantizers = _QUANTIZERS[setup.encoder]
        self._finest = max(self._context.qmin, 0)
        self._steps = numpy.array([self._quantizers.step(n) for n in range(self._context.qmax + 1)])
        self._cost = FrameCost(setup.size, self._steps)
        self._quantizer = len(self._steps) - 1
        self._overshot = False
        self._pictures = 0
        self._last_pixels: Pixels = numpy.empty(0)
        self._fine_frames = 0

    def encode(self, picture: av.VideoFrame, order: FrameOrder) -> list[CodedPicture]:
        pixels, last_pixels = picture.to_ndarray(), self._last_pixels
        self._last_pixels = pixels
        if order.keyframe or not numpy.array_equal(pixels, last_pixels):
            self._fine_frames = 0
        elif self._quantizer <= max(self._FINE, self._finest):
            self._fine_frames += 1
        if self._fine_frames >= self._FINE_FRAMES:
            self._context.qmax = len(self._steps) - 1
            return self._feed(picture, order)
        picture.pts, self._pictures = self._pictures, self._pictures + 1
        self._cost.measure(picture, pixels)
        outputs = self._attempt(picture, order, self._choose(order))
        # A keyframe depends on nothing before it, so one that missed its size can be made again.
        if [(each.keyframe, each.timestamp) for each in outputs] == [(True, order.timestamp)]:
            error = 8 * len(outputs[0].data) / order.bits
            better = self._choose(order)
            if max(error, 1 / error) > self._KEYFRAME_TOLERANCE and better != self._quantizer:
                outputs = self._attempt(picture, order, better)
        return outputs

    def _choose(self, order: FrameOrder) -> int:
        costs = self._cost.predict(order.keyframe)
        shares = costs / order.bits
        errors = numpy.where(shares > 1, shares - 1, numpy.log(shares)) ** 2
        if order.keyframe:
            return self._finest + int(errors[self._finest :].argmin())
        errors += self._STEADINESS * numpy.log(self._steps / self._steps[self._quantizer]) ** 2
        # Grain costs nothing until the step is fine enough to see it, and then it costs a lot. So
        # the step falls gradually, and not at all after a fall that overshot.
        least = int(self._steps.searchsorted(self._steps[self._quantizer] * self._MAX_REFINING))
        finest = max(
            self._finest, self._quantizer if self._overshot else min(least, self._quantizer - 1)
        )
        best = finest + int(errors[finest:].argmin())
        # One step of a still picture can cost more than a frame's worth, but it must sharpen.
        is_idle = costs[best] < order.bits / 2 and order.bits >= order.bitrate * order.interval
        return max(best - 1, finest) if is_idle and best >= self._quantizer else best

    def _attempt(
        self, picture: av.VideoFrame, order: FrameOrder, quantizer: int
    ) -> list[CodedPicture]:
        is_finer = quantizer < self._quantizer
        self._context.qmax = self._quantizer = quantizer
        outputs = self._feed(picture, order)
        for output in outputs:
            self._cost.learn(quantizer, 8 * len(output.data), output.keyframe)
            self._overshot = is_finer and 8 * len(output.data) > self._OVERSHOOT * order.bits
        return outputs

    def _coarseness(self, packet: "av.Packet[Any]", sharp: bool) -> float | None:
        return self._quantizers.coarseness(self._quantizer, sharp)


class BitrateControl(RateControl):
    """x264 widens a buffer that is too small to one frame, at whatever the bitrate is by then."""

    _CEILING = 14_000_000  # the most that level 3.1 allows; x264 can't exceed its first bitrate
    _KEYFRAME_ROOM = 4  # times the highest bitrate
    _MIN_BITRATE = 2000
    # Its first frame also lists its options. If that leaves no room, the picture comes out grey.
    _BANNER_BITS = 5600
    # It stays some way under the buffer's size, so the buffer is made larger by what is missing.
    _FIRST_GAIN, _MAX_GAIN, _LEARNING = 1.15, 1.5, 0.1

    def __init__(self, setup: Setup, max_bitrate: int) -> None:
        self._ceiling = min(max(self._CEILING, self._KEYFRAME_ROOM * max_bitrate), 1 << 30)
        super().__init__(setup, open_context(setup, self._ceiling, _NOMINAL_FRAME_RATE, 1000))
        self._gain = self._FIRST_GAIN

    def suits(self, order: FrameOrder) -> bool:
        return not order.keyframe  # a rise fills the buffer a frame late, but a new one starts full

    def encode(self, picture: av.VideoFrame, order: FrameOrder) -> list[CodedPicture]:
        bits = order.bits if self._count else max(order.bits, order.bits / 2 + self._BANNER_BITS)
        bitrate = round(bits * self._gain * _NOMINAL_FRAME_RATE)
        self._context.bit_rate = min(max(bitrate, self._MIN_BITRATE), self._ceiling)
        outputs = self._feed(picture, order)
        share = 8 * sum(len(output.data) for output in outputs) / order.bits
        if not order.keyframe and share > 0.5:  # a smaller frame had no use for more
            self._gain = min(max(self._gain / share**self._LEARNING, 1.0), self._MAX_GAIN)
        return outputs


class FixedRateControl(RateControl):
    """Leaves each frame's size to the encoder. Small changes are ignored, and rises wait."""

    # It no longer suits when the bits per frame fall below, or rise above, this multiple of its
    # setting. Unless a keyframe is due anyway, it must first have been open for this many seconds.
    _STEEP_FALL, _STEEP_FALL_TIME = 0.5, 0.2
    _FALL, _FALL_TIME = 0.85, 1.0
    _RISE, _RISE_TIME = 1.25, 3.0
    _SMOOTHING = 1 / 8  # of the interval, so that jitter opens nothing
    _BUFFER_TIME = 0.5  # seconds at the bitrate that a burst may reach

    def __init__(self, setup: Setup, bitrate: int, interval: float) -> None:
        frame_rate = round(1 / interval)
        buffer_bits = round(bitrate * self._BUFFER_TIME)
        super().__init__(setup, open_context(setup, bitrate, frame_rate, buffer_bits))
        self._frame_bits = bitrate / frame_rate
        self._interval = interval
        self._age = 0.0

    def suits(self, order: FrameOrder) -> bool:
        if order.keyframe and self.setup.encoder not in _QUANTIZERS:
            return False  # some answer a request with a frame that a decoder can't start from
        change = order.bitrate * self._interval / self._frame_bits
        if change < self._FALL:
            wait = self._STEEP_FALL_TIME if change < self._STEEP_FALL else self._FALL_TIME
        elif change > self._RISE:
            wait = self._RISE_TIME
        else:
            return True
        return not order.keyframe and self._age < wait

    def encode(self, picture: av.VideoFrame, order: FrameOrder) -> list[CodedPicture]:
        self._age += order.interval
        self._interval += (order.interval - self._interval) * self._SMOOTHING
        return self._feed(picture, order)


def open_rate_control(setup: Setup, order: FrameOrder, max_bitrate: int) -> RateControl:
    if setup.encoder in ("libvpx", "libvpx-vp9"):
        return QuantizerControl(setup)
    if setup.encoder == "libx264":
        return BitrateControl(setup, max_bitrate)
    return FixedRateControl(setup, order.bitrate, order.interval)
