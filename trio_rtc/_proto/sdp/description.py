"""A description as values. A section includes what it inherits from session level.

Fields marked "written only" are ignored by the parser, and those marked "read only" by the writer.
"""

from typing import Literal, TypeAlias

import attrs

from ..._model.candidate import Candidate
from ..._model.media import Feedback
from ..._model.plan import Format, RemoteSource
from ..._model.signalling import IceCredentials
from ..._model.states import Direction

Setup: TypeAlias = Literal["actpass", "active", "passive"]

DATA_FORMAT = "webrtc-datachannel"  # RFC 8841
DISCARD_PORT = 9  # The port of a section that has no default candidate (RFC 8840 4.1.1).
ICE_OPTIONS = ("trickle", "ice2")  # RFC 8840 4.1.1, RFC 8445 10

RTCP_FEEDBACK: dict[Feedback, str] = {
    "nack": "nack",
    "pli": "nack pli",
    "fir": "ccm fir",
    "remb": "goog-remb",
    "twcc": "transport-cc",
}


@attrs.frozen(kw_only=True)
class Transport:
    """The ICE (RFC 8839) and DTLS (RFC 8842) attributes of a section."""

    credentials: IceCredentials | None = None
    fingerprints: tuple[str, ...] = ()
    setup: Setup | None = None
    tls_id: str | None = None


@attrs.frozen
class Extension:
    """An ``a=extmap`` line (RFC 8285 8)."""

    id: int
    uri: str
    direction: Direction = "sendrecv"


@attrs.frozen(kw_only=True)
class Section:
    """An ``m=`` line and its attributes.

    ``format_names`` is the line's own list. ``formats`` has those of them that name an RTP codec,
    with RTX folded into the codec that it repairs.
    """

    media: str
    protocol: str
    format_names: tuple[str, ...]
    port: int = DISCARD_PORT
    address: str = attrs.field(default="0.0.0.0", eq=False)  # written only
    line: int = attrs.field(default=0, eq=False)  # read only
    mid: str = ""
    bundle_only: bool = False
    transport: Transport = Transport()
    candidates: tuple[Candidate, ...] = ()
    end_of_candidates: bool = False
    # RTP
    direction: Direction = "sendrecv"
    formats: tuple[Format, ...] = ()
    extensions: tuple[Extension, ...] = ()
    mixed_extensions: bool = False
    rtcp_mux: bool = False
    rtcp_mux_only: bool = attrs.field(default=False, eq=False)  # written only
    reduced_size_rtcp: bool = False
    track_id: str | None = None
    stream_ids: tuple[str, ...] = ()
    sources: tuple[RemoteSource, ...] = ()
    max_bitrate: int | None = None  # read only
    session_max_bitrate: int | None = None  # read only
    packet_times: tuple[float | None, float | None] = (None, None)  # a=ptime and a=maxptime
    cname: str = attrs.field(default="-", eq=False)  # written only
    send_rids: tuple[str, ...] = ()
    receive_rids: tuple[str, ...] = ()
    paused_rids: frozenset[str] = frozenset()  # those of either direction that have a "~"
    # SCTP
    sctp_port: int | None = None
    sctpmap: bool = False  # the syntax of the drafts before RFC 8841
    max_message_size: int | None = None

    @property
    def rejected(self) -> bool:
        return self.port == 0 and not self.bundle_only


@attrs.frozen(kw_only=True)
class Sdp:
    """A whole description. ``bundle`` is the first BUNDLE group, with its tag first."""

    sections: tuple[Section, ...]
    bundle: tuple[str, ...] = ()
    ice_lite: bool = False
    origin: str = attrs.field(default="-", eq=False)  # the user name of the o= line; read only
    ice_options: tuple[str, ...] = ()  # those of `ICE_OPTIONS`, at any level
    session_id: int = attrs.field(default=0, eq=False)  # written only
    version: int = attrs.field(default=0, eq=False)  # written only
