"""Tells the peer with REMB how fast to send: our estimate, and the limits that the user has set.

A peer that gets transport-wide feedback makes its own estimate, so it is sent only limits.

Senders read REMB in two ways. Some apply it to the SSRCs that it lists, so each track gets its own.
Browsers ignore the list and apply the latest to the whole connection, so with several tracks those
are followed by one for their sum, which lists nothing.
"""

import math

from ..._proto.rtcp import MaximumBitrate
from ..._proto.rtp.receive_rate import MAX_BITRATE, UPDATE_INTERVAL, Arrivals, ReceiveRateEstimator
from .demuxer import RtpDemuxer
from .rtcp_sender import RtcpSender
from .timers import Timers
from .track import Track

_REPEAT_INTERVAL = 1.0  # as RTCP can be lost
# It goes on repeating for this long with no media, as a low limit may have paused the sender.
_LINGER_TIME = 5.0
# A change of the estimate by these factors is sent at once.
_FALL, _RISE = 0.97, 1.15
_TRACKS_PER_DATAGRAM = 8


def _takes_remb(track: Track) -> bool:
    return any("remb" in form.feedback for form in track.numbers.formats.values())


def _needs_estimate(track: Track) -> bool:
    numbers = track.numbers
    has_twcc = any("twcc" in form.feedback for form in numbers.formats.values())
    return not (track.muted or (has_twcc and numbers.transport_id))


class RembSender:
    def __init__(self, timers: Timers, rtcp: RtcpSender, demuxer: RtpDemuxer) -> None:
        self._timers = timers
        self._rtcp = rtcp
        self._demuxer = demuxer
        self._estimator: ReceiveRateEstimator | None = None
        self._rates: dict[Track, float] = {}  # smoothed, of the tracks in the estimate
        self._sent_estimate = math.inf
        self._sent_at = self._woken_at = -math.inf
        self._has_limited = False  # The peer keeps the last limit, so we must keep it told.

    def wake(self, now: float) -> None:
        """A track has begun, been renegotiated or had its limit changed."""
        self._woken_at, self._sent_at = now, -math.inf
        self._timers.schedule(self._run, now)

    def _run(self, now: float) -> None:
        tracks = [t for t in self._demuxer.tracks if t.ending is None and _takes_remb(t)]
        estimate = self._estimate([track for track in tracks if _needs_estimate(track)], now)
        if estimate != math.inf or any(track.max_bitrate for track in tracks):
            self._has_limited = True
        steady = _FALL * self._sent_estimate <= estimate <= _RISE * self._sent_estimate
        if self._has_limited and (not steady or now >= self._sent_at + _REPEAT_INTERVAL):
            self._sent_estimate, self._sent_at = estimate, now
            self._send([track for track in tracks if track.sources], estimate)
        wanted = now < self._woken_at + _LINGER_TIME or not all(track.muted for track in tracks)
        if self._estimator is not None:
            self._timers.schedule(self._run, self._estimator.deadline)
        elif self._has_limited and wanted:
            self._timers.schedule(self._run, self._sent_at + _REPEAT_INTERVAL)

    def _estimate(self, tracks: list[Track], now: float) -> float:
        """Infinite while there is none."""
        if not tracks:
            self._estimator, self._rates = None, {}
            return math.inf
        estimator = self._estimator
        if estimator is None:
            estimator = self._estimator = ReceiveRateEstimator(now)
            for track in tracks:
                _take_arrivals(track)  # from before the estimate began
        if now >= estimator.deadline:
            streams, rates = {}, {}
            for track in tracks:
                streams.update(arrivals := _take_arrivals(track))
                rate = 8 * sum(each.payload_bytes for each in arrivals.values()) / UPDATE_INTERVAL
                rates[track] = (3 * self._rates.get(track, rate) + rate) / 4
            self._rates = rates
            estimator.update(streams, now)
        return estimator.bitrate or math.inf

    def _share(self, track: Track, estimate: float) -> float:
        """A cut falls on each track by its rate, and what is spare goes to all alike."""
        if (rate := self._rates.get(track)) is None:
            return math.inf
        total = sum(self._rates.values())
        if estimate < total:
            return estimate * rate / total
        return rate + (estimate - total) / len(self._rates)

    def _send(self, tracks: list[Track], estimate: float) -> None:
        messages, total = [], 0.0
        for track in tracks:
            bitrate = min(self._share(track, estimate), track.max_bitrate or math.inf)
            messages.append(self._message(bitrate, tuple(track.sources)))
            if track.max_bitrate or not track.muted:
                total += min(bitrate, MAX_BITRATE)
        last = self._message(total or math.inf, ()) if len(tracks) > 1 else b""
        for at in range(0, len(messages), _TRACKS_PER_DATAGRAM):
            self._rtcp.send_feedback(b"".join(messages[at : at + _TRACKS_PER_DATAGRAM]) + last)

    def _message(self, bitrate: float, ssrcs: tuple[int, ...]) -> bytes:
        # Browsers take zero for no limit.
        stated = max(1, int(min(bitrate, MAX_BITRATE)))
        return MaximumBitrate(self._rtcp.ssrc, stated, ssrcs).serialize()


def _take_arrivals(track: Track) -> dict[int, Arrivals]:
    return {ssrc: source.take_arrivals() for ssrc, source in track.sources.items()}
