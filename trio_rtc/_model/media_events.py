"""What a peer says about media: RTCP messages, DTMF, and the state of its tracks.

Times are seconds. A wall-clock time counts from 1970, on the peer's clock.
"""

from typing import Literal, TypeAlias

import attrs


@attrs.frozen(kw_only=True)
class TrackState:
    """A remote track at one moment.

    Attributes:
        muted: True while no media is arriving.
        ended: True once its transceiver was stopped or its session is over.
    """

    muted: bool
    ended: bool


@attrs.frozen(kw_only=True)
class DtmfEvent:
    """One key press, reported when it is over.

    Attributes:
        tone: The key, one of ``0123456789*#ABCD``.
        duration: The seconds for which it was held.
    """

    tone: str
    duration: float


@attrs.frozen(kw_only=True)
class SenderReport:
    """What the peer has sent on one stream, and how its timestamps relate to its clock.

    Attributes:
        ssrc: The number of the peer's stream.
        rid: The name of that stream's simulcast layer, or None without simulcast.
        wall_clock_time: When the report was made, in seconds since 1970 on the peer's clock.
        timestamp: The same moment as an RTP timestamp of that stream.
        packets: The packets that the peer has sent on it so far.
        payload_bytes: The bytes in them, without headers.
    """

    ssrc: int
    rid: str | None
    wall_clock_time: float
    timestamp: int
    packets: int
    payload_bytes: int


@attrs.frozen(kw_only=True)
class ReceiverReport:
    """How our stream reaches the peer.

    Attributes:
        ssrc: The number of our stream.
        fraction_lost: The share of packets lost since the peer's last report, from 0 to 1.
        packets_lost: The packets lost since the stream began.
        jitter: How much the packets' travel time varies, in seconds.
        round_trip_time: The latest measurement in seconds, or None before the first.
    """

    ssrc: int
    fraction_lost: float
    packets_lost: int
    jitter: float
    round_trip_time: float | None


@attrs.frozen(kw_only=True)
class Nack:
    """The peer missed some packets. We sent again what we had.

    Attributes:
        ssrc: The number of our stream.
        sequence_numbers: Those of the missing packets. The first 256 are listed.
    """

    ssrc: int
    sequence_numbers: tuple[int, ...]


@attrs.frozen(kw_only=True)
class KeyframeRequest:
    """The peer can't decode our stream until it gets a keyframe.

    Attributes:
        ssrc: The number of our stream.
        type: The RTCP message that asked: a Picture Loss Indication or a Full Intra Request.
    """

    ssrc: int
    type: Literal["pli", "fir"]


@attrs.frozen(kw_only=True)
class Remb:
    """The most bits per second that the peer wants on these streams together.

    Attributes:
        ssrcs: The numbers of our streams that the limit covers.
        bitrate: The limit, in bits per second.
    """

    ssrcs: tuple[int, ...]
    bitrate: int


@attrs.frozen(kw_only=True)
class Goodbye:
    """The peer has stopped sending one stream (RTCP BYE).

    Attributes:
        ssrc: The number of the peer's stream.
        rid: The name of that stream's simulcast layer, or None without simulcast.
    """

    ssrc: int
    rid: str | None


RtcpMessage: TypeAlias = SenderReport | ReceiverReport | Nack | KeyframeRequest | Remb | Goodbye
"""A report or a request from the peer, as `RtpTransceiver.rtcp` gives them."""
