"""What the sending side keeps: a queue for each stream, and segments of what has been sent."""

import math
from collections import deque
from collections.abc import Callable
from typing import ClassVar, Final, TypeAlias

from ..._model.states import PRIORITY_WEIGHTS, Priority

# The bytes, the payload protocol identifier, and when it was queued.
QueuedMessage: TypeAlias = tuple[bytes, int, float]

# States of a segment.
IN_FLIGHT: Final = 0
LOST: Final = 1
ACKNOWLEDGED: Final = 2
ABANDONED: Final = 3

# A message may wait a millisecond to be bundled. It gets this long in the queue whatever its
# lifetime, or one with a lifetime of zero would never be sent.
QUEUE_GRACE: Final = 0.005
_MAX_WEIGHT: Final = max(PRIORITY_WEIGHTS.values())


class OutboundStream:
    """The messages of one stream that have no TSN yet, and how they are to be sent.

    Messages are counted from the first: ``queued`` were handed in, ``taken`` of those have TSNs or
    expired, and ``confirmed`` are known to need nothing more. The first ``preamble`` messages are
    ordered and reliable whatever the stream is. ``on_progress`` is called when the queue has
    shrunk, or a count given to `Association.watch` is confirmed.
    """

    __slots__ = (
        "buffered",
        "confirmed",
        "cost",
        "half_sent",
        "id",
        "last_tsn",
        "lifetime",
        "marks",
        "max_retransmits",
        "next_ssn",
        "on_progress",
        "ordered",
        "perishable",
        "preamble",
        "queue",
        "queued",
        "rest",
        "scheduled",
        "service",
        "skipped",
        "taken",
        "watched_tsn",
        "weight",
    )

    def __init__(
        self,
        stream_id: int,
        on_progress: Callable[[], None],
        *,
        max_retransmits: int | None = None,
        lifetime: float | None = None,
        priority: Priority = "low",
    ) -> None:
        self.id = stream_id
        self.on_progress = on_progress
        self.ordered = True
        self.max_retransmits = max_retransmits
        self.lifetime = lifetime
        self.perishable = max_retransmits is not None or lifetime is not None
        self.preamble = 0
        self.queue: deque[QueuedMessage] = deque()
        self.buffered = 0  # bytes
        self.queued = self.taken = self.confirmed = 0
        self.half_sent = False
        self.skipped = 0  # expired behind a message that must still go, and so not yet ``taken``
        self.marks: list[int] = []  # watched counts that are not all taken yet
        self.next_ssn = 0
        self.last_tsn = self.watched_tsn = -1
        self.scheduled = False
        self.weight = PRIORITY_WEIGHTS[priority]
        self.cost = _MAX_WEIGHT // self.weight  # of a byte
        self.service = 0  # the cost of what it has sent, on the scheduler's common scale
        self.rest: list[Segment] = []  # the unsent fragments of an interrupted message, last first

    @property
    def delivered(self) -> int:
        """The confirmed messages, not counting the preamble."""
        return max(self.confirmed - self.preamble, 0)

    @property
    def expires(self) -> float:
        """When `expire` will next have something to drop."""
        first = int(self._preamble_waits)
        if self.lifetime is None or len(self.queue) <= first:
            return math.inf
        return self.queue[first][2] + max(self.lifetime, QUEUE_GRACE)

    @property
    def _preamble_waits(self) -> bool:
        return self.taken < self.preamble and not self.half_sent

    def expire(self, now: float) -> None:
        """Drop the messages whose lifetime ended in the queue."""
        if self.lifetime is None:
            return
        queue, first = self.queue, int(self._preamble_waits)
        oldest = now - max(self.lifetime, QUEUE_GRACE)
        while len(queue) > first and queue[first][2] < oldest:
            self.buffered -= len(queue[first][0])
            del queue[first]
            if first or self.half_sent:
                self.skipped += 1
            else:
                self.taken += 1

    def discard(self, *, keep_preamble: bool) -> None:
        """Forget the queue, as though it had never been handed in."""
        while self.queue and not (keep_preamble and self.queued - self.skipped <= self.preamble):
            self.buffered -= len(self.queue.pop()[0])
            self.queued -= 1
        self.marks.clear()


class PartiallyReliableMessage:
    """A message that may be abandoned, whole, instead of being sent again (RFC 3758, RFC 7496)."""

    __slots__ = ("expires", "max_sends", "refusals", "segments", "ssn", "stream_id")

    def __init__(self, stream: OutboundStream, ssn: int | None, queued_at: float) -> None:
        self.stream_id = stream.id
        self.ssn = ssn  # None if unordered
        self.expires = math.inf if stream.lifetime is None else queued_at + stream.lifetime
        self.max_sends = math.inf if stream.max_retransmits is None else stream.max_retransmits + 1
        self.segments: list[Segment] = []
        self.refusals: dict[int, int] = {}  # by TSN: sends that met a shut window, and are free


class Segment:
    """Serialized DATA chunks with consecutive TSNs, which travel and are tracked as one.

    Tracking them together makes the cost of small messages a cost per packet. A segment of a
    perishable message has just one chunk. ``weight`` is its stream's. A fragment that has a TSN
    and waits for its first transmission counts as lost, with no ``sends``.
    """

    __slots__ = ("data", "first", "last", "message", "sends", "sent_at", "state", "weight")

    in_order: ClassVar[bool] = True  # Its first transmission comes before that of any later TSN.

    def __init__(
        self,
        first: int,
        last: int,
        data: bytes,
        now: float,
        message: PartiallyReliableMessage | None,
        weight: int,
    ) -> None:
        self.weight = weight
        self.first = first
        self.last = last
        self.data = data
        self.sent_at = now
        self.message = message
        self.sends = 1
        self.state: int = IN_FLIGHT

    def is_spent(self, now: float) -> bool:
        """Whether it must be abandoned rather than sent again."""
        message = self.message
        if message is None:
            return False
        sends = self.sends - message.refusals.get(self.first, 0)
        return sends >= message.max_sends or now >= message.expires


class OvertakenSegment(Segment):
    """A fragment of an interrupted message, which later TSNs have been sent ahead of."""

    __slots__ = ()

    in_order: ClassVar[bool] = False

    def __init__(self, cut: Segment) -> None:
        super().__init__(cut.first, cut.last, cut.data, cut.sent_at, cut.message, cut.weight)
        self.sends, self.state = 0, LOST
        if self.message is not None:
            self.message.segments[-1] = self
