"""Alarms: each runs one synchronous step when it is woken or when a deadline passes.

How it works
============

Each alarm has a task, in `timekeeping.run_alarm`. Its step runs only while that task does, in that
task's context, and what the step raises is raised there.

Moving a deadline of Trio's, or waking for one, costs about as much as handling a packet. So the
alarms of one event loop share a `Timetable`, and Trio knows only its earliest time. The task of one
alarm, the *keeper*, wakes at that time and runs the steps of all that are due. When the keeper's
task ends, the next takes over.

To put a deadline off only changes the alarm. Its entry in the timetable is brought up to date when
it comes to the front.
"""

import math
from collections.abc import Callable
from heapq import heapify, heappop, heappush
from typing import Final

import trio
from trio.lowlevel import Abort, Task, reschedule

from .._engine.lag import STALL
from .lag import current_lag
from .per_loop import per_loop

# A deadline that has been put off this many times in a row belongs to a busy connection, which
# would go on moving it for every packet. So Trio is no longer told, and the keeper wakes in vain.
_PROMPT_MOVES: Final = 3
# After this many it is left to expire. The trace and the `Lag` need such turns now and then.
_MAX_MOVES: Final = 32
_SPARE_ENTRIES: Final = 64


class Alarm:
    """The step may run when nothing is due. It must check, and then `arm` whatever is due next.

    It tells the loop's `Lag` how late it runs. After a stall it lets the sockets be read first, for
    they may hold the answer that the step would give up on.
    """

    __slots__ = (
        "_error",
        "_moves",
        "_step",
        "armed",
        "due",
        "listed",
        "rang_for",
        "sleeper",
        "timetable",
        "woken",
    )

    def __init__(self) -> None:
        self.armed = math.inf
        self.due = math.inf  # the same, but not before it was set
        self.listed = math.inf  # the time of its entry in the timetable, which is no later
        self.rang_for = math.inf  # when the step that is about to run was due
        self.woken = False
        self.sleeper: Task | None = None
        self.timetable = _current_timetable()
        self._step: Callable[[], None] | None = None
        self._error: BaseException | None = None
        self._moves = 0

    def wake(self) -> None:
        """Run the step in the scheduler's next pass."""
        self.woken = True
        if (task := self.sleeper) is not None:
            self.sleeper = None
            reschedule(task)

    def arm(self, deadline: float) -> None:
        """Run the step no later than ``deadline``."""
        if deadline < self.armed and self._step is not None:
            self.armed = deadline
            now = self.timetable.clock()
            if (due := deadline if deadline > now else now) < self.due:
                self.due = due
                if due < self.listed:
                    self.timetable.add(self)

    def move(self, deadline: float) -> None:
        """Like `arm`, but also puts a deadline off, which saves a needless turn."""
        if deadline < self.armed:
            self.arm(deadline)
            return
        self.armed = deadline
        if deadline > self.due:
            self.due = deadline
            if self.listed == self.timetable.deadline:
                self.timetable.update()

    def follow(self, deadline: float) -> None:
        """Like `move`, until the deadline has been put off many times. Then like `arm`."""
        if deadline < self.armed:
            self.arm(deadline)
        elif deadline > self.armed and self._moves < _MAX_MOVES:
            self._moves = 0 if deadline == math.inf else self._moves + 1
            if self._moves <= _PROMPT_MOVES:
                self.move(deadline)
            else:
                self.armed = deadline
                if deadline > self.due:
                    self.due = deadline

    # For its task

    def start(self, step: Callable[[], None]) -> None:
        self._step = step
        self.timetable.join(self)

    def stop(self) -> None:
        self.move(math.inf)
        self._step, self.rang_for, self._moves = None, math.inf, 0
        self.timetable.leave(self)
        self._raise_error()  # The task may have been cancelled since, and a bug must not be lost.

    def take_turn(self) -> None:
        if self._error is not None:  # checked here too, to save a call
            self._raise_error()
        self.woken, self.rang_for = False, math.inf
        if self._step is not None:
            self._step()

    def abort_sleep(self, _: object) -> Abort:
        self.sleeper = None
        return Abort.SUCCEEDED

    def _raise_error(self) -> None:
        error, self._error = self._error, None
        if error is not None:
            raise error

    # For the timetable

    def expire(self) -> None:
        self.rang_for, self._moves = self.due, 0
        self.armed = self.due = self.listed = math.inf

    def ring(self) -> None:
        """Take the turn in the keeper's task, unless our own is about to run."""
        try:
            if self is self.timetable.keeper:
                self.take_turn()
            elif self.sleeper is not None:
                self.sleeper.context.run(self.take_turn)
        except BaseException as error:  # noqa: ASYNC103, BLE001 (it is raised in our own task)
            self._error = error
            self.wake()


class Timetable:
    """One for each event loop. ``deadline`` is Trio's, or minus infinity if Trio has none now."""

    def __init__(self) -> None:
        self.clock: Callable[[], float] = trio.lowlevel.current_clock().current_time
        self.deadline = -math.inf
        self.keeper: Alarm | None = None
        self._lag = current_lag()
        self._scope: trio.CancelScope | None = None
        self._alarms: dict[Alarm, None] = {}
        self._heap: list[tuple[float, int, Alarm]] = []
        self._entries = 0  # ever made, which keeps equal times in order
        self._expired: list[Alarm] = []

    def join(self, alarm: Alarm) -> None:
        self._alarms[alarm] = None
        if self.keeper is None:
            self.keeper = alarm

    def leave(self, alarm: Alarm) -> None:
        del self._alarms[alarm]
        if alarm is self.keeper:
            self._scope, self.deadline = None, -math.inf
            self.keeper = next(iter(self._alarms), None)
            if self.keeper is not None:
                self.keeper.wake()

    def add(self, alarm: Alarm) -> None:
        """List an alarm at an earlier time. Any entry that it had is now void."""
        self._push(alarm)
        if len(self._heap) > 2 * len(self._alarms) + _SPARE_ENTRIES:
            valid = {entry[2]: entry for entry in self._heap if entry[0] == entry[2].listed}
            self._heap = list(valid.values())
            heapify(self._heap)
        if alarm.due < self.deadline and self._scope is not None:
            self.deadline = self._scope.deadline = alarm.due

    def update(self) -> None:
        """Give Trio the earliest time."""
        if self._scope is not None and (earliest := self._earliest()) != self.deadline:
            self.deadline = self._scope.deadline = earliest

    def _push(self, alarm: Alarm) -> None:
        alarm.listed = alarm.due
        if alarm.due != math.inf:
            self._entries += 1
            heappush(self._heap, (alarm.due, self._entries, alarm))

    def _earliest(self) -> float:
        """Bring the first entry up to date, and return its time."""
        heap = self._heap
        while heap:
            time, _, alarm = heap[0]
            if time == alarm.listed and time == alarm.due:
                return time
            heappop(heap)
            if time == alarm.listed:
                self._push(alarm)
        return math.inf

    # For the keeper's task

    @property
    def is_set(self) -> bool:
        return self._scope is not None

    def set(self, scope: trio.CancelScope) -> None:
        """Have this scope cancelled at the earliest time."""
        self._scope, self.deadline = scope, math.inf
        self.update()

    def abort_sleep(self, _: object) -> Abort:
        """Wake the keeper, without the cost of an exception. It must check for cancellation."""
        self.expire()
        assert self.keeper is not None and self.keeper.sleeper is not None
        task, self.keeper.sleeper = self.keeper.sleeper, None
        reschedule(task)
        return Abort.FAILED

    def expire(self) -> None:
        """Find the alarms that are due. As a rule this is between two passes of the scheduler."""
        self._scope, self.deadline = None, -math.inf
        now = self.clock()
        while (due := self._earliest()) <= now:
            alarm = heappop(self._heap)[2]
            alarm.expire()
            self._expired.append(alarm)
            self._lag.timer_ran(due, now)

    def ring(self) -> None:
        """Run the steps of those alarms."""
        expired, self._expired = self._expired, []
        for alarm in expired:
            # A stall may have come since, from a task or a step that ran earlier in this pass.
            if (now := self.clock()) - alarm.rang_for > STALL:
                self._lag.note(alarm.rang_for, now)
                alarm.wake()
            elif alarm.rang_for != math.inf:
                alarm.ring()


_current_timetable: Final[Callable[[], Timetable]] = per_loop(Timetable)
