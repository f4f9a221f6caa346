"""The few things that we do differently for a peer whose software we can name.

A description's ``o=`` line names Firefox and FFmpeg. Many devices copy Chromium's descriptions word
for word, so Chromium is known by its STUN messages instead, and so is trio_rtc. No decision here
affects authentication, and a peer that we can't name gets what works for all.
"""

import math
from collections.abc import Callable

from .._proto.demux import RTCP_SECOND_BYTES
from .._proto.ice import LIBWEBRTC
from .media.timers import Timers

OUR_SOFTWARE = b"trio_rtc"

_MARKER_BIT = b"\x80"
# A publisher that has not stalled this soon after the handshake needs no prompts.
_WATCH_TIME = 3.0
_STALL_TIME = 0.25
# The prompts that end a stall. They cover a round trip of 200 ms at 80 frames a second.
_BURST = 16
# The surplus makes up for loss in both directions. What the peer has no room for, its kernel drops.
_PROMPTS_PER_FRAME = 1.5


def joins_hello_fragments(origin: str, software: bytes | None) -> bool:
    """Whether the peer is known to accept a ClientHello that takes two datagrams."""
    return origin.startswith("mozilla") or software in (LIBWEBRTC, OUR_SOFTWARE)


def is_ffmpeg(origin: str) -> bool:
    return origin == "FFmpeg"


class Prompter:
    """Keeps FFmpeg's WHIP muxer sending.

    Before each audio or video frame, FFmpeg 8.1 reads one datagram from its socket. That read is
    meant not to block, but its DTLS code leaves the socket blocking: always with GnuTLS, and with
    OpenSSL if a DTLS record arrives after the handshake. It then sends one frame for each datagram
    that it gets, whatever is in it. So if it stalls, we ``prompt`` it for each frame from then on.
    """

    def __init__(self, prompt: Callable[[int], None], timers: Timers, now: float) -> None:
        self._prompt = prompt
        self._timers = timers
        self._watch_until = now + _WATCH_TIME
        self._last_frame = now
        self._needed = self._stalled = False
        self._owed = 0.0
        timers.schedule(self._check, now + _STALL_TIME)

    def received(self, datagrams: list[bytes], dropped: int, now: float) -> None:
        """Note a batch of SRTP, of which ``dropped`` datagrams were forged, replayed or useless."""
        seconds = [datagram[1:2] for datagram in datagrams]
        frames = sum(b >= _MARKER_BIT and b not in RTCP_SECOND_BYTES for b in seconds) - dropped
        if frames <= 0:
            return
        self._last_frame, self._stalled = now, False
        if self._needed:
            self._owed, count = math.modf(self._owed + _PROMPTS_PER_FRAME * frames)
            self._prompt(int(count))

    def _check(self, now: float) -> None:
        due = self._last_frame + _STALL_TIME
        if now >= due:
            self._prompt(1 if self._stalled else _BURST)
            self._needed = self._stalled = True
            due = now + _STALL_TIME
        if self._needed or now < self._watch_until:
            self._timers.schedule(self._check, due)
