"""Measures what a layer of video costs to forward, with and without its upper temporal layers."""

import math
from collections import deque
from itertools import accumulate

TEMPORAL_LAYERS = 8  # as many as any payload format can name

_PERIOD = 0.5
_LONGEST_PERIOD = 1.5  # A source that pauses is expected to come back at the rate that it had.
_PERIODS, _FEWEST_PERIODS = 6, 2
# Keyframes are spread over a longer time, so that one doesn't make its layer look dearer.
_KEY_PERIODS, _LEAST_KEY_TIME = 20, 5.0
# The measured rate of a browser's new layer rises about in step with its age, for so many seconds.
_GROWING_TIME = 6.0


class RateMeter:
    """``rates[n]`` is the bits per second of payload up to temporal layer n.

    Until it is ``measured``, that is only a guess from the first frames.
    """

    def __init__(self, now: float) -> None:
        self.measured = False
        self._rates: tuple[float, ...] = (0.0,)
        self._began = self._opened_at = now
        self._sizes = [0] * TEMPORAL_LAYERS
        self._key_size = 0
        self._periods: deque[tuple[float, list[int]]] = deque(maxlen=_PERIODS)
        self._key_periods: deque[tuple[float, int]] = deque(maxlen=_KEY_PERIODS)

    @property
    def rates(self) -> tuple[float, ...]:
        if self._periods:
            return self._rates
        return (8 * (sum(self._sizes) / _PERIOD + self._key_size / _LEAST_KEY_TIME),)

    def growth(self, now: float) -> float:
        """How many times dearer than ``rates`` it may be about to become, because it is new."""
        return max(_GROWING_TIME / max(now - self._opened_at, _FEWEST_PERIODS * _PERIOD), 1.0)

    def add(self, size: int, temporal: int, in_keyframe: bool, now: float) -> None:
        if now - self._began >= _PERIOD:
            self._end_period(now)
        if in_keyframe:
            self._key_size += size
        else:
            self._sizes[temporal] += size

    def _end_period(self, now: float) -> None:
        periods, key_periods = self._periods, self._key_periods
        length = min(now - self._began, _LONGEST_PERIOD)
        periods.append((length, self._sizes))
        key_periods.append((length, self._key_size))
        self._began, self._sizes, self._key_size = now, [0] * TEMPORAL_LAYERS, 0
        time = sum(each for each, _ in periods)
        sizes = [sum(column) for column in zip(*[each for _, each in periods], strict=True)]
        while len(sizes) > 1 and not sizes[-1]:
            sizes.pop()
        key_time, key_size = map(math.fsum, zip(*key_periods, strict=True))
        keys = key_size / max(key_time, _LEAST_KEY_TIME)
        self._rates = tuple(8 * (size / time + keys) for size in accumulate(sizes))
        self.measured = len(periods) >= _FEWEST_PERIODS
