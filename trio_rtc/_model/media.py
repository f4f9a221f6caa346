"""Media values. They carry codecs and extension URIs, never negotiated numbers."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Literal, TypeAlias

import attrs

from .pickling import loads_older_pickles

Feedback: TypeAlias = Literal["nack", "rtx", "pli", "fir", "remb", "twcc"]

NO_EXTENSIONS: Mapping[str, bytes] = MappingProxyType({})


@attrs.frozen
class Codec:
    """A media format. ``mime_type``, such as ``"video/VP8"``, is compared without case."""

    mime_type: str = attrs.field(eq=str.lower)
    clock_rate: int
    channels: int | None = attrs.field(default=None, kw_only=True)
    parameters: Mapping[str, str] = attrs.field(factory=dict, kw_only=True, hash=False)


@loads_older_pickles
@attrs.frozen(kw_only=True)
class RtpPacket:
    """One RTP packet, which any sender can forward as it stands.

    When sending, ``ssrc`` only tells sources apart, and a ``codec`` of None means the sender's.
    ``captured_at`` is as in `EncodedFrame`.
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


@loads_older_pickles
@attrs.frozen(kw_only=True)
class EncodedFrame:
    """One whole frame: an Opus packet, a VP8 frame, an H.264 or H.265 Annex B access unit.

    ``timestamp`` is in ticks of the codec's clock, unwrapped. ``follows_gap`` says that something
    before this frame was lost or dropped.

    ``captured_at`` is the moment that the timestamp stands for, on Trio's clock. A sender passes it
    on in its reports, for lip sync. On receipt it is None until the peer's first report, and late
    by the path's delay, which is the same for all the tracks of a stream.
    """

    data: bytes
    timestamp: int
    codec: Codec | None = None
    keyframe: bool = False
    follows_gap: bool = False
    rid: str | None = None
    received_at: float | None = None
    captured_at: float | None = attrs.field(default=None, eq=False)
