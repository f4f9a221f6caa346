"""The ICE nursery, which takes work from synchronous calls, even before it has opened."""

from collections.abc import Awaitable, Callable
from typing import Self

import trio

from ..._log import Journal, about

_Work = Callable[[], Awaitable[None]]


class Tasks:
    __slots__ = ("_early", "_journal", "_nursery")

    def __init__(self, journal: Journal | None = None) -> None:
        self._journal = journal
        self._early: list[tuple[_Work, str]] = []
        self._nursery: trio.Nursery | None = None

    def start(self, work: _Work, name: str) -> None:
        if self._nursery is None:
            self._early.append((work, name))
        else:
            with about(self._journal):
                self._nursery.start_soon(work, name=name)

    def using(self, nursery: trio.Nursery) -> Self:
        """A context manager, in whose block the work goes to this nursery."""
        self._nursery = nursery
        return self

    def __enter__(self) -> None:
        while self._early:
            self.start(*self._early.pop(0))

    def __exit__(self, *_: object) -> None:
        self._nursery = None

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        """For an owner that has no nursery. It runs until cancelled."""
        async with trio.open_nursery() as nursery:
            with self.using(nursery):
                await trio.sleep_forever()
