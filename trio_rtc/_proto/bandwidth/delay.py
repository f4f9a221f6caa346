"""What arrival times show: the queue on the path, its jitter, and the rate of a run of packets.

The two clocks have an unknown offset, so the queuing delay is a packet's one-way delay minus the
least seen lately. Jitter only ever adds to a delay. The least delay of the last few packets is
therefore the queue, and the more jitter there is, the more packets that takes.
"""

import math
from collections import deque
from collections.abc import Sequence
from operator import mul
from typing import NamedTuple

from .log import Arrival

# The base delay is the least of the last two such periods. It expires because clocks drift.
_BASE_PERIOD = 10.0
# The queue is the least delay in this time, or in a few times the jitter, and in this many packets.
_WINDOW, _JITTERS_PER_WINDOW, _MIN_PACKETS = 0.03, 3, 3
# A shorter queue is within the timing error of ordinary hosts.
_LEAST_QUEUE = 0.008
# If delays are spread evenly over a width, the mean fall from one to the next is a sixth of it. The
# least of n such delays is over 6/n of the width in under 0.3% of cases.
_SPREAD = 6
_JITTER_PACKETS = 100  # that the jitter is averaged over
_MAX_JITTER = 0.15
_RATE_WINDOW = 0.2
_MAX_KEPT = 400
# The peer's clock has wrapped or been set if the delay changes by more than this at once.
_CLOCK_STEP = 10.0


class Run(NamedTuple):
    """How fast some consecutive packets were sent, and how fast they arrived.

    ``stretch`` is the time they took to arrive over the time they took to leave. It is above 1
    while a queue grows, and unlike the rates it is blind to loss. ``error`` is the relative
    standard error of both it and ``delivered``.
    """

    sent: float
    delivered: float
    stretch: float
    error: float


def measure(arrivals: Sequence[Arrival]) -> Run | None:
    """Fit a line to the times of arrival. None if there is too little to fit.

    Packets that queued are spaced by their sizes, and others as they were sent. The better of those
    two fits is used.
    """
    if len(arrivals) < _MIN_PACKETS:
        return None
    _, sent_at, arrived_at, sizes, totals, delivered = zip(*arrivals, strict=True)
    # A pacer waits after a packet for as long as its size takes, and a link takes that time before.
    shift, size = sizes[0] - sizes[-1], delivered[-1] - delivered[0]
    fits = [
        (*fit, counted)
        for spacing, counted in ((delivered, size), (sent_at, size + shift))
        if (fit := _fit(spacing, arrived_at))
    ]
    if not fits:
        return None
    (error, arriving, size), leaving = min(fits), max(sent_at[-1] - sent_at[0], 1e-6)
    sent = 8 * (totals[-1] - totals[0] + shift) / leaving
    return Run(sent, 8 * size / arriving, arriving / leaving, error)


def _fit(xs: Sequence[float], ys: Sequence[float]) -> tuple[float, float] | None:
    """By least squares, the slope's relative error and the rise from the first x to the last."""
    count = len(xs)
    mean_x, mean_y = sum(xs) / count, sum(ys) / count
    xs, ys = [x - mean_x for x in xs], [y - mean_y for y in ys]
    spread, joint = sum(map(mul, xs, xs)), sum(map(mul, xs, ys))
    if xs[-1] <= xs[0] or spread <= 0 or joint <= 0:
        return None
    slope = joint / spread
    squares = max(sum(map(mul, ys, ys)) - slope * joint, 0.0)
    return math.sqrt(squares / (count - 2) / spread) / slope, slope * (xs[-1] - xs[0])


class QueueMeter:
    """``queue`` is the latest queuing delay. It may be mere noise while under ``threshold``."""

    def __init__(self) -> None:
        self.queue = self.jitter = 0.0
        self.threshold = _LEAST_QUEUE
        self._arrivals: deque[Arrival] = deque(maxlen=_MAX_KEPT)
        self._bases = (math.inf, math.inf)
        self._base_expiry = -math.inf
        self._count = 0
        self._byte_time = 0.0

    def add(self, arrivals: list[Arrival], capacity: float, now: float) -> None:
        """``capacity`` tells how much of a packet's delay is the time to transmit it."""
        kept, byte_time = self._arrivals, 8 / capacity
        if kept and abs(_delay(arrivals[-1]) - _delay(kept[-1])) > _CLOCK_STEP:
            kept.clear()
            self._bases, arrivals = (math.inf, math.inf), arrivals[-1:]
        previous = kept[-1] if kept else arrivals[0]
        least = last_delay = _delay(previous)
        last_size, falls = previous[3], 0.0
        for _, sent_at, arrived_at, size, _, _ in arrivals:
            delay = arrived_at - sent_at
            if delay < last_delay:
                fall = last_delay - delay
                if size < last_size:
                    fall -= (last_size - size) * byte_time
                if fall > 0:
                    falls += fall if fall < _MAX_JITTER else _MAX_JITTER
                if delay < least:
                    least = delay
            last_delay, last_size = delay, size
        kept += arrivals
        self._byte_time = byte_time
        self._count = max(min(self._count + len(arrivals), _JITTER_PACKETS), len(arrivals))
        self.jitter += (_SPREAD * falls - self.jitter * len(arrivals)) / self._count
        self.jitter = min(self.jitter, _MAX_JITTER)
        older, newer = self._bases
        if now >= self._base_expiry:
            older, newer, self._base_expiry = newer, math.inf, now + _BASE_PERIOD
        self._bases = (older, min(newer, least))
        window = self._latest(max(_WINDOW, _JITTERS_PER_WINDOW * self.jitter))
        least = min([arrived - sent - size * byte_time for _, sent, arrived, size, _, _ in window])
        self.queue = max(0.0, least - min(self._bases))
        self.threshold = _LEAST_QUEUE + self.jitter * min(1.0, _SPREAD / len(window))

    @property
    def calm_delay(self) -> float:
        """A packet with no more than this one-way delay has met no queue."""
        return min(self._bases) + self.threshold

    def rebase(self) -> None:
        """Take the present delay for that of the path itself, which has become longer."""
        self._bases = (math.inf, min(self._bases) + self.queue)
        self.queue = 0.0

    def queued_run(self) -> Run | None:
        """The latest packets that all met the queue, and so arrived as fast as the path allows."""
        run = self._latest(max(_RATE_WINDOW, 2 * _JITTERS_PER_WINDOW * self.jitter))
        queued = next((n for n, each in enumerate(run) if self._excess(each) < _LEAST_QUEUE), None)
        return measure(run[:queued][::-1])

    def _excess(self, arrival: Arrival) -> float:
        return _delay(arrival) - arrival[3] * self._byte_time - min(self._bases)

    def _latest(self, seconds: float) -> list[Arrival]:
        """Those that arrived in this long, newest first."""
        since = self._arrivals[-1][2] - seconds
        latest: list[Arrival] = []
        for arrival in reversed(self._arrivals):
            if arrival[2] < since and len(latest) >= _MIN_PACKETS:
                break
            latest.append(arrival)
        return latest


def _delay(arrival: Arrival) -> float:
    return arrival[2] - arrival[1]
