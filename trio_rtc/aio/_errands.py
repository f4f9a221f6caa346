"""The other way round: the application's asyncio code, awaited from the library's Trio tasks."""

import asyncio
import contextvars
from collections.abc import AsyncIterable, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from typing import Any, Generic, Self, TypeVar

import trio

from ._guest import local

_T = TypeVar("_T")


class _Errand(Generic[_T]):
    """An asyncio task, and the event that tells Trio of its end."""

    def __init__(self, function: Callable[[], Awaitable[_T]]) -> None:
        self.task: asyncio.Task[_T] | None = None
        self.ended = trio.Event()
        self._function = function

    def begin(self, context: contextvars.Context) -> None:
        if not self.ended.is_set():
            self.task = asyncio.get_running_loop().create_task(self._run(), context=context)
            self.task.add_done_callback(self._on_done)

    def cancel(self) -> None:
        if self.task is None:
            self.ended.set()
        elif not self.ended.is_set():
            self.task.cancel()

    async def _run(self) -> _T:
        return await self._function()

    def _on_done(self, _: object) -> None:
        if not self.ended.is_set():
            assert local.guest is not None
            local.guest.expect_work()
            self.ended.set()


async def call_in_asyncio(
    function: Callable[[], Awaitable[_T]], context: contextvars.Context | None = None
) -> _T:
    """Run ``function`` in a task of its own. A cancellation is passed on, and its end awaited."""
    guest = local.guest
    assert guest is not None
    await trio.lowlevel.checkpoint_if_cancelled()
    errand = _Errand(function)
    if not guest.is_orphaned:
        guest.errands.add(errand.ended)
        # Not from here, because an eager task would begin inside Trio's pass.
        guest.loop.call_soon(
            errand.begin, contextvars.copy_context() if context is None else context
        )
        try:
            await errand.ended.wait()
        except trio.Cancelled:  # noqa: ASYNC103 (it is raised below, unless there is a result)
            errand.cancel()
            with trio.CancelScope(shield=True):
                await errand.ended.wait()
        finally:
            guest.errands.remove(errand.ended)
    if errand.task is None or not errand.task.done() or errand.task.cancelled():
        await trio.lowlevel.checkpoint_if_cancelled()
        raise asyncio.CancelledError  # by someone else, such as the end of `asyncio.run`
    return errand.task.result()


class IteratedInAsyncio(Generic[_T]):
    def __init__(self, iterable: AsyncIterable[_T]) -> None:
        self._iterator = aiter(iterable)
        self._context = contextvars.copy_context()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> _T:
        return await call_in_asyncio(self._iterator.__anext__, self._context)


class EnteredInAsyncio(Generic[_T]):
    """One task enters and leaves the block, as a task group in it requires."""

    def __init__(self, manager: AbstractAsyncContextManager[Any], convert: Callable[[Any], _T]):
        self._manager = manager
        self._convert = convert
        self._released = asyncio.Event()

    async def __aenter__(self) -> _T:
        return self._convert(await call_in_asyncio(self._enter))

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        # asyncio's own cancellation comes only when its loop is ending.
        with trio.CancelScope(shield=True), suppress(asyncio.CancelledError):
            await call_in_asyncio(partial(self._leave, at_once=error_type is not None))

    async def _enter(self) -> Any:
        entered: asyncio.Future[Any] = asyncio.Future()
        self._task = asyncio.create_task(self._hold(entered))
        try:
            await asyncio.wait([entered, self._task], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            await self._leave(at_once=True)  # noqa: ASYNC102 (asyncio cancels only once)
            raise
        return entered.result() if entered.done() else self._task.result()

    async def _hold(self, entered: asyncio.Future[Any]) -> None:
        async with self._manager as value:
            entered.set_result(value)
            await self._released.wait()

    async def _leave(self, *, at_once: bool) -> None:
        if at_once:
            self._task.cancel()
        self._released.set()
        await asyncio.wait([self._task])
        if not self._task.cancelled():
            self._task.result()
