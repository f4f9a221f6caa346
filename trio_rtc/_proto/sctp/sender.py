"""Decides what DATA may go now, and what to do when no SACK comes (RFC 9260 6.1 and 6.3).

One timer runs while anything is unacknowledged or waiting for the peer's window. Its first two
expiries send a tail-loss probe (RFC 8985 7), which draws a SACK at the cost of one packet. Later
ones are the T3-rtx timeout. While ``a_rwnd`` is zero, or so small that the peer may refuse a
packet, every expiry sends a window probe, and none counts as congestion.
"""

import math
from bisect import bisect_right
from collections import Counter
from heapq import heappop, heappush
from itertools import count
from typing import Final

from ..serial import UINT32, unwrap
from .chunks import PLAIN_SACK, Sack
from .congestion import Congestion
from .flight import Flight
from .forward_tsn import ForwardTsnQueue
from .packet import IMMEDIATE, SctpParseError
from .scheduler import CHUNK_CHARGE, MIN_CHUNK_SIZE, Scheduler
from .streams import ABANDONED, OutboundStream, PartiallyReliableMessage, Segment
from .timing import RetryTimer, RoundTrip

_PROBES: Final = 2
# A window under this many packets may be as good as zero. A full usrsctp advertises one byte.
_SMALL_WINDOW: Final = 2
_RATE_TIME: Final = 0.5  # The rate of delivery is measured over this and a round trip.
_MIN_T3_TIMEOUT: Final = 0.25  # longer than a delayed SACK
# Doubling alone would sleep through as much again as an outage lasted. A timeout sends just one
# packet, so the back-off stops at this time, or at this share of the silence so far.
_EAGER_TIMEOUT: Final = 0.4
_SILENCE_SHARE: Final = 1 / 8
# Half the SSN space, so that no peer can mistake a new message for an old one. It also bounds
# what we keep for a peer that acknowledges everything but one chunk.
_MAX_TSNS_OUTSTANDING: Final = 32_000
_SEGMENT_WEIGHT: Final = 1600  # bytes of memory, at most
# The segments that are sent again at once when a zero window opens. If the peer refused more than
# these, the usual loss detection finds them.
_MAX_RESENT_ON_REOPENING: Final = 32
# The most that one call sends, so that other tasks and connections get their turn.
_MAX_BURST_PACKETS: Final = 110
_URGENT_OVERDRAFT: Final = 2  # An urgent message may go until this many windows are in flight.


def _ask_for_sack(chunks: bytes, offset: int) -> bytes:
    """Set the I flag of the DATA chunk at ``offset``."""
    flagged = bytearray(chunks)
    flagged[offset + 1] |= IMMEDIATE
    return bytes(flagged)


class DataSender:
    """The sending half of an association. A packet here is its chunks, with no common header."""

    def __init__(
        self, initial_tsn: int, packet_room: int, round_trip: RoundTrip, memory: int
    ) -> None:
        self._memory = memory  # for what has been sent
        self.scheduler = Scheduler(initial_tsn, packet_room)
        self.flight = Flight(initial_tsn, round_trip)
        self.congestion = Congestion(packet_room, round_trip)
        self.timer = RetryTimer()
        self.a_rwnd = 0
        self.beside_media = False
        self.open_weights: Counter[int] = Counter()  # of the streams that are open
        self.bitrate: float | None = None  # at which DATA last arrived while more was waiting
        self._rate_since, self._rate_bytes = math.inf, 0
        self.initial_tsn = initial_tsn
        self.retransmissions = 0
        self.progress = 0
        self.answered_at = -math.inf  # when a SACK last answered a timeout and took nothing
        self.blocked = False  # Data is waiting for a SACK, a timer or more budget.
        self.due = False  # `poll_output` has work even if no new data is pending.
        self.deadline = math.inf
        self._room = packet_room
        self._round_trip = round_trip
        self._forward_tsn = ForwardTsnQueue()
        self._resume_at = math.inf
        self._urgent = False  # A small message of the highest priority waits behind others.
        self._owed_packet = False  # one packet may go whatever the windows say
        self._recovery_tsn = initial_tsn - 1  # Losses up to here have already cut ``cwnd``.
        self._limited_tsn = initial_tsn - 1  # ``cwnd`` or pacing was the limit up to here.
        self._limited_in_gap = False  # It is the limit for TSNs that were overtaken.
        self._watched: list[tuple[int, int, OutboundStream, int]] = []  # a heap by TSN
        self._watches = count()

    @property
    def idle(self) -> bool:
        """Whether all that was queued has been acknowledged."""
        scheduler = self.scheduler
        return not scheduler.pending and self.flight.cumulative_tsn + 1 == scheduler.next_tsn

    @property
    def held(self) -> int:
        """The bytes of memory that sent data takes, at most."""
        return (self.flight.count + len(self._forward_tsn.segments)) * _SEGMENT_WEIGHT

    @property
    def is_ignored(self) -> bool:
        """Whether there has been a timeout since the peer last took data, though it has room."""
        return self.timer.unanswered_since < math.inf and not self._window_is_small

    @property
    def unanswered_since(self) -> float:
        segments = self.flight.unacknowledged
        if not segments or self._window_is_small:
            return math.inf
        return min(self.timer.unanswered_since, segments[0].sent_at)

    @property
    def _window_is_small(self) -> bool:
        return self.a_rwnd < _SMALL_WINDOW * self._room

    @property
    def waiting_weight(self) -> int:
        """The greatest weight among the streams with something to send or resend, or else 0."""
        lost = self.flight.next_lost()
        return max([lost.weight if lost else 0, *self.scheduler.weights()])

    def expedite(self, stream: OutboundStream) -> bool:
        """Before a stream is scheduled: have its message go first, if it is small and outranks."""
        urgent = self.scheduler.is_lone(stream) and stream.weight > self.waiting_weight
        self._urgent |= urgent
        return urgent

    def watch(self, stream: OutboundStream) -> None:
        """Have ``stream.confirmed`` brought up to what is queued now, as soon as that is true."""
        if not stream.marks or stream.marks[-1] < stream.queued:
            stream.marks.append(stream.queued)
            self._place_marks(stream)

    def confirm(self, stream: OutboundStream) -> None:
        """Bring ``stream.confirmed`` up to date, if the stream has nothing in flight."""
        if stream.last_tsn <= self.flight.cumulative_tsn:
            stream.confirmed = stream.taken

    def _place_marks(self, stream: OutboundStream) -> None:
        if stream.marks[0] <= stream.taken:
            del stream.marks[: bisect_right(stream.marks, stream.taken)]
            self.confirm(stream)
            if stream.confirmed < stream.taken and stream.watched_tsn < stream.last_tsn:
                stream.watched_tsn = stream.last_tsn
                entry = (stream.last_tsn, next(self._watches), stream, stream.taken)
                heappush(self._watched, entry)

    def on_plain_sack(self, packet: bytes, offset: int, now: float) -> int:
        """Take a SACK with no room for gaps or duplicates, and return the offset after it."""
        end = offset + PLAIN_SACK.size
        if end > len(packet):
            raise SctpParseError("SACK is cut short")
        _, wire_tsn, window, _ = PLAIN_SACK.unpack_from(packet, offset)
        self.on_sack(wire_tsn, window, now)
        return end

    def on_sack(self, wire_tsn: int, window: int, now: float, sack: Sack | None = None) -> None:
        """``sack`` has the gap blocks and duplicates, if there are any."""
        flight = self.flight
        old_tsn, suspects = flight.cumulative_tsn, len(flight.suspects)
        tsn = unwrap(wire_tsn, old_tsn, UINT32)
        if tsn < old_tsn:
            return  # overtaken by a later one
        if tsn >= self.scheduler.next_tsn:
            raise SctpParseError("SACK is for data that was never sent")
        limited = flight.highest_tsn < self._limited_tsn or self._limited_in_gap
        in_flight, timed = flight.flight_size, flight.timed
        size = flight.acknowledge(tsn, sack, now)
        if self.congestion.yielding and flight.timed != timed:
            self.congestion.bound_queue(flight.timed, in_flight, now)
        if limited and size:
            self.congestion.grow(size, now, recovering=flight.highest_tsn <= self._recovery_tsn)
            if flight.highest_tsn >= self._limited_tsn and not self._limited_in_gap:
                self.congestion.note_slack()
        if self.blocked:
            self._measure_rate(size, now)
        else:
            self._rate_since = math.inf
        if suspects and not flight.suspects:
            self.congestion.undo()
        if size or tsn > old_tsn:
            self.progress += 1
            if self.timer.expiries > _PROBES:
                # If the path has become this slow, every segment would be resent, and none timed.
                self._round_trip.back_off()
            self.timer.stop()
        elif self.timer.expiries:
            self.answered_at = now
            if self.a_rwnd and self._window_is_small:
                self._on_shut_window(reopened=window > self.a_rwnd)
        if not (self.a_rwnd and window):
            self._on_shut_window(reopened=window > 0)
        self.a_rwnd = window
        if tsn + 1 < self.scheduler.next_tsn or self._forward_tsn.segments:
            self._forward_tsn.acknowledge(tsn)
            self._find_losses(now)
            self.due = True
        else:
            flight.rest()
            self.deadline = math.inf
        if self._watched:
            self._confirm_watched(tsn)

    def _measure_rate(self, size: int, now: float) -> None:
        self._rate_bytes += size
        elapsed = now - self._rate_since
        if elapsed >= _RATE_TIME + self._round_trip.srtt:
            self.bitrate = 8 * self._rate_bytes / elapsed
        elif elapsed >= 0:
            return
        self._rate_since, self._rate_bytes = now, 0

    def _confirm_watched(self, tsn: int) -> None:
        while self._watched and self._watched[0][0] <= tsn:
            _, _, stream, taken = heappop(self._watched)
            stream.confirmed = max(stream.confirmed, taken)
            self.confirm(stream)
            stream.on_progress()

    def _on_shut_window(self, *, reopened: bool) -> None:
        self.timer.unanswered_since = math.inf  # a slow reader is not a dead peer
        if reopened:
            self.timer.stop()
            for segment in self.flight.unacknowledged[:_MAX_RESENT_ON_REOPENING]:
                self.flight.mark_refused(segment)

    def _find_losses(self, now: float) -> None:
        losses = self.flight.find_losses(now)
        if losses:
            self._note_congestion(losses)
            for segment in losses:
                self._declare_lost(segment)

    def _declare_lost(self, segment: Segment) -> None:
        self.flight.losses += segment.last - segment.first + 1
        self.flight.mark_lost(segment)

    def _note_congestion(self, losses: list[Segment]) -> None:
        if any(segment.first > self._recovery_tsn for segment in losses):
            self._recovery_tsn = self.scheduler.next_tsn - 1
            self.flight.suspects.clear()
            self.congestion.on_loss()
            self._owed_packet = True  # the fast retransmission (RFC 9260 7.2.4)
        self.flight.suspects.update(segment.first for segment in losses)

    def handle_timeout(self, now: float) -> None:
        self.due = True
        if (message := self._shut_out()) is not None and now >= message.expires:
            self._abandon(message, now)
            self.scheduler.expire(now)
        if now >= self.scheduler.expires:
            self.scheduler.expire(now)
        if now >= self.flight.loss_deadline:
            self._find_losses(now)
        if not self.timer.expire(now):
            return
        self._forward_tsn.due = bool(self._forward_tsn.segments)
        self._owed_packet = True
        segments = self.flight.unacknowledged
        if self._window_is_small and segments:
            self.flight.mark_refused(segments[0])
        elif self.timer.expiries > _PROBES:
            self.flight.mark_all_lost()
            if self.flight.unacknowledged:
                self._note_congestion(self.flight.unacknowledged)
                self.congestion.on_timeout()
        elif segments and not (self.scheduler.pending and self._rwnd() > 0):
            # There is no new data to probe with. A peer that has taken none yet may have ignored
            # what came with the COOKIE ECHO, and libpeer acknowledges all before whatever it gets.
            self._declare_lost(segments[-1 if self.progress else 0])

    def restart(self) -> None:
        """If the timer has been backing off, resend everything now from the initial window."""
        if self.timer.expiries > _PROBES:
            self.timer.stop()
            self.flight.mark_all_lost()
            self.flight.suspects.clear()
            self.congestion.restart()
            self._round_trip.measured = False
            self._recovery_tsn = self.flight.cumulative_tsn
            self._forward_tsn.due = bool(self._forward_tsn.segments)
            self._owed_packet = True
            self.due = True

    def _rwnd(self) -> int:
        """What the peer's receive window has left for new data (RFC 9260 6.2.1)."""
        spare_tsns = self.flight.cumulative_tsn + _MAX_TSNS_OUTSTANDING - self.scheduler.next_tsn
        # A segment of one tiny message takes four times what it is charged.
        spare_memory = (self._memory - self.held) // 4
        return min(self.a_rwnd - self.flight.charge, spare_tsns * CHUNK_CHARGE, spare_memory)

    def poll_lone(self, now: float, lead: bytes) -> bytes | None:
        """The packet for one small message with nothing else outstanding, if that is the case.

        It is what `poll_output` would return, for much less work. Most requests and replies do.
        """
        flight, scheduler = self.flight, self.scheduler
        if self.due or not self.a_rwnd or flight.cumulative_tsn + 1 != scheduler.next_tsn:
            return None
        segment = scheduler.take_lone(self._room - len(lead), now)
        if segment is None:
            return None
        flight.unacknowledged.append(segment)
        flight.flight_size = len(segment.data)
        flight.charge = flight.flight_size + CHUNK_CHARGE
        self.blocked = False
        self.timer.start(now, self._round_trip.rto)
        self.deadline = self.timer.deadline
        self._report_progress()
        return lead + segment.data

    def poll_output(
        self, now: float, lead: bytes, allowed: float, *, only_one: bool = False
    ) -> list[bytes]:
        """The packets that may go now. The first begins with the control chunks in ``lead``.

        ``allowed`` is the owner's budget in bytes, which limits DATA as the congestion window does.
        """
        packets, scheduler, timer = [lead], self.scheduler, self.timer
        self._resume_at = math.inf
        self.blocked = self.due = self._limited_in_gap = sent = False
        if scheduler.pending or self.flight.lost:
            sent = self._send_data(packets, now, allowed, only_one)
        self._owed_packet = False
        if self._forward_tsn.due:
            self._send_forward_tsn(packets, now)
        if sent and not timer.expiries:
            timer.start(now, self._round_trip.rto)
        elif self.idle or (allowed <= 0 and not self._awaits_sack()):
            timer.stop()  # The peer owes us nothing, so its silence means nothing.
        elif timer.deadline == math.inf:
            self._back_off(now)
        self.deadline = min(timer.deadline, self.flight.loss_deadline, self._resume_at)
        if scheduler.pending:
            self.deadline = min(self.deadline, scheduler.expires)
            if (message := self._shut_out()) is not None:
                self.deadline = min(self.deadline, max(message.expires, now))
        if scheduler.served:
            self._report_progress()
        if not packets[-1]:
            packets.pop()
        return packets

    def _shut_out(self) -> PartiallyReliableMessage | None:
        """A half-sent message whose rest waits for the peer to read, which may take any time."""
        return self.scheduler.half_sent if self._window_is_small else None

    def _back_off(self, now: float) -> None:
        timer = self.timer
        at_least = _MIN_T3_TIMEOUT if timer.expiries >= _PROBES else 0.0
        silence = now - timer.unanswered_since
        at_most = max(_EAGER_TIMEOUT, _SILENCE_SHARE * silence)
        timer.start(
            now, self._round_trip.rto, at_least, math.inf if self._window_is_small else at_most
        )

    def _awaits_sack(self) -> bool:
        """Whether anything is on its way, or the peer may have taken back what it acknowledged."""
        flight = self.flight
        if flight.flight_size or self._forward_tsn.segments:
            return True
        unsent = (
            flight.unacknowledged[0].first if flight.unacknowledged else self.scheduler.next_tsn
        )
        return flight.cumulative_tsn + 1 < unsent

    def _send_data(self, packets: list[bytes], now: float, allowed: float, only_one: bool) -> bool:
        flight = self.flight
        if allowed <= 0 and not self._owed_packet:
            self.blocked = True
            return False
        if self.beside_media or self.congestion.yielding or len(self.open_weights) > 1:
            self._choose_manner()
        by_cwnd, by_pacing = self.congestion.allowance(flight.flight_size, now)
        budget = min(by_cwnd, by_pacing, _MAX_BURST_PACKETS * self._room, allowed)
        if only_one:
            budget = min(budget, self._room - len(packets[0]) - MIN_CHUNK_SIZE + 1)
        elif self._owed_packet:
            budget = max(budget, 1)
        size = 0
        if self._urgent and allowed > 0 and not only_one:
            size = self._send_urgent(packets, now)
        window = self._rwnd()
        if window <= 0:
            flight.release_reserved()
        if flight.lost:
            size += self._resend(packets, budget - size, now)
            window = self._rwnd()
        if self._owed_packet and not flight.unacknowledged and not self._forward_tsn.segments:
            window = max(window, 1)
        if size < budget and window > 0:
            size += self._send_new(packets, budget - size, window, now, only_one)
        self.congestion.spend(size)
        if self.scheduler.pending or flight.lost:
            self.blocked = True
            if size >= min(by_cwnd, by_pacing):
                self._limited_tsn = self.scheduler.next_tsn - 1
                self._limited_in_gap = flight.has_reserved
            if budget <= size < min(by_cwnd, allowed):
                self._resume_at = now + (self.congestion.pacing_delay() if size >= by_pacing else 0)
        return size > 0

    def _choose_manner(self) -> None:
        """Keep the queue short beside media, or if a sending stream is outranked by an open one."""
        if self.beside_media:
            self.congestion.set_yielding(True)
        elif (weights := self.scheduler.weights()) and not self._urgent:
            self.congestion.set_yielding(min(weights) < max(self.open_weights, default=0))

    def _send_urgent(self, packets: list[bytes], now: float) -> int:
        """One segment goes before any retransmission, unpaced, and may overdraw ``cwnd``."""
        self._urgent = False
        flight, window = self.flight, self._rwnd()
        if window <= 0 or flight.flight_size >= _URGENT_OVERDRAFT * self.congestion.cwnd:
            return 0
        flight.reserve(self.scheduler.interrupt(window, now))
        size = self._send_new(packets, 1, 1, now, only_one=False)
        if size:
            packets.append(b"")  # Lower TSNs may not follow in the same packet (RFC 9260 6.10).
        return size

    def _resend(self, packets: list[bytes], budget: float, now: float) -> int:
        size = last = 0
        while (segment := self.flight.next_lost()) is not None and size < budget:
            if segment.message is not None and segment.is_spent(now):
                self._abandon(segment.message, now)
                continue
            if segment.sends:
                self.retransmissions += segment.last - segment.first + 1
            self.flight.mark_resent(segment, now)
            if len(packets[-1]) + len(segment.data) > self._room or segment.first < last:
                packets.append(b"")
            packets[-1] += _ask_for_sack(segment.data, 0)
            size += len(segment.data)
            last = segment.last
        return size

    def _send_new(
        self, packets: list[bytes], budget: float, window: int, now: float, only_one: bool
    ) -> int:
        """Fill packets until the budget is met. The last is filled too, if there is data."""
        scheduler, flight, full = self.scheduler, self.flight, self._room
        take, keep = scheduler.take, flight.unacknowledged.append
        packet = packets.pop()
        room = full - len(packet)
        size = length = 0
        window_before, flight_before, contested = window, flight.flight_size, scheduler.contested
        while window > 0 and scheduler.pending:
            if contested and (rest := scheduler.interrupt(window, now)):
                charge = flight.reserve(rest)
                window, window_before = window - charge, window_before - charge
            segment = take(room, window, now) if room >= MIN_CHUNK_SIZE else None
            if segment is None:
                if size >= budget or only_one or not scheduler.pending:
                    break
                packets.append(packet)
                packet, room = b"", full
                continue
            length = len(segment.data)
            if segment.sends:
                keep(segment)
                window -= length + CHUNK_CHARGE * (segment.last - segment.first + 1)
            else:
                flight.mark_resent(segment, now)
            packet += segment.data
            room -= length
            size += length
        if scheduler.pending:
            scheduler.end_burst(now)
            if size and packet:  # the scheduler flags only the end of the queue
                packet = _ask_for_sack(packet, -length)
        packets.append(packet)
        flight.flight_size = flight_before + size
        flight.charge += window_before - window
        return size

    def _abandon(self, message: PartiallyReliableMessage, now: float) -> None:
        for segment in message.segments:
            self.flight.mark_abandoned(segment)
            if segment.first > self.flight.cumulative_tsn:
                self._forward_tsn.add(segment)
        message.segments.clear()
        rest = self.scheduler.abandon(message, now)
        if rest is not None:
            rest.state = ABANDONED
            self._forward_tsn.add(rest)

    def _send_forward_tsn(self, packets: list[bytes], now: float) -> None:
        segments = self.flight.unacknowledged
        owed_tsn = segments[0].first if segments else self.scheduler.next_tsn
        chunks = self._forward_tsn.take_chunks(owed_tsn, self._room, now, self._round_trip.srtt)
        if chunks and packets[-1]:
            packets.append(chunks)  # control chunks may not follow DATA in a packet
        elif chunks:
            packets[-1] = chunks

    def _report_progress(self) -> None:
        served, self.scheduler.served = self.scheduler.served, {}
        for stream in served:
            if stream.marks:
                self._place_marks(stream)
            stream.on_progress()
