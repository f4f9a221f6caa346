"""A task that runs one synchronous step when it is woken or when a deadline passes."""

import math
from collections.abc import Callable

import trio

from .._engine.lag import STALL
from .lag import current_lag

# Putting a deadline off costs about a tenth of what a needless turn does. A deadline that has been
# put off this many times in a row belongs to a busy connection, which would go on moving it for
# every packet. So it is left to expire.
_MAX_MOVES = 3


class Alarm:
    """Does the work of an event and a timeout for each turn, which would cost more than a packet.

    One cancel scope serves until its deadline passes, and `arm` only ever moves that earlier. So
    the step may run when nothing is due. It must check, and then `arm` whatever is due next.

    It tells the loop's `Lag` how late it runs. After a stall it lets the sockets be read first, for
    they may hold the answer that the step would give up on.
    """

    __slots__ = ("_lag", "_moves", "_rang_for", "_scope", "_sleeper", "_woken", "armed", "due")

    def __init__(self) -> None:
        self.armed = math.inf
        self.due = math.inf  # the same, but not before it was set
        self._lag = current_lag()
        self._rang_for = math.inf  # when the step that is about to run was due
        self._scope: trio.CancelScope | None = None
        self._sleeper: trio.lowlevel.Task | None = None
        self._woken = False
        self._moves = 0

    def wake(self) -> None:
        """Run the step in the scheduler's next pass."""
        if self._sleeper is None:
            self._woken = True
        else:
            task, self._sleeper = self._sleeper, None
            trio.lowlevel.reschedule(task)

    def arm(self, deadline: float) -> None:
        """Run the step no later than ``deadline``."""
        if deadline < self.armed:
            self.move(deadline)

    def move(self, deadline: float) -> None:
        """Like `arm`, but also puts a deadline off. It costs more, and saves a needless turn."""
        if deadline != self.armed and self._scope is not None:
            self.armed = self._scope.deadline = deadline
            now = trio.current_time()
            self.due = deadline if deadline > now else now

    def follow(self, deadline: float) -> None:
        """Like `move`, until the deadline has been put off several times. Then like `arm`."""
        if deadline < self.armed:
            self.arm(deadline)
        elif deadline > self.armed and self._moves < _MAX_MOVES:
            self._moves = 0 if deadline == math.inf else self._moves + 1
            self.move(deadline)

    # Ctrl-C goes to the user's task, never into the middle of a state machine.
    @trio.lowlevel.enable_ki_protection
    async def run(self, step: Callable[[], None]) -> None:
        try:
            while True:
                await trio.lowlevel.checkpoint_if_cancelled()
                due, self._rang_for = self._rang_for, math.inf
                # The stall may have come since it rang, from a task that ran earlier in this pass.
                if (now := trio.current_time()) - due > STALL:
                    self._lag.note(due, now)
                    await trio.lowlevel.checkpoint()
                self.armed, self.due, self._moves = math.inf, math.inf, 0
                with trio.CancelScope() as self._scope:
                    while True:
                        self._woken = False
                        step()
                        if self._woken:
                            await trio.lowlevel.checkpoint()
                        else:
                            self._sleeper = trio.lowlevel.current_task()
                            await trio.lowlevel.wait_task_rescheduled(self._abort)
        finally:
            self._scope = None

    def _abort(self, _: object) -> trio.lowlevel.Abort:
        self._sleeper = None
        if (now := trio.current_time()) >= self.due:
            self._lag.timer_ran(self.due, now)
            self._rang_for, self.due = self.due, math.inf
        return trio.lowlevel.Abort.SUCCEEDED
