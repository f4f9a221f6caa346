"""The iterator behind ``watch_state()``."""

from collections.abc import Callable
from typing import Generic, Self, TypeVar

import trio

from .._model.media_events import TrackState
from .._model.states import IceAgentState, PeerState
from .._runtime.waiting import WaitQueue

_S = TypeVar("_S", PeerState, IceAgentState, TrackState)


def _is_last(state: PeerState | IceAgentState | TrackState) -> bool:
    return state.ended if isinstance(state, TrackState) else state.ice_state == "closed"


class StateWatch(Generic[_S]):
    """Yields the current state, then the latest after each change, and ends after the last.

    ``changes`` is an unordered queue that is notified whenever ``read()`` may differ.
    """

    def __init__(self, read: Callable[[], _S], changes: WaitQueue) -> None:
        self._read: Callable[[], _S] = read
        self._changes = changes
        self._last: _S | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> _S:
        return await self._changes.wait(self._take)

    def _take(self) -> _S:
        state = self._read()
        if state != self._last:
            self._last = state
            return state
        if _is_last(state):
            raise StopAsyncIteration
        raise trio.WouldBlock
