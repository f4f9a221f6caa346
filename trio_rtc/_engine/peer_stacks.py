"""Names the peer's software, where that saves time.

A description's ``o=`` line names Firefox and FFmpeg. Many devices copy Chromium's descriptions word
for word, so Chromium is known by its STUN messages instead, and so is trio_rtc. No decision here
affects authentication, and a peer that we can't name gets what works for all.
"""

from .._proto.ice import LIBWEBRTC

OUR_SOFTWARE = b"trio_rtc"


def joins_hello_fragments(origin: str, software: bytes | None) -> bool:
    """Whether the peer is known to accept a ClientHello that takes two datagrams."""
    return origin.startswith("mozilla") or software in (LIBWEBRTC, OUR_SOFTWARE)


def is_ffmpeg(origin: str) -> bool:
    return origin == "FFmpeg"
