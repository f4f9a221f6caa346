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
_STALL_TIME = 0.25
# The prompts that end a stall. They cover a round trip of 200 ms at 80 frames a second.
_BURST = 16
# A second stall within this many frames shows that the peer sent only what we prompted.
_FEW_FRAMES = 4 * _BURST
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
    that it gets, whatever is in it. So when it stalls, we ``prompt`` it. If it soon stalls again,
    we prompt it for each frame from then on. One stall is not enough, because encoders pause too,
    and needless prompts would delay our NACKs.
    """

    def __init__(self, prompt: Callable[[int], None], timers: Timers, now: float) -> None:
        self._prompt = prompt
        self._timers = timers
        self._frames = math.inf  # since the last stall
        self._last_frame = now
        self._needed = False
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

    def _check(self, now: float) -> None:
        due = self._last_frame + _STALL_TIME
        if now >= due:
            self._prompt(1 if self._stalled else _BURST)
            self._needed |= 0 < self._frames <= _FEW_FRAMES
            self._stalled, self._frames = True, 0
            due = now + _STALL_TIME
        self._timers.schedule(self._check, due)
