"""Notes the arrivals of one session's packets, and chooses when to send transport-wide feedback."""

import math

from ..._proto.rtcp import ArrivalLog
from .demuxer import RtpDemuxer
from .rtcp_sender import RtcpSender
from .timers import Timers

# A transport-wide report costs each end as much as several packets. So the short interval is used
# only for a while after a repair, a probe, or a packet rate at which a queue can fill in no time.
_SHORT_FEEDBACK_INTERVAL, _LONG_FEEDBACK_INTERVAL = 0.05, 0.1
_SOUND_FEEDBACK_INTERVAL = 0.25  # when only audio may come. It is Chromium's longest.
_HURRY_TIME = 0.4
_HIGH_PACKET_RATE = 250


class FeedbackSender:
    def __init__(self, timers: Timers, rtcp: RtcpSender, demuxer: RtpDemuxer) -> None:
        self._timers = timers
        self._rtcp = rtcp
        self._demuxer = demuxer
        self._arrivals = ArrivalLog()
        self._ssrc = 0  # Chromium ignores feedback that names none of its streams
        self._since = -math.inf  # when the current interval began
        self._hurry_until = -math.inf

    def note(self, number: bytes, routed: int | None, ssrc: int, now: float) -> None:
        """``routed`` is the SSRC of the source that the packet is for, if there is one."""
        if not self._arrivals.count:
            if now > self._since + self._usual_interval():
                self._since = now
            self._schedule(now)
        if routed != ssrc:
            self._hurry_until = now + _HURRY_TIME
            self._schedule(now)
        self._arrivals.add(number, now)
        self._ssrc = routed or self._ssrc or ssrc

    def note_next(self, count: int) -> None:
        """So many more came together with the last, and have the numbers after it."""
        self._arrivals.add_next(count)

    def _usual_interval(self) -> float:
        for track in self._demuxer.tracks:
            if track.plan.kind == "video" and track.numbers.formats:
                return _LONG_FEEDBACK_INTERVAL
        return _SOUND_FEEDBACK_INTERVAL

    def _schedule(self, now: float) -> None:
        interval = _SHORT_FEEDBACK_INTERVAL if now < self._hurry_until else self._usual_interval()
        self._timers.schedule(self._send, self._since + interval)

    def _send(self, now: float) -> None:
        if self._arrivals.count >= _HIGH_PACKET_RATE * (now - self._since):
            self._hurry_until = now + _HURRY_TIME
        self._since = now
        for report in self._arrivals.take_reports(self._rtcp.ssrc, self._ssrc):
            self._rtcp.send_feedback(report.serialize())
