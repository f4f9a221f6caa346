"""Refuses a call from the wrong thread or the wrong event loop, before it has changed anything."""

import functools
import inspect
from collections.abc import Callable
from threading import get_ident
from typing import Any, TypeVar

from trio.lowlevel import in_trio_task

from ._log import Journal

_C = TypeVar("_C", bound=type)

_WRONG_THREAD = (
    "this object belongs to the thread that opened it. From another thread, make the call through "
    "trio.from_thread.run_sync or trio.from_thread.run; under asyncio, through "
    "loop.call_soon_threadsafe or asyncio.run_coroutine_threadsafe"
)
_NOT_TRIO = "this must be awaited in a Trio task. Under asyncio, import it from trio_rtc.aio"


def require_trio() -> None:
    if not in_trio_task():
        raise RuntimeError(_NOT_TRIO)


class Home:
    """The thread that may use something: the one that made it, and any once it is ``closed``."""

    __slots__ = ("closed", "journal", "thread")

    def __init__(self) -> None:
        self.thread = get_ident()
        self.closed = False
        self.journal: Journal | None = None  # of the connection that it belongs to, if any

    def check(self) -> None:
        if get_ident() != self.thread and not self.closed:
            raise RuntimeError(_WRONG_THREAD)

    def check_task(self) -> None:
        """`check`, for a call that is awaited."""
        if get_ident() != self.thread or not in_trio_task():
            self.check()
            require_trio()


def at_home(*, but: tuple[str, ...] = ()) -> Callable[[_C], _C]:
    """Have each public method of a class check ``self._home`` first. Properties are not checked.

    The methods in ``but`` check for themselves, which saves a hot path a call.
    """

    def decorate(cls: _C) -> _C:
        for name, method in list(vars(cls).items()):
            public = not name.startswith("_") or name in ("__anext__", "__aexit__", "__call__")
            if public and name not in but and inspect.isfunction(method):
                setattr(cls, name, functools.wraps(method)(_checked(method)))
        cls._has_home = True  # type: ignore[attr-defined]  # `trio_rtc.aio` gives it a face
        return cls

    return decorate


def _checked(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._home.check()
        return method(self, *args, **kwargs)

    async def call_and_wait(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._home.check_task()
        return await method(self, *args, **kwargs)

    return call_and_wait if inspect.iscoroutinefunction(method) else call
