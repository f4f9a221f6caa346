"""Shares a bitrate out between frames.

Each frame is offered its interval's worth of the bitrate. What it takes beyond that is a debt,
which the next frames pay back. The debt is kept in seconds, so it follows a change of bitrate.
"""

from ._picture_clock import MAX_INTERVAL, FrameInterval

_KEYFRAME_SHARE = 3.5  # frames' worth
_FIRST_FRAME_TIME = 0.2  # seconds' worth: it interrupts nothing, and may be the only one
_PAYBACK_TIME, _MIN_PAYBACK_FRAMES = 0.3, 3
_MIN_SHARE, _MAX_SHARE = 0.6, 1.2  # of a frame's worth, while it makes up for others
_MAX_CREDIT = 2.0  # frames' worth, so that a still picture saves up no burst
_DEEP_DEBT, _DROPPING_DEBT, _MAX_DEBT = 0.25, 0.5, 1.5  # seconds


class FrameBudget:
    def __init__(self) -> None:
        self._interval = FrameInterval()
        self._position: float | None = None
        self._step = 0.0
        self._debt = 0.0
        self._has_spent = False

    @property
    def interval(self) -> float:
        return self._interval.seconds

    @property
    def is_deep_in_debt(self) -> bool:
        return self._debt > _DEEP_DEBT

    @property
    def is_overdrawn(self) -> bool:
        return self._debt > _DROPPING_DEBT

    def advance(self, position: float) -> None:
        """Move on to a picture, which is this many seconds into the video."""
        if self._position is not None:
            self._step = step = position - self._position
            self._interval.add(step)
            self._debt = max(self._debt - step, -_MAX_CREDIT * self.interval)
        self._position = position

    def offer(self, bitrate: int, keyframe: bool) -> float:
        """The bits that this picture should take."""
        if not self._has_spent:
            return bitrate * _FIRST_FRAME_TIME
        if keyframe:  # after a pause it may be the last frame for some time
            return bitrate * min(max(_KEYFRAME_SHARE * self.interval, self._step), MAX_INTERVAL)
        share = 1 - self._debt / max(_PAYBACK_TIME, _MIN_PAYBACK_FRAMES * self.interval)
        return bitrate * self.interval * min(max(share, _MIN_SHARE), _MAX_SHARE)

    def spend(self, bits: int, bitrate: int) -> None:
        self._debt = min(self._debt + bits / bitrate, _MAX_DEBT)
        self._has_spent = True
