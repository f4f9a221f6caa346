"""One budget for a connection: follows the estimate, and applies it to the senders and the data.

The estimate comes from transport-wide feedback while there is any, and otherwise from receiver
reports. Each time that it may have changed, `BitrateAllocator.refresh` sets the pacer's rate and
SCTP's budget. Probes start only on feedback. The senders' shares (see ``shares``) are worked out
only when one is read.
"""

import math
from collections.abc import Callable, Collection

from ..._model.states import PRIORITY_WEIGHTS
from ..._proto.bandwidth import (
    MAX_BITRATE,
    START_BITRATE,
    BandwidthEstimator,
    Claim,
    ReportEstimator,
    share,
)
from ..._proto.rtcp import TransportFeedback
from ..egress import Egress
from ..pacer import HEADERS
from .layer_switch import Room
from .send_stream import SendStream
from .shares import FULL_PAYLOAD, Demand, Headroom, divide, fit_redundancy

_FIRST_BITRATE = 500_000  # for an encoder, until the first report
_LEAST_SHARE = 10_000
# Senders with no maximum are probed for up to this bitrate, or this many times what they send.
_PROBE_CEILING, _PROBE_HEADROOM = 10_000_000, 3
# A data channel weighs this much of a sender with the same priority. It has no deadline, and it
# also gets all that the senders leave.
_DATA_WEIGHT = 1 / 8
_DATA_MEMORY = 0.5  # Data keeps its claim for this long after it last had to wait.
# SCTP has a budget until the path has shown no limit for this long, by transport-wide feedback or
# by receiver reports. Without one it finds its own way.
_METERING_TIME, _REPORTS_METERING_TIME = 5.0, 20.0
# Receiver reports take over when transport-wide feedback has been overdue for this long.
_FALLBACK_TIME = 2.0
# Video's share is cut so as to clear, in the second time, a backlog beyond the first.
_USUAL_BACKLOG, _CLEARING_TIME, _LEAST_PART = 0.04, 0.5, 0.3
# The estimator takes this long to learn the random loss. Until then any loss counts, to a limit.
_LOSS_LEARNING_TIME, _MAX_EARLY_LOSS = 5.0, 0.1
_NO_LOSS = 0.0005


class BitrateAllocator:
    """``session_limit`` is the peer's limit on all media together."""

    def __init__(
        self,
        egress: Egress,
        demands: Callable[[], Collection[Demand]],
        clock: Callable[[], float],
    ) -> None:
        self._clock = clock
        self.session_limit: int | None = None
        self.closing = False  # No later frame will come, so none that waits is given up.
        self._egress = egress
        self._demands = demands
        self.reset()

    def reset(self) -> None:
        """Start again, for a new session."""
        self._estimator: BandwidthEstimator | None = None
        self._reports = ReportEstimator()
        self._by_reports = True
        self.content_until = -math.inf  # A router sets it while it has no use for more bitrate.
        self._heard_remb = self._receiving = self._repairing = False
        self._active: list[Demand] = []
        self._sending_since = math.inf
        self._data_weight = _DATA_WEIGHT * PRIORITY_WEIGHTS["low"]
        self._data_until = self._metered_until = -math.inf
        # RTCP, and SCTP that has not had to wait: the bitrate, and the counts when it was measured.
        self._background_rate = 0.0
        self._background = (-math.inf, 0, 0)
        self._shares: tuple[float, dict[Demand, float]] = (0.0, {})  # for that total
        self._wanted: float | None = None  # by all the senders together

    # Feedback

    def on_transport_feedback(self, feedback: TransportFeedback, now: float) -> None:
        if (estimator := self._estimator) is None:
            return
        is_content = now < self.content_until and not (self._repairing or self._by_reports)
        if is_content and estimator.skim(feedback.base, feedback.count, feedback.arrivals, now):
            return
        before = self._by_reports, estimator.pace, estimator.bounded
        estimator.on_feedback(feedback.base, feedback.count, feedback.arrivals, now)
        lossy_sound = False
        for demand in self._active:
            if demand.kind == "audio":
                lossy_sound |= demand.streams[0].count_losses()
        if self._by_reports:
            self._by_reports = not estimator.heard or estimator.silence(now) > 0
        learning = now - self._sending_since < _LOSS_LEARNING_TIME
        if learning or self._repairing or estimator.loss > _NO_LOSS:
            self._plan_repairs(estimator, learning, now)
        if estimator.take_collapse(self._egress.pacer.queued, now) and not self.closing:
            self._egress.pacer.pause()  # or the next frames would meet a full queue
            for demand in self._active:
                if demand.stream.bitrate > estimator.capacity:
                    demand.on_collapse()
        # Most reports change nothing, and a forwarder gets many.
        sctp = self._egress.sctp
        data = now < self._data_until or (sctp is not None and sctp.waiting_priority is not None)
        changed = before != (self._by_reports, estimator.pace, estimator.bounded)
        if changed or data or self._repairing:
            self.refresh(now)
        elif lossy_sound:
            self._plan_redundancy(now)
        if estimator.may_probe(now):
            self._probe(estimator, now)

    def _plan_repairs(self, estimator: BandwidthEstimator, learning: bool, now: float) -> None:
        """A source that ignores its share may leave no room for more than the plain repairs."""
        media = sum(each.stream.bitrate for each in self._active) * (1 + HEADERS / FULL_PAYLOAD)
        room = estimator.capacity / media - 1 if media and estimator.bounded else math.inf
        loss, (covered, arrived) = estimator.loss, self._egress.log.count()
        if covered and learning:
            loss = max(loss, min(1 - arrived / covered, _MAX_EARLY_LOSS))
        for each in self._active:
            for stream in each.streams:
                stream.on_transport_feedback(loss, estimator.round_trip_time, room, now)
        self._repairing = any(each.stream.repair_cost > _NO_LOSS for each in self._active)

    def _plan_redundancy(self, now: float) -> None:
        if sum(d.streams[0].wants_redundancy() for d in self._active if d.kind == "audio"):
            total = self.estimate(now) or _FIRST_BITRATE
            if self._estimator is not None and not self._by_reports:
                total = min(total, self._estimator.sure_bitrate)
            fit_redundancy(total - self._background_rate, self._active, self.session_limit)
        self.forget_shares()

    def on_receiver_report(self, loss: float, round_trip_time: float | None, now: float) -> None:
        self._reports.on_report(loss, round_trip_time, self._egress.log.total, now)
        if self._estimator is not None and self._estimator.silence(now) > _FALLBACK_TIME:
            self._by_reports = True
        self.refresh(now)

    def on_remb(self, bitrate: int, ssrcs: Collection[int], now: float) -> None:
        """It limits the whole of each sender that it names a stream of, or else all of them."""
        demands = self._demands()
        named = [d for d in demands if any(stream.ssrc in ssrcs for stream in d.streams)] or demands
        remb = (frozenset(demand.stream.ssrc for demand in named), bitrate)
        for demand in named:
            demand.remb = remb
        self._heard_remb = True
        self.refresh(now)

    def streams_changed(self, now: float, *, receiving: bool | None = None) -> None:
        """Look again at which streams are sending."""
        if self._estimator is not None and not self._active:
            self._estimator.resume(now)
        self._active = [demand for demand in self._demands() if demand.stream.active]
        self._measure_background(now)
        self._sending_since = min(self._sending_since, now) if self._active else math.inf
        self._receiving = self._receiving if receiving is None else receiving
        if self._active and self._estimator is None:
            self._estimator = BandwidthEstimator(self._egress.log)
        self.refresh(now)

    def _measure_background(self, now: float) -> None:
        egress, (since, rtcp, sctp) = self._egress, self._background
        if now - since >= _DATA_MEMORY:
            size = (
                egress.rtcp_bytes - rtcp + (egress.sctp_bytes - sctp) * (self._data_until < since)
            )
            self._background_rate = 8 * size / (now - since)
            self._background = (now, egress.rtcp_bytes, egress.sctp_bytes)

    # The whole path

    def estimate(self, now: float) -> float | None:
        """None until the peer has reported something."""
        if self._estimator is not None and not self._by_reports:
            return self._estimator.bitrate(
                now if self._active else -math.inf
            )  # A pause is no silence.
        estimate = self._reports.bitrate(self._sending_since, now)
        if self._heard_remb and not self._reports.tested and not self._reports.overdue:
            # Reports without congestion say little of the path, so a REMB is then used as it is.
            rembs = {each.remb: each for each in self._demands() if each.remb is not None}
            allowed = math.fsum([each.to_wire(remb[1]) for remb, each in rembs.items()])
            others = [each for each in self._active if each.remb is None]
            allowed += sum(each.to_wire(each.stream.bitrate) for each in others)
            return min(allowed, MAX_BITRATE) if rembs else estimate
        return estimate if self._reports.heard else None

    @property
    def estimator(self) -> BandwidthEstimator | None:
        return self._estimator

    def path_bitrate(self) -> int | None:
        """The `estimate`, or what SCTP has found while no media is being sent."""
        estimate, sctp = self.estimate(self._clock()), self._egress.sctp
        if sctp is not None and (estimate is None or not self._active) and sctp.bitrate:
            estimate = sctp.bitrate
        return None if estimate is None else round(estimate)

    def refresh(self, now: float) -> None:
        egress, estimator, active = self._egress, self._estimator, self._active
        self._plan_redundancy(now)
        if egress.sctp is not None and (priority := egress.sctp.waiting_priority) is not None:
            self._data_weight = _DATA_WEIGHT * PRIORITY_WEIGHTS[priority]
            self._data_until = now + _DATA_MEMORY
        if estimator is not None and not self._by_reports:
            bounded = estimator.bounded and estimator.capacity < MAX_BITRATE
            spare = 0 < estimator.send_rate < estimator.pace / 2
            egress.pacer.set_bitrate(estimator.pace, bounded=bounded, spare=spare)
            if bounded:
                self._metered_until = now + _METERING_TIME
        elif self._reports.is_recovering(now):
            self._metered_until = now + _REPORTS_METERING_TIME
            egress.pacer.set_bitrate(self.estimate(now) or START_BITRATE, bounded=True)
        elif active:
            # Such an estimate is too rough to hold a source back by, so only bursts are spread.
            bitrate = max(self.estimate(now) or START_BITRATE, self._send_rate())
            egress.pacer.set_bitrate(bitrate, bounded=False)
        if egress.sctp is not None:
            metered = now < self._metered_until and any(each.kind == "video" for each in active)
            egress.sctp.beside_media = not metered and (bool(active) or self._receiving)
            egress.set_data_bitrates(self._data_bitrates(now) if metered else None, now)

    def _send_rate(self) -> float:
        """Of the streams that have been sending for long enough to be measured."""
        return sum(d.to_wire(d.stream.bitrate) for d in self._active if d.stream.bitrate)

    def _data_bitrates(self, now: float) -> tuple[float, float]:
        total = self.estimate(now) or 0.0
        claims = [demand.claim(hungry=demand.kind == "video") for demand in self._active]
        return total, share(total, [*claims, Claim(0, math.inf, self._data_weight)])[-1]

    def _filler(self) -> SendStream | None:
        return next((s for each in self._active for s in each.streams if s.can_fill), None)

    def _probe(self, estimator: BandwidthEstimator, now: float) -> None:
        if self._wanted is None:
            self._wanted = sum(d.claim(hungry=d.kind == "video").maximum for d in self._active)
        wanted = self._wanted
        if now < self._data_until:
            wanted = math.inf
        elif self.session_limit is not None:
            wanted = min(wanted, sum(each.to_wire(self.session_limit) for each in self._active))
        elif wanted == math.inf:
            wanted = max(_PROBE_CEILING, _PROBE_HEADROOM * estimator.send_rate)
        if estimator.is_short_of(wanted) and (filler := self._filler()) is not None:
            self._egress.pacer.start_probe(estimator.start_probe(wanted, now), filler)

    # Shares

    def forget_shares(self) -> None:
        self._shares, self._wanted = (0.0, {}), None

    def share_for(self, demand: Demand) -> int | None:
        """The bits per second of payload that a sender may make. None until there is a report."""
        total = self.estimate(now := self._clock())
        return None if total is None else self._share_of(total, demand, now)

    def target_for(self, demand: Demand) -> int:
        """Like `share_for`, with a cautious guess until there is a report."""
        now = self._clock()
        return self._share_of(self.estimate(now) or _FIRST_BITRATE, demand, now)

    def targets(self) -> dict[Demand, int]:
        """`target_for` each sender that is active. Asking for it changes no later share."""
        shares = self._shares
        targets = {demand: self.target_for(demand) for demand in self._active}
        self._shares = shares
        return targets

    def room_for(self, demand: Demand, now: float) -> Room:
        """What a simulcast sender chooses its layers by. A passing backlog does not count."""
        share = self._steady_share(self.estimate(now) or _FIRST_BITRATE, demand, now)
        limit = min(demand.limit, self.session_limit or math.inf)
        untested = 0.0
        if self._by_reports or self._filler() is None:
            fixed = demand.maximum, demand.source_limit, demand.sdp_limit, self.session_limit
            untested = min(filter(None, fixed), default=math.inf)
        share = min(share, limit)
        return Room(share, share if now < self._metered_until else limit, untested)

    def headroom_for(self, demands: Collection[Demand], now: float) -> Headroom:
        """What these video senders have between them, for a router to share out in whole layers."""
        estimator, total = self._estimator, self.estimate(now) or _FIRST_BITRATE
        limited, probed = self._reports.is_recovering(now), False
        if estimator is not None and not self._by_reports:
            probed = self._filler() is not None or not any(each.stream.active for each in demands)
            limited = estimator.silence(now) > 0
            if not limited:
                # Without probes nothing would lift an old limit, so only a fresh one counts.
                limited = estimator.bounded and (probed or estimator.was_congested(now))
                total = estimator.steady_bitrate
        total = max(total - self._background_rate, total * _LEAST_PART)
        others = [each.claim(hungry=False) for each in self._active if each not in demands]
        if now < self._data_until:
            others.append(Claim(0, math.inf, self._data_weight))
        # Where there are no probes, a REMB is the estimate itself.
        joint = [d.remb[1] for d in demands if probed and d.remb and len(d.remb[0]) > 1]
        limit = min([*joint, self.session_limit or math.inf]) * (1 + HEADERS / FULL_PAYLOAD)
        ours = Claim(0, math.inf, sum(each.stream.weight for each in demands))
        return Headroom(
            share(min(total, limit), [ours, *others])[0], limited or limit < total, probed
        )

    @property
    def expects_only_reports(self) -> bool:
        """Whether the peer sends no media or data, and has had nothing to ask for again."""
        return not (self._receiving or self._repairing or self._egress.sctp is not None)

    def outlook(self, now: float) -> object:
        """It stays equal for as long as the path gives a router no news."""
        estimator = self._estimator
        if estimator is None or self._by_reports or self._heard_remb or now < self._data_until:
            return now
        return estimator.pace, estimator.bounded, estimator.silence(now) > 0

    def backlog_time(self, demand: Demand) -> float:
        return max(map(self._egress.pacer.backlog_time, demand.streams))

    def _steady_share(self, total: float, demand: Demand, now: float) -> float:
        if self._shares[0] != total or demand not in self._shares[1]:
            demands = self._active if demand in self._active else [*self._active, demand]
            data = [Claim(0, math.inf, self._data_weight)] if now < self._data_until else []
            left = max(total - self._background_rate, total * _LEAST_PART)
            self._shares = (total, divide(left, demands, data, self.session_limit))
        return self._shares[1][demand]

    def _share_of(self, total: float, demand: Demand, now: float) -> int:
        bitrate = self._steady_share(total, demand, now)
        backlog = self.backlog_time(demand) - _USUAL_BACKLOG if self._egress.pacer.queued else 0.0
        if backlog > 0 and demand.kind == "video":
            bitrate *= max(1 - backlog / _CLEARING_TIME, _LEAST_PART)
        return max(1, round(min(max(bitrate, _LEAST_SHARE), demand.limit)))
