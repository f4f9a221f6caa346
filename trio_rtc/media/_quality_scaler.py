"""Lowers the resolution when the quantizer stays coarse, and restores it when there is room.

The idea is that of libwebrtc's quality scaler. Here each frame reports its *need*: the bitrate that
frames like it would take at the coarsest quantizer that still looks better than a smaller picture.
That one number covers both a coarse quantizer and an overshoot, and it tells how many sizes to
move, which matters because each move costs a keyframe.
"""

from collections import deque
from statistics import median
from typing import NamedTuple

_SCALES = (1, 3 / 4, 1 / 2, 3 / 8, 1 / 4, 3 / 16, 1 / 8, 3 / 32, 1 / 16)
_MIN_PIXELS = 160 * 90
_SCALE_EXPONENT = 1.5  # camera video's bitrate grows as this power of its height

# The size falls when the need is over the bitrate for the longer time, or far over for the shorter.
_FALL_TIME, _STEEP_FALL_TIME, _STEEP_STRAIN = 1.5, 0.2, 1.6
_MIN_FRAMES = 4  # so that a cut alone moves nothing
# The bitrate must be this many times a new size's need, if that is a guess or if it was measured.
_FALL_MARGIN, _RISE_MARGIN, _RETURN_MARGIN = 1.15, 1.4, 1.15
# There must be room for this long before a rise. The time doubles with each rise that is undone.
_RISE_TIME, _MAX_RISE_TIME, _TRIAL_TIME = 1.5, 24.0, 10.0
_MAX_SAMPLES = 2048


class _Sample(NamedTuple):
    position: float
    need: float
    bitrate: int


class QualityScaler:
    """Chooses the scale for pictures of one size."""

    def __init__(self, pixels: int) -> None:
        self._lowest = sum(pixels * scale**2 >= _MIN_PIXELS for scale in _SCALES[1:])
        self._level = 0
        self._samples: deque[_Sample] = deque(maxlen=_MAX_SAMPLES)  # at this level
        self._needs: dict[int, float] = {}  # of the larger sizes, when they were left
        self._rise_time = _RISE_TIME
        self._rose_at: float | None = None
        self._room_since: float | None = None

    @property
    def scale(self) -> float:
        return _SCALES[self._level]

    def shrink(self, strain: float) -> bool:
        """Go to a size that takes ``strain`` times fewer bits. False if this is the smallest."""
        if self._level == self._lowest:
            return False
        smaller = range(self._level + 1, self._lowest)
        fits = (level for level in smaller if strain * self._growth(level) * _FALL_MARGIN <= 1)
        self._move(next(fits, self._lowest))
        return True

    def observe(self, position: float, need: float, bitrate: int, urgent: bool = False) -> None:
        """Take note of a frame other than a keyframe. It is ``urgent`` if drops are near."""
        self._samples.append(_Sample(position, need, bitrate))
        steep, slow = self._recent(_STEEP_FALL_TIME), self._recent(_FALL_TIME)
        bearable = 1 if urgent else _STEEP_STRAIN
        if steep and min(each.need / each.bitrate for each in steep) > bearable:
            self._fall(steep)
        elif slow and need > bitrate and median(each.need / each.bitrate for each in slow) > 1:
            self._fall(slow)
        elif slow and self._level:
            self._consider_rise(slow)

    def _recent(self, seconds: float) -> list[_Sample]:
        """The samples of the last seconds, the newest first, or none if there aren't enough yet."""
        found = []
        for sample in reversed(self._samples):
            found.append(sample)
            if len(found) >= _MIN_FRAMES and found[0].position - sample.position >= seconds:
                return found
        return []

    def _fall(self, samples: list[_Sample]) -> None:
        level, now, need = self._level, samples[0], median(each.need for each in samples)
        if self.shrink(need / now.bitrate):
            self._needs[level] = need
            undone = self._rose_at is not None and now.position - self._rose_at < _TRIAL_TIME
            self._rise_time = min(2 * self._rise_time, _MAX_RISE_TIME) if undone else _RISE_TIME
            self._rose_at = None

    def _consider_rise(self, samples: list[_Sample]) -> None:
        now, need = samples[0].position, median(each.need for each in samples)
        fits = (
            level for level in range(self._level) if self._asks(level, need) < samples[0].bitrate
        )
        level = next(fits, None)
        if level is None:
            self._room_since = None
        elif self._room_since is None:
            self._room_since = now
        elif now - self._room_since >= self._rise_time:
            self._move(level)
            self._rose_at = now

    def _asks(self, level: int, need: float) -> float:
        """The bitrate at which a larger size is worth trying.

        Sharp pictures, such as text, can take fewer bits at their own size than when they are
        scaled. So what the size needed before counts too.
        """
        guess = need * self._growth(level) * _RISE_MARGIN
        return min(guess, self._needs[level] * _RETURN_MARGIN) if level in self._needs else guess

    def _growth(self, level: int) -> float:
        return float((_SCALES[level] / self.scale) ** _SCALE_EXPONENT)

    def _move(self, level: int) -> None:
        self._level, self._room_since = level, None
        self._samples.clear()
