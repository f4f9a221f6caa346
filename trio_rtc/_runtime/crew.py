"""Many tasks with the same small job, which the first of them does for all.

A task's turn costs about as much as handling a packet, so a server saves a good share of its work
this way. Each job still belongs to its task: it runs only while that task waits in `Crew.join`, in
that task's context, and what it raises is raised there.
"""

from collections.abc import Awaitable, Callable
from typing import Generic, NoReturn, ParamSpec, TypeVar

import outcome
import trio
from trio.lowlevel import Abort, Task, reschedule

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Job = TypeVar("_Job")


class Crew(Generic[_Job]):
    """``lead`` is the leader's loop. When its task is cancelled, the next starts it afresh."""

    def __init__(self, lead: Callable[[], Awaitable[NoReturn]]) -> None:
        self.jobs: dict[Task, _Job] = {}
        self._lead = lead
        self._leader: Task | None = None

    @trio.lowlevel.enable_ki_protection
    async def join(self, job: _Job) -> NoReturn:
        task = trio.lowlevel.current_task()
        self.jobs[task] = job

        def abort(_: object) -> Abort:
            del self.jobs[task]
            return Abort.SUCCEEDED

        if self._leader is not None:
            await trio.lowlevel.wait_task_rescheduled(abort)
        self._leader = task
        try:
            await self._lead()
        finally:
            del self.jobs[task]
            self._leader = next(iter(self.jobs), None)
            if self._leader is not None:
                reschedule(self._leader)

    def call(
        self, task: Task, function: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs
    ) -> _T | None:
        """For the leader: do a piece of a task's job, unless that task has left."""
        if task is self._leader:
            return function(*args, **kwargs)
        if task in self.jobs:
            try:
                return task.context.run(function, *args, **kwargs)
            except Exception as error:  # to be raised in the job's own task
                if self.jobs.pop(task, None) is not None:
                    reschedule(task, outcome.Error(error))
                else:
                    raise  # It has been cancelled meanwhile, and a bug must not be lost.
        return None
