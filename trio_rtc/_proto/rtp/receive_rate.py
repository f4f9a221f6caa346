"""A receiver's estimate of how fast its peer may send, for REMB (draft-alvestrand-rmcat-remb-03).

The estimate stays ahead of what arrives until the path is congested, which shows as a queue that
isn't draining or as heavy loss. It then falls below the incoming rate and climbs back ever faster.

The queue is read from RTP timestamps, so a sender that falls behind its own clock looks congested,
as does a longer route or random loss. Slowing down cures none of those. So when a few cuts have not
helped they are undone, and that much drift and loss is put up with for a while.
"""

import math
from collections import deque
from collections.abc import Mapping

import attrs

UPDATE_INTERVAL = 0.2
MIN_BITRATE = 50_000
MAX_BITRATE = 1_000_000_000

_START_BITRATE = 1_000_000
_WINDOW = 4  # updates over which the rate and the loss are measured
_HEADROOM = 2.0  # how far ahead of the incoming rate fast growth may take the estimate
_SLOW_GROWTH = 0.02  # a second, just after a cut
_IDLE_GROWTH = 0.1  # a second, beyond the headroom
_FAST_GROWTH = 4.0
_GROWTH_DOUBLING_TIME = 2.0

_QUEUE_LIMIT = 0.06
_DRAINING = 0.005  # the fall between two updates that shows a queue to be emptying
_MAX_QUEUE = 3.0  # any more is a jump of the timestamps
_CLOCK_DRIFT = 0.001
_LOSS_LIMIT = 0.1
_MAX_TOLERATED_LOSS = 0.25
_CUT = 0.85
_CUT_INTERVAL = 1.0  # for the sender to react, and for the window to show it
_EPISODE_GAP = 4.0
_OBEYED = 0.9  # the margin in judging from the incoming rate what a cut did
_MAX_FUTILE_CUTS = 2.0
_TOLERANCE_HALF_LIFE = 30.0


@attrs.frozen
class Arrivals:
    """One SSRC's traffic since the last update.

    ``transit`` is the least time that a frame took, from any fixed origin; infinite if none came.
    """

    payload_bytes: int
    expected: int
    lost: int
    transit: float


@attrs.define
class _Episode:
    """A run of cuts, with the state of things before the first."""

    began_at: float
    bitrate: float
    queue: float
    loss: float
    rate: float  # incoming, at the latest cut
    futile_cuts: float = 0.0


class ReceiveRateEstimator:
    """Call `update` at `deadline`. ``bitrate`` is of payload, and None at first."""

    def __init__(self, now: float) -> None:
        self.bitrate: float | None = None
        self._updated_at = now
        self._window: deque[tuple[float, int, int, int]] = deque(maxlen=_WINDOW)
        self._bases: dict[int, float] = {}  # each SSRC's transit with an empty queue
        self._queue = 0.0
        self._cut_at = -math.inf
        self._episode: _Episode | None = None
        self._tolerated_drift = self._tolerated_loss = 0.0

    @property
    def deadline(self) -> float:
        return self._updated_at + UPDATE_INTERVAL

    def update(self, streams: Mapping[int, Arrivals], now: float) -> None:
        elapsed, self._updated_at = now - self._updated_at, now
        fading = 0.5 ** (elapsed / _TOLERANCE_HALF_LIFE)
        self._tolerated_drift *= fading
        rate, loss = self._measure_flow(streams, elapsed)
        if loss < self._tolerated_loss / 2:
            self._tolerated_loss *= fading
        before, queue = self._queue, self._measure_queue(streams, elapsed)
        if queue is None:
            return
        self._queue = queue
        if self.bitrate is None:
            if len(self._window) > 1:
                self.bitrate = min(max(_START_BITRATE, _HEADROOM * rate), MAX_BITRATE)
            return
        if queue > _QUEUE_LIMIT and queue < before - _DRAINING:
            return
        queueing = queue > _QUEUE_LIMIT and before > _QUEUE_LIMIT / 2
        if queueing or loss > _LOSS_LIMIT + self._tolerated_loss:
            if now >= self._cut_at + _CUT_INTERVAL:
                self.bitrate = self._back_off(self.bitrate, rate, loss, now)
        elif queue <= _QUEUE_LIMIT:
            if now > self._cut_at + _EPISODE_GAP:
                self._episode = None
            self.bitrate = self._grow(self.bitrate, rate, elapsed, now)

    def _measure_flow(self, streams: Mapping[int, Arrivals], elapsed: float) -> tuple[float, float]:
        """The incoming rate and the share lost, less what chance might account for."""
        self._window.append(
            (
                elapsed,
                sum(stream.payload_bytes for stream in streams.values()),
                sum(stream.expected for stream in streams.values()),
                sum(stream.lost for stream in streams.values()),
            )
        )
        seconds, size, expected, lost = map(math.fsum, zip(*self._window, strict=True))
        surely_lost = lost - math.sqrt(max(lost, 0))
        return 8 * size / seconds, max(0.0, surely_lost / max(expected, 1))

    def _measure_queue(self, streams: Mapping[int, Arrivals], elapsed: float) -> float | None:
        """The least of the streams' delays, since a queue on the path holds up all of them."""
        bases, queues = {}, []
        drift = (_CLOCK_DRIFT + self._tolerated_drift) * elapsed
        for ssrc, stream in streams.items():
            base = min(self._bases.get(ssrc, math.inf) + drift, stream.transit)
            if stream.transit != math.inf:
                if stream.transit - base > _MAX_QUEUE:
                    base = stream.transit
                queues.append(stream.transit - base)
            bases[ssrc] = base
        self._bases = bases
        return min(queues, default=None)

    def _back_off(self, bitrate: float, rate: float, loss: float, now: float) -> float:
        episode = self._episode
        if episode is None:
            episode = self._episode = _Episode(now, bitrate, self._queue, loss, rate)
        elif loss > 2 * episode.loss or rate < _OBEYED * bitrate * (1 - 2 * loss):
            episode.futile_cuts = 0  # The path is getting worse.
        elif rate < _OBEYED * episode.rate:  # A full bottleneck would have kept its rate.
            episode.futile_cuts += 1
        elif not loss:  # The sender hasn't slowed down, and yet nothing overflows.
            episode.futile_cuts += 0.5
        else:
            episode.futile_cuts = 0
        episode.rate = rate
        if episode.futile_cuts < _MAX_FUTILE_CUTS:
            self._cut_at = now
            return max(MIN_BITRATE, min(bitrate, _CUT * rate))
        drift = (self._queue - episode.queue) / (now - episode.began_at)
        self._tolerated_drift += 2 * max(drift, 0.0)
        self._tolerated_loss = min(max(self._tolerated_loss, 2 * loss), _MAX_TOLERATED_LOSS)
        self._bases.clear()
        self._episode, self._queue = None, 0.0
        return episode.bitrate

    def _grow(self, bitrate: float, rate: float, elapsed: float, now: float) -> float:
        doublings = min((now - self._cut_at) / _GROWTH_DOUBLING_TIME, 10)
        growth = min(_SLOW_GROWTH * math.pow(2, doublings), _FAST_GROWTH)
        fast = min(bitrate * (1 + growth * elapsed), _HEADROOM * rate)
        idle = bitrate * (1 + min(growth, _IDLE_GROWTH) * elapsed)
        return min(max(fast, idle), MAX_BITRATE)
