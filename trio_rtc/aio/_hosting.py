"""Runs Trio as the guest of an asyncio loop, on that loop's thread.

Trio's guest mode does its waiting in a helper thread, and two changes of thread for each packet
would double a round trip. But an epoll set can itself be waited for. So on Linux the asyncio loop
watches Trio's set, and `_Polled` takes Trio's scheduler through its passes. That needs a few of
Trio's private attributes. Where any is missing, `_Threaded` uses guest mode as it is documented.
"""

import asyncio
import contextvars
import math
import queue
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import outcome
import sniffio
import trio
from trio.lowlevel import enable_ki_protection

_T = TypeVar("_T")
_Step = Callable[[], object]

_TIMER_SLACK = 0.0002  # the same deadline comes out a little different each time
_COARSEST_TICK = 0.001
_RUNNER_ATTRIBUTES = ("clock", "guest_tick_scheduled", "main_task_outcome", "runq")


def _made_fine(monotonic: Callable[[], float]) -> Callable[[], float]:
    """On Windows before Python 3.13 it ticks every 15.6 ms, which would hide a growing queue."""
    if time.get_clock_info("monotonic").resolution <= _COARSEST_TICK:
        return monotonic
    offset = monotonic() - time.perf_counter()
    return lambda: time.perf_counter() + offset


class _LoopClock(trio.abc.Clock):
    """Makes Trio's times, such as a frame's ``received_at``, comparable with ``loop.time()``."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        # uvloop's time is the monotonic clock too, but in whole milliseconds and often stale.
        self._now = loop.time if isinstance(loop, asyncio.BaseEventLoop) else time.monotonic
        if self._now is time.monotonic or type(loop).time is asyncio.BaseEventLoop.time:
            self._now = _made_fine(self._now)

    def start_clock(self) -> None:
        pass

    def current_time(self) -> float:
        return self._now()

    def deadline_to_sleep_time(self, deadline: float) -> float:
        return deadline - self._now()


class GuestRun(ABC):
    """One run of Trio. ``on_end`` is given the error that it ended with, if any."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        hooks: Any,
        on_end: Callable[[BaseException | None], None],
    ) -> None:
        self.ended = False
        self._loop = loop
        self._hooks = hooks
        self._on_end = on_end
        self._context = contextvars.Context()  # so that no caller's variables are kept alive

    def expect_work(self) -> None:  # noqa: B027
        """Say that a task is about to be woken. This only saves time."""

    def call(self, function: Callable[..., _T], /, *args: Any, **kwargs: Any) -> _T:
        """Make a synchronous call that may wake a task or set a timer. This too only saves time."""
        return function(*args, **kwargs)

    @abstractmethod
    def run_to_end(self) -> None:
        """Run without the loop, which may be closed. The main task must have been told to end."""

    def end(self, error: BaseException | None) -> None:
        self.ended = True
        self._on_end(error)

    @enable_ki_protection
    def _take(self, step: _Step) -> None:
        # Each scheduler must finalize its own async generators, and asyncio sets its hooks anew
        # whenever the loop starts. So Trio's are in place only while Trio runs.
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(*self._hooks)
        try:
            step()
        finally:
            sys.set_asyncgen_hooks(*hooks)


class _Threaded(GuestRun):
    def start(self, steps: "queue.SimpleQueue[_Step]") -> None:
        self._steps = steps
        self.step_posted()

    def step_posted(self) -> None:
        try:
            self._loop.call_soon_threadsafe(self._take_posted, context=self._context)
        except RuntimeError:  # The loop is closed, so the step is left for `run_to_end`.
            pass

    def run_to_end(self) -> None:
        while not self.ended:
            self._take(self._steps.get())

    def _take_posted(self) -> None:
        if not self._steps.empty():
            self._take(self._steps.get())


class _Polled(GuestRun):
    """Takes one pass of Trio's scheduler in each turn of the loop for which there is work.

    While no pass is due, Trio's ``guest_tick_scheduled`` is false. Trio then makes its epoll set
    readable whenever a task is woken or a deadline is moved up.
    """

    @staticmethod
    def can_run(state: Any) -> bool:
        runner = getattr(state, "runner", None)
        return (
            hasattr(state, "unrolled_run_gen")
            and all(hasattr(runner, name) for name in _RUNNER_ATTRIBUTES)
            and hasattr(getattr(runner, "deadlines", None), "next_deadline")
            and hasattr(getattr(runner, "io_manager", None), "_epoll")
        )

    def start(self, state: Any) -> None:
        self._runner = state.runner
        self._poll = state.runner.io_manager.get_events
        self._resume = state.unrolled_run_gen.send
        self._fd: int = state.runner.io_manager._epoll.fileno()
        self._timeout = 0.0
        self._is_due = False
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = math.inf
        self._has_exact_timers = isinstance(self._loop, asyncio.BaseEventLoop)
        self._context.run(self._loop.add_reader, self._fd, self._on_event)
        self.expect_work()

    def expect_work(self) -> None:
        if not self._is_due:
            self._loop.call_soon(self._turn, context=self._context)
            self._is_due = self._runner.guest_tick_scheduled = True

    def call(self, function: Callable[..., _T], /, *args: Any, **kwargs: Any) -> _T:
        if self._is_due:
            return function(*args, **kwargs)
        runner = self._runner
        runner.guest_tick_scheduled = True
        try:
            return function(*args, **kwargs)
        finally:
            runner.guest_tick_scheduled = False
            if runner.runq:
                self.expect_work()
            elif (deadline := runner.deadlines.next_deadline()) < self._timer_due:
                self._set_timer(deadline - runner.clock.current_time())

    def run_to_end(self) -> None:
        while not self.ended:
            self._take(lambda: self._pass(self._timeout))

    def end(self, error: BaseException | None) -> None:
        # Trio has closed the set. Nothing can have been given its number since.
        if not self._loop.is_closed():
            self._loop.remove_reader(self._fd)
        if self._timer is not None:
            self._timer.cancel()
        super().end(error)

    def _on_event(self) -> None:
        if not self._is_due:
            self._turn()

    def _on_timer(self) -> None:
        self._timer, self._timer_due = None, math.inf
        self._on_event()

    @enable_ki_protection
    def _turn(self) -> None:
        if self.ended:
            return
        self._is_due = True
        self._take(self._pass)
        self._is_due = False
        if self.ended:
            return
        if self._timeout <= 0:
            self.expect_work()
        else:
            self._runner.guest_tick_scheduled = False
            self._set_timer(self._timeout)

    def _pass(self, timeout: float = 0) -> None:
        self._runner.guest_tick_scheduled = True
        library, sniffio.thread_local.name = sniffio.thread_local.name, "trio"
        try:
            self._timeout = self._resume(self._poll(timeout))
        except StopIteration:
            result = self._runner.main_task_outcome
            self.end(result.error if isinstance(result, outcome.Error) else None)
        except trio.TrioInternalError as error:
            self.end(error)
        finally:
            sniffio.thread_local.name = library

    def _set_timer(self, delay: float) -> None:
        """A timer is only ever moved up, as a needless pass costs less than moving it each time."""
        due = self._runner.clock.current_time() + delay
        if due < self._timer_due - _TIMER_SLACK:
            if not self._has_exact_timers:  # uvloop would round it down, and spin
                delay = math.ceil(delay * 1000) / 1000
            if self._timer is not None:
                self._timer.cancel()
            self._timer = self._loop.call_later(delay, self._on_timer, context=self._context)
            self._timer_due = due


def start_run(
    loop: asyncio.AbstractEventLoop,
    main: Callable[[], Awaitable[None]],
    on_end: Callable[[BaseException | None], None],
) -> GuestRun:
    """Start Trio. Its synchronous functions work on this thread as soon as this returns."""
    steps: queue.SimpleQueue[_Step] = queue.SimpleQueue()
    threaded: _Threaded | None = None

    def post(step: _Step) -> None:
        steps.put(step)
        if threaded is not None:
            threaded.step_posted()

    def done(result: outcome.Outcome[None]) -> None:
        assert threaded is not None
        threaded.end(result.error if isinstance(result, outcome.Error) else None)

    loops_hooks = sys.get_asyncgen_hooks()
    contextvars.Context().run(
        trio.lowlevel.start_guest_run,
        main,
        run_sync_soon_threadsafe=post,
        done_callback=done,
        host_uses_signal_set_wakeup_fd=True,
        clock=_LoopClock(loop),
    )
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(*loops_hooks)
    first = steps.get()
    if _Polled.can_run(state := getattr(first, "__self__", None)):
        polled = _Polled(loop, hooks, on_end)
        polled.start(state)
        return polled
    steps.put(first)
    threaded = _Threaded(loop, hooks, on_end)
    threaded.start(steps)
    return threaded


def forget_run() -> None:
    """Let this thread start another run. Trio has no public way to say that one was inherited."""
    if (
        context := getattr(sys.modules.get("trio._core._run"), "GLOBAL_RUN_CONTEXT", None)
    ) is not None:
        vars(context).clear()
