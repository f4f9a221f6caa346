"""Chooses the next stream, and cuts its messages into DATA chunks (RFC 9260 6.9 and 6.10).

The stream that has had the fewest bytes for its weight goes next: the weighted fair queueing of
RFC 8260 3.6. Long messages are cut to fill each packet, because packets of one size can be sent as
one train.

A message's fragments must take consecutive TSNs, so a turn usually lasts a whole message. But they
need not leave in that order. To *interrupt* a message, all its fragments get their TSNs at once and
wait for the stream's later turns, while other streams go ahead with higher TSNs. The peer sees a
gap, as after a loss, and delivers those streams' messages regardless. Unlike I-DATA (RFC 8260) this
works with every peer.
"""

import math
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
from .streams import (
    LOST,
    QUEUE_GRACE,
    OutboundStream,
    OvertakenSegment,
    PartiallyReliableMessage,
    Segment,
)

# What a chunk takes from the peer's window beyond its length.
CHUNK_CHARGE: Final = MESSAGE_CHARGE - DATA_HEADER_SIZE
MIN_CHUNK_SIZE: Final = DATA_HEADER_SIZE + 4

_EMPTY_STAND_IN: Final = b"\0"  # SCTP has no empty messages (RFC 8831 6.6)
_pack_header: Final = DATA_HEADER.pack


class _HalfSent:
    """The message that is being cut into fragments."""

    __slots__ = ("data", "flags", "offset", "perishable", "ppid", "ssn", "stream")

    def __init__(self, stream: OutboundStream, supports_forward_tsn: bool) -> None:
        self.stream, stream.half_sent = stream, True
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
    shrunk, so that their writers can be woken. No queued message expires before ``expires``.
    """

    def __init__(self, initial_tsn: int, packet_room: int) -> None:
        self.next_tsn = initial_tsn
        self.pending = False
        self.supports_forward_tsn = False  # the peer understands FORWARD TSN
        self.served: dict[OutboundStream, None] = {}
        self._packet_room = packet_room
        self._waiting: list[tuple[int, int, OutboundStream]] = []  # a heap by service
        self.contested: dict[int, int] = {}  # by weight: how many streams wait for a turn
        self._arrivals = count()
        self.expires = math.inf
        self._turn: OutboundStream | None = None
        self._turn_began = 0  # the service of the stream whose turn it is, when it began
        self._half_sent: _HalfSent | None = None

    @property
    def half_sent(self) -> PartiallyReliableMessage | None:
        """The message that has begun to leave, if it may be abandoned."""
        return self._half_sent.perishable if self._half_sent else None

    def weights(self) -> list[int]:
        """The weights that the streams with something to send have."""
        turn = self._turn
        if turn is not None and (turn.queue or turn.rest or self._half_sent):
            return [turn.weight, *self.contested]
        return [*self.contested]

    def schedule(self, stream: OutboundStream) -> None:
        """Give a turn to a stream whose queue was empty."""
        if self.pending:
            # An idle stream earns only enough credit to go next, and the highest priority first.
            credit = self._packet_room * stream.weight
            stream.service = max(stream.service, self._turn_began - credit)
            self._wait(stream)
        else:
            stream.service, self._turn = self._turn_began, stream
        stream.scheduled = self.pending = True
        if stream.lifetime is not None:
            self.expires = min(self.expires, stream.expires)

    def _wait(self, stream: OutboundStream) -> None:
        heappush(self._waiting, (stream.service, next(self._arrivals), stream))
        self.contested[stream.weight] = self.contested.get(stream.weight, 0) + 1

    def _next_waiting(self) -> OutboundStream:
        stream = heappop(self._waiting)[2]
        self.contested[stream.weight] -= 1
        if not self.contested[stream.weight]:
            del self.contested[stream.weight]
        return stream

    def take(self, room: int, window: int, now: float) -> Segment | None:
        """The next segment, of at most ``room`` bytes. None if the next doesn't fit, or is none.

        ``room`` is a multiple of four. Only the segment's last chunk may overrun ``window``.
        """
        if self._half_sent is not None:
            return self._cut(self._half_sent, room, now)
        stream = self._choose(now)
        if stream is None:
            return None
        if stream.rest:
            if room < self._packet_room:
                return None  # It may not follow a higher TSN in a packet (RFC 9260 6.10).
            stream.service += len(stream.rest[-1].data) * stream.cost
            return stream.rest.pop()
        size = DATA_HEADER_SIZE + len(stream.queue[0][0])
        if size <= self._packet_room:
            if size > room:
                return None  # never cut what would fit the next packet
            if stream.taken >= stream.preamble and not stream.perishable:
                return self._bundle(stream, room, window, now)
        self._half_sent = _HalfSent(stream, self.supports_forward_tsn)
        return self._cut(self._half_sent, room, now)

    def interrupt(self, window: int, now: float) -> list[Segment]:
        """Interrupt the half-sent message if another should not wait, and return its fragments.

        Those need room in ``window``, so that the peer is sure to take them whatever overtakes.
        """
        message = self._half_sent
        if message is None or not self._waiting:
            return []
        stream, (service, _, rival) = message.stream, self._waiting[0]
        reached = stream.service + message.offset * stream.cost
        if service > reached or not (
            max(self.contested) > stream.weight
            or (rival.weight == stream.weight and self.is_lone(rival))
        ):
            return []
        unsent = (len(message.data) - message.offset + 3) & ~3  # with its padding
        fragments = unsent // (self._packet_room - DATA_HEADER_SIZE) + 1
        if unsent + MESSAGE_CHARGE * fragments >= window:
            return []
        rest: list[Segment] = []
        while self._half_sent is not None:
            rest.append(OvertakenSegment(self._cut(message, self._packet_room, now)))
        stream.rest, stream.service = rest[::-1], reached
        return rest

    def is_lone(self, stream: OutboundStream) -> bool:
        """Whether all that the stream has to send is one message that fits a packet."""
        queue = stream.queue
        small = len(queue) == 1 and DATA_HEADER_SIZE + len(queue[0][0]) <= self._packet_room
        return small and not stream.rest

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
        stream.taken += 1
        self._turn, self.pending, stream.scheduled = None, False, False
        self.served[stream] = None
        header = _pack_header(DATA, WHOLE | IMMEDIATE, length, tsn & TSN_MASK, stream.id, ssn, ppid)
        return Segment(tsn, tsn, header + data + PADDING[length & 3], now, None, stream.weight)

    def _choose(self, now: float) -> OutboundStream | None:
        stream = self._turn
        if stream is not None and self._waiting and stream.service > self._waiting[0][0]:
            self._wait(stream)
            stream = None
        while stream is not None or self._waiting:
            if stream is None:
                stream = self._next_waiting()
            self.served[stream] = None
            if stream.lifetime is not None:
                stream.expire(now)
            while stream.rest and (stream.rest[-1].sends or stream.rest[-1].state != LOST):
                stream.rest.pop()  # It has gone with the retransmissions, or been abandoned.
            if stream.queue or stream.rest:
                self._turn = stream
                if stream.service > self._turn_began:
                    self._turn_began = stream.service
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
        stream.service += len(chunks) * stream.cost
        stream.last_tsn, self.next_tsn = tsn - 1, tsn
        return Segment(first, tsn - 1, chunks, now, None, stream.weight)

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
        segment = Segment(tsn, tsn, header + payload, now, message.perishable, stream.weight)
        if message.perishable is not None:
            message.perishable.segments.append(segment)
        return segment

    def _finish(self, message: _HalfSent) -> None:
        stream = message.stream
        stream.taken += 1 + stream.skipped
        stream.half_sent, stream.skipped = False, 0
        stream.service += (DATA_HEADER_SIZE + len(message.data)) * stream.cost
        self.served[stream] = None
        self._half_sent = None
        if stream.lifetime is not None:
            self.expires = min(self.expires, stream.expires)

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
        return Segment(tsn, tsn, b"", now, perishable, message.stream.weight)

    def end_burst(self, now: float) -> None:
        """Bring ``served`` and ``pending`` up to date after the last `take`."""
        if self._half_sent is not None:
            self.served[self._half_sent.stream] = None
        else:
            self._choose(now)

    def expire(self, now: float) -> None:
        """Drop expired messages from every queue. A message that has begun to leave is finished."""
        streams = [entry[2] for entry in self._waiting]
        if self._turn is not None:
            streams.append(self._turn)
        expires = math.inf
        for stream in streams:
            if stream.lifetime is not None:
                stream.expire(now)
                self.served[stream] = None
                expires = min(expires, stream.expires)
        self.expires = max(expires, now + QUEUE_GRACE)  # so that a flood is dropped in batches
        if self._half_sent is None:
            self._choose(now)
