"""One publication going to one viewer's sender."""

import math
from typing import final

from trio.lowlevel import enable_ki_protection

from .._api.arguments import check_type
from .._api.sender import RtpSender
from .._engine.forwarding.forwarder import Forwarder
from .._home import at_home
from .._model.plain import plain_float
from .._util import NoPublicConstructor
from ._publication import Publication
from ._switchboard import Switchboard


def check_publication(publication: Publication, board: Switchboard, sender: RtpSender) -> None:
    check_type("publication", publication, Publication)
    if publication._board is not board:
        raise ValueError("the publication belongs to another router")
    if publication.kind != (kind := sender.transceiver.kind):
        raise ValueError(f"a sender of {kind} can't send a publication of {publication.kind}")


@final
@at_home()
class Subscription(metaclass=NoPublicConstructor):
    """Its priority and its limits on bitrate are the sender's: see `RtpSender.set_bitrate_range`.

    It closes by itself when the sender is stopped. A viewer can bring that about at any moment, so
    the methods of a closed subscription do nothing, and don't raise.
    """

    def __init__(self, publication: Publication, sender: RtpSender, board: Switchboard) -> None:
        self._home = board.home
        self._publication = publication
        self._sender = sender
        self._board = board
        self._forwarder = Forwarder(publication._feed, sender._sender, sender._driver.flush)

    def __repr__(self) -> str:
        return f"<Subscription to {self._publication!r}, mid {self._sender.transceiver.mid!r}>"

    @enable_ki_protection
    def set_source(self, publication: Publication, /) -> None:
        """Send another publication instead, with no negotiation. Video changes at a keyframe."""
        check_publication(publication, self._board, self._sender)
        self._publication, self._forwarder.feed = publication, publication._feed
        self._board.replan(self)

    @enable_ki_protection
    def set_paused(self, paused: bool, /) -> None:
        """Send nothing, and leave the bitrate to others. Video resumes at a keyframe."""
        check_type("paused", paused, bool)
        if paused != self._forwarder.paused:
            self._forwarder.paused = paused
            self._board.replan(self)

    @enable_ki_protection
    def set_max_size(self, *, width: int | None = None, height: int | None = None) -> None:
        """Send no layer with more pixels each way, unless it is the smallest. None is no limit."""
        for name, value in (("width", width), ("height", height)):
            if value is not None:
                check_type(name, value, int)
                if value < 1:
                    raise ValueError(f"{name} must be positive, or None for no limit: {value}")
        size = plain_float("width", width or math.inf), plain_float("height", height or math.inf)
        if size != self._forwarder.max_size:
            self._forwarder.max_size = size
            self._board.replan(self)

    @enable_ki_protection
    def close(self) -> None:
        """Stop for good. The sender stays open, and can be subscribed again."""
        self._board.remove_subscription(self)

    @property
    def publication(self) -> Publication:
        """Its present source."""
        return self._publication

    @property
    def sending(self) -> bool:
        """False while it is paused, by you or for lack of bitrate, and until it has a keyframe."""
        return self._forwarder.layer is not None

    @property
    def rid(self) -> str | None:
        """The simulcast layer that is being sent. None without simulcast, or unless `sending`."""
        return None if self._forwarder.layer is None else self._forwarder.layer.rid
