"""One awaited call from asyncio into the library, and what a cancellation does to it.

asyncio throws a cancellation into a task at once, even if the result that it waits for is ready,
and that result is then lost. Here the cancellation is passed on, and the task waits for what comes
of it. If the call was given up, it has done nothing and ``CancelledError`` is raised. If it had
already done its work, it returns, and the cancellation is raised at the task's next ``await``.
"""

import asyncio
import contextvars
import types
from collections.abc import Callable, Coroutine, Generator
from typing import Any, Generic, TypeVar

import outcome
import trio

from .._model.errors import RtcError
from .._runtime.waiting import WaitQueue

_T = TypeVar("_T")

# A call that raises one of these has changed nothing, so a cancellation may take its place.
_HARMLESS = (asyncio.CancelledError, RtcError, trio.EndOfChannel, StopAsyncIteration)
# anyio repeats its cancellations by itself, and only it knows where its shields are.
_ANYIO_MESSAGES = ("Cancelled via cancel scope", "Cancelled by cancel scope")


def is_cancellation(error: BaseException | None) -> bool:
    """Whether it is Trio's ``Cancelled``, and nothing else."""
    if isinstance(error, BaseExceptionGroup):
        return error.split(trio.Cancelled)[1] is None
    return isinstance(error, trio.Cancelled)


class _Awaited(asyncio.Future[None], Generic[_T]):
    """The future only wakes the caller. It is never cancelled, and does not hold the result."""

    value: _T
    error: BaseException | None = None
    _requests = 0
    _message: object = None

    def abandon(self) -> None:
        """Give the call up, unless it is too late. The caller must be woken either way."""

    def wake_caller(self) -> None:
        if not self.get_loop().is_closed():
            self.set_result(None)

    def cancel(self, msg: object = None) -> bool:
        """`asyncio.Task.cancel` calls this, and leaves the rest to us if it returns true."""
        self._requests += 1
        self._message = msg
        if not self.done():
            self.abandon()
        return True

    def unwrap(self) -> _T:
        """For the caller, once it has been woken."""
        error, self.error = self.error, None
        if self._requests:
            if isinstance(error, _HARMLESS) or is_cancellation(error):
                arguments = () if self._message is None else (self._message,)
                raise asyncio.CancelledError(*arguments)
            self._put_off_cancellation()
        if error is None:
            return self.value
        try:
            raise error
        finally:
            del error  # or the traceback would hold it in a cycle

    def _put_off_cancellation(self) -> None:
        task = asyncio.current_task()
        assert task is not None
        if str(self._message).startswith(_ANYIO_MESSAGES):
            return
        before = task.cancelling() - self._requests

        def cancel_again() -> None:
            # A timeout whose block has been left meanwhile has taken its request back.
            if task.cancelling() > before and task.cancel(self._message):
                task.uncancel()  # It is the same request, and has been counted.

        self.get_loop().call_soon(cancel_again)


class Call(_Awaited[_T]):
    """A coroutine, which a Trio task runs."""

    scope: trio.CancelScope | None = None  # while it runs
    is_abandoned = False

    def __init__(self, loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, _T]) -> None:
        super().__init__(loop=loop)
        self._coroutine = coroutine
        self._context = contextvars.copy_context()

    @types.coroutine
    def run(self) -> Generator[Any, Any, None]:
        """Run it with the caller's context variables, and keep what comes of it."""
        run, resume, sent = self._context.run, self._coroutine.send, None
        while True:
            try:
                trap = run(resume, sent)
            except StopIteration as stop:
                self.value = stop.value
                return
            except BaseException as error:  # noqa: ASYNC103, BLE001 (the caller raises it)
                self.error = error
                return  # noqa: ASYNC104
            sent = yield trap

    def abandon(self) -> None:
        self.is_abandoned = True
        if self.scope is not None:
            self.scope.cancel()


class Parked(_Awaited[_T]):
    """An attempt, which waits in the library's own queue and needs no Trio task."""

    def __init__(self, queue: WaitQueue, attempt: Callable[[], _T]) -> None:
        super().__init__()
        self._queue = queue
        queue.waiting[self] = attempt

    def take_result(self, result: outcome.Outcome[Any]) -> None:
        if isinstance(result, outcome.Error):
            self.error = result.error
        else:
            self.value = result.unwrap()
        self.wake_caller()

    def abandon(self) -> None:
        self.take_result(outcome.Error(asyncio.CancelledError()))
        self._queue.withdraw(self)
