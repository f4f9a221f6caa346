"""Chooses the next stream, and cuts its messages into DATA chunks (RFC 9260 6.9 and 6.10).

The stream that has had the fewest bytes goes next: the fair capacity scheduler of RFC 8260 3.5.
Without I-DATA a message's fragments take consecutive TSNs, so turns change only between messages.
Long messages are cut to fill each packet, because packets of one size can be sent as one train.
"""

from heapq import heappop, heappush
from itertools import count
from typing import Final

from .packet import (
    BEGIN,
    DATA,
    DATA_HEADER,
    DATA_HEADER_SIZE,
    END,
    IMMEDIATE,
    PADDING,
    SSN_MASK,
    TSN_MASK,
    UNORDERED,
    WHOLE,
)
from .reassembly import MESSAGE_CHARGE
from .streams import OutboundStream, PartiallyReliableMessage, Segment

# What a chunk takes from the peer's window beyond its length.
CHUNK_CHARGE: Final = MESSAGE_CHARGE - DATA_HEADER_SIZE
MIN_CHUNK_SIZE: Final = DATA_HEADER_SIZE + 4

_EMPTY_STAND_IN: Final = b"\0"  # SCTP has no empty messages (RFC 8831 6.6)
_pack_header: Final = DATA_HEADER.pack


class _HalfSent:
    """The message that is being cut into fragments."""

    __slots__ = ("data", "flags", "offset", "perishable", "ppid", "ssn", "stream")

    def __init__(self, stream: OutboundStream, supports_forward_tsn: bool) -> None:
        self.stream = stream
        data, self.ppid, queued_at = stream.queue.popleft()
        if not data:
            data = _EMPTY_STAND_IN
            stream.buffered += len(data)
        self.data = data
        self.offset = self.ssn = 0
        self.flags = BEGIN | UNORDERED
        in_preamble = stream.taken < stream.preamble
        if stream.ordered or in_preamble:
            self.flags, self.ssn = BEGIN, stream.next_ssn
            stream.next_ssn = (self.ssn + 1) & SSN_MASK
        self.perishable = None
        if supports_forward_tsn and not in_preamble and stream.perishable:
            ssn = None if self.flags & UNORDERED else self.ssn
            self.perishable = PartiallyReliableMessage(stream, ssn, queued_at)


class Scheduler:
    """Takes turns among the streams that have messages, and assigns TSNs and SSNs.

    ``pending`` says that something may be queued. ``served`` collects the streams whose queues have
    shrunk, so that their writers can be woken.
    """

    def __init__(self, initial_tsn: int, packet_room: int) -> None:
        self.next_tsn = initial_tsn
        self.pending = False
        self.supports_forward_tsn = False  # the peer understands FORWARD TSN
        self.served: dict[OutboundStream, None] = {}
        self._packet_room = packet_room
        self._waiting: list[tuple[int, int, OutboundStream]] = []  # a heap by service
        self._arrivals = count()
        self._turn: OutboundStream | None = None
        self._turn_began = 0  # the service of the stream whose turn it is, when it began
        self._half_sent: _HalfSent | None = None

    def schedule(self, stream: OutboundStream) -> None:
        """Give a turn to a stream whose queue was empty."""
        if stream.service < self._turn_began:
            stream.service = self._turn_began  # A stream earns no credit while it is idle.
        if self.pending:
            heappush(self._waiting, (stream.service, next(self._arrivals), stream))
        else:
            self._turn = stream
        stream.scheduled = self.pending = True

    def take(self, room: int, window: int, now: float) -> Segment | None:
        """The next segment, of at most ``room`` bytes. None if the next doesn't fit, or is none.

        ``room`` is a multiple of four. Only the segment's last chunk may overrun ``window``.
        """
        if self._half_sent is not None:
            return self._cut(self._half_sent, room, now)
        stream = self._choose(now)
        if stream is None:
            return None
        size = DATA_HEADER_SIZE + len(stream.queue[0][0])
        if size <= self._packet_room:
            if size > room:
                return None  # never cut what would fit the next packet
            if stream.taken >= stream.preamble and not stream.perishable:
                return self._bundle(stream, room, window, now)
        self._half_sent = _HalfSent(stream, self.supports_forward_tsn)
        return self._cut(self._half_sent, room, now)

    def take_lone(self, room: int, now: float) -> Segment | None:
        """All that is queued, if that is one reliable, ordered message that fits ``room``.

        `take` would give the same, but this is most requests and replies, at a third of the cost.
        """
        stream = self._turn
        if stream is None or self._waiting or self._half_sent or len(stream.queue) != 1:
            return None
        data, ppid, _ = stream.queue[0]
        length = DATA_HEADER_SIZE + len(data)
        if length > room or not data or stream.perishable or not stream.ordered:
            return None
        stream.queue.clear()
        tsn, ssn = self.next_tsn, stream.next_ssn
        self.next_tsn, stream.last_tsn, stream.next_ssn = tsn + 1, tsn, (ssn + 1) & SSN_MASK
        stream.buffered = 0
        self._turn_began = stream.service
        stream.service += length
        stream.taken += 1
        self._turn, self.pending, stream.scheduled = None, False, False
        self.served[stream] = None
        header = _pack_header(DATA, WHOLE | IMMEDIATE, length, tsn & TSN_MASK, stream.id, ssn, ppid)
        return Segment(tsn, tsn, header + data + PADDING[length & 3], now, None)

    def _choose(self, now: float) -> OutboundStream | None:
        stream = self._turn
        if stream is not None and self._waiting and stream.service > self._waiting[0][0]:
            heappush(self._waiting, (stream.service, next(self._arrivals), stream))
            stream = None
        while stream is not None or self._waiting:
            if stream is None:
                stream = heappop(self._waiting)[2]
            self.served[stream] = None
            if stream.lifetime is not None:
                stream.expire(now)
            if stream.queue:
                self._turn, self._turn_began = stream, stream.service
                return stream
            stream.scheduled = False
            stream = None
        self._turn = None
        self.pending = False
        return None

    def _bundle(self, stream: OutboundStream, room: int, window: int, now: float) -> Segment:
        """As many whole reliable messages as fit. The hot path of small messages."""
        queue, stream_id, step = stream.queue, stream.id, int(stream.ordered)
        first = tsn = self.next_tsn
        flags, ssn = (WHOLE, stream.next_ssn) if step else (WHOLE | UNORDERED, 0)
        parts: list[bytes] = []
        total = 0
        while queue and window > 0:
            message = data, ppid, _ = queue.popleft()
            size = len(data)
            length = DATA_HEADER_SIZE + (size or len(_EMPTY_STAND_IN))
            if length > room:
                queue.appendleft(message)
                break
            if not queue and not self._waiting:
                flags |= IMMEDIATE  # nothing follows to draw out a delayed SACK
                self._turn, self.pending, stream.scheduled = None, False, False
            header = _pack_header(DATA, flags, length, tsn & TSN_MASK, stream_id, ssn, ppid)
            parts += (header, data or _EMPTY_STAND_IN, PADDING[length & 3])
            total += size
            room -= (length + 3) & ~3
            window -= length + CHUNK_CHARGE
            tsn += 1
            ssn = (ssn + step) & SSN_MASK
        if step:
            stream.next_ssn = ssn
        chunks = b"".join(parts)
        stream.buffered -= total
        stream.taken += tsn - first
        stream.service += len(chunks)
        stream.last_tsn, self.next_tsn = tsn - 1, tsn
        return Segment(first, tsn - 1, chunks, now, None)

    def _cut(self, message: _HalfSent, room: int, now: float) -> Segment:
        """The next fragment. The hot path of bulk transfers."""
        stream, start, flags = message.stream, message.offset, message.flags
        end = message.offset = start + room - DATA_HEADER_SIZE
        payload = message.data[start:end]
        size = len(payload)
        tsn = stream.last_tsn = self.next_tsn
        self.next_tsn = tsn + 1
        stream.buffered -= size
        if not start:
            message.flags &= ~BEGIN
        if end >= len(message.data):
            flags |= END if stream.queue or self._waiting else END | IMMEDIATE
            payload += PADDING[size & 3]
            self._finish(message)
        header = _pack_header(
            DATA,
            flags,
            DATA_HEADER_SIZE + size,
            tsn & TSN_MASK,
            stream.id,
            message.ssn,
            message.ppid,
        )
        segment = Segment(tsn, tsn, header + payload, now, message.perishable)
        if message.perishable is not None:
            message.perishable.segments.append(segment)
        return segment

    def _finish(self, message: _HalfSent) -> None:
        stream = message.stream
        stream.taken += 1
        stream.service += DATA_HEADER_SIZE + len(message.data)
        self.served[stream] = None
        self._half_sent = None

    def abandon(self, perishable: PartiallyReliableMessage, now: float) -> Segment | None:
        """Drop the unsent rest of a message, if any, and return a segment that stands for it.

        Skipping that TSN, which is never sent, is what shows the peer that the message is over.
        """
        message = self._half_sent
        if message is None or message.perishable is not perishable:
            return None
        message.stream.buffered -= len(message.data) - message.offset
        self._finish(message)
        tsn = message.stream.last_tsn = self.next_tsn
        self.next_tsn += 1
        return Segment(tsn, tsn, b"", now, perishable)

    def end_burst(self, now: float) -> None:
        """Bring ``served`` and ``pending`` up to date after the last `take`."""
        if self._half_sent is not None:
            self.served[self._half_sent.stream] = None
        else:
            self._choose(now)

    def expire(self, now: float) -> None:
        """Drop expired messages from every queue. The timer calls this while nothing can go."""
        streams = [entry[2] for entry in self._waiting]
        if self._turn is not None and self._half_sent is None:
            streams.append(self._turn)
        for stream in streams:
            if stream.lifetime is not None:
                stream.expire(now)
                self.served[stream] = None
