"""FORWARD TSN, which tells the peer that some TSNs will never come (RFC 3758 3.5).

One FORWARD TSN covers one run of abandoned TSNs. Sending only the first would clear one hole each
round trip, which a lossy stream outruns. So a packet has a chunk for each run that lies before any
TSN we still owe.
"""

import math
from bisect import bisect_right, insort
from operator import attrgetter
from typing import Final

from .chunks import ForwardTsn
from .packet import FORWARD_TSN, TSN_MASK, chunk
from .streams import Segment

_CHUNK_SIZE: Final = 8
_STREAM_SIZE: Final = 4
_MAX_SEGMENTS_AT_ONCE: Final = 1024  # bounds the work for each SACK

_first: Final = attrgetter("first")


class ForwardTsnQueue:
    """The abandoned ``segments`` above the cumulative TSN. ``due`` asks for a FORWARD TSN."""

    def __init__(self) -> None:
        self.segments: list[Segment] = []
        self.due = False
        self._told = b""
        self._told_at = -math.inf

    def add(self, segment: Segment) -> None:
        insort(self.segments, segment, key=_first)
        self.due = True

    def acknowledge(self, cumulative_tsn: int) -> None:
        del self.segments[: bisect_right(self.segments, cumulative_tsn, key=_first)]
        self.due = bool(self.segments)

    def take_chunks(self, owed_tsn: int, room: int, now: float, interval: float) -> bytes:
        """Chunks for what lies before ``owed_tsn``, unless they went in the last ``interval``."""
        self.due = False
        runs: list[tuple[int, dict[int, int]]] = []
        previous = None
        for index, segment in enumerate(self.segments):
            message = segment.message
            if message is None or segment.first > owed_tsn:
                break
            full = room < _CHUNK_SIZE + _STREAM_SIZE or index >= _MAX_SEGMENTS_AT_ONCE
            if full and message is not previous:  # only stop between messages
                break
            if runs and runs[-1][0] + 1 == segment.first:
                streams = runs.pop()[1]
            else:
                streams = {}
                room -= _CHUNK_SIZE
            if message.ssn is not None:
                room -= 0 if message.stream_id in streams else _STREAM_SIZE
                streams[message.stream_id] = message.ssn
            runs.append((segment.first, streams))
            previous = message
        chunks = b"".join(
            [
                chunk(FORWARD_TSN, ForwardTsn(tsn & TSN_MASK, tuple(streams.items())).serialize())
                for tsn, streams in runs
            ]
        )
        if self._told.endswith(chunks) and now < self._told_at + interval:
            return b""
        self._told, self._told_at = chunks, now
        return chunks
