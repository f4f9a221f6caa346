"""State names, which are W3C WebRTC's, and the ways in which things end."""

from typing import Literal, TypeAlias

import attrs

Kind: TypeAlias = Literal["audio", "video"]
"""What a track carries."""
Direction: TypeAlias = Literal["sendrecv", "sendonly", "recvonly", "inactive"]
"""Which ways a transceiver's media flows, seen from our side."""
# The names are from W3C WebRTC Priority Control, and the weights from RFC 8835 4.1.
Priority: TypeAlias = Literal["very-low", "low", "medium", "high"]
"""How a channel or a sender shares the path. Each has twice the weight of the one before."""
PRIORITY_WEIGHTS: dict[Priority, int] = {"very-low": 1, "low": 2, "medium": 4, "high": 8}
IceRole: TypeAlias = Literal["controlling", "controlled"]
"""Which side chooses the path that both use: the controlling one."""
DtlsRole: TypeAlias = Literal["client", "server"]
GatheringState: TypeAlias = Literal["new", "gathering", "complete"]
"""How far the search for our own candidates has come."""
IceState: TypeAlias = Literal[
    "new", "checking", "connected", "completed", "disconnected", "failed", "closed"
]
"""Whether ICE has a path to the peer. ``"disconnected"`` often mends by itself."""
DtlsState: TypeAlias = Literal["new", "connecting", "connected", "failed", "closed"]
"""How far the handshake that sets up encryption has come, or how the session ended."""
ConnectionState: TypeAlias = Literal[
    "new", "connecting", "connected", "disconnected", "failed", "closed"
]
"""ICE and DTLS taken together. For the peer's close, use `PeerConnection.wait_ended`."""
SignalingState: TypeAlias = Literal[
    "stable",
    "have-local-offer",
    "have-remote-offer",
    "have-local-pranswer",
    "have-remote-pranswer",
    "closed",
]
"""Whose offer is waiting for its final answer. In ``"stable"`` there is none."""
DataChannelState: TypeAlias = Literal["connecting", "open", "closing", "closed"]
"""Where a data channel is in its life."""
EndingKind: TypeAlias = Literal["closed", "peer-closed", "failed"]
FailureCode: TypeAlias = Literal["no-path", "path-lost", "ice-refused", "dtls", "sctp"]
"""Why a connection failed, as one word that never changes."""


@attrs.frozen
class Ending:
    """Who ended a session, a channel or a track, and why, in words a user can act on."""

    kind: EndingKind
    reason: str
    code: FailureCode | None = attrs.field(default=None, eq=False)  # of a failed session


CONNECTION_CLOSED = Ending("closed", "the connection is closed")


@attrs.frozen(kw_only=True)
class PeerState:
    """A connection's states at one moment.

    Attributes:
        connection_state: ICE and DTLS taken together.
        signaling_state: Whether an offer is waiting for its answer.
        gathering_state: How far the search for our own candidates has come.
        ice_state: Whether there is a path to the peer.
        dtls_state: Whether the encryption is set up. It is ``"closed"`` once the peer has closed.
        ice_generation: Goes up with each ICE restart.
        session: Counts the DTLS associations started, so it goes up with each new peer.
    """

    connection_state: ConnectionState
    signaling_state: SignalingState
    gathering_state: GatheringState
    ice_state: IceState
    dtls_state: DtlsState
    ice_generation: int
    session: int


@attrs.frozen(kw_only=True)
class IceAgentState:
    """An ICE agent's states at one moment.

    Attributes:
        ice_state: Whether there is a path to the peer.
        gathering_state: How far the search for our own candidates has come.
        generation: Counts the agent's restarts.
    """

    ice_state: IceState
    gathering_state: GatheringState
    generation: int
