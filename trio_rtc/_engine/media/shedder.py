"""Drops one connection's incoming media, undecrypted, when the process has no time for it.

Video that loses some of its packets is of no use, and asks for repairs. So a connection that must
shed any video pauses all of it for a few seconds, and then starts again from a keyframe. Meanwhile
the other connections have theirs whole, and each gets its turn. Audio and RTCP are dropped only
while even that is not enough. `Lag` says when.
"""

import math
from collections.abc import Callable

from ..._proto.demux import RTCP_SECOND_BYTES
from ..lag import SLICE, Lag
from .demuxer import RtpDemuxer
from .source import Source
from .timers import Timers

_SHORTEST_PAUSE, _LONGEST_PAUSE = 1.5, 3.5
# One packet of a stream is still authenticated this often. That shows that the peer is there, keeps
# SRTP's rollover counter right, and has our feedback tell the sender of the loss.
_SAMPLE_INTERVAL = 0.5


class Shedder:
    """``sample`` authenticates a packet without delivering it, and says whether it passed."""

    def __init__(
        self, lag: Lag, timers: Timers, demuxer: RtpDemuxer, sample: Callable[[bytes, float], bool]
    ) -> None:
        self.dropped = 0  # of no stream that we know
        self.paused = False
        self._lag = lag
        self._timers = timers
        self._demuxer = demuxer
        self._sample = sample
        self._shortfalls = lag.shortfalls
        self._sampled_at = -math.inf

    def keep(self, datagrams: list[bytes], now: float) -> list[bytes]:
        """Those that there is time for."""
        lag = self._lag
        desperate = lag.allowance < -SLICE
        is_due = lag.shortfalls != self._shortfalls and now < lag.overloaded_until
        self._shortfalls = lag.shortfalls
        if not self.paused and (desperate or (is_due and lag.picks_victim())):
            self.paused = True
            pause = _SHORTEST_PAUSE + (_LONGEST_PAUSE - _SHORTEST_PAUSE) * lag.draw()
            self._timers.schedule(self._resume, now + pause)
        if not self.paused:
            return datagrams
        kept, by_ssrc = [], self._demuxer.by_ssrc
        for datagram in datagrams:
            ssrc = int.from_bytes(datagram[8:12])
            route = None if datagram[1:2] in RTCP_SECOND_BYTES else by_ssrc.get(ssrc)
            if route is not None and (desperate or route[0].plan.kind == "video"):
                self._drop(datagram, route[1], ssrc, now)
            elif desperate and now < self._sampled_at + _SAMPLE_INTERVAL:
                self.dropped += 1
            else:
                self._sampled_at = now
                kept.append(datagram)
        return kept

    def _drop(self, datagram: bytes, source: Source, ssrc: int, now: float) -> None:
        if ssrc != source.ssrc:
            source.dropped += 1
            return
        source.shed += 1
        source.interrupted = True
        if now > source.heard_at + _SAMPLE_INTERVAL and self._sample(datagram, now):
            source.heard_at = now

    def _resume(self, now: float) -> None:
        self.paused = False
        for track in self._demuxer.tracks:
            for source in track.layers.values():
                if source.interrupted:
                    track.request_keyframe(source.rid, now)
