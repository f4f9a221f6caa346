"""One timer for all the tasks that wait for the same moment.

Sound moves on a grid of 20 ms that all calls share, so that one wake-up serves many. The first task
to wait for a moment sleeps on Trio's clock, and the rest queue behind it, which costs far less.
They are woken a few at a time, so that sockets and other tasks get their turns in between.
"""

import outcome
import trio
from trio.lowlevel import Abort, RunVar, Task, reschedule

_BATCH = 8

_queues: RunVar[dict[float, dict[Task, None]]] = RunVar("metronome")


@trio.lowlevel.enable_ki_protection
async def sleep_until(deadline: float) -> None:
    try:
        queues = _queues.get()
    except LookupError:
        _queues.set(queues := {})
    queue = queues.get(deadline)
    if queue is None:
        queue = queues[deadline] = {}
    elif not await _wait_in(queue):
        return
    try:
        await trio.sleep_until(deadline)
        for _ in range(min(len(queue), _BATCH - 1)):
            _wake_first(queue, leads=False)
    finally:
        if queue:
            _wake_first(queue, leads=True)
        else:
            del queues[deadline]


async def _wait_in(queue: dict[Task, None]) -> bool:
    """True if the task is now at the head of the queue, and False if the moment has come."""
    task = trio.lowlevel.current_task()
    queue[task] = None

    def abort(_: object) -> Abort:
        del queue[task]
        return Abort.SUCCEEDED

    leads: bool = await trio.lowlevel.wait_task_rescheduled(abort)
    return leads


def _wake_first(queue: dict[Task, None], *, leads: bool) -> None:
    task = next(iter(queue))
    del queue[task]
    reschedule(task, outcome.Value(leads))
