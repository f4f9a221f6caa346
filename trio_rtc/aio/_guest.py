"""The Trio that serves one thread's asyncio loop, for as long as it has users.

A user is a call that is under way or a block that is open. The first starts Trio, and when the last
is gone Trio has ended before that user's task goes on.

Calls are run by a pool of Trio tasks, which costs far less than a task for each. Trio runs ready
tasks in random order, so a task takes the oldest call when it wakes, and calls begin in order.

A program may end with something still open. ``asyncio.run`` finalizes async generators once its
tasks have ended, so a generator is what closes the rest. Unlike a task, it is out of reach of code
that cancels or counts all tasks. If a loop is dropped without that step, the thread's next loop
does it, or in the main thread the interpreter's exit.
"""

import asyncio
import atexit
import contextlib
import contextvars
import gc
import os
import threading
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any, TypeVar

import trio
from trio.lowlevel import Abort, Task, enable_ki_protection

from .._log import get_logger
from .._runtime.errors import ClosedError
from ._call import Call, is_cancellation
from ._hosting import forget_run, start_run

logger = get_logger("trio_rtc.aio")

_T = TypeVar("_T")

_MAX_IDLE_WORKERS = 256


class _PerThread(threading.local):
    guest: "Guest | None" = None


local = _PerThread()
# A run that was collected as garbage would end the Trio of whichever thread collected it.
_running: set["Guest"] = set()


class Guest:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.nursery: trio.Nursery | None = None
        self.is_orphaned = False  # its loop will not run again
        self.errands: set[trio.Event] = set()  # each is set when a task of the loop ends
        self._blocks = 0
        self._calls: set[Call[Any]] = set()
        self._pending: deque[Call[Any]] = deque()
        self._idle: dict[Task, None] = {}
        self._stop = trio.Event()
        self.ending: asyncio.Future[None] | None = None  # while the loop's shutdown waits for it
        self._run = start_run(loop, self._main, self._on_end)
        self.expect_work, self.call = self._run.expect_work, self._run.call
        self._watcher = self._watch_for_shutdown()
        _step(self._watcher.asend(None))
        _running.add(self)

    # Calls

    def start(self, coroutine: Coroutine[Any, Any, _T]) -> Call[_T]:
        call = Call(self.loop, coroutine)
        self.expect_work()
        self._calls.add(call)
        self._pending.append(call)
        if self._idle:
            trio.lowlevel.reschedule(self._idle.popitem()[0])
        elif self.nursery is not None:
            contextvars.Context().run(self.nursery.start_soon, self._work)
        return call

    @enable_ki_protection
    async def _work(self) -> None:
        """One cancel scope serves until a call is cancelled. The task ends with it."""
        task = trio.lowlevel.current_task()

        def abort(_: object) -> Abort:
            del self._idle[task]
            return Abort.SUCCEEDED

        with trio.CancelScope() as scope:
            while True:
                await self._serve(self._pending.popleft(), scope)
                if scope.cancel_called or len(self._idle) >= _MAX_IDLE_WORKERS:
                    return
                self._idle[task] = None
                await trio.lowlevel.wait_task_rescheduled(abort)

    async def _serve(self, call: Call[Any], scope: trio.CancelScope) -> None:
        call.scope = scope
        if call.is_abandoned:
            scope.cancel()
        await call.run()
        if self._stop.is_set() and is_cancellation(call.error):
            call.error = _shutting_down()
        self._finish(call)

    def _finish(self, call: Call[Any]) -> None:
        call.scope = None
        self._calls.remove(call)
        self._note_departure()  # first, so that it comes before the caller's next step
        call.wake_caller()

    # Starting and ending

    def add_block(self) -> None:
        self._blocks += 1

    def remove_block(self) -> None:
        self._blocks -= 1
        self._note_departure()

    def _note_departure(self) -> None:
        if not (self._blocks or self._calls or self._stop.is_set()):
            self.loop.call_soon(self._end_if_unused)

    def _end_if_unused(self) -> None:
        if not (self._blocks or self._calls or self._run.ended):
            self._stop.set()
            self._run.run_to_end()  # With no user there is nothing to wait for.

    def end_without_loop(self) -> None:
        if self._blocks:
            logger.warning("closing what a stopped event loop left open")
        self.is_orphaned = True
        for errand in self.errands:
            errand.set()
        self._stop.set()
        self._run.run_to_end()

    async def _watch_for_shutdown(self) -> AsyncGenerator[None, None]:
        try:
            yield
        finally:
            if not self._run.ended:
                self.ending = self.loop.create_future()
                self._stop.set()
                await self.ending  # noqa: ASYNC102 (this is asyncio's side)

    @enable_ki_protection
    async def _main(self) -> None:
        async with trio.open_nursery() as self.nursery:
            for _ in self._pending:
                self.nursery.start_soon(self._work)
            while not self._stop.is_set():
                try:
                    await self._stop.wait()
                except KeyboardInterrupt:  # Trio held it back while a state machine ran.
                    self.loop.call_soon(_interrupt)
            self.nursery.cancel_scope.cancel()

    def _on_end(self, error: BaseException | None) -> None:
        local.guest = None
        _running.remove(self)
        self._stop = trio.Event()  # The tasks that waited on the old one may have been dropped.
        self._stop.set()
        for call in list(self._calls):
            call.error = error or _shutting_down()
            self._finish(call)
        if self.ending is None:
            _step(self._watcher.aclose())
        elif not (self.ending.done() or self.loop.is_closed()):
            self.ending.set_result(None)
        if error is None:
            return
        if isinstance(error.__cause__ or error, KeyboardInterrupt) and not self.loop.is_closed():
            self.loop.call_soon(_interrupt)
        else:
            logger.error("the Trio run behind trio_rtc.aio has failed", exc_info=error)


def find_guest() -> Guest | None:
    """The running loop's guest, if it has one."""
    if trio.lowlevel.in_trio_task():
        raise RuntimeError("trio_rtc.aio is for asyncio. In a Trio task, use trio_rtc itself")
    loop, guest = asyncio.get_running_loop(), local.guest
    if guest is None:
        if trio.lowlevel.in_trio_run():
            raise RuntimeError("this thread already runs Trio. Use trio_rtc itself, in a Trio task")
    elif guest.loop is not loop:
        guest.end_without_loop()  # A thread can have only one run of Trio.
    return local.guest


async def call_in_trio(coroutine: Coroutine[Any, Any, _T], *, abandoned: bool = False) -> _T:
    """Run a Trio coroutine, in a cancelled scope if it is ``abandoned``."""
    try:
        find_guest()
        cancellation = await _wait_until_ready()
        guest = local.guest = local.guest or Guest(asyncio.get_running_loop())
    except BaseException:
        coroutine.close()
        raise
    call = guest.start(coroutine)
    if cancellation is not None:
        call.cancel(*cancellation.args[:1])
    if abandoned:
        call.abandon()
    await call
    return call.unwrap()


async def _wait_until_ready() -> asyncio.CancelledError | None:
    """As a rule this does not wait. A cancellation is returned, for the call to deal with."""
    cancellation = None
    # One that was put off must land before this call can do its work, or it might never land.
    if (task := asyncio.current_task()) is not None and task.cancelling():
        try:
            await asyncio.sleep(0)
        except asyncio.CancelledError as error:  # noqa: ASYNC103
            cancellation = error
    while local.guest is not None and local.guest.ending is not None:
        await asyncio.wait([local.guest.ending])  # and then another starts
    return cancellation


def call_in_place(function: Callable[..., _T], /, *args: Any, **kwargs: Any) -> _T:
    """Make a synchronous call into the library. With no guest, all of this thread's is closed."""
    if (guest := local.guest) is not None:
        if not guest.loop.is_closed():
            return guest.call(function, *args, **kwargs)
        guest.end_without_loop()
    return function(*args, **kwargs)


@atexit.register
def _end_at_exit() -> None:
    if local.guest is not None:
        local.guest.end_without_loop()


def _disown_after_fork() -> None:
    """The parent's sockets are the child's too. So its Trio must not run here, even to close."""
    if _running:
        gc.freeze()  # Collecting its tasks would run their `finally` blocks.
    if local.guest is not None:
        local.guest = None
        forget_run()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_after_fork)


def _step(awaitable: Coroutine[Any, Any, None]) -> None:
    """Run what is known not to block."""
    with contextlib.suppress(StopIteration):
        awaitable.send(None)


def _interrupt() -> None:
    raise KeyboardInterrupt


def _shutting_down() -> ClosedError:
    return ClosedError("the event loop is shutting down")
