"""What the streams of one connection share: the way out, the timers and the state of the path."""

import math
import secrets
from collections.abc import Callable
from typing import TypeAlias

from ..._model.keys import SrtpKeys
from ..._model.states import Kind
from ..._proto.rtcp import Report, source_description
from ..._proto.rtp.bitrate import BitrateEstimator
from ..._proto.srtp import SrtpSender

Timer: TypeAlias = Callable[[float], None]

_NTP_TO_UNIX = 2_208_988_800  # RFC 868: seconds from 1900 to 1970
_NTP_SECOND = 2**32
_FIRST_REPORT_DELAY = 0.1  # lip sync needs a sender report, so the first comes early


def unix_time(ntp_time: int) -> float:
    if ntp_time < 2**63:
        ntp_time += 2**64  # RFC 4330 3: the era that begins in 2036
    return ntp_time / _NTP_SECOND - _NTP_TO_UNIX


class Timers:
    """Steps that are due at some time. One may run with nothing to do, and must check."""

    __slots__ = ("_due", "deadline")

    def __init__(self) -> None:
        self.deadline = math.inf
        self._due: dict[Timer, float] = {}

    def schedule(self, timer: Timer, when: float) -> None:
        """Run ``timer`` once, no later than ``when``."""
        if when < self._due.get(timer, math.inf):
            self._due[timer] = when
            if when < self.deadline:
                self.deadline = when

    def run(self, now: float) -> None:
        for timer in [timer for timer, when in self._due.items() if when <= now]:
            del self._due[timer]
            timer(now)
        self.deadline = min(self._due.values(), default=math.inf)

    def clear(self) -> None:
        self._due.clear()
        self.deadline = math.inf


class Link:
    """``srtp`` is None unless there are keys and a path, so senders have one thing to test."""

    def __init__(
        self, cname: str, send: Callable[[list[bytes]], None], send_reports: Timer
    ) -> None:
        self.send = send
        self.timers = Timers()
        self.cname = cname
        self.ssrc = 1 + secrets.randbelow(2**32 - 1)  # of our receiver reports and feedback
        self.srtp: SrtpSender | None = None
        self.sessions = 0
        self.estimator = BitrateEstimator()
        self.round_trip_time: float | None = None
        self.send_reports = send_reports
        # What we were sending at the last round of reports.
        self.audio_bitrate = 0.0
        self.audio_streams = self.video_streams = 0
        self._keys: SrtpSender | None = None
        self._writable = False
        self._clock_offset = 0.0

    def start(self, keys: SrtpKeys, wall_clock_time: float, now: float) -> None:
        self._keys = SrtpSender(keys)
        self.sessions += 1
        # Read once, so that a step of the system's clock can't disturb lip sync or round trips.
        self._clock_offset = wall_clock_time + _NTP_TO_UNIX - now
        self.set_writable(self._writable)

    def stop(self) -> None:
        self.srtp = self._keys = self.round_trip_time = None
        self.estimator = BitrateEstimator()
        self.timers.clear()

    def set_writable(self, writable: bool) -> None:
        self._writable = writable
        self.srtp = self._keys if writable else None

    def bitrate_for(self, kind: Kind) -> int | None:
        """One stream's share of the estimate. Audio comes first, and video has the rest."""
        total = self.estimator.bitrate
        if total is None:
            return None
        if kind == "audio":
            return total // max(1, self.audio_streams + self.video_streams)
        return int(max(total - self.audio_bitrate, total / 4)) // max(1, self.video_streams)

    def ntp_time(self, now: float) -> int:
        return int((now + self._clock_offset) * _NTP_SECOND) % 2**64

    def stream_began(self, now: float) -> None:
        self.timers.schedule(self.send_reports, now + _FIRST_REPORT_DELAY)

    def compound(self, report: Report, *others: bytes) -> bytes:
        """RFC 3550 6.1. Every peer takes a full compound, so we never use the reduced size."""
        return b"".join([report.serialize(), source_description(report.ssrc, self.cname), *others])

    def send_feedback(self, *packets: bytes) -> None:
        self.send_rtcp([self.compound(Report(self.ssrc), packet) for packet in packets])

    def send_rtcp(self, compounds: list[bytes]) -> None:
        if self.srtp is not None:
            datagrams = [sealed for sealed in map(self.srtp.protect_rtcp, compounds) if sealed]
            if datagrams:
                self.send(datagrams)
