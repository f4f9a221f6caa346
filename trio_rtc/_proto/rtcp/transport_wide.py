"""Transport-wide feedback: draft-holmer-rmcat-transport-wide-cc-extensions-01 3.1.

The sender numbers every packet of the connection in a header extension. The receiver reports, for a
range of those numbers, which packets arrived and when. A report holds a status symbol for each
number (lost, small delta or large delta), packed into chunks, and then the time deltas.

Two bytes can describe thousands of lost packets. So the parser lists only the packets that arrived,
and does no work for each lost one in a run.
"""

import struct
from collections import deque
from typing import Self

import attrs

from ..serial import UINT16, unwrap
from .framing import TRANSPORT_FEEDBACK, TRANSPORT_WIDE_FORMAT, RtcpError, frame

# Arrivals that wait for a report. A tenth of a second at 800 Mbit/s.
MAX_PENDING_ARRIVALS = 8192
# One report covers at most this many arrivals and sequence numbers, so that it fits a datagram.
MAX_REPORT_ARRIVALS = 300
MAX_REPORT_SPAN = 1000
_REMEMBERED_ROUNDS = 4
_MAX_REPORTS = 64  # in a round. Only numbers that leap about could need more.

_FIXED = struct.Struct("!IIHHI")
_CHUNK = struct.Struct("!H")
_LARGE_DELTA = struct.Struct("!h")
_TICK = 0.00025
_TICKS_PER_REFERENCE = 256  # the reference time counts 64 ms
_LOST, _SMALL, _LARGE = 0, 1, 2
_VECTOR_FLAG = 0x8000
_TWO_BIT_FLAG = 0x4000
_MAX_RUN = 0x1FFF
_VECTOR_SIZE = 7


@attrs.define  # A frozen class takes three times as long to make.
class TransportFeedback:
    sender_ssrc: int
    ssrc: int
    base: int
    count: int
    number: int
    arrivals: list[tuple[int, float]]  # the offset from base, and seconds on the receiver's clock

    @classmethod
    def parse(cls, body: bytes) -> Self:
        sender_ssrc, ssrc, base, count, word = _FIXED.unpack_from(body)
        arrivals = _parse_arrivals(body, count, (word >> 8) * _TICKS_PER_REFERENCE)
        return cls(sender_ssrc, ssrc, base, count, word & 0xFF, arrivals)

    def serialize(self) -> bytes:
        """Write the report. It needs an arrival, and no gap of over 8 s between two of them."""
        reference = round(self.arrivals[0][1] / _TICK) // _TICKS_PER_REFERENCE
        last = reference * _TICKS_PER_REFERENCE
        symbols, deltas = bytearray(self.count), bytearray()
        for offset, arrived_at in self.arrivals:
            delta = round(arrived_at / _TICK) - last
            last += delta
            if 0 <= delta <= 0xFF:
                symbols[offset] = _SMALL
                deltas.append(delta)
            else:
                symbols[offset] = _LARGE
                deltas += _LARGE_DELTA.pack(delta)
        word = (reference & 0xFF_FFFF) << 8 | self.number
        fixed = _FIXED.pack(self.sender_ssrc, self.ssrc, self.base, self.count, word)
        body = fixed + _chunks(bytes(symbols)) + deltas
        return frame(TRANSPORT_FEEDBACK, TRANSPORT_WIDE_FORMAT, body)


def _parse_arrivals(body: bytes, count: int, ticks: int) -> list[tuple[int, float]]:
    received, at = _parse_chunks(body, count)
    arrivals: list[tuple[int, float]] = []
    for first, end, size in received:  # Each symbol's value is also the size of its delta.
        if at + size * (end - first) > len(body):
            raise RtcpError("the arrival times are cut short")
        for offset in range(first, end):
            ticks += body[at] if size == _SMALL else _LARGE_DELTA.unpack_from(body, at)[0]
            arrivals.append((offset, ticks * _TICK))
            at += size
    return arrivals


def _parse_chunks(body: bytes, count: int) -> tuple[list[tuple[int, int, int]], int]:
    """The start, end and symbol of each run of packets that arrived, and where times begin."""
    received: list[tuple[int, int, int]] = []
    at, offset = _FIXED.size, 0
    while offset < count:
        (chunk,) = _CHUNK.unpack_from(body, at)
        at += _CHUNK.size
        if not chunk & _VECTOR_FLAG:
            runs = [(chunk >> 13, chunk & _MAX_RUN)]
        elif chunk & _TWO_BIT_FLAG:
            runs = [(chunk >> shift & 3, 1) for shift in range(12, -1, -2)]
        else:
            runs = [(chunk >> shift & 1, 1) for shift in range(13, -1, -1)]
        for symbol, length in runs:
            if symbol in (_SMALL, _LARGE):
                received.append((offset, min(offset + length, count), symbol))
            offset += length
    return received, at


def _chunks(symbols: bytes) -> bytes:
    chunks = []
    while symbols:
        run = min(len(symbols) - len(symbols.lstrip(symbols[:1])), _MAX_RUN)
        if run >= _VECTOR_SIZE or run == len(symbols):
            chunks.append(symbols[0] << 13 | run)
        else:
            run = _VECTOR_SIZE
            vector = sum(symbol << 12 - 2 * n for n, symbol in enumerate(symbols[:run]))
            chunks.append(_VECTOR_FLAG | _TWO_BIT_FLAG | vector)
        symbols = symbols[run:]
    return struct.pack(f"!{len(chunks)}H", *chunks)


class ArrivalLog:
    """Records when each packet with a transport-wide sequence number came, and makes the reports.

    ``count`` is how many have been added since the last `take_reports`, kept or not.

    A packet may arrive after it was reported lost. If it falls within the last few rounds of
    reports, it is reported now, along with the packets that followed it. An older one is left out.
    """

    __slots__ = ("_highest", "_in_order", "_number", "_pending", "_reported", "_taken", "count")

    def __init__(self) -> None:
        self.count = 0
        self._pending: list[tuple[int, float]] = []  # with numbers unwrapped
        self._in_order = True  # Each of those has a higher number than any before it.
        self._highest = 0
        self._taken: int | None = None  # the highest number as of the last reports
        self._reported: deque[list[tuple[int, float]]] = deque(maxlen=_REMEMBERED_ROUNDS)
        self._number = 0

    def add(self, value: bytes, time: float) -> None:
        """``value`` is that of the header extension."""
        self.count += 1
        if self.count > MAX_PENDING_ARRIVALS:
            return
        number = int.from_bytes(value[:2])
        if self._taken is None and self.count == 1:
            self._highest = number - 1
        number = unwrap(number, self._highest, UINT16)
        if number > self._highest:
            self._highest = number
        else:
            self._in_order = False
        self._pending.append((number, time))

    def add_next(self, count: int) -> None:
        """So many more came at the time of the last, and have the numbers after it."""
        room, self.count = min(count, MAX_PENDING_ARRIVALS - self.count), self.count + count
        if room > 0:
            last, time = self._pending[-1]
            self._pending += [(number, time) for number in range(last + 1, last + 1 + room)]
            self._highest = max(self._highest, last + room)

    def take_reports(self, sender_ssrc: int, ssrc: int) -> list[TransportFeedback]:
        earlier, ordered = self._taken, self._pending if self._in_order else self._sort()
        if self.count:
            self._taken = self._highest
        self._pending, self._in_order, self.count = [], True, 0
        self._reported.append(ordered[-MAX_REPORT_ARRIVALS:])
        reports = []
        for group in _groups(ordered)[:_MAX_REPORTS]:
            base = group[0][0]
            if earlier is not None and earlier < base and group[-1][0] - earlier < MAX_REPORT_SPAN:
                base = earlier + 1  # so that the packets in between are reported as lost
            earlier = group[-1][0]
            offsets = [(n - base, time) for n, time in group]
            count = earlier - base + 1
            reports.append(
                TransportFeedback(sender_ssrc, ssrc, base & 0xFFFF, count, self._number, offsets)
            )
            self._number = self._number + 1 & 0xFF
        return reports

    def _sort(self) -> list[tuple[int, float]]:
        """What is pending, in order, with whatever a late packet makes us report again."""
        earlier, arrivals = self._taken, dict(self._pending)
        if earlier is not None and min(arrivals) <= earlier:
            known = sorted({pair for past in self._reported for pair in past})
            reported = dict(known[-MAX_REPORT_ARRIVALS:])
            horizon = min(reported, default=earlier + 1)
            arrivals = {n: time for n, time in arrivals.items() if n >= horizon}
            oldest = min(arrivals, default=earlier + 1)
            arrivals |= {n: time for n, time in reported.items() if n >= oldest}
        return sorted(arrivals.items())


def _groups(arrivals: list[tuple[int, float]]) -> list[list[tuple[int, float]]]:
    """Cuts sorted arrivals into runs that one report can hold."""
    groups: list[list[tuple[int, float]]] = []
    group: list[tuple[int, float]] = []
    first, start = 0, 0.0
    for arrival in arrivals:
        if (
            not 0 < len(group) < MAX_REPORT_ARRIVALS
            or arrival[0] - first >= MAX_REPORT_SPAN
            or not -4 < arrival[1] - start < 4  # a delta holds eight seconds either way
        ):
            group = []
            groups.append(group)
            first, start = arrival
        group.append(arrival)
    return groups
