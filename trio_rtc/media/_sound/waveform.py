"""Lengthens and shortens sound by whole pitch periods, so that its pitch stays as it is."""

import numpy
from numpy.typing import NDArray

from .pcm import Shape

_Wave = NDArray[numpy.float32]  # a row for each instant, and a column for each channel

_SHORTEST_PERIOD, LONGEST_PERIOD = 0.0025, 0.015  # seconds: voices from 400 down to 67 Hz
_SEARCH_RATE = 8000
_TIE = 0.02
_BLEND_TIME = 0.004


def _wave(samples: bytes | bytearray, shape: Shape) -> _Wave:
    return numpy.frombuffer(samples, numpy.int16).astype(numpy.float32).reshape(-1, shape.channels)


def _samples(wave: _Wave) -> bytes:
    return wave.round().astype(numpy.int16).tobytes()


def _ramp(start: float, end: float, count: int) -> _Wave:
    return numpy.linspace(start, end, count, endpoint=False, dtype=numpy.float32)[:, None]


def _blend(old: _Wave, new: _Wave) -> _Wave:
    return old + (new - old) * _ramp(0, 1, len(old))


def _likeness(line: _Wave, width: int, shifts: range) -> _Wave:
    """How like its first ``width`` samples the line is at each shift, from -1 to 1."""
    start, rest = line[:width], line[shifts.start : shifts.stop - 1 + width]
    sums = numpy.concatenate([[0], numpy.cumsum(rest * rest, dtype=float)])
    energies = (sums[width:] - sums[:-width]) * float(start.dot(start))
    likeness: _Wave = numpy.correlate(rest, start) / numpy.sqrt(energies + 1)
    return likeness


def _period(wave: _Wave, rate: int) -> tuple[int, float]:
    """The longest shift at which the wave's start repeats about as well as at any, and how well.

    The wave must be twice the longest period.
    """
    line, step = wave.mean(axis=1), max(rate // _SEARCH_RATE, 1)
    shortest, longest = round(_SHORTEST_PERIOD * rate), round(LONGEST_PERIOD * rate)
    coarse = line[: 2 * longest].reshape(-1, step).mean(axis=1)
    shifts = range(shortest // step, longest // step + 1)
    likeness = _likeness(coarse, longest // step, shifts)
    peaks = (likeness >= numpy.roll(likeness, 1)) & (likeness >= numpy.roll(likeness, -1))
    guess = shifts[numpy.flatnonzero(peaks & (likeness >= likeness.max() - _TIE))[-1]] * step
    shifts = range(max(guess - step, shortest), min(guess + step, longest) + 1)
    likeness = _likeness(line, longest, shifts)
    return shifts[likeness.argmax()], float(likeness.max())


def find_period(samples: bytes | bytearray, shape: Shape) -> tuple[float, float]:
    """Whole pitch periods at the start, in seconds, and how periodic it is, from -1 to 1."""
    count, likeness = _period(_wave(samples, shape), shape.rate)
    return count / shape.rate, likeness


def shorten(samples: bytes | bytearray, shape: Shape, seconds: float) -> bytes:
    """Take so much out, by fading from the start into what comes that much later."""
    wave, count = _wave(samples, shape), round(seconds * shape.rate)
    overlap = min(count, len(wave) - count)
    wave[count : count + overlap] = _blend(wave[:overlap], wave[count : count + overlap])
    return _samples(wave[count:])


def fade(samples: bytes, shape: Shape, start: float, end: float) -> bytes:
    """Scale the sound by a gain that goes from ``start`` to ``end``."""
    wave = _wave(samples, shape)
    return _samples(wave * _ramp(start, end, len(wave)))


def fade_in(samples: bytes, shape: Shape) -> bytes:
    size = shape.size(_BLEND_TIME)
    return fade(samples[:size], shape, 0, 1) + samples[size:]


class Concealer:
    """Fills a loss by repeating the last pitch period, as in ITU-T G.711 Appendix I."""

    _HALF_LIFE = 0.04  # seconds; a period that is repeated for long sounds like a buzzer

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self._history = bytes(shape.size(2 * LONGEST_PERIOD))
        self._made = 0  # samples, in this loss
        self._cycle: _Wave | None = None
        self._step: _Wave | None = None

    def conceal(self, count: int) -> bytes:
        return self._remember(_samples(self._continue(count)))

    def hear(self, samples: bytes) -> bytes:
        """Take real sound, and return it blended with any concealment before it."""
        if self._cycle is not None:
            wave = _wave(samples, self._shape)
            count = min(round(_BLEND_TIME * self._shape.rate), len(wave))
            wave[:count] = _blend(self._continue(count), wave[:count])
            samples, self._cycle = _samples(wave), None
        return self._remember(samples)

    def _remember(self, samples: bytes) -> bytes:
        self._history = (self._history + samples)[-len(self._history) :]
        return samples

    def _continue(self, count: int) -> _Wave:
        if self._cycle is None or self._step is None:
            past = _wave(self._history, self._shape)
            period, _ = _period(past[::-1], self._shape.rate)
            # The cycle's end fades into what led up to its start, so that it loops smoothly.
            self._cycle, quarter = past[-period:].copy(), period // 4
            self._cycle[-quarter:] = _blend(past[-quarter:], past[-period - quarter : -period])
            self._step, self._made = past[-1] - past[-period - 1], 0
        times = numpy.arange(self._made, self._made + count)
        self._made += count
        # What has been played can't be changed, so the step from it to the cycle is smoothed away.
        smoothing = (1 - 4 * (times + 1) / len(self._cycle)).clip(0)[:, None] * self._step
        gains = 0.5 ** (times / (self._HALF_LIFE * self._shape.rate))[:, None]
        wave: _Wave = (self._cycle[times % len(self._cycle)] + smoothing) * gains
        return wave.clip(-32_768, 32_767)
