"""The receive channel behind a track's packets, frames and tones, and a transceiver's RTCP."""

from collections.abc import Callable
from typing import TypeVar, final

import trio

from .._model.states import CONNECTION_CLOSED, Ending
from .._runtime.errors import ClosedError, error_for
from .._runtime.waiting import Pump, WaitQueue

_T = TypeVar("_T")


@final
class MediaChannel(trio.abc.ReceiveChannel[_T]):
    """``take`` returns None when there is nothing; ``discard`` is called by ``aclose``."""

    __slots__ = ("_closed", "_discard", "_ending", "_pump", "_readers", "_take")

    def __init__(
        self,
        pump: Pump,
        readers: WaitQueue,
        take: Callable[[], _T | None],
        ending: Callable[[], Ending | None],
        discard: Callable[[], None],
    ) -> None:
        self._pump = pump
        self._readers = readers
        self._take = take
        self._ending = ending
        self._discard = discard
        self._closed = False

    async def receive(self) -> _T:
        return await self._readers.wait(self._attempt)

    def _attempt(self) -> _T:
        if self._pump.closed:
            raise error_for(CONNECTION_CLOSED)
        if self._closed:
            raise ClosedError("this channel is closed")
        item = self._take()
        if item is not None:
            return item
        ending = self._ending()
        if ending is None:
            raise trio.WouldBlock
        raise trio.EndOfChannel if ending.kind == "peer-closed" else error_for(ending)

    @trio.lowlevel.enable_ki_protection
    async def aclose(self) -> None:
        if not self._closed and not self._pump.closed:
            self._closed = True
            self._discard()
            self._readers.notify()
            self._pump.flush_media()
        await trio.lowlevel.checkpoint()
