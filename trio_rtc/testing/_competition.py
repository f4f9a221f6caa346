"""Bulk flows that compete for a bottleneck, as TCP Reno with SACK would (RFC 5681).

They have no timer. Whoever is about to use the bottleneck first calls `Competition.advance`, which
plays out every acknowledgement and timeout since the last call. A flow only ever sends new packets,
since a retransmission would take the same room.
"""

import math
import random
from collections import deque

from ._bottleneck import Bottleneck, Queued
from ._loss import Losses

_PACKET_SIZE = 1500
_INITIAL_WINDOW = 10  # RFC 6928
_MAX_WINDOW = 1 << 16
_MIN_TIMEOUT, _MAX_TIMEOUT = 0.2, 60.0  # Linux's, and RFC 6298's
# One call plays out the time that the link needs for this many packets, and skips the rest.
_MAX_CATCH_UP = 20_000


class _Flow:
    """Windows count packets, which are numbered from 0."""

    __slots__ = ("acked", "arriving", "cwnd", "recover", "sent", "ssthresh", "timeouts", "wakes")

    def __init__(self, starts: float) -> None:
        self.cwnd: float = _INITIAL_WINDOW
        self.ssthresh: float = _MAX_WINDOW
        self.sent = 0
        self.acked = 0  # the packets below this are known to have arrived or to be lost
        self.recover = 0  # losses below this belong to a window that has been halved already
        self.arriving = 0  # packets on their way that will be acknowledged
        self.timeouts = 0
        self.wakes = starts

    def acknowledge(self, number: int) -> None:
        if number > max(self.acked, self.recover):
            self.cwnd = self.ssthresh = max(self.cwnd / 2, 2)
            self.recover = self.sent
        elif number >= self.recover:
            growth = 1 if self.cwnd < self.ssthresh else 1 / self.cwnd
            self.cwnd = min(self.cwnd + growth, _MAX_WINDOW)
        self.acked = number + 1
        self.arriving -= 1
        self.timeouts = 0

    def time_out(self) -> None:
        if not self.timeouts:
            self.ssthresh = max(self.cwnd / 2, 2)
        self.cwnd = 1
        self.acked = self.recover = self.sent
        self.timeouts += 1


class _Segment(Queued):
    __slots__ = ("flow", "lag", "number")

    def __init__(self, flow: _Flow, now: float, lag: float) -> None:
        super().__init__(_PACKET_SIZE, now)
        self.flow, self.number, self.lag = flow, flow.sent, lag


class Competition:
    def __init__(self, bottleneck: Bottleneck, seed: str) -> None:
        self.delivered = 0  # bytes, headers included, counted when they are acknowledged
        self._bottleneck = bottleneck
        self._chance = random.Random(seed).random
        self._losses = Losses(0, 1, self._chance)
        self._flows: list[_Flow] = []
        self._segments: deque[_Segment] = deque()
        self._round_trip = self._packet_time = self._time = 0.0
        self._next_wake = math.inf

    def change(
        self, count: int, *, delay: float, rate: float, loss: float, loss_burst: float, now: float
    ) -> None:
        """Flows that were running go on. What a stopped flow has queued stays in the queue."""
        self._time, self._round_trip, self._packet_time = now, 2 * delay, 8 * _PACKET_SIZE / rate
        self._losses = Losses(loss, loss_burst, self._chance)
        del self._flows[count:]
        self._segments = deque(item for item in self._segments if item.flow in self._flows)
        while len(self._flows) < count:
            self._flows.append(_Flow(now + self._round_trip * self._chance()))
        self._find_next_wake()

    def advance(self, now: float) -> None:
        if not self._flows:
            return
        start, before = self._time, self.delivered
        # Others' packets must have left the queue before any time is skipped.
        span = self._bottleneck.backlog(start) + _MAX_CATCH_UP * self._packet_time
        self._play(min(now, start + span))
        if (skipped := now - self._time) > 0:
            self.delivered += int((self.delivered - before) * skipped / span)
            self._bottleneck.postpone(skipped)
            for segment in self._segments:
                segment.joined += skipped
                segment.leaves += skipped
            self._time = now

    def _play(self, until: float) -> None:
        segments = self._segments
        while True:
            ack = segments[0].leaves + self._round_trip + segments[0].lag if segments else math.inf
            if (when := min(ack, self._next_wake)) > until:
                self._time = until
                return
            self._time = max(self._time, when)
            if when == ack:
                segment = segments.popleft()
                flow = segment.flow
                flow.acknowledge(segment.number)
                self.delivered += _PACKET_SIZE
            else:
                flow = min(self._flows, key=lambda flow: flow.wakes)
                flow.wakes = math.inf
                self._find_next_wake()
                if flow.sent:
                    flow.time_out()
            self._send(flow)

    def _send(self, flow: _Flow) -> None:
        now, bottleneck = self._time, self._bottleneck
        while flow.sent - flow.acked + 1 <= flow.cwnd:
            if not self._losses.takes_next() and not bottleneck.is_full(now):
                # Without the lag a flow would lock onto the moments when the queue has room.
                segment = _Segment(flow, now, self._packet_time * self._chance())
                bottleneck.add(segment, now)
                self._segments.append(segment)
                flow.arriving += 1
            flow.sent += 1
        if not flow.arriving:
            timeout = _MIN_TIMEOUT + self._round_trip + bottleneck.backlog(now)
            flow.wakes = now + min(timeout * 2 ** min(flow.timeouts, 10), _MAX_TIMEOUT)
            self._find_next_wake()

    def _find_next_wake(self) -> None:
        self._next_wake = min((flow.wakes for flow in self._flows), default=math.inf)
