"""Sound as interleaved 16-bit samples: to and from PyAV's frames, arrays and other rates."""

import math
import sys
from typing import Any, NamedTuple

import av
import numpy
from numpy.typing import NDArray

_SAMPLE_RATES = range(1000, 384_001)
_FULL_SCALE = 32_767
_FORMAT = av.AudioFormat("s16")
_LAYOUTS = {1: av.AudioLayout("mono"), 2: av.AudioLayout("stereo")}
SILENT_LEVEL = 127


class Shape(NamedTuple):
    rate: int
    channels: int

    def size(self, seconds: float) -> int:
        """The bytes of so much sound."""
        return round(seconds * self.rate) * 2 * self.channels

    def seconds(self, size: int) -> float:
        return size / (2 * self.channels * self.rate)


def check_shape(sample_rate: int, channels: int) -> Shape:
    if sample_rate not in _SAMPLE_RATES:
        raise ValueError(f"sample_rate must be from 1000 to 384000, not {sample_rate!r}")
    if channels not in (1, 2):
        raise ValueError(f"channels must be 1 or 2, not {channels!r}")
    return Shape(int(sample_rate), int(channels))


def check_frame(frame: av.AudioFrame) -> av.AudioFrame:
    if not isinstance(frame, av.AudioFrame):
        raise TypeError(f"expected an av.AudioFrame, not {type(frame).__name__}")
    if frame.sample_rate <= 0:
        raise ValueError("the frame's sample_rate is not set")
    return frame


def to_frame(samples: bytes, shape: Shape) -> av.AudioFrame:
    frame = av.AudioFrame(_FORMAT, _LAYOUTS[shape.channels], len(samples) // (2 * shape.channels))
    if samples:
        frame.planes[0].update(samples)
    frame.sample_rate = shape.rate
    return frame


def from_frame(frame: av.AudioFrame, channels: int) -> bytes:
    """The samples of a frame that is in our format already."""
    return bytes(frame.planes[0])[: frame.samples * 2 * channels]


def from_array(samples: NDArray[Any], channels: int) -> bytes:
    """Little-endian samples from 16-bit integers, or from floats between -1 and 1."""
    if samples.ndim == 2 and samples.shape[1] != channels and len(samples) in (1, channels):
        samples = samples.T
    elif samples.ndim != 1 and samples.shape[1:] != (channels,):
        raise ValueError(f"an array of shape {samples.shape} is not {channels} channel(s) of sound")
    if samples.dtype.kind == "f":
        scaled = numpy.nan_to_num(samples).clip(-1, 1).astype(numpy.float32) * _FULL_SCALE
        samples = scaled.round()
    elif (samples.dtype.kind, samples.dtype.itemsize) != ("i", 2):
        raise TypeError(f"samples must be int16 or floats, not {samples.dtype}")
    return samples.astype("<i2", copy=False).tobytes()


def from_little_endian(samples: bytes) -> bytes:
    if sys.byteorder == "little":
        return samples
    return numpy.frombuffer(samples, "<i2").astype(numpy.int16).tobytes()


def level(samples: bytes | bytearray) -> int:
    """How far the sound is below the loudest possible, in decibels (RFC 6464 3)."""
    wave = numpy.frombuffer(samples, numpy.int16).astype(numpy.float32)
    if not (energy := float(wave.dot(wave))):
        return SILENT_LEVEL
    return min(round(-10 * math.log10(energy / (len(wave) * _FULL_SCALE**2))), SILENT_LEVEL)


class Resampler:
    """Converts frames to samples of one shape. Their format, layout and rate may change."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self._output = "s16", _LAYOUTS[shape.channels].name, shape.rate
        self._input: tuple[str, str, int] | None = None
        self._resampler: av.AudioResampler | None = None

    def convert(self, frame: av.AudioFrame) -> bytes:
        if not frame.samples:
            return b""
        kind, held = (frame.format.name, frame.layout.name, frame.sample_rate), b""
        if kind != self._input:
            held = self.flush()
            self._resampler = None if kind == self._output else av.AudioResampler(*self._output)
            self._input = kind
        if self._resampler is None:
            return held + from_frame(frame, self.shape.channels)
        return held + self._join(self._resampler.resample(frame))

    def flush(self) -> bytes:
        """The few samples that the filter holds back."""
        resampler, self._resampler, self._input = self._resampler, None, None
        return b"" if resampler is None else self._join(resampler.resample(None))

    def _join(self, frames: list[av.AudioFrame]) -> bytes:
        return b"".join([from_frame(frame, self.shape.channels) for frame in frames])


class SteadyResampler:
    """Gives as much sound as it takes, each time. Silence stands in while the filter fills."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self._resampler = Resampler(shape)
        self._ahead = b""

    def convert(self, samples: bytes, shape: Shape, size: int) -> bytes:
        if shape == self.shape and len(samples) == size:
            self._ahead = b""
            return samples
        samples = self._ahead + self._resampler.convert(to_frame(samples, shape))
        if len(samples) < size:  # The filter's output varies by a sample, so keep two to spare.
            samples = samples.rjust(size + 4 * self.shape.channels, b"\0")
        self._ahead = samples[size : 2 * size]
        return samples[:size]
