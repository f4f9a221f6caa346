"""The ``async with`` block of a connection or an agent, and the scope that ``close()`` cancels."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Generic, Protocol, TypeVar

import trio

from .._home import require_trio
from .net import Host
from .resolution import FineTimers


class _Closable(Protocol):
    def close(self) -> None: ...

    async def aclose(self) -> None: ...


_R = TypeVar("_R", bound=_Closable)
Background = Callable[[], Awaitable[None]]


class Lifetime(Generic[_R]):
    """Runs a resource's background work beside the user's block.

    ``build`` is given the connectivity scope, which the resource's ``close()`` must cancel, and
    returns the resource and the work to run in that scope. The user may call the resource before
    that work has had its first turn. A resource that will list a machine's addresses names the
    ``host``.

    The scope is shielded, so that a goodbye in the user's ``finally`` still goes out. Leaving the
    block normally is ``aclose()``, and leaving it any other way is ``close()``.
    """

    _resource: _R
    _nursery: AbstractAsyncContextManager[trio.Nursery]

    def __init__(
        self, build: Callable[[trio.CancelScope], tuple[_R, Background]], host: Host | None = None
    ) -> None:
        self._host = host
        self._build = build
        self._entered = False

    @trio.lowlevel.enable_ki_protection
    async def __aenter__(self) -> _R:
        require_trio()
        if self._entered:
            raise RuntimeError("this context manager can be entered only once")
        self._entered = True
        await trio.lowlevel.checkpoint()
        if self._host is not None:
            await self._host.prepare_addresses()
        scope = trio.CancelScope(shield=True)
        self._resource, background = self._build(scope)
        self._nursery = trio.open_nursery()
        nursery = await self._nursery.__aenter__()
        nursery.start_soon(_run_in, scope, background, name="connectivity")
        return self._resource

    @trio.lowlevel.enable_ki_protection
    async def __aexit__(self, exc_type: type[BaseException] | None, *_: object) -> None:
        try:
            if exc_type is None:
                await self._resource.aclose()
        finally:
            self._resource.close()
            await self._join()  # noqa: ASYNC102 (it only waits for cancelled tasks to end)

    async def _join(self) -> None:
        # The nursery is never shown the user's exception, so it can't wrap it in a group. It raises
        # only for a bug in the background work, or for a Ctrl-C that comes while it waits.
        try:
            await self._nursery.__aexit__(None, None, None)
        except BaseExceptionGroup as group:
            if [type(each) for each in group.exceptions] != [KeyboardInterrupt]:
                raise
            raise group.exceptions[0] from None  # noqa: ASYNC123 (the group is ours)


@trio.lowlevel.enable_ki_protection
async def _run_in(scope: trio.CancelScope, background: Background) -> None:
    with scope, FineTimers():
        await background()
