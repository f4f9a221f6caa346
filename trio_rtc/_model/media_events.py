"""What a peer says about media: RTCP messages, DTMF, and the state of its tracks.

Times are seconds. A wall-clock time counts from 1970, on the peer's clock.
"""

from typing import Literal, TypeAlias

import attrs


@attrs.frozen(kw_only=True)
class TrackState:
    """A remote track at one moment. It is ``muted`` while no media is arriving."""

    muted: bool
    ended: bool


@attrs.frozen(kw_only=True)
class DtmfEvent:
    """One key press, reported when it is over. ``tone`` is one of ``0123456789*#ABCD``."""

    tone: str
    duration: float


@attrs.frozen(kw_only=True)
class SenderReport:
    """What the peer has sent on one stream, and the RTP ``timestamp`` of a ``wall_clock_time``."""

    ssrc: int
    rid: str | None
    wall_clock_time: float
    timestamp: int
    packets: int
    payload_bytes: int


@attrs.frozen(kw_only=True)
class ReceiverReport:
    """How our stream reaches the peer. ``fraction_lost``, 0 to 1, is since its last report."""

    ssrc: int
    fraction_lost: float
    packets_lost: int
    jitter: float
    round_trip_time: float | None


@attrs.frozen(kw_only=True)
class Nack:
    """The peer missed these packets (the first 256 are listed). We sent again what we had."""

    ssrc: int
    sequence_numbers: tuple[int, ...]


@attrs.frozen(kw_only=True)
class KeyframeRequest:
    """The peer can't decode our stream until it gets a keyframe."""

    ssrc: int
    type: Literal["pli", "fir"]


@attrs.frozen(kw_only=True)
class Remb:
    """The most bits per second that the peer wants on these streams together."""

    ssrcs: tuple[int, ...]
    bitrate: int


@attrs.frozen(kw_only=True)
class Goodbye:
    """The peer has stopped sending one stream (RTCP BYE)."""

    ssrc: int
    rid: str | None


RtcpMessage: TypeAlias = SenderReport | ReceiverReport | Nack | KeyframeRequest | Remb | Goodbye
