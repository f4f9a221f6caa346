"""Tells loss that our own rate causes from loss that the path has at any rate.

A full queue shows as delay first. But a policer, or a very short queue, drops packets without
delaying the rest, and so looks like a poor radio link. The two are told apart by a trial. When loss
rises and stays up, the sender slows to below the rate that is arriving. If the loss goes on, it was
random: it becomes the level to expect, and the rate is restored.
"""

import math
import statistics
from collections import deque
from typing import Literal, TypeAlias

from .log import SentLog

# "rising" begins a trial, and each of the other two ends one.
Verdict: TypeAlias = Literal["rising", "random", "congestion"]

# Loss is judged by the median of a few samples, so that a single burst counts for nothing.
_SAMPLES, _SAMPLE_PACKETS, _SAMPLE_TIME = 3, 20, 0.15
_SMOOTHING = 1 / 12
_LEAST_RISE = 0.04
_MAX_RANDOM = 0.35  # No call survives more, whatever its cause.
# A trial lasts until this many packets would have been lost at the earlier level. It shows
# congestion if under this share of the rise is left.
_TRIAL_LOSSES, _TRIAL_SHARE = 8, 0.25
# Chance can spare a few dozen packets, and a wrong verdict of congestion holds for long. So that
# verdict waits for this many packets, or for this many seconds if the stream is as thin as speech.
_SURE_PACKETS, _MAX_TRIAL_TIME = 150, 6.0
_MAX_WAIT = 1.5
_HEAVY, _RETRIAL_TIME = 0.1, 20.0  # So much loss is put on trial again, in case we were wrong.


class LossJudge:
    """``usual`` is the share of packets that the path loses at any rate."""

    def __init__(self) -> None:
        self.usual = 0.0
        self._samples: deque[float] = deque(maxlen=_SAMPLES)
        self._began = (-math.inf, 0, 0)  # the sample's time, and the packets covered and arrived
        self._risen: float | None = None  # the level on trial
        self._floor = 0.0  # the part of it that is not in question
        self._from_time = self._tried_at = -math.inf

    @property
    def on_trial(self) -> bool:
        return self._risen is not None

    def excuse(self, now: float) -> None:
        """Leave out the packets sent until now, and any trial, as a queue explains their loss."""
        self._from_time, self._risen = now, None
        self._samples.clear()

    def postpone(self, sent_at: float, now: float) -> None:
        """The sender had not slowed down by this packet, so a trial waits a little for it to."""
        if self._risen is not None and now < self._tried_at + _MAX_WAIT:
            self._from_time = sent_at

    def add(self, log: SentLog, sent_at: float, now: float, *, ours: bool) -> Verdict | None:
        """Look at the log, which has feedback up to a packet that left at ``sent_at``.

        There is no trial unless the loss may be ``ours``, which it isn't in another flow's queue.
        """
        covered, arrived = log.count()
        began_at, covered_before, arrived_before = self._began
        count = covered - covered_before
        weight = count / (2 * log.burst - 1)  # Losses that come in runs are less evidence.
        if began_at <= self._from_time:
            self._began = (sent_at, covered, arrived)
            return None
        if count < _SAMPLE_PACKETS or sent_at - began_at < _SAMPLE_TIME:
            return None
        loss = max(0.0, 1 - (arrived - arrived_before) / count)
        if self._risen is not None:
            verdict = self._try(self._risen, loss, weight, sent_at - began_at)
            if verdict is not None:
                self._began, self._risen = (sent_at, covered, arrived), None
            return verdict
        self._began = (sent_at, covered, arrived)
        self._samples.append(loss)
        if len(self._samples) < _SAMPLES:
            return None
        median = statistics.median(self._samples)
        rising = median > self.usual + _LEAST_RISE + 2 * math.sqrt(self.usual / weight)
        again = min(median, self.usual) > _HEAVY and now > self._tried_at + _RETRIAL_TIME
        if ours and (rising or again):
            self.excuse(now)
            self._risen, self._tried_at = median, now
            self._floor = 0.0 if again else self.usual
            return "rising"
        self.usual += (min(loss, _MAX_RANDOM) - self.usual) * _SMOOTHING
        return None

    def _try(self, risen: float, loss: float, weight: float, duration: float) -> Verdict | None:
        rise = risen - self._floor
        if weight * rise < _TRIAL_LOSSES:
            return None
        if max(loss, risen) <= _MAX_RANDOM:
            if loss - self._floor >= rise * _TRIAL_SHARE:
                self.usual = min(risen, loss)
                return "random"
            if weight < _SURE_PACKETS and duration < _MAX_TRIAL_TIME:
                return None
        self.usual = min(self.usual, loss)
        return "congestion"
