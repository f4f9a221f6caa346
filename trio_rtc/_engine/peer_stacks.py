"""Names the peer's software, where that saves time.

A description's ``o=`` line names Firefox and FFmpeg. Many devices copy Chromium's descriptions word
for word, so Chromium is known by its STUN messages instead, and so is trio_rtc. No decision here
affects authentication, and a peer that we can't name gets what works for all.
"""

from .._proto.ice import LIBWEBRTC

OUR_SOFTWARE = b"trio_rtc"


def joins_hello_fragments(origin: str, software: bytes | None) -> bool:
    """Whether the peer is known to accept a ClientHello that takes two datagrams."""
    return _is_browser_or_us(origin, software)


def takes_early_ack(origin: str, software: bytes | None) -> bool:
    """Whether the peer's SCTP is known to bear a COOKIE ACK and DATA that come before their time.

    The browsers' dcSCTP drops them if it lacks our INIT ACK, and is unharmed by an INIT after them.
    """
    return _is_browser_or_us(origin, software)


def _is_browser_or_us(origin: str, software: bytes | None) -> bool:
    return origin.startswith("mozilla") or software in (LIBWEBRTC, OUR_SOFTWARE)


def is_ffmpeg(origin: str) -> bool:
    return origin == "FFmpeg"
