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

from .._runtime.crew import Crew
from .._runtime.per_loop import per_loop

TICK_TIME = 0.02
_BATCH = 8  # tasks that are woken in one turn
_STEPS_IN_A_TURN = 64  # more, because sound can be read late but must leave on time
# After a stall of up to this many seconds, the overdue ticks follow at once. After a longer one
# they are skipped.
_MAX_CATCH_UP = 0.2
_CATCH_UP_TURNS = 4  # that a step may wait for a task that has been held up, as by a stall

# It is given the tick's number, and whether it may return False to be called again a turn later.
Step: TypeAlias = Callable[[int, bool], bool]

_queues = per_loop(dict[float, dict[Task, None]])
_band: RunVar["_Band | None"] = RunVar("metronome band", None)


@trio.lowlevel.enable_ki_protection
async def sleep_until(deadline: float) -> None:
    """``deadline`` must not have passed."""
    queues = _queues()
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
    def __init__(self) -> None:
        self.crew: Crew[Step] = Crew(self._lead)
        self._tick = round(trio.current_time() / TICK_TIME)
        self._due: deque[tuple[Task, int]] = deque()  # with the turns that each may still wait

    async def _lead(self) -> NoReturn:
        crew, due = self.crew, self._due
        while True:
            if due or trio.current_time() >= (self._tick + 1) * TICK_TIME:
                await trio.lowlevel.checkpoint()
            else:
                await trio.sleep_until((self._tick + 1) * TICK_TIME)
            if not due:
                self._begin_tick()
            for _ in range(min(len(due), _STEPS_IN_A_TURN)):
                task, turns = due.popleft()
                step = crew.jobs.get(task)
                if step and crew.call(task, step, self._tick, turns > 0) is False:
                    due.append((task, turns - 1))

    def _begin_tick(self) -> None:
        self._tick += 1
        if (now := trio.current_time()) > self._tick * TICK_TIME + _MAX_CATCH_UP:
            self._tick = int(now / TICK_TIME)
        self._due.extend([(task, _CATCH_UP_TURNS) for task in self.crew.jobs])


async def repeat(step: Step) -> NoReturn:
    """Have ``step`` called at each tick, until this is cancelled or the step raises."""
    band = _band.get()
    if band is None or not band.crew.jobs:
        _band.set(band := _Band())
    await band.crew.join(step)
