"""Drops one connection's incoming media, undecrypted, when the process has no time for it.

Video that loses some of its packets is of no use, and asks for repairs. So a connection that must
shed any video pauses all of it for a few seconds, and then starts again from a keyframe. Meanwhile
the other connections have theirs whole, and each gets its turn. Audio and RTCP are paused only
if even that is not enough. `Lag` says when.

Our feedback reports what is shed as having arrived. A sender that took it for loss would fall to
its lowest bitrate, and need a minute to come back. It still sees the delay, and eases off for that.
"""

import math
from collections.abc import Callable

from ..._model.drops import Drops
from ..._proto.demux import RTCP_SECOND_BYTES
from ..lag import Lag
from .demuxer import RtpDemuxer
from .source import Source
from .timers import Timers

_SHORTEST_PAUSE, _LONGEST_PAUSE = 1.5, 3.5
# The chance of a pause in a round. It doubles with each that follows closely, until all video has
# stopped. Further rounds take audio too.
_FIRST_SHARE = 1 / 4
_VIDEO_ROUNDS = 4
# One packet of a stream is still authenticated this often. That shows that the peer is there, and
# keeps SRTP's rollover counter right.
SAMPLE_INTERVAL = 0.5


class Shedder:
    """``skim`` is given each packet of a known stream that is dropped."""

    def __init__(
        self,
        lag: Lag,
        timers: Timers,
        demuxer: RtpDemuxer,
        skim: Callable[[bytes, Source, float], None],
    ) -> None:
        self.drops = Drops()  # of no stream that we know
        self.paused = False
        self._lag = lag
        self._timers = timers
        self._demuxer = demuxer
        self._skim = skim
        self._silenced = False  # The pause covers audio and RTCP too.
        self._rounds = lag.rounds
        self._sampled_at = -math.inf

    def decide(self, now: float) -> None:
        """Pause if it is our turn. Call this before each slice while the loop is strained."""
        if self._lag.rounds != self._rounds or self._lag.is_desperate:
            self._join_round(now)

    def sheds(self, datagram: bytes, now: float) -> bool:
        """During a pause, drop a datagram that there is no time for, and say whether it was."""
        drops_all, ssrc = self._silenced or self._lag.is_desperate, int.from_bytes(datagram[8:12])
        route = None if datagram[1:2] in RTCP_SECOND_BYTES else self._demuxer.by_ssrc.get(ssrc)
        if route is not None and (drops_all or route[0].plan.kind == "video"):
            source = route[1]
            source.drops.add("overload")
            source.shed += ssrc == source.ssrc
            self._skim(datagram, source, now)
        elif drops_all and now < self._sampled_at + SAMPLE_INTERVAL:
            self.drops.add("overload")
        else:
            self._sampled_at = now
            return False
        return True

    def _join_round(self, now: float) -> None:
        lag, self._rounds = self._lag, self._lag.rounds
        if now >= lag.overloaded_until:
            return
        if self.paused:
            if lag.streak > _VIDEO_ROUNDS and not lag.is_desperate and lag.draw() < _FIRST_SHARE:
                self._silenced = True
        else:
            share = _FIRST_SHARE * 2 ** min(lag.streak - 1, _VIDEO_ROUNDS)
            if lag.is_desperate or lag.draw() < share:
                self.pause(now)

    def pause(self, now: float) -> None:
        if not self.paused:
            self.paused = True
            self._wait(now)

    def _wait(self, now: float) -> None:
        seconds = _SHORTEST_PAUSE + (_LONGEST_PAUSE - _SHORTEST_PAUSE) * self._lag.draw()
        self._timers.schedule(self._resume, now + seconds)

    def _resume(self, now: float) -> None:
        self._silenced = False
        if self._lag.is_shedding(now):
            return self._wait(now)
        self.paused = False
        for track in self._demuxer.tracks:
            for source in track.layers.values():
                if source.shed:
                    track.request_keyframe(source.rid, now)
