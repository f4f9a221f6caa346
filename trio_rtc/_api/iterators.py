"""The objects that a user iterates over: candidates, states, and a track's media and events.

Each is a class and not an async generator, so that a loop can be left or cancelled at any point
with nothing to finalize.
"""

from collections.abc import Callable
from typing import Generic, Self, TypeVar, final

import trio

from .._engine.streak import Streak
from .._home import at_home
from .._model.media_events import TrackState
from .._model.signalling import IceCandidate
from .._model.states import CONNECTION_CLOSED, Ending, IceAgentState, PeerState
from .._proto.ice import LocalSide
from .._runtime.driver import Driver
from .._runtime.errors import ClosedError, error_for
from .._runtime.ice import IceTransport
from .._runtime.waiting import WaitQueue

_T = TypeVar("_T")

_REMEMBERED_GENERATIONS = 8  # so that a rollback to one of them replays nothing

_S = TypeVar("_S", PeerState, IceAgentState, TrackState)


@final
@at_home(but=("receive",))
class MediaChannel(trio.abc.ReceiveChannel[_T]):
    """``take`` returns None when there is nothing; ``discard`` is called by ``aclose``."""

    __slots__ = (
        "_closed",
        "_discard",
        "_driver",
        "_ending",
        "_home",
        "_readers",
        "_streak",
        "_take",
    )

    def __init__(
        self,
        driver: Driver,
        readers: WaitQueue,
        take: Callable[[], _T | None],
        ending: Callable[[], Ending | None],
        discard: Callable[[], None],
    ) -> None:
        self._home = driver.home
        self._driver = driver
        self._readers = readers
        self._take = take
        self._ending = ending
        self._discard = discard
        self._closed = False
        self._streak = Streak(driver.now, reads=True)

    @trio.lowlevel.enable_ki_protection
    async def receive(self) -> _T:  # noqa: ASYNC910 (it always checks for cancellation)
        self._home.check_task()
        await trio.lowlevel.checkpoint_if_cancelled()
        if not self._readers.is_blocked:
            try:
                item = self._attempt()
            except trio.WouldBlock:
                pass
            except BaseException:
                await trio.lowlevel.cancel_shielded_checkpoint()
                raise
            else:
                if not self._streak.goes_on():
                    await trio.lowlevel.cancel_shielded_checkpoint()
                    self._streak.resume()
                return item
        return await self._readers.park(self._attempt)

    def _plan_receive(self) -> tuple[WaitQueue, Callable[[], _T]]:
        return self._readers, self._attempt

    def _attempt(self) -> _T:
        if self._driver.closed:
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
        if not self._closed and not self._driver.closed:
            self._closed = True
            self._discard()
            self._readers.notify()
            self._driver.flush()
        await trio.lowlevel.checkpoint()


@at_home()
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
        self._home = changes.home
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
        local = self._transport.agent.local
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


def _is_last(state: PeerState | IceAgentState | TrackState) -> bool:
    return state.ended if isinstance(state, TrackState) else state.ice_state == "closed"


@at_home()
class StateWatch(Generic[_S]):
    """Yields the current state, then the latest after each change, and ends after the last.

    ``changes`` is an unordered queue that is notified whenever ``read()`` may differ.
    """

    def __init__(self, read: Callable[[], _S], changes: WaitQueue) -> None:
        self._home = changes.home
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
