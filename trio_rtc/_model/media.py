"""Media values. They carry codecs and extension URIs, never negotiated numbers."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Literal, TypeAlias

import attrs

from .pickling import loads_older_pickles

Feedback: TypeAlias = Literal["nack", "rtx", "pli", "fir", "remb", "twcc"]
"""A kind of feedback or repair that a connection can negotiate.

``"nack"`` asks for lost packets, and ``"rtx"`` resends them in a stream of their own. ``"pli"`` and
``"fir"`` ask for a keyframe. ``"remb"`` and ``"twcc"`` tell a sender what the path can carry.
"""

NO_EXTENSIONS: Mapping[str, bytes] = MappingProxyType({})


@attrs.frozen
class Codec:
    """A media format.

    Attributes:
        mime_type: The kind and the codec's name, such as ``"video/VP8"``. It is compared without
            case.
        clock_rate: The ticks of its timestamps in a second: 48000 for Opus and 90000 for video.
        channels: The number of audio channels in the SDP, if it gives one. It is 2 for all Opus.
        parameters: The settings in its ``a=fmtp`` line, such as ``{"useinbandfec": "1"}``.
    """

    mime_type: str = attrs.field(eq=str.lower)
    clock_rate: int
    channels: int | None = attrs.field(default=None, kw_only=True)
    parameters: Mapping[str, str] = attrs.field(factory=dict, kw_only=True, hash=False)


@loads_older_pickles
@attrs.frozen(kw_only=True)
class RtpPacket:
    """One RTP packet, which any sender can forward as it stands.

    Attributes:
        payload: The encoded media, which for video is a piece of a frame. It is empty in padding.
        sequence_number: Counts the packets of a stream, and wraps to 0 after 65535.
        timestamp: The media's time in ticks of the codec's clock, which wraps after 32 bits. All
            the packets of a frame have the same.
        marker: Set on the last packet of a video frame, and on the first of audio after a pause.
        ssrc: The number of the stream. When sending, it only tells sources apart.
        csrcs: The numbers of the streams that a mixer made this one from.
        codec: The payload's format. When sending, None means the sender's.
        extensions: The values of the RTP header extensions, by their URIs.
        rid: The name of its simulcast layer, or None without simulcast.
        received_at: When it arrived, on Trio's clock. None for a packet that was made here.
        captured_at: As `EncodedFrame.captured_at`.
    """

    payload: bytes
    sequence_number: int
    timestamp: int
    marker: bool = False
    ssrc: int = 0
    csrcs: tuple[int, ...] = ()
    codec: Codec | None = None
    extensions: Mapping[str, bytes] = attrs.field(default=NO_EXTENSIONS, hash=False)
    rid: str | None = None
    received_at: float | None = None
    captured_at: float | None = attrs.field(default=None, eq=False)


def _unfrozen(frozen: type) -> type:
    # Python 3.11 lets an object with slots and weak references change only to a related class.
    methods = {name: getattr(object, name) for name in ("__init__", "__setattr__", "__delattr__")}
    return type("_Unfrozen", (frozen,), {"__slots__": ()} | methods)


_UnfrozenPacket = _unfrozen(RtpPacket)


def received_packet(
    payload: bytes,
    sequence_number: int,
    timestamp: int,
    marker: bool,
    ssrc: int,
    csrcs: tuple[int, ...],
    codec: Codec,
    extensions: Mapping[str, bytes],
    rid: str | None,
    received_at: float,
    captured_at: float | None,
) -> RtpPacket:
    """Five times as fast as `RtpPacket`, because it is frozen only once it is filled."""
    packet: Any = _UnfrozenPacket()
    packet.payload, packet.sequence_number, packet.timestamp = payload, sequence_number, timestamp
    packet.marker, packet.ssrc, packet.csrcs = marker, ssrc, csrcs
    packet.codec, packet.extensions, packet.rid = codec, extensions, rid
    packet.received_at, packet.captured_at = received_at, captured_at
    packet.__class__ = RtpPacket
    return packet  # type: ignore[no-any-return]


@loads_older_pickles
@attrs.frozen(kw_only=True)
class EncodedFrame:
    """One whole frame: an Opus packet, a VP8 frame, an H.264 or H.265 Annex B access unit.

    Attributes:
        data: The bytes that an encoder made, and that a decoder takes.
        timestamp: The frame's time in ticks of the codec's clock. Unlike a packet's, it doesn't
            wrap.
        codec: The format of ``data``. When sending, None means the sender's.
        keyframe: Whether a decoder can start at this frame.
        follows_gap: Whether something before this frame was lost or dropped.
        rid: The name of its simulcast layer, or None without simulcast.
        received_at: When it arrived, on Trio's clock. None for a frame that was made here.
        captured_at: The moment that the timestamp stands for, on Trio's clock. A sender passes it
            on in its reports, for lip sync. On receipt it is None until the peer's first report,
            and late by the path's delay, which is the same for all the tracks of a stream.
    """

    data: bytes
    timestamp: int
    codec: Codec | None = None
    keyframe: bool = False
    follows_gap: bool = False
    rid: str | None = None
    received_at: float | None = None
    captured_at: float | None = attrs.field(default=None, eq=False)


_UnfrozenFrame = _unfrozen(EncodedFrame)


def received_frame(
    data: bytes, timestamp: int, keyframe: bool, follows_gap: bool, last: RtpPacket
) -> EncodedFrame:
    """The frame that ends with the packet ``last``, made as `received_packet` makes those."""
    frame: Any = _UnfrozenFrame()
    frame.data, frame.timestamp, frame.codec = data, timestamp, last.codec
    frame.keyframe, frame.follows_gap, frame.rid = keyframe, follows_gap, last.rid
    frame.received_at, frame.captured_at = last.received_at, last.captured_at
    frame.__class__ = EncodedFrame
    return frame  # type: ignore[no-any-return]
