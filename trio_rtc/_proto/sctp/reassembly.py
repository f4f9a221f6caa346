"""From DATA chunks to whole messages, in each stream's order (RFC 9260 6.6, 6.9; RFC 3758 3.6).

The fragments of a message have consecutive TSNs. So neighbours are joined into runs, found by the
TSN at either end, and a run that has both a beginning and an end is a message.

A stream is used again after it is reset. A peer should wait until its reset has been performed, but
Pion and str0m wait only for ours, so a new channel's opening can overtake their reset. The opening
then restarts the stream, and the reset is ignored when it comes, as its last TSN is the earlier.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from heapq import heappop, heappush
from typing import Final, TypeAlias

from ..serial import UINT16, serial_difference
from .packet import BEGIN, END, SSN_MASK, UNORDERED, WHOLE

# What a message or fragment costs beyond its bytes: about the size of the objects that hold it.
MESSAGE_CHARGE: Final = 128
ENTRY_WEIGHT: Final = 110  # bytes of memory: a number, and its place in a table

_TOO_LARGE: Final = 0x100  # a flag of runs, beyond those of the wire

# A stream, a payload protocol identifier or a `StreamEvent`, and the message.
Delivery: TypeAlias = tuple[int, int, bytes]


class StreamEvent:
    """News of a stream, delivered in order with its messages. No real PPID is negative."""

    INCOMING_RESET: Final = -1
    ALL_INCOMING_RESET: Final = -2
    OUTGOING_RESET: Final = -3
    RESET_REFUSED: Final = -4
    # Takes the message's place in its stream's order, and is charged like one. It holds the PPID.
    MESSAGE_TOO_LARGE: Final = -5
    # Comes just before the reset of a stream that ended with a hole or half a message.
    INCOMPLETE: Final = -6
    # Comes just before an opening that starts a stream's SSNs again, though no reset has come.
    RESTARTED: Final = -7


class _FragmentRun:
    """Consecutive fragments of one message. Past the size limit ``parts`` stays empty."""

    __slots__ = ("charge", "first", "flags", "last", "parts", "size", "stream")

    def __init__(self, tsn: int, stream: int) -> None:
        self.first = self.last = tsn
        self.stream = stream
        self.flags = self.size = self.charge = 0
        self.parts: list[bytes] = []


class Reassembly:
    """Holds fragments and early messages, and appends whole ones to ``deliveries``.

    ``used`` is how much of the receive window is taken, by what is held here and by what has been
    delivered and not yet released. ``restarted`` has the TSN of the opening for each stream that
    one has restarted. What comes late from before that TSN must not be added.
    """

    def __init__(
        self,
        max_message_size: int,
        larger_sizes: Mapping[int, int],
        is_opening: Callable[[int, bytes], bool],
    ) -> None:
        self.deliveries: list[Delivery] = []
        self.used = 0
        self.restarted: dict[int, int] = {}
        self._is_opening = is_opening
        # For each stream that has been reset, the TSN of its first ordered message since then.
        self._reused_at: dict[int, int | None] = {}
        self._max_size = max_message_size
        self._larger_sizes = larger_sizes  # for some PPIDs
        self._by_last: dict[int, _FragmentRun] = {}
        self.headless: dict[int, _FragmentRun] = {}  # those that lack their beginning, by first TSN
        self._by_stream: defaultdict[int, set[_FragmentRun]] = defaultdict(set)
        self._swept_tsn = -1  # no run ends before this
        self._next_ssn: dict[int, int] = {}  # by stream, unwrapped
        self._early: dict[int, list[tuple[int, Delivery]]] = {}  # a heap by SSN for each stream
        self._last_unordered: dict[int, int] = {}  # by stream: its highest unordered TSN

    @property
    def has_fragments(self) -> bool:
        return bool(self._by_last)

    @property
    def entries(self) -> int:
        """How many times `ENTRY_WEIGHT` its tables take, beyond what is ``used``."""
        numbers = len(self._reused_at) + len(self._next_ssn) + len(self._last_unordered)
        containers = len(self._by_last) + len(self._by_stream) + len(self._early)
        return numbers + len(self.restarted) + 4 * containers

    @property
    def waiting_stream(self) -> int | None:
        """The stream that has longest held messages for an earlier one."""
        return next(iter(self._early)) if self._early else None

    def add_message(self, tsn: int, flags: int, ssn: int, delivery: Delivery) -> None:
        stream, ppid, payload = delivery
        size = len(payload)
        if size > self._max_size and size > self._larger_sizes.get(ppid, 0) and ppid >= 0:
            delivery = _too_large(stream, ppid)
            size = len(delivery[2])
        self.used += size + MESSAGE_CHARGE
        if flags & UNORDERED:
            self.deliveries.append(delivery)
            if tsn > self._last_unordered.get(stream, -1):
                self._last_unordered[stream] = tsn
            return
        expected = self._next_ssn.get(stream) or self._begin(stream, tsn)
        if ssn == expected & SSN_MASK:
            self.deliveries.append(delivery)
            self._next_ssn[stream] = expected + 1
            if stream in self._early:
                self._deliver_early(stream)
        elif not ssn and self._is_opening(ppid, payload):
            self._clear(stream)
            self.restarted[stream] = self._reused_at[stream] = tsn
            self._next_ssn[stream] = 1
            self.deliveries += [(stream, StreamEvent.RESTARTED, b""), delivery]
        else:
            position = expected + ((ssn - expected) & SSN_MASK)
            heappush(self._early.setdefault(stream, []), (position, delivery))

    def _begin(self, stream: int, tsn: int) -> int:
        """Note an ordered message on a stream that has delivered none. Returns the SSN expected."""
        if stream in self._reused_at:
            self._reused_at[stream] = tsn
        return 0

    def add_fragment(
        self, tsn: int, flags: int, stream: int, ssn: int, ppid: int, payload: bytes
    ) -> None:
        run = self._by_last.pop(tsn - 1, None)
        if run is None or flags & BEGIN or run.flags & END or run.stream != stream:
            if run is not None:
                self._by_last[tsn - 1] = run
            run = _FragmentRun(tsn, stream)
            self._by_stream[stream].add(run)
            if not flags & BEGIN:
                self.headless[tsn] = run
        size = len(payload)
        run.last = tsn
        run.flags |= flags
        run.size += size
        run.parts.append(payload)
        run.charge += size + MESSAGE_CHARGE
        self.used += size + MESSAGE_CHARGE
        if self.headless and not flags & END:
            self._join_next(run)
        if run.size > self._max_size and (
            run.flags & _TOO_LARGE or run.size > self._larger_sizes.get(ppid, 0)
        ):
            self._refuse(run)
        if run.flags & WHOLE != WHOLE:
            self._by_last[run.last] = run
            return
        self._forget(run)
        if run.flags & _TOO_LARGE:
            self.add_message(tsn, run.flags, ssn, _too_large(stream, ppid))
        else:
            self.add_message(tsn, run.flags, ssn, (stream, ppid, b"".join(run.parts)))

    def _join_next(self, run: _FragmentRun) -> None:
        following = self.headless.get(run.last + 1)
        if following is None or following.stream != run.stream:
            return
        del self.headless[following.first], self._by_last[following.last]
        self._by_stream[run.stream].remove(following)
        if len(run.parts) >= len(following.parts):  # Copy the shorter list into the longer.
            run.parts.extend(following.parts)
        else:
            following.parts[:0] = run.parts
            run.parts = following.parts
        run.last = following.last
        run.flags |= following.flags
        run.size += following.size
        run.charge += following.charge

    def _refuse(self, run: _FragmentRun) -> None:
        run.flags |= _TOO_LARGE
        run.parts.clear()
        self.used -= run.charge - MESSAGE_CHARGE
        run.charge = MESSAGE_CHARGE

    def _forget(self, run: _FragmentRun) -> None:
        self.used -= run.charge
        runs = self._by_stream[run.stream]
        runs.remove(run)
        if not runs:
            del self._by_stream[run.stream]

    def _deliver_early(self, stream: int) -> None:
        early, expected = self._early[stream], self._next_ssn[stream]
        while early and early[0][0] <= expected:
            position, delivery = heappop(early)
            self.deliveries.append(delivery)
            expected = max(expected, position + 1)
        self._next_ssn[stream] = expected
        if not early:
            del self._early[stream]

    def skip_messages(self, stream: int, ssn: int) -> None:
        """Stop waiting for the stream's messages up to ``ssn``."""
        expected = self._next_ssn.get(stream, 0)
        ahead = serial_difference(ssn, expected, UINT16)
        if ahead >= 0:
            self._next_ssn[stream] = expected + ahead + 1
            if stream in self._early:
                self._deliver_early(stream)

    def skip_fragments(self, tsn: int) -> None:
        """Drop the runs that need a TSN up to this one. No TSN is looked at twice."""
        swept, self._swept_tsn = self._swept_tsn, tsn
        for last in _keys_within(self._by_last, range(swept, tsn)):
            self._drop(self._by_last[last])
        for first in _keys_within(self.headless, range(swept + 1, tsn + 2)):
            self._drop(self.headless[first])

    def drop_orphan(self, tsn: int) -> None:
        """Everything before ``tsn`` has come or gone, so a run starting there can't be whole."""
        if tsn in self.headless:
            self._drop(self.headless[tsn])

    def _drop(self, run: _FragmentRun) -> None:
        del self._by_last[run.last]
        self.headless.pop(run.first, None)
        self._forget(run)

    def reset(self, streams: Sequence[int], last_tsn: int) -> None:
        """Start these streams again from SSN 0, or all streams if none is named.

        A stream that has been reused since ``last_tsn`` is left alone.
        """
        if not streams:
            self._reused_at |= dict.fromkeys(self._next_ssn)
            for stream in self._last_unordered.keys() & self._next_ssn.keys():
                del self._last_unordered[stream]
            self._next_ssn.clear()
            for stream in [*self._early, *self._by_stream]:
                self._clear(stream)
            self.deliveries.append((0, StreamEvent.ALL_INCOMING_RESET, b""))
        for stream in streams:
            if not self.is_reused(stream, last_tsn):
                self._clear(stream)
                self.deliveries.append((stream, StreamEvent.INCOMING_RESET, b""))

    def is_reused(self, stream: int, last_tsn: int) -> bool:
        """Whether the stream has begun afresh after this TSN."""
        tsn = self._reused_at.get(stream)
        return tsn is not None and tsn > last_tsn

    def _clear(self, stream: int) -> None:
        self._reused_at[stream] = None
        self._next_ssn.pop(stream, None)
        self._last_unordered.pop(stream, None)
        if stream in self._early or stream in self._by_stream:
            self.deliveries.append((stream, StreamEvent.INCOMPLETE, b""))
        for _, delivery in self._early.pop(stream, ()):
            self.used -= len(delivery[2]) + MESSAGE_CHARGE
        for run in list(self._by_stream.get(stream, ())):
            self._drop(run)

    def incomplete_streams(self, cumulative_tsn: int) -> set[int]:
        """The streams that hold half a message, or have received one from beyond a hole."""
        return {
            *self._early,
            *self._by_stream,
            *[stream for stream, tsn in self._last_unordered.items() if tsn > cumulative_tsn],
        }


def _too_large(stream: int, ppid: int) -> Delivery:
    return stream, StreamEvent.MESSAGE_TOO_LARGE, ppid.to_bytes(4)


def _keys_within(runs: dict[int, _FragmentRun], span: range) -> list[int]:
    """Walks the smaller of the two, since the peer can make either of them large."""
    if len(runs) < span.stop - span.start:
        return [tsn for tsn in runs if tsn in span]
    return [tsn for tsn in span if tsn in runs]
