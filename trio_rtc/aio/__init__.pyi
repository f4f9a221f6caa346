# Written by `python -m tests.aio.stubs`. Do not edit it.
"""trio_rtc for asyncio programs: the same names, arguments, values and errors.

Start with `open_peer_connection`. Trio runs behind it, on the thread of the running loop.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Literal, Self, final

from trio_rtc import (
    DEFAULT_CODECS,
    CandidatePairStats,
    CandidateStats,
    Certificate,
    ClosedError,
    Codec,
    ConnectionFailedError,
    ConnectionState,
    DataChannelState,
    DataChannelStats,
    Direction,
    DtlsState,
    DtlsStats,
    DtmfEvent,
    EncodedFrame,
    FailureCode,
    Feedback,
    GatheringState,
    Goodbye,
    IceAgentState,
    IceCandidate,
    IceCredentials,
    IceOptions,
    IceRole,
    IceServer,
    IceState,
    IceStats,
    InvalidStateError,
    KeyframeRequest,
    Kind,
    Limits,
    MessageTooLargeError,
    Nack,
    NegotiationError,
    Network,
    PeerClosedError,
    PeerState,
    PeerStats,
    Priority,
    ProcessStats,
    ReceiverReport,
    Remb,
    RtcError,
    RtcpMessage,
    RtpPacket,
    RtpStreamStats,
    SctpStats,
    SenderReport,
    SessionDescription,
    SignalingState,
    Trace,
    TrackState,
    UdpMux,
    get_process_stats,
)
from trio_rtc.aio import media as media
from trio_rtc.aio import sfu as sfu
from trio_rtc.aio import testing as testing
from trio_rtc.aio import whip as whip
from trio_rtc.aio._types import Opened, ReceiveChannel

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

@final
class DataChannel:
    """Messages to and from the peer. Text arrives as ``str`` and the rest as ``bytes``.

    Get one from `PeerConnection.create_data_channel` or `PeerConnection.accept_data_channel`.
    It is a `trio.abc.Channel`, so it works with ``async for`` and ``async with``.
    """

    async def aclose(self) -> None:
        """`close`, then wait until the peer has done so too.

        It gives up after ``Limits.linger_time`` without progress, and never raises for network
        reasons.
        """

    @property
    def buffered_amount(self) -> int:
        """Bytes that are queued and have not yet been sent for the first time."""

    def close(self) -> None:
        """Stop sending and receiving. Queued messages still go out; unread ones are discarded."""

    @property
    def closed_cleanly(self) -> bool:
        """Whether the peer reset the channel or shut SCTP down, so that nothing is missing.

        False if we closed it first, or discarded unread messages by closing it.
        """

    @property
    def id(self) -> int | None:
        """The SCTP stream. None until an answer has settled the DTLS roles."""

    @property
    def label(self) -> str:
        """The name that its creator gave it. Labels need not be unique."""

    @property
    def max_message_size(self) -> int | None:
        """The largest message that we may send. None until it has been negotiated."""

    @property
    def max_packet_lifetime(self) -> float | None:
        """For how many seconds a message is worth sending, if that is limited."""

    @property
    def max_retransmits(self) -> int | None:
        """How often a lost message is sent again before it is given up, if that is limited."""

    @property
    def ordered(self) -> bool:
        """Whether messages arrive in the order in which they were sent."""

    @property
    def priority(self) -> Priority:
        """Its standing among the connection's channels, as chosen by the side that made it."""

    @property
    def protocol(self) -> str:
        """The subprotocol that its creator named, or ``""``."""

    async def receive(self) -> str | bytes:
        """Wait for the next message. A cancelled call has consumed nothing.

        Raises:
            trio.EndOfChannel: The peer closed the channel or the connection, and every message
                that arrived has been read. `closed_cleanly` says whether that was all it sent.
            ClosedError: We closed the channel or the connection.
            ConnectionFailedError: The session failed, or ended with messages missing.
        """

    def receive_nowait(self) -> str | bytes:
        """Like `receive`, but raises `trio.WouldBlock` where that would wait."""

    async def send(self, value: str | bytes | bytearray | memoryview) -> None:
        """Queue a message, waiting for the channel to open and for room in its buffer.

        A cancelled call has queued nothing. Use `wait_flushed` to learn that it arrived.

        Raises:
            MessageTooLargeError: It is longer than `max_message_size`.
            ClosedError: We closed the channel or the connection.
            PeerClosedError: The peer did.
            ConnectionFailedError: The session failed.
        """

    def send_nowait(self, value: str | bytes | bytearray | memoryview) -> None:
        """Like `send`, but raises `trio.WouldBlock` where that would wait."""

    @property
    def state(self) -> DataChannelState:
        """``"connecting"``, ``"open"``, ``"closing"`` or ``"closed"``."""

    async def wait_flushed(self) -> None:
        """Wait until the peer has acknowledged all earlier messages, or they have expired.

        It works after `close` too, while the queue drains. If it raises `PeerClosedError` or
        `ConnectionFailedError`, some messages may not have arrived.
        """

    async def wait_open(self) -> None:
        """Wait until messages can be sent. Raises as `send` does if they no longer can."""

    async def __aenter__(self) -> Self: ...
    async def __aexit__(self, *details: object) -> None: ...
    def __aiter__(self) -> Self: ...
    async def __anext__(self) -> str | bytes: ...

@final
class IceAgent:
    """One side of an ICE connection, from `open_ice_agent`.

    Datagrams may be lost, repeated or reordered, and are not encrypted. Once the agent is closed,
    its getters still work and every other call but `close` and `aclose` raises `ClosedError`.
    """

    async def aclose(self) -> None:
        """See any TURN allocations released, for 5 s at most, and then `close`."""

    def add_remote_candidate(self, candidate: IceCandidate | None, /) -> None:
        """Add one of the peer's candidates. None, or an empty one, says that there are no more.

        One that comes before its credentials is held for them.

        Raises:
            NegotiationError: The candidate is malformed.
        """

    def close(self) -> None:
        """Close at once and for good. Statistics keep their final values."""

    @property
    def failure_reason(self) -> str | None:
        """Why ICE has failed and what to try, or None if it has not."""

    @property
    def gathering_state(self) -> GatheringState:
        """Whether more local candidates may come in this generation."""

    def get_stats(self) -> IceStats:
        """A snapshot of the counters, candidates and pairs. After `close` it no longer changes."""

    @property
    def ice_state(self) -> IceState:
        """The state of the path, by W3C's names."""

    def local_candidates(self, *, follow: bool = False) -> AsyncIterator[IceCandidate]:
        """This generation's candidates from its first, ending with the ``""`` marker.

        It waits for `start_gathering`. With ``follow`` it runs on through every restart, until the
        agent is closed.
        """

    @property
    def local_credentials(self) -> IceCredentials:
        """What the peer must be given. `restart` changes them."""

    async def receive(self) -> bytes:
        """The next datagram from the peer.

        Raises:
            ConnectionFailedError: ICE has been failed for 30 s, and has not been restarted.
        """

    def restart(self, *, ice_servers: Sequence[IceServer] | None = None) -> None:
        """Gather again under new `local_credentials`, with ``ice_servers`` if they are given.

        The two sides then exchange credentials and candidates as at first. Meanwhile the old path
        carries data, if it still can.
        """

    @property
    def role(self) -> IceRole:
        """Our role now, which a conflict with the peer may have changed."""

    async def send(self, value: bytes) -> None:
        """Send one datagram, waiting until there is a path for it.

        Raises:
            MessageTooLargeError: It is over 1400 bytes.
            ValueError: It is empty, or the peer would take it for a STUN message.
            ConnectionFailedError: ICE has been failed for 30 s, and has not been restarted.
        """

    def set_remote_credentials(self, credentials: IceCredentials, /) -> None:
        """Start checking, and gathering too if that has not begun.

        Raises:
            NegotiationError: The credentials are malformed.
        """

    def start_gathering(self) -> None:
        """Open the sockets and ask the servers. Calling it again does nothing.

        Raises:
            OSError: No socket could be opened, as when ``port_range`` is used up.
        """

    async def wait_connected(self) -> None:
        """Wait for a working path; after `restart`, for a new one.

        Raises:
            ConnectionFailedError: ICE has failed, for the reason in the message.
        """

    def watch_state(self) -> AsyncIterator[IceAgentState]:
        """The current state, then the latest after each change. It ends after ``"closed"``."""

    async def __aenter__(self) -> Self: ...
    async def __aexit__(self, *details: object) -> None: ...
    def __aiter__(self) -> Self: ...
    async def __anext__(self) -> bytes: ...

@final
class PeerConnection:
    """A connection to one peer at a time. Make it with `open_peer_connection`.

    Negotiation calls are synchronous, and one that raises has changed nothing. Once the connection
    is closed its getters still work, and the other calls raise `ClosedError`.
    """

    async def accept_data_channel(self) -> DataChannel:
        """The next channel that the peer opened, with any messages that have already come."""

    async def accept_track(self) -> RemoteTrack:
        """The next track that the peer's description says it will send."""

    async def aclose(self) -> None:
        """Deliver what is queued, then `close`. Gives up after ``linger_time`` of no progress.

        If it gives up, it logs a warning, and `undelivered_messages` says how much was left.
        """

    def add_ice_candidate(self, candidate: IceCandidate | None, /) -> None:
        """Add a trickled candidate, or None for the end of them. Early ones are held."""

    def add_track(self, kind: Kind, *, stream_ids: Sequence[str] = ()) -> RtpSender:
        """A sender, on a free transceiver (also one made by the remote offer) or a new one.

        If ``stream_ids`` is left out, the track is in a stream that all such tracks of this
        connection share, so that a browser plays them in sync. An empty one means no stream.
        """

    def add_transceiver(
        self,
        kind: Kind,
        *,
        direction: Direction = "sendrecv",
        stream_ids: Sequence[str] = (),
        rids: Sequence[str] = (),
    ) -> RtpTransceiver:
        """Add an audio or video section to the next offer. ``stream_ids`` is as in `add_track`.

        With ``rids``, video is sent as simulcast. They name its layers from the smallest to the
        largest, each in 1 to 16 letters and digits.
        """

    def close(self) -> None:
        """End the connection now and for good, and tell the peer. Queued messages are lost."""

    @property
    def connection_state(self) -> ConnectionState:
        """ICE and DTLS together. A peer's close leaves it ``"connected"``: see `wait_ended`."""

    def create_answer(self) -> SessionDescription:
        """The answer to the remote offer. It changes nothing."""

    def create_data_channel(
        self,
        label: str,
        *,
        ordered: bool = True,
        max_retransmits: int | None = None,
        max_packet_lifetime: float | None = None,
        protocol: str = "",
        negotiated_id: int | None = None,
        priority: Priority = "low",
    ) -> DataChannel:
        """Make a channel, which opens once the connection is up. The first needs an offer.

        It is reliable unless one of ``max_retransmits`` and ``max_packet_lifetime`` (seconds) is
        given. With ``negotiated_id`` it is not announced: the peer makes one with the same id.
        Each step up in ``priority`` doubles its share when channels compete, in both directions.
        """

    def create_offer(self) -> SessionDescription:
        """The offer that `set_local_description` would make now. It changes nothing."""

    @property
    def current_local_description(self) -> SessionDescription | None:
        """Our side of the last completed offer and answer."""

    @property
    def current_remote_description(self) -> SessionDescription | None:
        """The peer's side of the last completed offer and answer."""

    @property
    def dtls_state(self) -> DtlsState:
        """The state of the latest session that was negotiated."""

    @property
    def estimated_bitrate(self) -> int | None:
        """The bits per second that the path allows us, for media and data together, with headers.

        It is None until the peer has reported on some media or a data channel has had data
        waiting for a while, and after the session has ended.
        """

    @property
    def failure_code(self) -> FailureCode | None:
        """The kind of `failure_reason`, as a stable word for programs and metrics."""

    @property
    def failure_reason(self) -> str | None:
        """Why the session or ICE failed, and what to try."""

    @property
    def gathering_state(self) -> GatheringState:
        """Whether more local candidates may come."""

    def get_stats(self) -> PeerStats:
        """A snapshot of the counters. After `close` they keep their final values."""

    def get_trace(self) -> Trace:
        """The connection's history so far, for ``trio-rtc report``. It still works after close."""

    @property
    def ice_state(self) -> IceState:
        """Whether there is a working path to the peer."""

    def local_candidates(self, *, follow: bool = False) -> AsyncIterator[IceCandidate]:
        """This generation's candidates from its first, ending with the ``""`` marker.

        With ``follow`` it runs on through every restart, until the connection is closed.
        """

    @property
    def local_description(self) -> SessionDescription | None:
        """The pending local description, or else the current one, with the candidates so far."""

    @property
    def name(self) -> str:
        """What the log and the trace call it. Log records have it as ``connection``."""

    @property
    def pending_local_description(self) -> SessionDescription | None:
        """Our side of the offer and answer in progress."""

    @property
    def pending_remote_description(self) -> SessionDescription | None:
        """The peer's side of the offer and answer in progress."""

    @property
    def remote_description(self) -> SessionDescription | None:
        """The pending remote description, or else the current one."""

    def restart_ice(
        self, *, new_peer: bool = False, ice_servers: Sequence[IceServer] | None = None
    ) -> None:
        """Make the next offer look for a new path, with ``ice_servers`` if they are given.

        A live session carries on over the new path. After a session has ended, the offer may go to
        a different peer; ``new_peer=True`` first ends a live one, with close_notify.
        """

    def set_local_description(
        self, description: SessionDescription | None = None, /
    ) -> SessionDescription:
        """Apply ``description``, or else the offer or answer that is due, and start gathering.

        Returns the description to send to the peer. Further candidates come from
        `local_candidates`, or inside the description from `wait_gathering_complete`.
        """

    def set_remote_description(self, description: SessionDescription, /) -> None:
        """Apply the peer's description. An offer that meets our own offer rolls ours back.

        Raises `NegotiationError` if it is unusable, and `InvalidStateError` if it is not due.
        """

    @property
    def signaling_state(self) -> SignalingState:
        """Where offer and answer stand."""

    @property
    def transceivers(self) -> tuple[RtpTransceiver, ...]:
        """The audio and video transceivers, in the order in which they were made."""

    @property
    def undelivered_messages(self) -> int:
        """How many messages the peer had not acknowledged when their channels ended.

        After a close, 0 means that all that was sent on reliable channels has arrived.
        """

    async def wait_connected(self) -> None:
        """Return when ICE and DTLS are both up; after `restart_ice`, on the new path."""

    async def wait_ended(self) -> Literal["closed", "peer-closed", "failed"]:
        """Wait for the session to end, and say how it did."""

    async def wait_gathering_complete(self) -> SessionDescription:
        """The local description with all its candidates, for signalling that doesn't trickle."""

    async def wait_negotiation_needed(self) -> None:
        """Return when signaling is stable and an offer is needed."""

    def watch_state(self) -> AsyncIterator[PeerState]:
        """The current state, then the latest after each change. It ends after ``"closed"``."""

    async def __aenter__(self) -> Self: ...
    async def __aexit__(self, *details: object) -> None: ...

@final
class RemoteTrack:
    """Audio or video from the peer, for one session.

    Read either `packets` or `frames`: the first read chooses, and the other channel then raises
    `InvalidStateError`. Packets are held from the start, so a prompt reader gets the first
    keyframe. Beyond ``Limits.track_buffer_packets`` and one large frame, the oldest are dropped.

    Tasks that read the same channel share its media between them. See `clone`.
    """

    def clone(self) -> RemoteTrack:
        """Another reader of the same media, with its own queue, latency and way of reading.

        It starts with what this track still holds. If that leaves it in the middle of video, a
        keyframe is asked for. A reader that falls behind, or closes its channel, affects no other.
        """

    @property
    def dtmf(self) -> ReceiveChannel[DtmfEvent]:
        """The keys that the peer pressed. Read it beside the media; it holds the last 64."""

    @property
    def ended(self) -> bool:
        """Whether its transceiver was stopped or its session is over. Media may be left to read."""

    @property
    def frames(self) -> ReceiveChannel[EncodedFrame]:
        """Whole frames, in order within each simulcast layer. See `set_latency`."""

    @property
    def id(self) -> str:
        """The peer's name for this track."""

    @property
    def kind(self) -> Kind:
        """``"audio"`` or ``"video"``."""

    @property
    def latency(self) -> float:
        """How long `frames` waits for a missing packet: 0.2 seconds unless it has been set."""

    @property
    def muted(self) -> bool:
        """True until media arrives, and after a BYE, a change of direction or 5 s of silence."""

    @property
    def packets(self) -> ReceiveChannel[RtpPacket]:
        """Packets in the order of arrival, with retransmissions unwrapped and no duplicates.

        A packet that held only padding has an empty payload. Forward it too, or the receiver will
        take its sequence number for a loss.
        """

    def request_keyframe(self, *, rid: str | None = None) -> None:
        """Ask for a keyframe of one simulcast layer, or of all.

        A layer is asked at most twice a second, and calls in between become one later request.
        On audio, or a track that has ended, it does nothing.
        """

    @property
    def rids(self) -> tuple[str, ...]:
        """The names of its simulcast layers, or nothing without simulcast."""

    def set_latency(self, seconds: float, /) -> None:
        """Set how long `frames` waits for a missing packet. Nothing waits while none is missing.

        Until this is called, video waits longer than `latency` for a packet that is still being
        asked for: about 2 seconds at most. Once set, it also limits the delay that an audio
        decoder aims for.
        """

    def set_max_bitrate(self, bitrate: int | None, /) -> None:
        """Ask the peer to keep this track under so many bits per second. None lifts the limit.

        The request is a REMB, repeated each second. It does nothing if the peer negotiated no REMB
        for the track, as is usual for audio, or if the track has ended.

        A browser has one limit for all that it sends, audio included. It is asked for the sum of
        the tracks' limits, and for none while it sends a video track that has no limit.
        """

    @property
    def stream_ids(self) -> tuple[str, ...]:
        """The peer's streams that it belongs to. Tracks of one stream are meant to play in sync."""

    @property
    def transceiver(self) -> RtpTransceiver:
        """The transceiver that receives it."""

    def wall_clock_time(self, timestamp: int, /, *, rid: str | None = None) -> float | None:
        """When a packet's or frame's ``timestamp`` was, in seconds since 1970 on the peer's clock.

        Compare the results for two tracks to put them in sync. It is None until the layer's first
        sender report, and right for timestamps within hours of the latest.
        """

    def watch_state(self) -> AsyncIterator[TrackState]:
        """The current state, then the latest after each change. It ends after ``ended``."""

@final
class RtpSender:
    """Sends one stream of audio or video, and carries on when another peer takes over.

    Sending never blocks, so one slow viewer can't hold up a forwarding loop. What can't go (before
    `wait_ready`, with no path, in a codec that wasn't negotiated) is dropped, and counted in the
    stream's ``packets_dropped``. Once the transceiver is stopped, calls raise `ClosedError`.

    If its transceiver was given ``rids``, it sends a stream for each, and a packet or frame goes to
    the layer that its ``rid`` names. One without a rid goes to the first of `rids`. An unknown rid
    raises `ValueError`, unless the media came from a peer, when it is dropped and counted.
    """

    @property
    def codec(self) -> Codec | None:
        """The codec for media that names none: the first negotiated, or that of `set_codec`."""

    @property
    def codecs(self) -> tuple[Codec, ...]:
        """The codecs that the peer accepts, most preferred first."""

    @property
    def estimated_bitrate(self) -> int | None:
        """The bits per second of payload that this sender may make now.

        It is the sender's share of `PeerConnection.estimated_bitrate`, less headers and repairs,
        and is None until the peer's first report. It is advice for an encoder or a choice of layer,
        and nothing is dropped to keep to it, except simulcast layers that don't fit in it together.
        """

    @property
    def rids(self) -> tuple[str, ...]:
        """The simulcast layers that the peer takes and has not paused, in our order.

        It is empty until sending has been negotiated. A peer that declines simulcast takes the
        first layer.
        """

    def send_dtmf(self, tones: str, /, *, duration: float = 0.1, gap: float = 0.07) -> None:
        """Queue key presses, from ``0123456789*#ABCD``. A comma is a pause of two seconds.

        Raises `InvalidStateError` on video, or if the peer takes no telephone events at the clock
        rate of `codec`.
        """

    def send_frame(self, frame: EncodedFrame, /) -> None:
        """Cut a frame into packets and send them. The caller sets the pace of the frames.

        A frame that is malformed for its codec is dropped and counted.
        """

    def send_rtp(self, packet: RtpPacket, /) -> None:
        """Send a packet, such as one from any connection's `RemoteTrack.packets`.

        Sequence numbers and timestamps are shifted so that the stream stays continuous when the
        packet's ``ssrc`` or ``rid`` changes. A sequence number that its source has already used is
        dropped.
        """

    def set_bitrate_range(
        self, minimum: int = 0, maximum: int | None = None, *, priority: Priority = "low"
    ) -> None:
        """Set this sender's claim on the connection's bitrate, in bits per second of payload.

        Senders get their ``minimum`` first, as far as the path allows, and share the rest by
        ``priority``: each step doubles the weight. What one can't use goes to the others. The path
        is probed while some sender's ``maximum`` is above its share. The result is
        `estimated_bitrate`, and it is for the source to keep to that.
        """

    def set_codec(self, codec: Codec, /) -> None:
        """Make another of `codecs` the one for media that names none. It needs no negotiation."""

    @property
    def transceiver(self) -> RtpTransceiver:
        """The transceiver that it belongs to."""

    async def wait_keyframe_request(self, *, rid: str | None = None) -> None:
        """Wait until the peer needs a keyframe. A request is remembered until this returns.

        Besides PLI and FIR, a new peer is a request, and so is being able to send again after video
        was dropped. With a ``rid`` it takes the requests of that simulcast layer, and without one
        those of all layers.
        """

    async def wait_ready(self) -> None:
        """Wait until sending is negotiated, with keys and a path, in this session or the next."""

@final
class RtpTransceiver:
    """A sender and, once the peer sends, a remote track, which share one section of the SDP."""

    @property
    def current_direction(self) -> Direction | Literal["stopped"] | None:
        """The direction that was last negotiated, from our side."""

    @property
    def direction(self) -> Direction | Literal["stopped"]:
        """The direction that we want."""

    @property
    def kind(self) -> Kind:
        """``"audio"`` or ``"video"``."""

    @property
    def mid(self) -> str | None:
        """The name of its section, once a description has given it one."""

    @property
    def remote_track(self) -> RemoteTrack | None:
        """What this session's peer sends here: the same object that ``accept_track`` gives."""

    @property
    def rtcp(self) -> ReceiveChannel[RtcpMessage]:
        """The peer's RTCP about this section, in both directions. It holds the last 64 messages.

        Reading is optional: the library has already acted on each. Like the sender, the channel
        carries on to a new peer, and raises `ClosedError` once the transceiver is stopped.
        """

    @property
    def sender(self) -> RtpSender:
        """Its sender, which stays the same for life."""

    def set_codec_preferences(self, codecs: Sequence[Codec], /) -> None:
        """Choose and order the codecs of the next offer or answer. Empty restores the default."""

    def set_direction(self, direction: Direction, /) -> None:
        """Say which ways media should flow. It takes effect with the next offer and answer."""

    def stop(self) -> None:
        """End the sender and the track for good. The next offer frees the section for reuse."""

async def negotiate(
    pc: PeerConnection,
    send: Callable[[dict[str, Any]], Awaitable[object]],
    receive: Callable[[], Awaitable[Any]],
    /,
    *,
    polite: bool,
) -> None:
    """Do all of a connection's signalling: offers, answers, candidates and ICE restarts.

    The messages are ``{"description": ...}`` and ``{"candidate": ...}``, as in the W3C's example of
    perfect negotiation. It returns when either side closes, and raises `ConnectionFailedError` if
    the session fails.

    An exception from ``send`` or ``receive`` leaves as itself, and an unusable description raises
    `NegotiationError`. Neither these nor a cancellation end the session. Call it again with a new
    channel, and it makes up for whatever the old one lost.

    Args:
        pc: The connection. While one call runs on it, another raises ``trio.BusyResourceError``.
        send: Sends one message, in order. It is never called while an earlier call is running.
        receive: Returns the peer's next message. It is cancelled only when this call ends.
        polite: Whether our offer gives way when both sides offer at once. Exactly one side is.
    """

def open_ice_agent(
    *,
    role: IceRole,
    ice_servers: Sequence[IceServer] = (),
    ice_options: IceOptions = ...,
    network: Network | None = None,
) -> Opened[IceAgent]:
    """Open an `IceAgent` for the length of an ``async with`` block.

    Args:
        role: ``"controlling"`` on one side and ``"controlled"`` on the other. If both sides choose
            the same, ICE settles it. A lite agent is always controlled.
        ice_servers: STUN and TURN servers. There is no default server.
        ice_options: Which addresses, ports and protocols ICE may use.
        network: A host from ``trio_rtc.testing``, in place of the real network.
    """

def open_peer_connection(
    *,
    name: str | None = None,
    ice_servers: Sequence[IceServer] = (),
    ice_options: IceOptions = ...,
    certificate: Certificate | None = None,
    codecs: Sequence[Codec] = ...,
    header_extensions: Sequence[str] = (),
    feedback: Collection[Feedback] = ...,
    limits: Limits = ...,
    key_log: Callable[[str], None] | None = None,
    network: Network | None = None,
    pacing: bool = True,
    allow_rsa_1024: bool = False,
) -> Opened[PeerConnection]:
    """Open a `PeerConnection` for the length of an ``async with`` block.

    Leaving the block normally delivers what is queued and then closes. Leaving it by an exception
    or a cancellation closes at once. Either way no task or socket is left.

    Args:
        name: What the log and the trace call this connection, such as a user's or a call's id. It
            is never sent to the peer. By default it is a short random one.
        ice_servers: STUN and TURN servers. There is no default server.
        ice_options: Which addresses, ports and protocols ICE may use.
        certificate: Our DTLS identity. By default each connection makes its own.
        codecs: The media formats to offer and accept, in order of preference.
        header_extensions: Further RTP header extension URIs. Those for mid, rid, TWCC and the
            audio level are built in.
        feedback: Which of "nack", "rtx", "pli", "fir", "remb" and "twcc" to negotiate.
        limits: Bounds on memory and patience.
        key_log: Called with each line of an NSS key log, with which Wireshark, or anyone else who
            has the lines, can decrypt a capture.
        network: A host from ``trio_rtc.testing``, in place of the real network.
        pacing: Spread video over time, at the rate that the path allows. False sends each frame's
            packets at once.
        allow_rsa_1024: Accept a peer whose RSA key has 1024 to 2047 bits, as some old devices' do.
            Whoever factors such a key can pose as that peer.
    """

def open_udp_mux(
    port: int | range, *, host: str | None = None, tcp: bool = False, network: Network | None = None
) -> AbstractAsyncContextManager[UdpMux]:
    """Bind one port for any number of connections, which take it as ``IceOptions(mux=...)``.

    Relays still use sockets of their own. A remote address belongs to one connection, so the two
    ends of a connection can't both use the same mux. Leaving the block fails the paths that use it.

    Args:
        port: The UDP port. With 0 the system picks one; see `UdpMux.addresses`. With a range, the
            first port that is free is taken, so several workers can start from one command.
        host: The local IP address. The default is every address that the machine has now, and
            ``"0.0.0.0"`` or ``"::"`` is every address of that family.
        tcp: Also listen on the TCP port of that number, for connections whose
            ``IceOptions.protocols`` has ``"tcp"``.
        network: A host of a virtual network.

    Raises:
        OSError: On entering the block, if the port can't be bound.
    """
