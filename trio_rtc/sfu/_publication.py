"""A track or a local source, as a router holds it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, final

import trio
from trio.lowlevel import enable_ki_protection

from .._engine.forwarding.feed import Feed
from .._home import at_home
from .._model.states import Kind
from .._util import NoPublicConstructor

if TYPE_CHECKING:
    from ._switchboard import Switchboard


@final
@at_home()
class Publication(metaclass=NoPublicConstructor):
    """Audio or video that viewers subscribe to. It ends with its track, or when it is closed."""

    def __init__(self, feed: Feed, board: "Switchboard") -> None:
        self._home = board.home
        self._feed = feed
        self._board = board
        self._ended = trio.Event()
        self._release: Callable[[], None] | None = None  # its track or its source

    def __repr__(self) -> str:
        return f"<Publication {self.kind}{', ended' if self.ended else ''}>"

    @enable_ki_protection
    def close(self) -> None:
        """Stop forwarding it. Its track goes on, and its subscriptions can take another source."""
        if self._release is not None:
            release, self._release = self._release, None
            release()
            self._feed.end()
            self._board.remove_publication(self)
            self._ended.set()

    async def wait_ended(self) -> None:
        """Wait until its track has ended for whatever reason, or it or the router is closed."""
        await self._ended.wait()

    @property
    def ended(self) -> bool:
        """Whether `wait_ended` would return."""
        return self._feed.ended

    @property
    def kind(self) -> Kind:
        """``"audio"`` or ``"video"``."""
        return self._feed.kind
