"""One timer for all the tasks that wait for the same moment.

Sound moves on a grid of 20 ms that all calls share, so that one wake-up serves many. The first task
to wait for a moment sleeps on Trio's clock, and the rest queue behind it, which costs far less.
They are served a few at a time, so that sockets and other tasks get their turns in between.
"""

import itertools
from collections import deque
from collections.abc import Callable
from typing import NoReturn, TypeAlias

import outcome
import trio
from trio.lowlevel import Abort, RunVar, Task, reschedule

TICK_TIME = 0.02
_BATCH = 8
# After a stall of up to this many seconds, the overdue ticks follow at once. After a longer one
# they are skipped.
_MAX_CATCH_UP = 0.2
_CATCH_UP_TURNS = 4  # that a step may wait for a task which was held up by the same stall

# It is given the tick's number, and whether it may return False to be called again a turn later.
Step: TypeAlias = Callable[[int, bool], bool]

_queues: RunVar[dict[float, dict[Task, None]]] = RunVar("metronome queues")
_band: RunVar["_Band"] = RunVar("metronome band")


@trio.lowlevel.enable_ki_protection
async def sleep_until(deadline: float) -> None:
    """``deadline`` must not have passed."""
    try:
        queues = _queues.get()
    except LookupError:
        _queues.set(queues := {})
    queue = queues.get(deadline)
    if queue is None:
        queue = queues[deadline] = {}
    else:
        task = trio.lowlevel.current_task()
        queue[task] = None

        def abort(_: object) -> Abort:
            del queue[task]
            return Abort.SUCCEEDED

        if not await trio.lowlevel.wait_task_rescheduled(abort):
            return
        if trio.current_time() >= deadline:
            return _pass_on(queues, deadline, _BATCH - 1)
    due = 0
    try:
        await trio.sleep_until(deadline)
        due = _BATCH - 1
    finally:
        _pass_on(queues, deadline, due)


def _pass_on(queues: dict[float, dict[Task, None]], deadline: float, due: int) -> None:
    """Tell so many tasks that the moment has come, and the next that it heads the queue."""
    queue = queues[deadline]
    for place, task in enumerate(list(itertools.islice(queue, due + 1))):
        del queue[task]
        reschedule(task, outcome.Value(place == due))
        if place == due:
            return
    del queues[deadline]


class _Band:
    """The tasks in `repeat`. One of them leads: it runs the steps of all, while the rest sleep."""

    def __init__(self) -> None:
        self.steps: dict[Task, Step] = {}
        self.leader: Task | None = None
        self._tick = round(trio.current_time() / TICK_TIME)
        self._due: deque[tuple[Task, int]] = deque()  # with the turns that each may still wait

    async def lead(self) -> NoReturn:
        due = self._due
        while True:
            if due:
                await trio.lowlevel.checkpoint()
            else:
                await trio.sleep_until((self._tick + 1) * TICK_TIME)
                self._begin_tick()
            is_late = trio.current_time() > (self._tick + 0.25) * TICK_TIME
            for _ in range(min(len(due), _BATCH)):
                self._run(*due.popleft(), is_late)

    def _begin_tick(self) -> None:
        self._tick += 1
        if (now := trio.current_time()) > self._tick * TICK_TIME + _MAX_CATCH_UP:
            self._tick = int(now / TICK_TIME)
        self._due.extend([(task, _CATCH_UP_TURNS) for task in self.steps])

    def _run(self, task: Task, turns: int, is_late: bool) -> None:
        try:
            if task in self.steps and not self.steps[task](self._tick, is_late and turns > 0):
                self._due.append((task, turns - 1))
        except Exception as error:
            if task is self.leader:
                raise
            if self.steps.pop(task, None):
                reschedule(task, outcome.Error(error))


@trio.lowlevel.enable_ki_protection
async def repeat(step: Step) -> NoReturn:
    """Have ``step`` called at each tick, perhaps by another task. What it raises is raised here."""
    band = _band.get(None)
    if band is None or not band.steps:
        _band.set(band := _Band())
    task = trio.lowlevel.current_task()
    band.steps[task] = step

    def abort(_: object) -> Abort:
        del band.steps[task]
        return Abort.SUCCEEDED

    if band.leader is not None:
        await trio.lowlevel.wait_task_rescheduled(abort)
    band.leader = task
    try:
        await band.lead()
    finally:
        del band.steps[task]
        if (successor := next(iter(band.steps), None)) is not None:
            band.leader = successor
            reschedule(successor)
