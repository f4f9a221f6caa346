"""The sound that waits to be encoded, kept at the lowest rate that loses none of it."""

from typing import Any, NamedTuple, Self

import av
import numpy
from numpy.typing import NDArray

from . import opus, pcm
from .pcm import Resampler, Shape

_TICK_TIME = 0.02


class Input(NamedTuple):
    """What one call gave, checked but not yet converted."""

    sound: av.AudioFrame | bytes | NDArray[Any]
    shape: Shape
    seconds: float

    @classmethod
    def of_frame(cls, frame: av.AudioFrame) -> Self:
        rate = pcm.check_frame(frame).sample_rate
        return cls(frame, Shape(rate, 0), frame.samples / rate)

    @classmethod
    def of_samples(cls, samples: bytes | NDArray[Any], sample_rate: int, channels: int) -> Self:
        shape = pcm.check_shape(sample_rate, channels)
        if isinstance(samples, numpy.ndarray):
            return cls(samples, shape, shape.seconds(2 * samples.size))
        if not isinstance(samples, bytes | bytearray | memoryview):
            raise TypeError(f"expected bytes or a NumPy array, not {type(samples).__name__}")
        samples = bytes(samples)
        return cls(samples, shape, shape.seconds(len(samples)))


class Converter:
    """Turns inputs into samples of one shape. It may run in a thread, while the queue is used."""

    def __init__(self, shape: Shape) -> None:
        self.resampler = Resampler(shape)
        self._part = b""  # of a sample, at the end of the last bytes
        self._part_shape = shape

    def convert(self, given: Input) -> bytes:
        sound, shape, _ = given
        if isinstance(sound, av.AudioFrame):
            return self.resampler.convert(sound)
        size = 2 * shape.channels
        if isinstance(sound, bytes):
            data = self._part + sound if shape == self._part_shape else sound
        elif len(data := pcm.from_array(sound, shape.channels)) % size:
            raise ValueError(f"{sound.size} samples can't be shared by {shape.channels} channels")
        whole = len(data) - len(data) % size
        self._part, self._part_shape = data[whole:], shape
        return self.resampler.convert(pcm.to_frame(pcm.from_little_endian(data[:whole]), shape))


class SendQueue:
    """Its rate is one that Opus takes. It starts at the lowest, and rises when an input needs it.

    So speech at 16 or 24 kHz is never resampled, and costs less to encode.
    """

    def __init__(self, channels: int) -> None:
        self._samples = bytearray()
        self._grew = False  # since the last `take`
        self._flowing = False  # the last `take` gave sound
        self._set_shape(Shape(opus.RATES[0], channels))

    def _set_shape(self, shape: Shape) -> None:
        self.shape = shape
        self._size = shape.size(_TICK_TIME)
        self._converter = Converter(shape)

    @property
    def seconds(self) -> float:
        return self.shape.seconds(len(self._samples))

    @property
    def is_running_dry(self) -> bool:
        return self._flowing and len(self._samples) < self._size

    def converter_for(self, given: Input) -> Converter:
        if given.shape.rate > self.shape.rate != opus.RATES[-1]:
            old = pcm.to_frame(bytes(self._samples) + self._converter.resampler.flush(), self.shape)
            self._set_shape(Shape(opus.rate_for(given.shape.rate), self.shape.channels))
            resampler = self._converter.resampler
            self._samples = bytearray(resampler.convert(old) + resampler.flush())
        return self._converter

    def add(self, samples: bytes) -> None:
        self._samples += samples
        self._grew = True

    def clear(self) -> None:
        self._samples.clear()
        self._converter = Converter(self.shape)

    def take(self) -> bytes:
        """The next 20 ms."""
        size, grew, self._grew = self._size, self._grew, False
        self._flowing = len(self._samples) >= size
        # Less than that is either the end of the sound or a source that is a little late. If the
        # queue has just grown, we assume that more is coming, and send silence meanwhile.
        if grew and not self._flowing:
            return bytes(size)
        samples = bytes(self._samples[:size])
        del self._samples[:size]
        return samples.ljust(size, b"\0")
