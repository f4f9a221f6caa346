"""State names, which are W3C WebRTC's, and the ways in which things end."""

from typing import Literal, TypeAlias

import attrs

Kind: TypeAlias = Literal["audio", "video"]
Direction: TypeAlias = Literal["sendrecv", "sendonly", "recvonly", "inactive"]
# W3C WebRTC Priority Control. Each has twice the weight of the one before (RFC 8835 4.1).
Priority: TypeAlias = Literal["very-low", "low", "medium", "high"]
PRIORITY_WEIGHTS: dict[Priority, int] = {"very-low": 1, "low": 2, "medium": 4, "high": 8}
IceRole: TypeAlias = Literal["controlling", "controlled"]
DtlsRole: TypeAlias = Literal["client", "server"]
GatheringState: TypeAlias = Literal["new", "gathering", "complete"]
IceState: TypeAlias = Literal[
    "new", "checking", "connected", "completed", "disconnected", "failed", "closed"
]
DtlsState: TypeAlias = Literal["new", "connecting", "connected", "failed", "closed"]
ConnectionState: TypeAlias = Literal[
    "new", "connecting", "connected", "disconnected", "failed", "closed"
]
SignalingState: TypeAlias = Literal[
    "stable",
    "have-local-offer",
    "have-remote-offer",
    "have-local-pranswer",
    "have-remote-pranswer",
    "closed",
]
DataChannelState: TypeAlias = Literal["connecting", "open", "closing", "closed"]
EndingKind: TypeAlias = Literal["closed", "peer-closed", "failed"]
FailureCode: TypeAlias = Literal["no-path", "path-lost", "ice-refused", "dtls", "sctp"]


@attrs.frozen
class Ending:
    """Who ended a session, a channel or a track, and why, in words a user can act on."""

    kind: EndingKind
    reason: str
    code: FailureCode | None = attrs.field(default=None, eq=False)  # of a failed session


CONNECTION_CLOSED = Ending("closed", "the connection is closed")


@attrs.frozen(kw_only=True)
class PeerState:
    """A connection's states at one moment. ``session`` counts the DTLS associations started."""

    connection_state: ConnectionState
    signaling_state: SignalingState
    gathering_state: GatheringState
    ice_state: IceState
    dtls_state: DtlsState
    ice_generation: int
    session: int


@attrs.frozen(kw_only=True)
class IceAgentState:
    """An ICE agent's states at one moment. ``generation`` counts its restarts."""

    ice_state: IceState
    gathering_state: GatheringState
    generation: int
