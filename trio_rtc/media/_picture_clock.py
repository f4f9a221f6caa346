"""Places pictures in time, and tells whether their source runs ahead or is kept waiting."""

from collections import deque
from statistics import fmean
from typing import NamedTuple

_FIRST_INTERVAL, _MIN_INTERVAL = 1 / 30, 1 / 240
# No frame is given more than this many seconds' worth of bits, since it takes as long to send.
MAX_INTERVAL = 0.25
_STEPS = 10  # that the interval is measured over
_MAX_SKEW = 1.0  # seconds between a picture's own time and ours, before ours is used
_MIN_STEP = 0.001  # keeps timestamps apart
_MAX_LAG = 0.1  # seconds of pictures that may wait for the encoder
_DRIFT = 0.01  # a source that is this much faster than our clock is still live


class Moment(NamedTuple):
    time: float  # on our clock, for the timestamp
    position: float  # seconds of video so far; it outruns our clock if the source does


class FrameInterval:
    """The usual time between frames. It ignores one pause, and follows a faster rate at once."""

    def __init__(self) -> None:
        self.seconds = _FIRST_INTERVAL
        self._steps: deque[float] = deque(maxlen=_STEPS)

    def add(self, step: float) -> None:
        self._steps.append(min(max(step, _MIN_INTERVAL), MAX_INTERVAL))
        steps = sorted(self._steps)
        usual = fmean(steps[1:-1] or steps)
        self.seconds = min(usual, 1.25 * max(list(self._steps)[-2:]))


class PictureClock:
    def __init__(self) -> None:
        self.lead = 0.0  # seconds by which the source has outrun our clock
        self._lag = 0.0  # seconds by which encoding has outlasted the pictures
        self._offset: float | None = None  # from the pictures' time to ours
        self._last: Moment | None = None
        self._own_time: float | None = None
        self._now = 0.0

    @property
    def is_behind(self) -> bool:
        """Whether a live source has had to keep pictures waiting for the encoder."""
        return self._lag > _MAX_LAG

    def note_work(self, seconds: float) -> None:
        self._lag = min(self._lag + seconds, _MAX_SKEW)

    def place(self, own_time: float | None, now: float) -> Moment:
        """Place the next picture. ``own_time`` is its own, if it has one."""
        time, position = self._stamp(own_time, now), 0.0
        if self._last is not None:
            passed = now - self._now
            step = max(passed, _MIN_INTERVAL)
            if own_time is not None and self._own_time is not None:
                own_step = own_time - self._own_time
                step = own_step if 0 < own_step <= _MAX_SKEW else step
            position = self._last.position + step
            self.lead = min(max(self.lead + step * (1 - _DRIFT) - passed, 0.0), _MAX_SKEW)
            self._lag = max(self._lag - step, 0.0)
        self._last, self._own_time, self._now = Moment(time, position), own_time, now
        return self._last

    def _stamp(self, own_time: float | None, now: float) -> float:
        time = now
        if own_time is not None:
            if self._offset is None or abs(own_time + self._offset - now) > _MAX_SKEW:
                self._offset = now - own_time
            time = own_time + self._offset
        if self._last is not None and time <= self._last.time:
            time, self._offset = max(now, self._last.time + _MIN_STEP), None
        return time
