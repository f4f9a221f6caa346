"""Shares what one viewer's path has room for among its videos, each of which comes in steps.

Every video first gets its least step, in order of priority, and one that doesn't fit is paused.
Then the video that has least for its weight goes up a step, for as long as any step fits.

Several things keep the choice still. A step up needs a margin, and room that has lasted. A step
down needs a limit that the path has really met, since until then the estimate is only a lower
bound. And each step up that soon has to be taken back doubles the wait before the next.

Room above what is being sent is found by probes. A path that can't be probed is tried instead: now
and then one video goes up a step, and stays there unless the path objects.
"""

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from ..media.shares import Headroom

PAUSED = -1
MARGIN = 1.15
_RESUMING_MARGIN = 1.05  # Any picture is worth more risk than a better one.

_RISE_TIME, _FALL_TIME = 1.0, 0.5  # for which the room must have been enough, or too little
_OVERLOAD = 1.5  # So much more than the room is cut at once.
_GRACE = 4.0  # A shortage within the margin pauses no video until it has lasted this long.
_INCUMBENCY = 1.5  # It takes this much better a claim to take a step from another video.
_WAITS = 2.0, 32.0
_PROVEN_TIME = 10.0  # A step up that lasts this long was right.
# A trial is made after this many waits. An estimate that follows what is sent, as a REMB does, is
# given some time to catch up with it, and to within this share.
_TRIAL_WAITS, _TRIAL_TIME, _CAUGHT_UP = 2, 12.0, 0.7
# Such a path's reports are rough, and lag. They pause a video only this long after a step down,
# and if they show an overload, or a limit that has lasted as long.
_REPORT_LAG = 6.0


class VideoSteps(NamedTuple):
    """One video. Its ``step`` is an index into ``costs``, `PAUSED`, or None if it has none yet."""

    costs: Sequence[float]
    step: int | None
    weight: float = 1.0
    minimum: float = 0.0  # It gets steps up to this cost before others get more than their least.
    opening: int = 0  # the step that it is given on trust, until the path has shown a limit


def cost_of(videos: Sequence[VideoSteps], steps: Sequence[int | None]) -> float:
    pairs = zip(videos, steps, strict=True)
    return sum(video.costs[step] for video, step in pairs if step is not None and step >= 0)


def climb(
    room: float, videos: Sequence[VideoSteps], floors: Sequence[int], *, rise: bool
) -> list[int]:
    """The step for each video. Without ``rise``, none gets more than it has, if it has any."""
    steps = list(floors)
    room -= cost_of(videos, steps)

    def is_held(index: int, step: int) -> bool:
        held = videos[index].step
        return held is not None and step <= held

    def price(index: int, step: int) -> float:
        if step == PAUSED:
            return 0.0
        is_raised = step > floors[index] and not is_held(index, step)
        margin = MARGIN if step else _RESUMING_MARGIN
        return videos[index].costs[step] * (margin if is_raised else 1.0)

    def rank(index: int) -> tuple[int, float, float]:
        video, step = videos[index], steps[index] + 1
        cost = video.costs[step] / (_INCUMBENCY if is_held(index, step) else 1.0)
        if step == 0:
            return 0, -video.weight, cost
        return 1 if video.costs[step] <= video.minimum else 2, cost / video.weight, 0.0

    climbing = list(range(len(videos)))
    while climbing := [n for n in climbing if steps[n] + 1 < len(videos[n].costs)]:
        index = min(climbing, key=rank)
        step = steps[index] + 1
        more = price(index, step) - price(index, step - 1)
        if more <= room and (rise or videos[index].step is None or is_held(index, step)):
            steps[index], room = step, room - more
        else:
            climbing.remove(index)
    return steps


class Planner:
    """For one path. Call `plan` a few times a second."""

    def __init__(self, now: float) -> None:
        self._rooms: deque[tuple[float, float]] = deque(maxlen=64)
        self._has_met_limit = False
        self._wait = _WAITS[0]
        self._rose_at = self._fell_at = -math.inf
        self._tried_at = self._calm_since = self._free_at = self._fitted_at = now

    def plan(self, room: Headroom, videos: Sequence[VideoSteps], now: float) -> list[int]:
        held = [video.step for video in videos]
        used = cost_of(videos, held)
        lasting, recent = self._note(room.bitrate, now)
        lagging = now > self._tried_at + _TRIAL_TIME and room.bitrate < _CAUGHT_UP * used
        limited = room.limited or (lagging and not room.probed)
        self._has_met_limit |= limited
        if limited:
            self._calm_since = now
        else:
            self._free_at = now
        if limited and (used > recent or used > _OVERLOAD * room.bitrate):
            return self._step_down(room, videos, used, now)
        self._fitted_at = now
        floors = [PAUSED if limited else self._floor(video) for video in videos]
        # A new video starts on the room of the moment, which is no ground for the others to rise.
        rise = now >= self._fell_at + self._wait and None not in held
        available = max(room.bitrate if None in held else lasting, used)
        steps = climb(available, videos, floors, rise=rise)
        calm = now - max(self._calm_since, self._rose_at)
        if not room.probed and steps == held and calm >= _TRIAL_WAITS * self._wait:
            self._try_more(videos, steps, now)
        if any(old is not None and new > old for old, new in zip(held, steps, strict=True)):
            self._rose_at = now
        return steps

    def _note(self, room: float, now: float) -> tuple[float, float]:
        """The least room that there has lately been, and the most that there has just been."""
        rooms = self._rooms
        if rooms and now - rooms[-1][0] > _RISE_TIME:
            rooms.clear()
        rooms.append((now, room))
        while now - rooms[0][0] > _RISE_TIME:
            rooms.popleft()
        recent = max(each for time, each in rooms if now - time <= _FALL_TIME)
        return min(each for _, each in rooms), recent

    def _floor(self, video: VideoSteps) -> int:
        step = PAUSED if video.step is None else video.step
        return step if self._has_met_limit else max(step, video.opening)

    def _step_down(
        self, room: Headroom, videos: Sequence[VideoSteps], used: float, now: float
    ) -> list[int]:
        is_clear = used > _OVERLOAD * room.bitrate or now > self._free_at + _REPORT_LAG
        may_pause = is_clear and now > self._fell_at + _REPORT_LAG
        if room.probed:
            least = cost_of(videos, [min(video.step or 0, 0) for video in videos])
            may_pause = least > MARGIN * room.bitrate or now > self._fitted_at + _GRACE
        floors = [PAUSED if may_pause else min(video.step or 0, 0) for video in videos]
        steps = climb(room.bitrate, videos, floors, rise=False)
        if steps != [video.step for video in videos]:
            if self._rose_at > self._fell_at:
                was_trial = self._rose_at == self._tried_at
                failed = now - self._rose_at < _PROVEN_TIME + _TRIAL_TIME * was_trial
                self._wait = min(2 * self._wait, _WAITS[1]) if failed else _WAITS[0]
            self._fell_at = now
        return steps

    def _try_more(self, videos: Sequence[VideoSteps], steps: list[int], now: float) -> None:
        below = [n for n, video in enumerate(videos) if steps[n] + 1 < len(video.costs)]
        if below:
            steps[min(below, key=lambda n: videos[n].costs[steps[n] + 1] / videos[n].weight)] += 1
            self._tried_at = now
