"""The iterator behind ``local_candidates()``."""

from collections.abc import Callable
from typing import Self

import trio

from .._model.signalling import IceCandidate
from .._proto.ice import LocalSide
from .._runtime.errors import ClosedError
from .._runtime.ice import IceTransport
from .._runtime.waiting import WaitQueue

_REMEMBERED_GENERATIONS = 8  # so that a rollback to one of them replays nothing


class LocalCandidates:
    """Yields the newest generation's candidates from the first, and then the ``""`` marker.

    With ``follow`` it goes on to each later generation, and ends at close. ``changes`` is an
    unordered queue that is notified whenever the transport has changed. ``restart_due`` says that a
    restart was asked for and has not begun; ``section`` gives the mid and index to stamp.
    """

    def __init__(
        self,
        transport: IceTransport,
        changes: WaitQueue,
        *,
        follow: bool,
        restart_due: Callable[[], bool] = lambda: False,
        section: Callable[[], tuple[str, int] | None] = lambda: None,
    ) -> None:
        self._transport = transport
        self._changes = changes
        self._follow = follow
        self._restart_due = restart_due
        self._section = section
        self._yielded: dict[int, int] = {}  # by generation
        self._ended = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> IceCandidate:
        return await self._changes.wait(self._take)

    def _take(self) -> IceCandidate:
        closed = self._transport.state == "closed"
        if self._ended or (closed and self._follow):
            raise StopAsyncIteration
        if closed:
            raise ClosedError("closed before the end of gathering")
        local = self._transport.local_side
        if local is None:
            raise trio.WouldBlock
        position = self._yielded.get(local.generation, 0)
        if self._restart_due() and not (self._follow and position):
            raise trio.WouldBlock
        if position < len(local.candidates):
            return self._stamp(local, position, local.candidates[position].serialize())
        if position > len(local.candidates) or not local.complete:
            raise trio.WouldBlock
        self._ended = not self._follow
        return self._stamp(local, position, "")

    def _stamp(self, local: LocalSide, position: int, text: str) -> IceCandidate:
        self._yielded[local.generation] = position + 1
        if len(self._yielded) > _REMEMBERED_GENERATIONS:
            del self._yielded[next(iter(self._yielded))]
        mid, index = self._section() or (None, None)
        ufrag = local.credentials.username_fragment
        return IceCandidate(text, sdp_mid=mid, sdp_mline_index=index, username_fragment=ufrag)
