"""Keeps all that one connection holds within ``Limits.max_memory``.

How it works
============

Reliable data can't be dropped, so each part of the data channels has a fixed share of the limit
(`MemoryShares`), and waits when that is full. Media may use whatever they leave.

Nothing keeps a running total of media, which would cost time wherever a packet is stored or let go.
Instead, whatever takes in a packet calls `MemoryBudget.spend` with the most that this could add.
When the room that was last known to be free has been spent, there is a *review*. It asks each
`Holder` for its size, which that works out from its lengths without visiting its packets. With the
default limit, that happens about once in 20,000 packets.

If the holders have too much, the review finds the largest size that all could be allowed, and has
those above it shed their oldest media. So a track that is read promptly loses nothing to one that
nobody reads.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from .._log import get_logger

logger = get_logger("trio_rtc.media")

# In sixteenths of the limit: what a review brings the total down to, and what it may grow to before
# the next. The rest is for a connection's fixed parts, and for a frame while it is being joined.
_TARGET, _CEILING = 12, 14
_MEDIA_FLOOR = 2  # Media has this much however full the data channels are.


class Holder(NamedTuple):
    """Something that holds at most ``size`` bytes. ``shed`` is told what fraction it may keep."""

    size: int
    shed: Callable[[float], None]


def fair_level(sizes: Iterable[int], room: int) -> float:
    """The size to which the largest must be cut, for all to fit in ``room``."""
    ascending = sorted(sizes)
    for index, size in enumerate(ascending):
        if size * (left := len(ascending) - index) > room:
            return room / left
        room -= size
    return ascending[-1] if ascending else 0


class MemoryBudget:
    """``survey`` gives the media's holders, and the bytes that it has besides and can't shed.

    The connection sets ``data_size``, which gives the bytes that the data channels hold.
    """

    __slots__ = ("_credit", "_limit", "_survey", "_warned", "data_size")

    def __init__(self, limit: int, survey: Callable[[], tuple[list[Holder], int]]) -> None:
        self.data_size: Callable[[], int] = int
        self._limit = limit
        self._survey = survey
        self._credit = limit // 16
        self._warned = False

    def spend(self, size: int) -> None:
        """Up to so many bytes more are about to be held. Any holder may shed during this call."""
        self._credit -= size
        if self._credit < 0:
            self._review()
            self._credit -= size

    def _review(self) -> None:
        part = self._limit // 16
        holders, fixed = self._survey()
        fixed += self.data_size()
        room = max(_TARGET * part - fixed, _MEDIA_FLOOR * part)
        total = sum(holder.size for holder in holders)
        self._credit = max(_CEILING * part - fixed - min(total, room), part // 2)
        if total <= room:
            return
        level = fair_level([holder.size for holder in holders], room)
        for holder in holders:
            if holder.size > level:
                holder.shed(level / holder.size)
        if not self._warned:
            self._warned = True
            logger.warning(
                "dropping the oldest media, because the connection has reached Limits.max_memory"
                " (%d bytes); read or stop its tracks, or raise the limit",
                self._limit,
            )
