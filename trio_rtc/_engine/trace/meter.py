"""Turns the running totals that the protocols keep into one row of the series."""

import copy
import math
from collections.abc import Sequence

from ..egress import Egress
from ..ice import IceTransportInterface
from ..media import MediaRouter
from .series import NONE

# A source's usual transit time is the least of the last two such periods. Clocks drift, and some
# senders' timestamps stand still during a pause.
_BASE_PERIOD = 10.0
_DATA_QUEUE = 0.02  # A shorter queue does not show that the path is what holds data back.

_NOTHING = (0, 0)
_NEW_SOURCE = (0, 0, math.inf, math.inf)


def _growth(new: Sequence[int], old: Sequence[int]) -> tuple[int, int]:
    """Of a count of packets and of their losses. Both start again with a new session."""
    return (new[0] - old[0], new[1] - old[1]) if new[0] >= old[0] else (new[0], new[1])


class Meter:
    """``gap`` is the latest time during which every incoming stream lost all its packets."""

    __slots__ = (
        "_base_expiry",
        "_chunks",
        "_data_rate",
        "_egress",
        "_feedback",
        "_ice",
        "_media",
        "_progress",
        "_records",
        "_reports",
        "_sources",
        "gap",
    )

    def __init__(self, ice: IceTransportInterface, egress: Egress, media: MediaRouter) -> None:
        self.gap: tuple[float, float] | None = None
        self._ice = ice
        self._egress = egress
        self._media = media
        self._feedback = self._reports = self._chunks = self._records = _NOTHING
        self._sources: dict[int, tuple[int, int, float, float]] = {}
        self._base_expiry = -math.inf
        self._progress = 0
        self._data_rate: float | None = None

    def peek(self, since: float, now: float) -> tuple[float, ...]:
        """`read`, without changing what the next reading is."""
        return copy.copy(self).read(since, now)

    def read(self, since: float, now: float) -> tuple[float, ...]:
        """The row's columns in their order, but for the bytes and the lag. Limits are 0 or 1."""
        pair = self._ice.agent.selected
        round_trip = queue = NONE
        if pair is not None and pair.last_answer > since and pair.round_trip_time is not None:
            round_trip = pair.round_trip_time
        expected_in, lost_in, queue_in = self._read_sources(since, now)
        expected_out = lost_out = 0
        media_limited, data_limited, estimate = False, False, math.inf
        allocator, egress = self._media.allocator, self._egress
        if (estimator := allocator.estimator) is not None:
            expected_out, lost_out = self._read_feedback(estimator.heard)
            if expected_out:
                estimate = allocator.estimate(now) or math.inf
            if estimator.heard_at > since:
                queue, media_limited = estimator.queue, estimator.is_limit(now)
        if (sctp := egress.sctp) is not None and egress.dtls is not None:
            chunks, records = sctp.losses, egress.dtls.losses
            sent, lost = _growth(chunks, self._chunks)
            expected, missed = _growth(records, self._records)
            self._chunks, self._records = chunks, records
            expected_in, lost_in = expected_in + expected, lost_in + missed
            expected_out, lost_out = expected_out + sent, lost_out + lost
            progress, self._progress = self._progress, sctp.progress
            if progress != sctp.progress and (timing := sctp.round_trip).measured:
                waited = min(timing.srtt, timing.latest) - timing.min_rtt
                round_trip, queue = max(round_trip, timing.srtt), max(queue, waited)
                # SCTP measures its rate afresh only while data has to wait.
                if sctp.bitrate != self._data_rate:
                    self._data_rate = sctp.bitrate
                    data_limited = waited > max(_DATA_QUEUE, timing.min_rtt / 4)
                    if estimate == math.inf:
                        estimate = sctp.bitrate or math.inf
        return (
            *(expected_out, lost_out, expected_in, lost_in),
            *(media_limited, data_limited, round_trip, queue, queue_in, estimate),
        )

    def _read_feedback(self, transport_wide: bool) -> tuple[int, int]:
        if transport_wide:
            covered, arrived = self._egress.log.count()
            before, self._feedback = self._feedback, (covered, covered - arrived)
            return _growth(self._feedback, before)
        before, self._reports = self._reports, self._media.reported_losses()
        return _growth(self._reports, before)

    def _read_sources(self, since: float, now: float) -> tuple[int, int, float]:
        """The queue is what all streams have in common, as a sender may delay one on its own."""
        expected = lost = 0
        queue, gap_from, gap_until = math.inf, -math.inf, math.inf
        if is_new_period := now >= self._base_expiry:
            self._base_expiry = now + _BASE_PERIOD
        earlier, self._sources = self._sources, {}
        for track in self._media.tracks:
            for ssrc, source in track.sources.items():
                before, (count, missing, transit) = earlier.get(ssrc, _NEW_SOURCE), source.gauges()
                base, next_base = (before[3], math.inf) if is_new_period else before[2:]
                if source.heard_at > since:
                    more, more_lost = _growth((count, missing), before[:2])
                    expected, lost = expected + more, lost + more_lost
                    base, next_base = min(base, transit), min(next_base, transit)
                    queue = min(queue, transit - base)
                    gap_from = max(gap_from, source.last_gap[0])
                    gap_until = min(gap_until, source.last_gap[1])
                else:
                    base = next_base = math.inf
                self._sources[ssrc] = count, missing, base, next_base
        self.gap = (gap_from, gap_until) if since < gap_until < math.inf else None
        return expected, lost, NONE if queue == math.inf else queue
