"""An ``async with`` block of Trio's, held open for asyncio.

Trio needs one task to enter and leave a block, so a Trio task does both when it is told to. On
asyncio's side the block therefore belongs to no task.
"""

from contextlib import AbstractAsyncContextManager
from typing import Generic, TypeVar

import trio
from trio.lowlevel import enable_ki_protection

from .._home import Home
from .._log import get_logger
from ._guest import Guest, call_in_trio, local

logger = get_logger("trio_rtc.aio")

_T = TypeVar("_T")


class Block(Generic[_T]):
    def __init__(self, manager: AbstractAsyncContextManager[_T]) -> None:
        self.manager = manager
        self._home: Home | None = None
        self._scope = trio.CancelScope()
        self._released = trio.Event()
        self._left = trio.Event()
        self._error: BaseException | None = None

    async def enter(self) -> _T:
        if self._home is not None:
            raise RuntimeError("this context manager can be entered only once")
        self._home = Home()
        return await call_in_trio(self._enter())

    async def leave(self, *, at_once: bool) -> None:
        """Leave as a cancellation would if ``at_once``, and otherwise normally.

        What the block's own tasks have raised is raised here, once.
        """
        assert self._home is not None
        self._home.check()
        try:
            if at_once:
                self.abandon()
            if not self._home.closed:
                await call_in_trio(self._leave(at_once))
        finally:
            error, self._error = self._error, None
            if error is not None:
                raise error

    def abandon(self) -> None:
        """Begin to leave, as a cancellation would."""
        if self._home is not None and not self._home.closed:
            self._scope.cancel()

    async def _enter(self) -> _T:
        guest = local.guest
        assert guest is not None and guest.nursery is not None
        value: _T = await guest.nursery.start(self._hold, guest)
        return value

    @enable_ki_protection
    async def _hold(self, guest: Guest, task_status: trio.TaskStatus[_T]) -> None:  # noqa: ASYNC114
        assert self._home is not None
        is_entered = False
        guest.add_block()
        try:
            with self._scope:
                async with self.manager as value:
                    # `started` would do nothing in a cancelled call, whose result nobody gets.
                    await trio.lowlevel.checkpoint_if_cancelled()
                    task_status.started(value)
                    is_entered = True
                    await self._released.wait()
        except BaseExceptionGroup as group:
            if not is_entered or (errors := group.split(trio.Cancelled)[1]) is None:
                raise
            self._keep(errors)
        except Exception as error:  # to be raised when asyncio leaves the block
            if not is_entered:
                raise
            self._keep(error)
        finally:
            self._home.closed = True
            self._left.set()
            guest.remove_block()

    def _keep(self, error: BaseException) -> None:
        self._error = error
        if not (self._released.is_set() or self._scope.cancel_called):  # It may never be left.
            logger.error("an error in the background has closed what was open", exc_info=error)

    async def _leave(self, at_once: bool) -> None:
        try:
            if not at_once:  # or else a cancellation could replace the caller's exception
                self._released.set()
                await self._left.wait()
        finally:
            self._scope.cancel()
            with trio.CancelScope(shield=True):
                await self._left.wait()
