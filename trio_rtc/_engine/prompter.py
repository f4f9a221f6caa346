"""Keeps a publisher going that sends only when it has something to read.

Before each audio or video frame, FFmpeg 8.1's WHIP muxer reads one datagram from its socket. That
read is meant not to block, but its DTLS code leaves the socket blocking: always with GnuTLS, and
with OpenSSL if a DTLS record arrives after the handshake. It then sends one frame for each datagram
that it gets, whatever is in it.

So when such a peer stalls, we send it a burst of prompts. If that brings about as many frames and
then another stall, we prompt it for each frame from then on. One stall is not enough, because
encoders pause too, and needless prompts would delay our NACKs.
"""

import math
from collections.abc import Callable

from .._proto.demux import RTCP_SECOND_BYTES
from .media.timers import Timers

_MARKER_BIT = b"\x80"
_STALL_TIME = 0.25
# The prompts that end a stall. They cover a round trip of 200 ms at 80 frames a second.
_BURST = 16
# So many frames between two stalls show that the peer sent only what we prompted.
_FEWEST_PROMPTED, _MOST_PROMPTED = _BURST // 2, 4 * _BURST
# The surplus makes up for loss in both directions. What the peer has no room for, its kernel drops.
_PROMPTS_PER_FRAME = 1.5
_TRIES = 6


class Prompter:
    """A peer that is not ``named`` as FFmpeg may just be slow, so it gets only a few tries."""

    def __init__(
        self, prompt: Callable[[int], None], timers: Timers, now: float, *, named: bool
    ) -> None:
        self._prompt = prompt
        self._timers = timers
        self._named = named
        self._tries = _TRIES
        self._frames = math.inf  # since the last stall
        self._last_frame = now
        self._needed = self._stopped = False
        self._stalled = True  # Before its first frame, a burst would most often be needless.
        self._owed = 0.0
        timers.schedule(self._check, now + _STALL_TIME)

    def received(self, datagrams: list[bytes], dropped: int, now: float) -> None:
        """Note a batch of SRTP, of which ``dropped`` datagrams were forged, replayed or useless."""
        seconds = [datagram[1:2] for datagram in datagrams]
        frames = sum(b >= _MARKER_BIT and b not in RTCP_SECOND_BYTES for b in seconds) - dropped
        if frames <= 0:
            return
        self._last_frame, self._stalled = now, False
        self._frames += frames
        if self._needed:
            self._owed, count = math.modf(self._owed + _PROMPTS_PER_FRAME * frames)
            self._prompt(int(count))

    def stop(self) -> None:
        self._stopped = True

    def _check(self, now: float) -> None:
        if self._stopped:
            return
        due = self._last_frame + _STALL_TIME
        if now >= due:
            self._needed |= _FEWEST_PROMPTED <= self._frames <= _MOST_PROMPTED
            self._tries = _TRIES if self._frames >= _FEWEST_PROMPTED else self._tries - 1
            if self._named or self._needed or self._tries > 0:
                self._prompt(1 if self._stalled else _BURST)
            self._stalled, self._frames = True, 0
            due = now + _STALL_TIME
        self._timers.schedule(self._check, due)
