"""How a user's task waits for the engine.

A blocking call is written as a non-blocking *attempt*, which returns, raises, or raises
``trio.WouldBlock``. When the engine says that something changed, the attempts of the waiting tasks
are run for them, oldest first, and each result is handed to its task. So tasks are served in order,
and a cancelled call has done nothing.

A busy method ``x`` of a public class may have a twin ``_plan_x``, which takes the same arguments
and returns the queue and the attempt. `trio_rtc.aio` then waits in that queue without a Trio task.
"""

from collections.abc import Callable
from typing import Protocol, TypeVar

import outcome
import trio
from trio.lowlevel import Abort, Task, current_task, reschedule, wait_task_rescheduled

from .._home import Home

_T = TypeVar("_T")


class Waiter(Protocol):
    """What waits in place of a Trio task, for `trio_rtc.aio`."""

    def take_result(self, result: outcome.Outcome[object]) -> None: ...


class Wakeups:
    """The queues that have news. They are served together, once the engine is at rest."""

    __slots__ = ("_running", "home", "pending")

    def __init__(self) -> None:
        self.home = Home()
        self.pending: dict[WaitQueue, None] = {}
        self._running = False

    @trio.lowlevel.enable_ki_protection
    def run(self) -> None:
        if self._running:
            return  # An attempt has flushed. The loop below will see the queues that it added.
        self._running = True
        try:
            while self.pending:
                queues, self.pending = self.pending, {}
                for queue in queues:
                    queue.serve()
        finally:
            self._running = False


class WaitQueue:
    """The tasks that wait on one object.

    In an ``ordered`` queue a blocked task holds back those behind it. Otherwise each attempt is
    independent, and all are tried.
    """

    __slots__ = ("_ordered", "_wakeups", "home", "waiting")

    def __init__(self, wakeups: Wakeups, *, ordered: bool = True) -> None:
        self.home = wakeups.home
        self._wakeups = wakeups
        self._ordered = ordered
        self.waiting: dict[Task | Waiter, Callable[[], object]] = {}

    def notify(self) -> None:
        """Have the attempts tried at the next `Wakeups.run`. Safe from inside the engine."""
        if self.waiting:
            self._wakeups.pending[self] = None

    def serve(self) -> None:
        for task, attempt in list(self.waiting.items()):
            try:
                value = attempt()
            except trio.WouldBlock:
                if self._ordered:
                    return
            except BaseException as error:  # noqa: ASYNC103, BLE001 (the task raises it)
                self._hand_over(task, outcome.Error(error))
            else:
                self._hand_over(task, outcome.Value(value))

    def _hand_over(self, task: Task | Waiter, result: outcome.Outcome[object]) -> None:
        del self.waiting[task]
        if isinstance(task, Task):
            reschedule(task, result)
        else:
            task.take_result(result)

    @property
    def is_blocked(self) -> bool:
        """Whether a new attempt must wait its turn."""
        return self._ordered and bool(self.waiting)

    def withdraw(self, waiter: Waiter) -> None:
        del self.waiting[waiter]
        self.notify()
        self._wakeups.run()

    @trio.lowlevel.enable_ki_protection
    async def wait(self, attempt: Callable[[], _T]) -> _T:
        """Return the attempt's result once it stops blocking. Always a checkpoint."""
        await trio.lowlevel.checkpoint_if_cancelled()
        blocked = self.is_blocked
        if not blocked:
            try:
                return attempt()
            except trio.WouldBlock:
                blocked = True
            finally:
                if not blocked:
                    await trio.lowlevel.cancel_shielded_checkpoint()
        return await self.park(attempt)

    @trio.lowlevel.enable_ki_protection
    async def park(self, attempt: Callable[[], _T]) -> _T:
        """The second half of `wait`, for a hot path that has made the first attempt itself."""
        task = current_task()
        self.waiting[task] = attempt

        def abort(_: object) -> Abort:
            del self.waiting[task]
            self.notify()  # The next task may need less room than this one did.
            return Abort.SUCCEEDED

        try:
            value: _T = await wait_task_rescheduled(abort)
        finally:
            if self in self._wakeups.pending:
                self._wakeups.run()
        return value
