"""Which TSNs have arrived, how much more may, and when to say so (RFC 9260 6.2 and 6.7)."""

import math
import struct
from bisect import bisect_right
from typing import Final

from ..._model.drops import Drops
from ..serial import UINT32, unwrap
from .chunks import PLAIN_SACK, PLAIN_SACK_HEADER, ForwardTsn, Sack
from .packet import (
    DATA,
    DATA_HEADER,
    DATA_HEADER_SIZE,
    IMMEDIATE,
    SACK,
    TSN_MASK,
    WHOLE,
    SctpParseError,
    chunk,
)
from .reassembly import Delivery, Reassembly
from .timing import SACK_DELAY

_MAX_TSNS_AHEAD: Final = 0xFFFF  # what a gap block can describe
_MAX_GAP_BLOCKS: Final = 200  # with the duplicates, these fit one packet
_MAX_DUPLICATES: Final = 32
# A sender retransmits after three reports of a gap (RFC 9260 7.2.4), so those are never merged.
_GAP_REPORTS: Final = 3
# A window that has at least doubled is worth a SACK of its own once it has grown by this share of
# the buffer, or by anything if the reader has run out of messages.
_WINDOW_UPDATE_SHARE: Final = 32

_unpack_data: Final = DATA_HEADER.unpack_from


class NoUserDataError(SctpParseError):
    """A DATA chunk is empty, which ends the association (RFC 9260 6.2)."""


class DataReceiver:
    """Tracks the peer's TSNs, and computes the ``a_rwnd`` that our SACKs advertise.

    ``sack_deadline`` is when a SACK must go. One goes earlier if any other chunk is being sent.
    """

    def __init__(self, reassembly: Reassembly, capacity: int) -> None:
        self.cumulative_tsn = -1  # until the peer's INIT says
        self.sack_deadline = math.inf
        self.packets_unacknowledged = 0
        self.gap_reports_owed = 0
        self.drops = Drops()
        self._reassembly = reassembly
        self._capacity = capacity
        self._a_rwnd = capacity
        self._burst_ended = False
        self._firsts: list[int] = []  # the blocks received beyond the cumulative TSN
        self._lasts: list[int] = []
        self._duplicates: list[int] = []

    @property
    def has_gaps(self) -> bool:
        return bool(self._firsts)

    @property
    def is_full(self) -> bool:
        return self._reassembly.used >= self._capacity

    def on_data(self, packet: bytes, offset: int) -> int:
        """Take the DATA chunks that start at ``offset``, and return the offset after them."""
        reassembly, size = self._reassembly, len(packet)
        self.packets_unacknowledged += 1
        while True:
            try:
                _, flags, length, wire_tsn, stream, ssn, ppid = _unpack_data(packet, offset)
            except struct.error:
                raise SctpParseError("a DATA header is cut short") from None
            end: int = offset + length
            if length <= DATA_HEADER_SIZE or end > size:
                error = NoUserDataError if length == DATA_HEADER_SIZE else SctpParseError
                raise error(f"DATA has the impossible length {length}")
            payload = packet[offset + DATA_HEADER_SIZE : end]
            tsn = self.cumulative_tsn + 1
            if wire_tsn != tsn & TSN_MASK or self._firsts or reassembly.used >= self._capacity:
                self._on_unusual(wire_tsn, flags, ssn, (stream, ppid, payload))
            elif flags & WHOLE == WHOLE:
                self.cumulative_tsn = tsn
                reassembly.add_message(tsn, flags, ssn, (stream, ppid, payload))
            else:
                self.cumulative_tsn = tsn
                reassembly.add_fragment(tsn, flags, stream, ssn, ppid, payload)
                if reassembly.headless:
                    reassembly.drop_orphan(tsn)
            offset = (end + 3) & ~3
            if flags & IMMEDIATE:
                self._burst_ended = True
            if offset >= size or packet[offset] != DATA:
                return offset

    def _on_unusual(self, wire_tsn: int, flags: int, ssn: int, delivery: Delivery) -> None:
        expected = self.cumulative_tsn + 1
        tsn = self._admit(wire_tsn)
        if tsn is None or tsn < self._reassembly.restarted.get(delivery[0], tsn):
            return
        if flags & WHOLE == WHOLE:
            self._reassembly.add_message(tsn, flags, ssn, delivery)
        else:
            stream, ppid, payload = delivery
            self._reassembly.add_fragment(tsn, flags, stream, ssn, ppid, payload)
            self._reassembly.drop_orphan(expected)

    def _admit(self, wire_tsn: int) -> int | None:
        """Record a TSN that is out of order or meets a full buffer. None if it isn't wanted."""
        tsn = unwrap(wire_tsn, self.cumulative_tsn, UINT32)
        ahead = tsn - self.cumulative_tsn
        index = bisect_right(self._firsts, tsn)
        self.sack_deadline = -math.inf
        if ahead <= 0 or (index and tsn <= self._lasts[index - 1]):
            if len(self._duplicates) < _MAX_DUPLICATES:
                self._duplicates.append(wire_tsn)
            return None
        # A full buffer still takes what fills a gap, or its messages could never be completed
        # and read. The very next TSN has most room, as it is sure to make progress.
        limit = self._capacity
        if index < len(self._firsts):
            limit += self._capacity if ahead == 1 else self._capacity // 4
        if self._reassembly.used >= limit or ahead > _MAX_TSNS_AHEAD:
            self.drops.add("unexpected" if ahead > _MAX_TSNS_AHEAD else "reader-behind")
            return None
        self._record(tsn, index)
        return tsn

    def _record(self, tsn: int, index: int) -> None:
        firsts, lasts = self._firsts, self._lasts
        joins_next = index < len(firsts) and firsts[index] == tsn + 1
        if tsn == self.cumulative_tsn + 1:
            self._advance(tsn)
        elif index and lasts[index - 1] == tsn - 1:
            lasts[index - 1] = tsn
            if joins_next:
                del firsts[index], lasts[index - 1]
        elif joins_next:
            firsts[index] = tsn
        else:
            firsts.insert(index, tsn)
            lasts.insert(index, tsn)
            self.gap_reports_owed = _GAP_REPORTS

    def _advance(self, tsn: int) -> None:
        reached = bisect_right(self._firsts, tsn + 1)
        self.cumulative_tsn = max(tsn, self._lasts[reached - 1]) if reached else tsn
        del self._firsts[:reached], self._lasts[:reached]

    def on_forward_tsn(self, forward: ForwardTsn) -> None:
        self.sack_deadline = -math.inf
        tsn = unwrap(forward.cumulative_tsn, self.cumulative_tsn, UINT32)
        if tsn > self.cumulative_tsn:
            self._reassembly.skip_fragments(tsn)
            self._advance(tsn)
            for stream, ssn in forward.skipped:
                if tsn >= self._reassembly.restarted.get(stream, tsn):
                    self._reassembly.skip_messages(stream, ssn)

    def end_batch(self, now: float) -> None:
        """Time the SACK. It waits for the rest of a burst, or for a reply that can carry it."""
        if not self.packets_unacknowledged:
            return
        whole_burst = self._burst_ended and self.packets_unacknowledged > 1
        if whole_burst or self._reassembly.used >= self._capacity:
            self.sack_deadline = -math.inf
        elif self.sack_deadline == math.inf:
            self.sack_deadline = now + SACK_DELAY

    def release(self, charge: int, reader_idle: bool) -> bool:
        """Give back what a delivered message held. True if the peer should hear of it now."""
        reassembly = self._reassembly
        reassembly.used -= charge
        growth = self._capacity - reassembly.used - self._a_rwnd
        if growth <= self._a_rwnd or self.sack_deadline == -math.inf:
            return False
        if reader_idle or growth >= self._capacity // _WINDOW_UPDATE_SHARE:
            self.sack_deadline = -math.inf
            return True
        return False

    def take_sack(self) -> bytes:
        base = self.cumulative_tsn
        window = self._capacity - self._reassembly.used
        self._a_rwnd = window = window if window > 0 else 0
        self.sack_deadline = math.inf
        self.packets_unacknowledged = 0
        self._burst_ended = False
        if not (self._firsts or self._duplicates):
            self.gap_reports_owed = 0
            return PLAIN_SACK.pack(PLAIN_SACK_HEADER, base & TSN_MASK, window, b"")
        self.gap_reports_owed = max(self.gap_reports_owed - 1, 0)
        blocks = zip(self._firsts[:_MAX_GAP_BLOCKS], self._lasts, strict=False)
        offsets = tuple([(first - base, last - base) for first, last in blocks])
        duplicates, self._duplicates = tuple(self._duplicates), []
        return chunk(SACK, Sack(base & TSN_MASK, window, offsets, duplicates).serialize())
