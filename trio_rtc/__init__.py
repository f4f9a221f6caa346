"""WebRTC for Trio. Start with `open_peer_connection`."""

import logging

from ._api.data_channel import DataChannel
from ._api.ice_agent import IceAgent, open_ice_agent
from ._api.mux import open_udp_mux
from ._api.negotiation import negotiate
from ._api.opening import open_peer_connection
from ._api.peer_connection import PeerConnection
from ._api.remote_track import RemoteTrack
from ._api.sender import RtpSender
from ._api.trace import Trace
from ._api.transceiver import RtpTransceiver
from ._model.certificate import Certificate
from ._model.codecs import DEFAULT_CODECS
from ._model.errors import InvalidStateError, MessageTooLargeError, NegotiationError, RtcError
from ._model.ice_server import IceServer
from ._model.limits import Limits
from ._model.media import Codec, EncodedFrame, Feedback, RtpPacket
from ._model.media_events import (
    DtmfEvent,
    Goodbye,
    KeyframeRequest,
    Nack,
    ReceiverReport,
    Remb,
    RtcpMessage,
    SenderReport,
    TrackState,
)
from ._model.signalling import IceCandidate, IceCredentials, SessionDescription
from ._model.states import (
    ConnectionState,
    DataChannelState,
    Direction,
    DtlsState,
    FailureCode,
    GatheringState,
    IceAgentState,
    IceRole,
    IceState,
    Kind,
    PeerState,
    Priority,
    SignalingState,
)
from ._model.stats import (
    CandidatePairStats,
    CandidateStats,
    DataChannelStats,
    DtlsStats,
    IceStats,
    PeerStats,
    ProcessStats,
    RtpStreamStats,
    SctpStats,
)
from ._runtime.errors import ClosedError, ConnectionFailedError, PeerClosedError
from ._runtime.ice import IceOptions
from ._runtime.net import Network, UdpMux
from ._runtime.totals import get_process_stats
from ._util import publish as _publish

__all__ = [
    "DEFAULT_CODECS",
    "CandidatePairStats",
    "CandidateStats",
    "Certificate",
    "ClosedError",
    "Codec",
    "ConnectionFailedError",
    "ConnectionState",
    "DataChannel",
    "DataChannelState",
    "DataChannelStats",
    "Direction",
    "DtlsState",
    "DtlsStats",
    "DtmfEvent",
    "EncodedFrame",
    "FailureCode",
    "Feedback",
    "GatheringState",
    "Goodbye",
    "IceAgent",
    "IceAgentState",
    "IceCandidate",
    "IceCredentials",
    "IceOptions",
    "IceRole",
    "IceServer",
    "IceState",
    "IceStats",
    "InvalidStateError",
    "KeyframeRequest",
    "Kind",
    "Limits",
    "MessageTooLargeError",
    "Nack",
    "NegotiationError",
    "Network",
    "PeerClosedError",
    "PeerConnection",
    "PeerState",
    "PeerStats",
    "Priority",
    "ProcessStats",
    "ReceiverReport",
    "Remb",
    "RemoteTrack",
    "RtcError",
    "RtcpMessage",
    "RtpPacket",
    "RtpSender",
    "RtpStreamStats",
    "RtpTransceiver",
    "SctpStats",
    "SenderReport",
    "SessionDescription",
    "SignalingState",
    "Trace",
    "TrackState",
    "UdpMux",
    "get_process_stats",
    "negotiate",
    "open_ice_agent",
    "open_peer_connection",
    "open_udp_mux",
]

_publish(globals())

# Quiet unless the application configures logging.
logging.getLogger(__name__).addHandler(logging.NullHandler())
del logging
