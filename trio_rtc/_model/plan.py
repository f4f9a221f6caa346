"""What negotiation has settled, as frozen values. The engine applies the change between plans."""

from collections.abc import Mapping
from typing import Literal

import attrs

from .candidate import Candidate
from .media import Codec, Feedback
from .signalling import IceCredentials
from .states import Direction, DtlsRole, IceRole, Kind

MID_URI = "urn:ietf:params:rtp-hdrext:sdes:mid"
RID_URI = "urn:ietf:params:rtp-hdrext:sdes:rtp-stream-id"
REPAIRED_RID_URI = "urn:ietf:params:rtp-hdrext:sdes:repaired-rtp-stream-id"
AUDIO_LEVEL_URI = "urn:ietf:params:rtp-hdrext:ssrc-audio-level"
TWCC_URI = "http://www.ietf.org/id/draft-holmer-rmcat-transport-wide-cc-extensions-01"


class _Unsaid(tuple[str, ...]):
    """An empty tuple that can be told from the ``()`` with which a caller asks for no stream."""


DEFAULT_STREAM = _Unsaid()


@attrs.define(eq=False, kw_only=True)
class TransceiverState:
    """The negotiation state of one transceiver, compared by identity.

    Only the negotiator writes to it. ``direction`` is ``"stopped"`` from the moment that either
    side stops it, or a rollback removes it; ``current_direction`` follows once that has been
    negotiated. ``left_silent`` says that we did not ask to send in the last exchange.

    ``layers`` has the SSRC of each simulcast layer that we may send, by rid. The first is ``ssrc``.
    The two numbers after each are for its retransmissions and its parity.
    """

    kind: Kind
    ssrc: int
    rtx_ssrc: int
    fec_ssrc: int
    track_id: str
    direction: Direction | Literal["stopped"]
    stream_ids: tuple[str, ...] = ()
    layers: Mapping[str, int] = attrs.Factory(dict)
    codec_preferences: tuple[Codec, ...] = ()
    mid: str | None = None
    current_direction: Direction | Literal["stopped"] | None = None
    origin: Literal["add_transceiver", "add_track", "remote"] = "add_transceiver"
    left_silent: bool = False


@attrs.frozen
class Format:
    """A codec with its payload types. ``feedback`` has "rtx" if there is an RTX payload type."""

    payload_type: int
    codec: Codec
    rtx_payload_type: int | None = None
    feedback: frozenset[Feedback] = frozenset()


@attrs.frozen
class RemoteSource:
    """An SSRC that the peer announced, and those of its retransmissions and its parity.

    ``rid`` is its simulcast layer, if the description says which that is.
    """

    ssrc: int
    rtx_ssrc: int | None = None
    fec_ssrc: int | None = None
    rid: str | None = None


@attrs.frozen(kw_only=True)
class MediaPlan:
    """What has been negotiated for one audio or video m= section that is not rejected.

    Formats are in order of preference and may include telephone-event. Payload types and extension
    ids are the same in both directions, except with a peer whose answer uses other numbers than our
    offer. A remote offer changes what we receive at once, but changes what we send only when it has
    been answered.
    """

    transceiver: TransceiverState
    mid: str
    kind: Kind
    sending: bool
    receiving: bool
    send_formats: tuple[Format, ...]
    receive_formats: tuple[Format, ...]
    send_fec_type: int | None = None  # the payload types of FlexFEC
    receive_fec_types: tuple[int, ...] = ()
    send_red_type: int | None = None  # and those of the RED that the engine puts round Opus
    receive_red_types: tuple[int, ...] = ()
    red_first: bool = False  # The peer lists RED before Opus, so it wants it even without loss.
    extensions: Mapping[str, int] = attrs.field(factory=dict, hash=False)  # by URI
    two_byte_extensions: bool = False  # extmap-allow-mixed: either form may be sent
    remote_sources: tuple[RemoteSource, ...] = ()  # with simulcast, only those that have a rid
    rids: tuple[str, ...] = ()
    # Our own layers that the peer takes, or none without simulcast, and those that it has paused.
    send_rids: tuple[str, ...] = ()
    paused_rids: frozenset[str] = frozenset()
    remote_track_id: str = ""
    remote_stream_ids: tuple[str, ...] = ()
    reduced_size_rtcp: bool = False
    # The peer's b=TIAS or b=AS in bits per second: for this section, and for all media together.
    max_bitrate: int | None = None
    session_max_bitrate: int | None = None
    # The peer's a=ptime and a=maxptime, in seconds.
    packet_times: tuple[float | None, float | None] = (None, None)


@attrs.frozen(kw_only=True)
class RemoteIce:
    """The peer's side of one ICE generation. Trickling appends to ``candidates``."""

    credentials: IceCredentials
    lite: bool = False
    candidates: tuple[Candidate, ...] = ()
    complete: bool = False


@attrs.frozen(kw_only=True)
class DtlsPlan:
    """Our DTLS role, and the peer's fingerprints in the form ``"sha-256 AB:CD:..."``."""

    role: DtlsRole
    remote_fingerprints: tuple[str, ...]


@attrs.frozen(kw_only=True)
class SctpPlan:
    """The SCTP ports, and the largest message that we may send."""

    local_port: int
    remote_port: int
    max_message_size: int

    @property
    def ports(self) -> tuple[int, int]:
        return self.local_port, self.remote_port


@attrs.frozen(kw_only=True)
class Plan:
    """Everything that the descriptions applied so far require of ICE, DTLS, SCTP and media.

    Attributes:
        local_ice: The credentials in the applied local description. New ones mean an ICE
            restart, and a return to the previous ones means a rollback.
        ice_role: Our role in an ICE generation that begins now.
        remote_ice: Present once an answer or a provisional answer pairs it with ``local_ice``.
        remote_origin: The user name in the ``o=`` line of the remote description in force.
        session: A number that grows when a new DTLS association is due, and never decreases.
        dtls: Present once an answer has settled this session's DTLS role and fingerprints.
        sctp: Present from the same moment, if that answer has a data section.
        data_rejected: The final answer for this session rejected the data section.
        all_rejected: Signaling is stable, and the last answer left no section to connect.
        media: The audio and video sections that are not rejected or stopped, in order.
    """

    local_ice: IceCredentials | None = None
    ice_role: IceRole = "controlling"
    remote_ice: RemoteIce | None = None
    remote_origin: str = "-"
    session: int = 0
    dtls: DtlsPlan | None = None
    sctp: SctpPlan | None = None
    data_rejected: bool = False
    all_rejected: bool = False
    media: tuple[MediaPlan, ...] = ()
