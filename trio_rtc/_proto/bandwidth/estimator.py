"""Estimates the path's bitrate from transport-wide feedback.

How it works
============

The estimator keeps one figure, the *capacity*: the rate at which packets arrived when they last had
to queue. Senders are told a little less than that, so that the queue is normally empty. GCC
(draft-ietf-rmcat-gcc-02) instead raises the rate until a queue forms and then cuts it, and so
spends its time either delaying packets or leaving the link idle.

More capacity is found by *probes*, which are bursts of a few hundredths of a second. If a probe
arrives as fast as it left, a faster one follows at once. If it is spread out, its rate of arrival
is the capacity. A probe into a shared queue gains more for a small flow than for a large one, and a
queue cuts both in proportion, so calls that share a link even out. Where probes can't be sent or
say nothing, the capacity grows by itself, slowly at first.

Less capacity shows as a *queue* (see ``delay``). The capacity falls to the rate of arrival, and the
senders are told less still, by as much as will drain the queue in about half a second.

If a queue stays or returns though we send less, it is *foreign*: a loss-based flow such as TCP
keeps it full, and yielding would only starve the call. We then ignore the delay and take a fixed
part of what probes get through, which comes to a little under half of the link. If we are in fact
alone, that drains the queue and ends this state. If the delay never changes at all, the route has
become longer.

*Loss* without a queue is put on trial (see ``loss``). When *feedback stops*, the senders are told
less and less, and the capacity is kept for when it comes back.
"""

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from .delay import QueueMeter, Run
from .log import Arrival, SentLog
from .loss import LossJudge
from .probe import Probe
from .reports import MAX_BITRATE, MIN_BITRATE

_START_CAPACITY = 600_000
_USE = 0.95  # of the capacity
_IN_USE = 0.75  # Senders that fill this much of the estimate are limited by it.
_RATE_TIME = 0.5  # over which the usual rates of sending and arrival are measured

# A queue is drained in this long, plus a round trip, but senders keep this share of the capacity.
_DRAIN_TIME, _LEAST_USE = 0.5, 0.3
_LEAST_PACE = 0.75
_COLLAPSE_TIME = 0.5
_FAST_FILLING = 1.12  # a stretch which shows that the queue is growing through our packets

# A probe's rate over the capacity: when that is known, when it is not, and in a foreign queue.
_CHECK_GAIN, _SEARCH_GAIN, _FOREIGN_GAIN = 1.5, 3.0, 2.5
_PROBE_TIME, _JITTERS_PER_PROBE, _MAX_PROBE_TIME = 0.02, 3, 0.15
_PROBE_INTERVAL, _FOREIGN_PROBE_INTERVAL = 2.0, 1.0
# While the estimate is not in use, a probe waits for one interval more. Above this capacity, where
# probes are dearer, it waits in proportion, up to this many intervals.
_CHEAP_PROBES, _MAX_IDLE = 2_000_000, 6
_RETRY_TIME = 0.3
_SHARING_TIME = 8.0  # For this long after a queue, we may be sharing the link.
_SATURATED = 1.1  # the stretch of a probe that has met the path's limit
_SAME = 0.15  # Results within this share of the capacity are averaged in.

# The growth without probes starts at nothing, gains this much a second, and stops at this much.
_ACCELERATION, _MAX_GROWTH = 0.08, 0.8
_HEADROOM = 1.5  # It stops at this much above the rate of arrival.

# A probe at g times our rate gets g / (1 + (g - 1) f) times that rate through a full link of which
# we have the share f. Taking this part of the result makes f settle at 0.48.
_FOREIGN_SHARE = 0.69
# A probe that meets a burst of the other flow finds too little, so at least this much is kept.
_FOREIGN_FALL = 1 - _SAME / 2
_FOREIGN_PROBE_TIME = 0.04  # It has to meet several of the other flow's packets.
# A queue is foreign if it has hardly shrunk in the first time, while we left the link the second.
_DRAIN_CHECK_TIME, _LEAST_SPARED = 0.8, 0.06
_SUSPICION_TIME = 15.0  # That must happen twice in this long.
# So is one that passes this many thresholds, this often in this long, though we send no faster.
_CLEAR_QUEUE, _RETURNS, _RETURN_TIME = 1.2, 3, 3.0
_REGAINED = 0.4  # of the earlier capacity, once yielding has not helped
_FOREIGN_CALM_TIME = (
    2.0  # A foreign queue has gone, or is a route, after being still for this long.
)
_FOREIGN_TIMES = 8.0, 64.0  # Then we yield again, in case the others are calls that do as we do.

# A round trip this much above the least may be a queue that is always full, and so looks like none.
_STANDING_QUEUE, _STANDING_USE = 0.15, 1.05

_TRIAL_USE = 0.9  # of the rate of arrival
# A policer lets a probe through, so after meeting one we send none for a while, longer each time.
_POLICED_TIMES = 16.0, 64.0
_POLICED_ACCELERATION = 0.015

# Feedback is overdue once this many packets have waited a round trip and some of its intervals.
_SILENT_PACKETS, _SILENT_INTERVALS, _LEAST_SILENCE = 5, 3, 0.2
_SILENT_HALF_LIFE = 0.25


class _Mark(NamedTuple):
    """The path as one packet found it."""

    sent_at: float
    arrived_at: float
    total: float
    delivered: float
    queue: float


class _Spell:
    """A state that lasts for a time, which doubles whenever the state soon returns."""

    def __init__(self, shortest: float, longest: float) -> None:
        self.until = -math.inf
        self._shortest = self._length = shortest
        self._longest = longest

    def was_recent(self, now: float) -> bool:
        return now < self.until + self._shortest

    def begin(self, now: float) -> None:
        again = self.was_recent(now)
        self._length = min(2 * self._length, self._longest) if again else self._shortest
        self.until = now + self._length


class BandwidthEstimator:
    """``bounded`` is set while ``capacity`` is a limit that was met, and not just a lower bound."""

    def __init__(self, log: SentLog) -> None:
        self.heard = self.bounded = False
        self.capacity = float(_START_CAPACITY)
        self.send_rate = 0.0
        self.round_trip_time = 0.1
        self._least_round_trip = math.inf
        self.probe: Probe | None = None  # until its feedback has come
        self._last_probe: Probe | None = None
        self._log = log
        self._meter = QueueMeter()
        self._judge = LossJudge()
        self._marks: deque[_Mark] = deque(maxlen=64)
        self._delivery_rate = 0.0
        self._heard_at = self._skim_until = -math.inf
        self._feedback_interval = 0.1
        self._probe_at = -math.inf
        self._doubted = False  # The last probe found no limit where we had one.
        self._routine_probe = False  # Then it comes later if the estimate is not in use.
        self._grow_from = -math.inf
        self._policed = _Spell(*_POLICED_TIMES)
        self._congested_at = -math.inf  # when a queue was last seen
        self._before = self.capacity  # the capacity before the present queue or trial
        self._draining: _Mark | None = None  # from which the queue should be shrinking
        self._queued = self._counted = False
        self._returns: deque[tuple[float, float]] = deque(maxlen=_RETURNS)  # time and capacity
        self._collapsed_at = self._undrained_at = -math.inf
        self._foreign = _Spell(*_FOREIGN_TIMES)
        self._calm = (0.0, 0.0)  # since when the foreign queue has been near this length

    @property
    def loss(self) -> float:
        """The share of packets that the path loses at any rate."""
        return self._judge.usual

    def bitrate(self, now: float) -> float:
        """What may be sent now, with all headers and repairs."""
        use = _USE
        if self._queued and self._marks[-1].sent_at < self._collapsed_at:
            use = _LEAST_USE  # The queue is already longer than any feedback has shown.
        elif self._queued:
            use = max(_LEAST_USE, use - self._meter.queue / (_DRAIN_TIME + self.round_trip_time))
        if (silence := self.silence(now)) > 0:
            use *= math.exp2(-1 - silence / _SILENT_HALF_LIFE)
        return max(MIN_BITRATE, self.capacity * use)

    @property
    def steady_bitrate(self) -> float:
        """`bitrate` without its passing cuts, for a source that can't follow those."""
        return self.capacity * _USE

    @property
    def heard_at(self) -> float:
        return self._heard_at

    @property
    def queue(self) -> float:
        return self._meter.queue

    def is_limit(self, now: float) -> bool:
        """Whether the senders use all of a capacity that the path has shown to be its limit."""
        return self.bounded and self.send_rate >= _IN_USE * self.bitrate(now)

    def was_congested(self, now: float) -> bool:
        """Whether there has just been a queue, or loss that was not random."""
        return now - self._congested_at < _PROBE_INTERVAL

    @property
    def sure_bitrate(self) -> float:
        """A further limit for bytes that can be done without, where the estimate may be too high.

        Audio does not slow down. If it overfills a link, the queue passes for a longer route.
        """
        standing = self.round_trip_time + self._meter.queue - self._least_round_trip
        return self._delivery_rate * _STANDING_USE if standing > _STANDING_QUEUE else math.inf

    @property
    def pace(self) -> float:
        """The rate for the pacer. It is the capacity, but leaves a queue some room to drain."""
        if not self._queued:
            return self.capacity
        return self.capacity * max(_USE - self._meter.queue / _DRAIN_TIME, _LEAST_PACE)

    def silence(self, now: float) -> float:
        """For how long feedback has been overdue. It is negative while it isn't."""
        if not self.heard:
            return -math.inf
        waiting_since = self._log.unreported_since(_SILENT_PACKETS) + self.round_trip_time
        patience = max(_LEAST_SILENCE, _SILENT_INTERVALS * self._feedback_interval)
        return now - max(waiting_since, self._heard_at) - patience

    def resume(self, now: float) -> None:
        """Sending begins after a pause, in which no feedback was to be expected."""
        self._heard_at = now

    def take_collapse(self, waiting: int, now: float) -> bool:
        """True once for each steep fall that leaves far more under way than the path can carry.

        ``waiting`` is the bytes that have yet to leave.
        """
        falling = (self._queued or self._judge.on_trial) and self.capacity < self._before / 2
        if not falling or self._collapsed_at > -math.inf:
            return False
        under_way = 8 * (waiting + self._log.total - self._marks[-1].total) / self.capacity
        if under_way - self.round_trip_time > _COLLAPSE_TIME:
            self._collapsed_at = now
        return self._collapsed_at == now

    def skim(
        self, base: int, count: int, arrivals: Sequence[tuple[int, float]], now: float
    ) -> bool:
        """Take a report that shows neither loss nor a queue, for a fraction of the work.

        It is for senders that need no more than they have. If the report may hold any news, or it
        is time to measure the rates again, this returns False and `on_feedback` must have it.
        """
        if now >= self._skim_until or not len(arrivals) == count > 0 or self.probe is not None:
            return False
        if taken := self._log.skim(base, count, self._meter.calm_delay, arrivals[-1][1]):
            self._heard_at = now
        return taken

    def on_feedback(
        self, base: int, count: int, arrivals: Sequence[tuple[int, float]], now: float
    ) -> None:
        """Take one transport-wide report. See `SentLog.read`."""
        found = self._log.read(base, count, arrivals, self.loss)
        if not found:
            return
        meter, elapsed = self._meter, min(now - self._heard_at, _RATE_TIME)
        if self.silence(now) > 0:
            self._judge.excuse(now)
        meter.add(found, self.capacity, now)
        mark = self._note_rates(found[-1], elapsed, now)
        own_queue = self._last_probe.queue_at(mark.sent_at) if self._last_probe else 0.0
        if self.probe is not None and self.probe.add(found):
            probe, self.probe = self.probe, None
            self._on_probe(probe, now)
        if now < self._foreign.until:
            self._in_foreign_queue(own_queue, now)
        elif meter.queue > meter.threshold:
            if self._queued or meter.queue > meter.threshold + own_queue:
                self._in_queue(mark, now)
        else:
            self._without_queue(elapsed, now)
        self._judge_loss(mark, now)
        self.capacity = min(max(self.capacity, MIN_BITRATE), MAX_BITRATE)
        calm = not (self._queued or self._judge.on_trial) and now >= self._foreign.until
        self._skim_until = now + _RATE_TIME if calm else -math.inf

    def _note_rates(self, newest: Arrival, elapsed: float, now: float) -> _Mark:
        _, sent_at, arrived_at, _, total, delivered = newest
        round_trip = max(0.0, now - sent_at - self._meter.queue)
        if not self.heard or round_trip < self.round_trip_time:
            self.round_trip_time = round_trip
            self._least_round_trip = min(self._least_round_trip, round_trip)
        self.round_trip_time += (min(round_trip, 2.0) - self.round_trip_time) / 16
        if self.heard and elapsed > 0:
            self._feedback_interval += (elapsed - self._feedback_interval) / 8
        self.heard, self._heard_at = True, now
        mark, marks = _Mark(sent_at, arrived_at, total, delivered, self._meter.queue), self._marks
        marks.append(mark)
        while len(marks) > 2 and sent_at - marks[1].sent_at >= _RATE_TIME:
            marks.popleft()
        first = marks[0]
        if (span := sent_at - first.sent_at) >= _RATE_TIME / 2:
            self.send_rate = 8 * (total - first.total) / span
            span = max(span, arrived_at - first.arrived_at)
            self._delivery_rate = 8 * (delivered - first.delivered) / span
        return mark

    # Probes

    def may_probe(self, now: float) -> bool:
        due_at = self._probe_at
        if self._routine_probe and self.send_rate < _IN_USE * _USE * self.capacity:
            due_at += _PROBE_INTERVAL * min(max(1.0, self.capacity / _CHEAP_PROBES), _MAX_IDLE)
        due = self.heard and now >= due_at and now >= self._policed.until
        return due and self.probe is None and not (self._queued or self._judge.on_trial)

    def is_short_of(self, wanted: float) -> bool:
        return self.capacity < min(wanted / _USE, MAX_BITRATE)

    def start_probe(self, wanted: float, now: float) -> Probe:
        """A probe for the pacer to send, towards a bitrate that it `is_short_of`."""
        gain, duration = _CHECK_GAIN if self.bounded else _SEARCH_GAIN, _PROBE_TIME
        if now < self._foreign.until:
            gain, duration = _FOREIGN_GAIN, _FOREIGN_PROBE_TIME
        bitrate = min(gain * self.capacity, max(_CHECK_GAIN * wanted, _CHECK_GAIN * self.capacity))
        duration = min(max(duration, _JITTERS_PER_PROBE * self._meter.jitter), _MAX_PROBE_TIME)
        self.probe = self._last_probe = Probe(bitrate, duration, self.capacity, self._log)
        return self.probe

    def _on_probe(self, probe: Probe, now: float) -> None:
        run, capacity = probe.result(), self.capacity
        doubted, self._doubted = self._doubted, False
        self._probe_at, self._routine_probe = now + _PROBE_INTERVAL, True
        if self._queued or self._judge.on_trial:
            return
        if run is None or run.error > _SAME:
            if not self.bounded or doubted or now < self._foreign.until:
                self._probe_soon(now + _RETRY_TIME)
            return
        rate = min(run.delivered / (1 + run.error), run.sent, probe.bitrate)
        if now < self._foreign.until:
            rate *= _FOREIGN_SHARE
            far = rate > capacity * (1 + _SAME)
            self.capacity = rate if far else max((capacity + rate) / 2, capacity * _FOREIGN_FALL)
            self._probe_soon(now if far else now + _FOREIGN_PROBE_INTERVAL)
        elif run.stretch > _SATURATED + run.error or run.delivered < run.sent / 2:
            self._on_limit(rate, now)
        elif self.bounded and not doubted:
            # Other traffic makes a short probe unreliable, so it takes two to lift a limit.
            self._doubted = True
            self._probe_soon(now)
        elif rate > capacity * (1 + _SAME):
            self.capacity, self.bounded = rate, False
            self._probe_soon(now)
        elif not self.bounded:
            self._probe_soon(now + _RETRY_TIME)

    def _on_limit(self, rate: float, now: float) -> None:
        """A probe has arrived at this rate, which is slower than it left."""
        if self._meter.queue <= self._meter.threshold:
            rate = max(rate, self._delivery_rate)
        if self.bounded and abs(rate - self.capacity) < _SAME * self.capacity:
            rate = self.capacity + (rate - self.capacity) / 3
        elif rate > self.capacity and (self.bounded or now - self._congested_at < _SHARING_TIME):
            # Some of it was pushed aside from others. Such a gain shows that our share is small.
            rate = (self.capacity + rate) / 2
            self._probe_soon(now + _PROBE_INTERVAL / 2)
        self._grow_from = self._probe_at + _RATE_TIME
        if not self.bounded:
            self._probe_soon(now + _RETRY_TIME)  # for a second opinion
        self.capacity, self.bounded = rate, True

    def _probe_soon(self, when: float) -> None:
        self._probe_at, self._routine_probe = when, False

    # Queues

    def _without_queue(self, elapsed: float, now: float) -> None:
        if self._queued:
            self._queued = False
            if self.capacity < self._before * (1 - 2 * _SAME):
                self._probe_soon(now + _RETRY_TIME)  # The fall may have been brief.
        if self._judge.on_trial or now - self._congested_at < _RATE_TIME:
            return
        # A source that ignores the estimate may have shown that the path carries more.
        self.capacity = max(self.capacity, self._delivery_rate)
        acceleration = _POLICED_ACCELERATION if now < self._policed.until else _ACCELERATION
        growth = min(acceleration * (now - self._grow_from), _MAX_GROWTH)
        if growth > 0 and self.capacity < _HEADROOM * self._delivery_rate:
            self.capacity *= 1 + growth * elapsed
            self.bounded &= growth < _MAX_GROWTH / 2

    def _in_queue(self, mark: _Mark, now: float) -> None:
        run, fresh = self._meter.queued_run(), not self._queued
        if fresh:
            self._queued, self._before, self._draining = True, self.capacity, None
            self._counted = False
            self._collapsed_at = -math.inf
        self._congested_at, self._probe_at = now, max(self._probe_at, now + _RETRY_TIME / 3)
        self._grow_from = max(self._grow_from, self._probe_at + _RATE_TIME, now + _PROBE_INTERVAL)
        self._judge.excuse(now)
        if run is not None and run.error < _SAME:
            self._on_queued_run(run, fresh)
        self._check_draining(mark, now)
        if self._queued:
            self._check_returning(now)

    def _on_queued_run(self, run: Run, fresh: bool) -> None:
        """The run's rate is the path's only if we sent that fast. We may just have sent little."""
        filling = run.stretch > _FAST_FILLING + run.error
        overflowing = run.delivered < run.sent * (1 - self.loss) * (1 - 2 * _SAME)
        if filling or overflowing or (fresh and run.sent >= _IN_USE * self.capacity):
            if run.delivered < self.capacity * (1 - 2 * _SAME):
                self._draining = None
            if run.delivered < self.capacity or filling or not self.bounded:
                self.capacity = run.delivered
            self.bounded = True
        elif run.delivered > self.capacity:
            self.capacity = min(run.delivered, max(self._before, self.capacity))  # after a stall

    def _check_draining(self, mark: _Mark, now: float) -> None:
        start = self._draining
        if start is None:
            self._draining = mark
        elif (span := mark.sent_at - start.sent_at) > _DRAIN_CHECK_TIME + self.round_trip_time:
            spared = span - 8 * (mark.total - start.total) / self.capacity
            if not 0 < spared < _LEAST_SPARED:
                self._draining = mark
            if spared < _LEAST_SPARED or start.queue - mark.queue >= spared / 4:
                return
            # Another call that is just starting keeps a queue up once, but seldom twice.
            earlier, self._undrained_at = self._undrained_at, now
            if now - earlier < _SUSPICION_TIME or self._foreign.was_recent(now):
                self._stop_yielding(now)

    def _check_returning(self, now: float) -> None:
        """In a short queue, a loss-based flow soon overflows, backs off and fills it again."""
        returns = self._returns
        if not self._counted and self._meter.queue > _CLEAR_QUEUE * self._meter.threshold:
            self._counted = True
            returns.append((now, self._before))
            since, capacity = returns[0]
            if len(returns) == _RETURNS and now - since < _RETURN_TIME and self._before <= capacity:
                self._stop_yielding(now)

    def _stop_yielding(self, now: float) -> None:
        self._queued, self._calm = False, (now, self._meter.queue)
        self.capacity = max(self.capacity, self._before * _REGAINED)
        self._foreign.begin(now)
        self._probe_soon(now)

    def _in_foreign_queue(self, own_queue: float, now: float) -> None:
        meter, (since, length) = self._meter, self._calm
        if not -meter.threshold < meter.queue - length < meter.threshold + own_queue:
            self._calm = (now, meter.queue)
        elif now - since > _FOREIGN_CALM_TIME and not own_queue:
            meter.rebase()
            self._foreign.until = now
            self._probe_soon(now)
        if self._delivery_rate < self.send_rate * (1 - self.loss) * (1 - 2 * _SAME):
            self.capacity = min(self.capacity, self._delivery_rate)

    # Loss

    def _judge_loss(self, mark: _Mark, now: float) -> None:
        ours = now >= self._foreign.until
        if self.send_rate > self.capacity * (1 + _SAME / 2):
            self._judge.postpone(mark.sent_at, now)
        verdict = self._judge.add(self._log, mark.sent_at, now, ours=ours)
        if verdict == "rising":
            self._before, self._collapsed_at = self.capacity, -math.inf
            self.capacity = min(self.capacity, self._delivery_rate * _TRIAL_USE)
        elif verdict == "random":
            self.capacity = max(self.capacity, self._before)
        elif verdict == "congestion":
            self.bounded, self._congested_at = True, now
            self._policed.begin(now)
            self._grow_from = now
