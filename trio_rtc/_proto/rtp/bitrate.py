"""Estimates, from the peer's feedback, the bitrate at which we may send.

The rules for loss and for raising and cutting the rate follow draft-ietf-rmcat-gcc-02 5.5 and 6.
The estimate grows while loss is low and the queue on the path is short. It is cut when loss is
high, or when the queue is long and not draining. A REMB from the peer is an upper limit.

Unlike the draft, we detect overuse from the queuing delay itself and not from a filtered delay
gradient. The queuing delay is the least one-way delay in a transport-wide report, minus the least
seen lately. The subtraction cancels the offset between the two clocks. Using the least delay in a
report ignores the time that a frame's packets spend queued behind each other.
"""

import math
from array import array
from collections.abc import Sequence

from ..serial import UINT16, unwrap

START_BITRATE = 1_000_000
MIN_BITRATE = 30_000
MAX_BITRATE = 100_000_000
# Sent packets whose time and size are kept for the peer's transport-wide reports.
LOG_SIZE = 4096

_LOW_LOSS = 0.02
_HIGH_LOSS = 0.10
_LOSS_SAMPLE = 20  # packets
_BACKOFF = 0.85
_GROWTH = 1.08  # per second
_START_GROWTH = 1.5  # per second, until the first sign of congestion
_HEADROOM = 1.5  # the estimate grows no further than this above what really gets through
# These five are in seconds.
_LONG_QUEUE = 0.06
_SHORT_QUEUE = 0.03
_CUT_INTERVAL = 0.3
_RATE_WINDOW = 0.5
# The base delay is the least of the last two such periods. It expires because clocks drift.
_BASE_WINDOW = 10.0
_MAX_RATE_SAMPLES = 64


class BitrateEstimator:
    def __init__(self) -> None:
        self.next_number = 1  # the transport-wide sequence number, with its roll-overs
        self._sent_at = array("d")
        self._sizes = array("H")
        self._rate = float(START_BITRATE)
        self._ceiling = math.inf
        self._heard = False
        self._transport_wide = False
        self._congested = False
        self._changed_at = math.inf
        self._cut_at = -math.inf
        self._delivered: list[tuple[float, int]] = []
        self._base_delays = (math.inf, math.inf)
        self._base_expiry = -math.inf
        self._queue = 0.0
        self._loss = 0.0
        self._reported = self._reported_lost = 0

    @property
    def bitrate(self) -> int | None:
        """Bits per second for the whole connection, or None before any report."""
        if not self._heard:
            return None
        # Receiver reports without high loss say little of the path, so a REMB is then used as is.
        untested = not (self._transport_wide or self._congested) and self._ceiling != math.inf
        return int(min(self._ceiling, MAX_BITRATE if untested else self._rate))

    def sent(self, size: int, now: float) -> None:
        """Log the packet that carries `next_number`, and move on to the next."""
        if self.next_number > LOG_SIZE:
            slot = (self.next_number - 1) % LOG_SIZE
            self._sent_at[slot] = now
            self._sizes[slot] = size
        else:
            self._sent_at.append(now)
            self._sizes.append(size)
        self.next_number += 1

    def on_remb(self, bitrate: int) -> None:
        self._heard = True
        self._ceiling = bitrate

    def on_loss_report(self, loss: float, send_rate: float, now: float) -> None:
        """Use the loss in a receiver report.

        It is ignored once there are transport-wide reports, which show the same loss sooner.
        """
        if not self._transport_wide:
            self._heard = True
            self._loss = loss
            if loss > _HIGH_LOSS:
                self._cut((send_rate or self._rate) * (1 - loss / 2), now)
            self._grow(send_rate, now)

    def on_transport_report(
        self, base: int, count: int, arrivals: Sequence[tuple[int, float]], now: float
    ) -> None:
        """Use a transport-wide report on ``count`` packets, numbered from ``base``.

        For each packet that arrived, ``arrivals`` has its offset from ``base`` and its arrival time
        on the peer's clock.
        """
        newest = self.next_number - 1
        first = unwrap(base, newest, UINT16)
        if first < max(1, newest - LOG_SIZE + 1) or first + count - 1 > newest or not arrivals:
            return
        self._heard = self._transport_wide = True
        sent_at, sizes = self._sent_at, self._sizes
        delay, size = math.inf, 0
        for offset, arrived_at in arrivals:
            slot = (first + offset - 1) % LOG_SIZE
            size += sizes[slot]
            if arrived_at - sent_at[slot] < delay:
                delay = arrived_at - sent_at[slot]
        rate = self._delivery_rate(size, now)
        earlier, self._queue = self._queue, delay - self._base_delay(delay, now)
        if self._count_loss(count, count - len(arrivals)) and self._loss > _HIGH_LOSS:
            self._cut(min(self._rate, rate * _HEADROOM or math.inf) * (1 - self._loss / 2), now)
        # The queue was already long at the previous report, and has hardly shrunk since.
        elif _LONG_QUEUE < earlier <= self._queue + _SHORT_QUEUE / 10 and rate:
            self._cut(rate * _BACKOFF, now)
        self._grow(rate, now)

    def _delivery_rate(self, size: int, now: float) -> float:
        """Bits per second lately, or 0 while that is unknown."""
        samples = self._delivered
        samples.append((now, size))
        del samples[:-_MAX_RATE_SAMPLES]
        while len(samples) > 2 and now - samples[1][0] >= _RATE_WINDOW:
            del samples[0]
        span = now - samples[0][0]
        if span < _RATE_WINDOW / 2:
            return 0.0
        return 8 * (sum(size for _, size in samples) - samples[0][1]) / span

    def _base_delay(self, delay: float, now: float) -> float:
        older, newer = self._base_delays
        if now >= self._base_expiry:
            older, newer, self._base_expiry = newer, math.inf, now + _BASE_WINDOW
        self._base_delays = (older, min(newer, delay))
        return min(self._base_delays)

    def _count_loss(self, packets: int, lost: int) -> bool:
        """Add to the loss sample. Return True if that completed it and updated the loss rate."""
        self._reported += packets
        self._reported_lost += lost
        if self._reported < _LOSS_SAMPLE:
            return False
        self._loss = (self._loss + self._reported_lost / self._reported) / 2
        self._reported = self._reported_lost = 0
        return True

    def _cut(self, rate: float, now: float) -> None:
        if now - self._cut_at >= _CUT_INTERVAL:
            limit = self._rate if self._congested or self._transport_wide else MAX_BITRATE
            self._rate = max(MIN_BITRATE, min(limit, rate))
            self._congested, self._cut_at = True, now

    def _grow(self, real_rate: float, now: float) -> None:
        elapsed, self._changed_at = min(max(now - self._changed_at, 0.0), 1.0), now
        if self._loss < _LOW_LOSS and self._queue < _SHORT_QUEUE:
            grown = self._rate * (_GROWTH if self._congested else _START_GROWTH) ** elapsed
            if not self._congested:
                grown = max(grown, real_rate)
            self._rate = max(self._rate, min(grown, real_rate * _HEADROOM, MAX_BITRATE))
