"""Stream ids: which are taken, and what arrives on those that have no channel."""

from collections.abc import Container, Iterable
from heapq import heappop, heappush
from typing import Final

from ..._proto.sctp import MESSAGE_CHARGE, Delivery
from .options import MAX_STREAM_ID

# Early messages may take this share of the receive buffer, as nobody may ever come to read them.
_EARLY_SHARE: Final = 4


class StreamIds:
    """Hands out the lowest free id: even for the DTLS client, odd for the server (RFC 8832 4).

    An id is free again only when both directions have been reset. Those that are waiting for that
    with no channel to do it for them are in ``awaiting_ours`` or ``awaiting_theirs``.
    """

    def __init__(self, owned: Container[int], spoken_for: Container[int]) -> None:
        self.parity: int | None = None
        self.awaiting_ours: set[int] = set()
        self.awaiting_theirs: set[int] = set()
        self._owned = owned
        self._spoken_for = spoken_for  # free only for a negotiated channel
        self._issued = 0  # how many ids of our parity have ever been considered
        self._released: list[int] = []  # a heap
        self._in_heap: set[int] = set()

    @property
    def count(self) -> int:
        """How many entries its tables have."""
        return len(self.awaiting_ours) + len(self.awaiting_theirs) + len(self._in_heap)

    def is_taken(self, stream_id: int) -> bool:
        return (
            stream_id in self._owned
            or stream_id in self.awaiting_ours
            or stream_id in self.awaiting_theirs
        )

    def allocate(self) -> int | None:
        """None if the parity isn't known yet, or every id is taken."""
        while self._released:
            stream_id = heappop(self._released)
            self._in_heap.remove(stream_id)
            if not (self.is_taken(stream_id) or stream_id in self._spoken_for):
                return stream_id
        while self.parity is not None and 2 * self._issued + self.parity <= MAX_STREAM_ID:
            stream_id = 2 * self._issued + self.parity
            self._issued += 1
            if not (self.is_taken(stream_id) or stream_id in self._spoken_for):
                return stream_id
        return None

    def retire(self, stream_id: int, *, theirs_reset: bool) -> None:
        """Our reset can't be done, so the stream's SSNs can never start again."""
        self.awaiting_ours.add(stream_id)
        if not theirs_reset:
            self.awaiting_theirs.add(stream_id)

    def release(self, stream_id: int) -> None:
        """Have `allocate` consider the id again."""
        considered = stream_id % 2 == self.parity and stream_id // 2 < self._issued
        if considered and stream_id not in self._in_heap:
            self._in_heap.add(stream_id)
            heappush(self._released, stream_id)


class EarlyMessages:
    """Messages for a negotiated channel that the application has yet to create."""

    def __init__(self, receive_buffer_size: int) -> None:
        self._room = receive_buffer_size // _EARLY_SHARE
        self._held: dict[int, list[Delivery]] = {}
        self._overflowed: set[int] = set()
        self._reset: set[int] = set()

    def __contains__(self, stream_id: object) -> bool:
        return stream_id in self._held or stream_id in self._overflowed

    @property
    def count(self) -> int:
        """How many entries its tables have."""
        return 2 * len(self._held) + len(self._overflowed) + len(self._reset)

    @property
    def first_stream(self) -> int | None:
        """The stream that has waited longest."""
        return next(iter(self._held or self._overflowed), None)

    def hold(self, delivery: Delivery) -> bool:
        """False if it was dropped. Later ones on that stream are too: what is held is a prefix."""
        stream_id, charge = delivery[0], len(delivery[2]) + MESSAGE_CHARGE
        if charge > self._room or stream_id in self._overflowed:
            self._overflowed.add(stream_id)
            return False
        self._room -= charge
        self._held.setdefault(stream_id, []).append(delivery)
        return True

    def hold_reset(self, stream_id: int) -> bool:
        """Keep the peer's reset behind the stream's messages. False if there were none."""
        if stream_id in self:
            self._reset.add(stream_id)
        return stream_id in self

    def take(self, stream_id: int) -> tuple[list[Delivery], bool, bool]:
        """What was held for the stream, whether that is all, and whether a reset followed."""
        held = self._held.pop(stream_id, [])
        self._room += charge_for(held)
        whole, reset = stream_id not in self._overflowed, stream_id in self._reset
        self._overflowed.discard(stream_id)
        self._reset.discard(stream_id)
        return held, whole, reset

    def clear(self) -> None:
        self._room += sum(map(charge_for, self._held.values()))
        self._held.clear()
        self._overflowed.clear()
        self._reset.clear()


def charge_for(deliveries: Iterable[Delivery]) -> int:
    """What these messages hold of the receive buffer."""
    return sum(len(delivery[2]) + MESSAGE_CHARGE for delivery in deliveries)
