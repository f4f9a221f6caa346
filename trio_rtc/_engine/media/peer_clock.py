"""Relates the wall clock in a peer's sender reports to our own clock (RFC 3550 6.4.1).

A report's *lag* is our time at its arrival less the time that it gives. The smallest of the recent
lags is the best measure of the two clocks' difference. The sources of one stream pool their lags.
Some senders date a report by their last frame, so a lag of each source's own would take the whole
delay of its encoder for a difference of clocks.
"""

from collections import deque
from weakref import WeakValueDictionary

from ..._proto.rtcp import SenderInfo
from .rtcp_sender import unix_time

_REPORTS = 64  # Few enough to follow a clock that drifts.
_SAME_CLOCK = 10.0  # Lags that are further apart than this many seconds are of different clocks.


class SourceClock:
    __slots__ = ("lags", "moment", "timestamp")

    def __init__(self) -> None:
        self.lags: deque[float] | None = None  # It keeps its stream's pool alive.
        self.timestamp = 0  # of the latest report
        self.moment: float | None = None  # what that stands for, on our clock

    def moment_of(self, timestamp: int, clock_rate: int) -> float | None:
        if self.moment is None:
            return None
        ticks = (timestamp - self.timestamp + 0x8000_0000 & 0xFFFF_FFFF) - 0x8000_0000
        return self.moment + ticks / clock_rate


class PeerClocks:
    """Sets each source's clock by its reports. Tracks that are in no stream count as one."""

    def __init__(self) -> None:
        # It is made when first needed, as a connection without media has no use for it.
        self._pools: WeakValueDictionary[tuple[str, ...], deque[float]] | None = None

    def set(
        self, clock: SourceClock, stream_ids: tuple[str, ...], info: SenderInfo, now: float
    ) -> None:
        if not info.ntp_time:  # The sender has no wall clock.
            return
        if self._pools is None:
            self._pools = WeakValueDictionary()
        lags = clock.lags = self._pools.setdefault(stream_ids[:1], deque(maxlen=_REPORTS))
        reported = unix_time(info.ntp_time)
        lags.append(lag := now - reported)
        clock.timestamp = info.timestamp
        clock.moment = reported + min(each for each in lags if each > lag - _SAME_CLOCK)
