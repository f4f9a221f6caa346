"""The other way round: the application's asyncio code, awaited from the library's Trio tasks."""

import asyncio
import contextvars
from collections.abc import AsyncIterable, Awaitable, Callable
from contextlib import AbstractAsyncContextManager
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
        except trio.Cancelled:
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
    def __init__(self, manager: AbstractAsyncContextManager[Any], convert: Callable[[Any], _T]):
        self._manager = manager
        self._convert = convert
        self._context = contextvars.copy_context()

    async def __aenter__(self) -> _T:
        return self._convert(await call_in_asyncio(self._manager.__aenter__, self._context))

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, trio.Cancelled):
            error = asyncio.CancelledError()
        details = (type(error), error, error.__traceback__) if error else (None, None, None)
        with trio.CancelScope(shield=True):
            try:
                await call_in_asyncio(lambda: self._manager.__aexit__(*details), self._context)
            except asyncio.CancelledError:
                if error is None:
                    raise
