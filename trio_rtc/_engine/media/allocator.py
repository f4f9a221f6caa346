"""One budget for a connection: follows the estimate, and shares it among senders and data.

The estimate comes from transport-wide feedback while there is any, and otherwise from receiver
reports. Each time that it may have changed, `BitrateAllocator.refresh` sets the pacer's rate and
SCTP's budget. Probes start only on feedback. The shares are worked out only when one is read.

A share is found in two rounds. In the first, every sender claims its maximum, which gives its
*fair* share. A sender that uses little of that keeps it as its figure, so that it can grow into it.
In the second round such senders claim only what they use, and the rest goes to the others.

The estimate and the claims are bits of IP packets. What senders are told, and the limits that
people set, are bits of payload.
"""

import math
from collections.abc import Callable, Collection

import attrs

from ..._model.states import PRIORITY_WEIGHTS, Kind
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
from .send_stream import SendStream

_FIRST_BITRATE = 500_000  # for an encoder, until the first report
_LEAST_SHARE = 10_000
_IN_USE = 0.75  # A sender that uses this much of its fair share can use more.
_ROOM_TO_GROW = 1.25
# Senders with no maximum are probed for up to this bitrate, or this many times what they send.
_PROBE_CEILING, _PROBE_HEADROOM = 10_000_000, 3
# A data channel weighs this much of a sender with the same priority. It has no deadline, and it
# also gets all that the senders leave.
_DATA_WEIGHT = 1 / 8
_DATA_MEMORY = 0.5  # Data keeps its claim for this long after it last had to wait.
# SCTP has a budget until the path has shown no limit for this long. Without one it finds its own
# way.
_METERING_TIME = 5.0
# Receiver reports take over when transport-wide feedback has been overdue for this long.
_FALLBACK_TIME = 2.0
# Video's share is cut so as to clear, in the second time, a backlog beyond the first.
_USUAL_BACKLOG, _CLEARING_TIME, _LEAST_PART = 0.04, 0.5, 0.3
# The estimator takes this long to learn the random loss. Until then any loss counts, to a limit.
_LOSS_LEARNING_TIME, _MAX_EARLY_LOSS = 5.0, 0.1
# Packets a second that are not full: each of audio's, and half of one for each frame of video.
_SMALL_PACKETS: dict[Kind, int] = {"audio": 50, "video": 15}
_FULL_PAYLOAD = 1130
_NO_LOSS = 0.0005


@attrs.define(eq=False)
class Demand:
    """What one sender wants. It is capped by its application, its encoder, SDP and REMB."""

    kind: Kind
    stream: SendStream
    on_collapse: Callable[[], None]  # The path has just become far too slow for what it has sent.
    minimum: int = 0
    maximum: int | None = None
    source_limit: int | None = None
    sdp_limit: int | None = None
    # The latest REMB that named it: the SSRCs, and the most that they may send together.
    remb: tuple[frozenset[int], int] | None = None

    @property
    def limit(self) -> float:
        limits = self.maximum, self.source_limit, self.sdp_limit, self.remb and self.remb[1]
        return min([limit for limit in limits if limit is not None], default=math.inf)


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
        self._egress = egress
        self._demands = demands
        self.reset()

    def reset(self) -> None:
        """Start again, for a new session."""
        self._estimator: BandwidthEstimator | None = None
        self._reports = ReportEstimator()
        self._by_reports = True
        self._heard_remb = self._receiving = self._repairing = False
        self._active: list[Demand] = []
        self._sending_since = math.inf
        self._data_weight = _DATA_WEIGHT * PRIORITY_WEIGHTS["low"]
        self._data_until = self._metered_until = -math.inf
        self._shares: tuple[float, dict[Demand, float]] = (0.0, {})  # for that total

    # Feedback

    def on_transport_feedback(self, feedback: TransportFeedback, now: float) -> None:
        if (estimator := self._estimator) is None:
            return
        before = self._by_reports, estimator.pace, estimator.bounded
        estimator.on_feedback(feedback.base, feedback.count, feedback.arrivals, now)
        if self._by_reports:
            self._by_reports = not estimator.heard or estimator.silence(now) > 0
        learning = now - self._sending_since < _LOSS_LEARNING_TIME
        if learning or self._repairing or estimator.loss > _NO_LOSS:
            self._plan_repairs(estimator, learning, now)
        if estimator.take_collapse(self._egress.pacer.queued, now):
            self._egress.pacer.pause()  # or the next frames would meet a full queue
            for demand in self._active:
                if demand.stream.bitrate > estimator.capacity:
                    demand.on_collapse()
        # Most reports change nothing, and a forwarder gets many.
        sctp = self._egress.sctp
        data = now < self._data_until or (sctp is not None and sctp.waiting_priority is not None)
        if (
            data
            or self._repairing
            or before != (self._by_reports, estimator.pace, estimator.bounded)
        ):
            self.refresh(now)
        if estimator.may_probe(now):
            self._probe(estimator, now)

    def _plan_repairs(self, estimator: BandwidthEstimator, learning: bool, now: float) -> None:
        """A source that ignores its share may leave no room for more than the plain repairs."""
        media = sum(each.stream.bitrate for each in self._active) * (1 + HEADERS / _FULL_PAYLOAD)
        room = estimator.capacity / media - 1 if media and estimator.bounded else math.inf
        loss, (covered, arrived) = estimator.loss, self._egress.log.count()
        if covered and learning:
            loss = max(loss, min(1 - arrived / covered, _MAX_EARLY_LOSS))
        for each in self._active:
            each.stream.on_transport_feedback(loss, estimator.round_trip_time, room, now)
        self._repairing = any(each.stream.repair_cost > _NO_LOSS for each in self._active)

    def on_receiver_report(self, loss: float, round_trip_time: float | None, now: float) -> None:
        self._reports.on_report(loss, round_trip_time, self._egress.log.total, now)
        if self._estimator is not None and self._estimator.silence(now) > _FALLBACK_TIME:
            self._by_reports = True
        self.refresh(now)

    def on_remb(self, bitrate: int, ssrcs: Collection[int], now: float) -> None:
        """A REMB that names none of our streams is taken to be about them all."""
        demands = self._demands()
        named = [demand for demand in demands if demand.stream.ssrc in ssrcs] or demands
        remb = (frozenset(demand.stream.ssrc for demand in named), bitrate)
        for demand in named:
            demand.remb = remb
        self._heard_remb = True
        self.refresh(now)

    def streams_changed(self, now: float, *, receiving: bool | None = None) -> None:
        """Look again at which streams are sending."""
        self._active = [demand for demand in self._demands() if demand.stream.active]
        self._sending_since = min(self._sending_since, now) if self._active else math.inf
        self._receiving = self._receiving if receiving is None else receiving
        if self._active and self._estimator is None:
            self._estimator = BandwidthEstimator(self._egress.log)
        self.refresh(now)

    # The whole path

    def estimate(self, now: float) -> float | None:
        """None until the peer has reported something."""
        if self._estimator is not None and not self._by_reports:
            return self._estimator.bitrate(now)
        estimate = self._reports.bitrate(self._sending_since, now)
        if self._heard_remb and not self._reports.tested and not self._reports.overdue:
            # Reports without congestion say little of the path, so a REMB is then used as it is.
            rembs = {each.remb: each for each in self._demands() if each.remb is not None}
            allowed = sum(self._to_wire(each, remb[1]) for remb, each in rembs.items())
            others = [each for each in self._active if each.remb is None]
            allowed += sum(self._to_wire(each, each.stream.bitrate) for each in others)
            return min(allowed, MAX_BITRATE) if rembs else estimate
        return estimate if self._reports.heard else None

    def path_bitrate(self) -> int | None:
        """The `estimate`, or what SCTP has found while no media is being sent."""
        estimate, sctp = self.estimate(self._clock()), self._egress.sctp
        if sctp is not None and (estimate is None or not self._active) and sctp.bitrate:
            estimate = sctp.bitrate
        return None if estimate is None else round(estimate)

    def refresh(self, now: float) -> None:
        egress, estimator, active = self._egress, self._estimator, self._active
        self.forget_shares()
        if egress.sctp is not None and (priority := egress.sctp.waiting_priority) is not None:
            self._data_weight = _DATA_WEIGHT * PRIORITY_WEIGHTS[priority]
            self._data_until = now + _DATA_MEMORY
        metered = False
        if estimator is not None and not self._by_reports:
            bounded = estimator.bounded and estimator.capacity < MAX_BITRATE
            egress.pacer.set_bitrate(estimator.pace, bounded=bounded)
            if bounded:
                self._metered_until = now + _METERING_TIME
            video = any(demand.kind == "video" for demand in active)
            metered = video and now < self._metered_until
        elif self._reports.is_recovering(now):
            egress.pacer.set_bitrate(self.estimate(now) or START_BITRATE, bounded=True)
        elif active:
            # Such an estimate is too rough to hold a source back by, so only bursts are spread.
            bitrate = max(self.estimate(now) or START_BITRATE, self._send_rate())
            egress.pacer.set_bitrate(bitrate, bounded=False)
        if egress.sctp is not None:
            egress.sctp.beside_media = not metered and (bool(active) or self._receiving)
            egress.set_data_bitrates(self._data_bitrates(now) if metered else None, now)

    def _send_rate(self) -> float:
        """Of the streams that have been sending for long enough to be measured."""
        return sum(self._to_wire(d, d.stream.bitrate) for d in self._active if d.stream.bitrate)

    def _data_bitrates(self, now: float) -> tuple[float, float]:
        total = self.estimate(now) or 0.0
        claims = [self._claim(demand, demand.kind == "video") for demand in self._active]
        return total, share(total, [*claims, Claim(0, math.inf, self._data_weight)])[-1]

    def _probe(self, estimator: BandwidthEstimator, now: float) -> None:
        filler = next((each.stream for each in self._active if each.stream.can_fill), None)
        if filler is None:
            return
        wanted = sum(self._claim(demand, demand.kind == "video").maximum for demand in self._active)
        if now < self._data_until:
            wanted = math.inf
        elif self.session_limit is not None:
            wanted = min(wanted, self.session_limit * _ROOM_TO_GROW)
        elif wanted == math.inf:
            wanted = max(_PROBE_CEILING, _PROBE_HEADROOM * estimator.send_rate)
        if (probe := estimator.start_probe(wanted, now)) is not None:
            self._egress.pacer.start_probe(probe, filler)

    # Shares

    def forget_shares(self) -> None:
        self._shares = (0.0, {})

    def share_for(self, demand: Demand) -> int | None:
        """The bits per second of payload that a sender may make. None until there is a report."""
        total = self.estimate(now := self._clock())
        return None if total is None else self._share_of(total, demand, now)

    def target_for(self, demand: Demand) -> int:
        """Like `share_for`, with a cautious guess until there is a report."""
        now = self._clock()
        return self._share_of(self.estimate(now) or _FIRST_BITRATE, demand, now)

    def _share_of(self, total: float, demand: Demand, now: float) -> int:
        if self._shares[0] != total or demand not in self._shares[1]:
            demands = self._active if demand in self._active else [*self._active, demand]
            self._shares = (total, self._divide(total, demands, now))
        bitrate = self._shares[1][demand]
        backlog = self._egress.pacer.backlog_time(demand.stream) - _USUAL_BACKLOG
        if backlog > 0 and demand.kind == "video":
            bitrate *= max(1 - backlog / _CLEARING_TIME, _LEAST_PART)
        return max(1, round(min(max(bitrate, _LEAST_SHARE), demand.limit)))

    def _divide(self, total: float, demands: list[Demand], now: float) -> dict[Demand, float]:
        data = [Claim(0, math.inf, self._data_weight)] if now < self._data_until else []

        def divide(hungry: Collection[Demand]) -> dict[Demand, float]:
            claims = [self._claim(demand, demand in hungry) for demand in demands]
            got = zip(demands, share(total, claims + data), strict=False)
            return self._keep_joint_limits({d: self._to_payload(d, wire) for d, wire in got})

        video = {demand for demand in demands if demand.kind == "video"}
        shares = divide(video)
        hungry = {d for d in video if d.stream.bitrate >= _IN_USE * shares[d]}
        claiming = hungry | {d for d in video if not d.stream.bitrate}  # not measured yet
        if hungry and claiming != video:
            shares |= {d: bitrate for d, bitrate in divide(claiming).items() if d in hungry}
        if len(video) < len(demands):
            # Audio seldom takes its share, so video has been told what audio really leaves.
            shares |= {d: bitrate for d, bitrate in divide(set(demands)).items() if d not in video}
        return shares

    def _claim(self, demand: Demand, hungry: bool) -> Claim:
        used, minimum = demand.stream.bitrate, demand.minimum
        if demand.kind == "audio":
            minimum = max(minimum, round(used))  # It is not paced, so it comes first in any case.
        elif not hungry:
            used *= _ROOM_TO_GROW
        maximum = demand.limit if hungry else min(demand.limit, max(used, minimum))
        least = self._to_wire(demand, minimum) if minimum else 0.0
        return Claim(least, self._to_wire(demand, maximum), demand.stream.weight)

    def _keep_joint_limits(self, shares: dict[Demand, float]) -> dict[Demand, float]:
        """Divide again within each group of senders that the peer has limited together."""
        limits = {each.remb for each in shares if each.remb is not None and len(each.remb[0]) > 1}
        if self.session_limit is not None:
            limits.add((frozenset(each.stream.ssrc for each in shares), self.session_limit))
        for ssrcs, limit in limits:
            group = [demand for demand in shares if demand.stream.ssrc in ssrcs]
            claims = [
                Claim(
                    d.stream.bitrate if d.kind == "audio" else d.minimum, shares[d], d.stream.weight
                )
                for d in group
            ]
            shares |= zip(group, share(limit, claims), strict=True)
        return shares

    def _to_wire(self, demand: Demand, payload: float) -> float:
        fixed, factor = self._overhead(demand)
        return (payload * (1 + HEADERS / _FULL_PAYLOAD) + fixed) * factor

    def _to_payload(self, demand: Demand, wire: float) -> float:
        fixed, factor = self._overhead(demand)
        return max(0.0, wire / factor - fixed) / (1 + HEADERS / _FULL_PAYLOAD)

    def _overhead(self, demand: Demand) -> tuple[float, float]:
        """The bitrate of the headers of small packets, and the factor that repairs add."""
        return 8 * HEADERS * _SMALL_PACKETS[demand.kind], 1 + demand.stream.repair_cost
