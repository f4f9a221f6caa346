"""Who we are in RTCP, and how a report or a piece of feedback becomes a compound packet."""

import secrets

from ..._proto.rtcp import Report, source_description
from ..egress import Egress
from ..lag import Lag
from .timers import Timer, Timers

_NTP_TO_UNIX = 2_208_988_800  # RFC 868: seconds from 1900 to 1970
_NTP_SECOND = 2**32
_FIRST_REPORT_DELAY = 0.1  # Lip sync needs a sender report, so the first comes early.


def unix_time(ntp_time: int) -> float:
    if ntp_time < 2**63:
        ntp_time += 2**64  # RFC 4330 3: the era that begins in 2036
    return ntp_time / _NTP_SECOND - _NTP_TO_UNIX


class RtcpSender:
    """Shared by all the streams of a connection. ``send_reports`` sends a round of reports."""

    def __init__(
        self, egress: Egress, timers: Timers, cname: str, send_reports: Timer, lag: Lag
    ) -> None:
        self.lag = lag  # An overloaded process asks for little, and answers no NACK.
        self.ssrc = 1 + secrets.randbelow(2**32 - 1)  # of our receiver reports and feedback
        self.round_trip_time: float | None = None  # from the latest report that showed it
        self.path_round_trip_time: float | None = None  # from ICE, which needs no media
        self.wake_remb: Timer | None = None  # the session's `RembSender.wake`
        self.reduced_size = False  # Every section that has NACK has agreed to RFC 5506.
        self._egress = egress
        self._timers = timers
        self._cname = cname
        self._send_reports = send_reports
        self._clock_offset = 0.0

    @property
    def ready(self) -> bool:
        return self._egress.media_ready

    def set_clock(self, wall_clock_time: float, now: float) -> None:
        """Called once a session, so that a step of the system's clock can't disturb lip sync."""
        self._clock_offset = wall_clock_time + _NTP_TO_UNIX - now

    def ntp_time(self, now: float) -> int:
        return int((now + self._clock_offset) * _NTP_SECOND) % 2**64

    def schedule_reports(self, now: float, delay: float = _FIRST_REPORT_DELAY) -> None:
        self._timers.schedule(self._send_reports, now + delay)

    def send(self, report: Report, *others: bytes) -> None:
        """Queue a compound packet (RFC 3550 6.1). Every peer takes one, unlike the reduced size."""
        parts = report.serialize(), source_description(report.ssrc, self._cname), *others
        self._egress.queue_rtcp(b"".join(parts))

    def send_feedback(self, packet: bytes) -> None:
        self.send(Report(self.ssrc), packet)

    def send_nack(self, packet: bytes) -> None:
        """Send it alone if we may, as browsers do: FFmpeg finds no NACK in a compound packet."""
        if self.reduced_size:
            self._egress.queue_rtcp(packet)
        else:
            self.send_feedback(packet)
