"""Frozen snapshots of a connection's counters. Times are seconds and sizes are bytes."""

from collections.abc import Mapping
from typing import Any, Literal

import attrs

from .media import Codec
from .media_events import ReceiverReport, SenderReport
from .pickling import loads_older_pickles
from .states import (
    ConnectionState,
    DataChannelState,
    DtlsRole,
    DtlsState,
    IceRole,
    IceState,
    Kind,
)
from .w3c import w3c_report


@attrs.frozen(kw_only=True)
class CandidateStats:
    """One address that ICE knows.

    Attributes:
        type: How it was found: on an interface, by STUN, by a check, or from a TURN server.
        address: Its IP address, or the name that stands for one.
        port: Its port.
        protocol: ``"udp"`` or ``"tcp"``.
        relay_protocol: How we reach our own TURN server. None for any other candidate.
    """

    type: Literal["host", "srflx", "prflx", "relay"]
    address: str
    port: int
    protocol: str
    relay_protocol: Literal["udp", "tcp", "tls"] | None


@attrs.frozen(kw_only=True)
class CandidatePairStats:
    """One pair of a local and a remote candidate that ICE checks or uses.

    Attributes:
        local: Our end.
        remote: The peer's end.
        state: How far its checks have come.
        nominated: Whether it works and the controlling side has chosen it.
        round_trip_time: The seconds that its checks take. None until one has been answered.
    """

    local: CandidateStats
    remote: CandidateStats
    state: Literal["frozen", "waiting", "in-progress", "succeeded", "failed"]
    nominated: bool
    round_trip_time: float | None


@loads_older_pickles
@attrs.frozen(kw_only=True)
class IceStats:
    """The ICE transport. Its counters leave out connectivity checks and outlive restarts.

    Attributes:
        state: Whether there is a working path.
        role: Which side nominates. None until ICE has begun.
        packets_sent: Datagrams that left for the peer.
        packets_received: Datagrams from addresses that have passed a check.
        packets_dropped: All that the connection discarded, in either direction and at any layer,
            except what a media stream counts as its own.
        bytes_sent: The size of ``packets_sent``, without IP, UDP or TURN headers.
        bytes_received: The same for ``packets_received``.
        local_candidates: Ours, in the newest generation.
        remote_candidates: The peer's, whether signalled or learnt from its checks.
        pairs: The pairs being checked or used, from the highest priority down.
        selected_pair: The one that carries data, or None. After close it is the last that did.
        server_errors: For each STUN or TURN URL that gave no candidate, the reason.
        drops: ``packets_dropped`` by reason. A reason that has not come up is absent.
    """

    state: IceState
    role: IceRole | None
    packets_sent: int
    packets_received: int
    packets_dropped: int
    bytes_sent: int
    bytes_received: int
    local_candidates: tuple[CandidateStats, ...]
    remote_candidates: tuple[CandidateStats, ...]
    pairs: tuple[CandidatePairStats, ...]
    selected_pair: CandidatePairStats | None
    server_errors: Mapping[str, str]
    drops: Mapping[str, int] = attrs.field(factory=dict, hash=False)


@loads_older_pickles
@attrs.frozen(kw_only=True)
class DtlsStats:
    """The DTLS association. Algorithms have their IANA names, and are None until agreed.

    Attributes:
        state: How far the handshake has come, or how the association ended.
        role: Ours in the handshake. None until an answer has settled it.
        version: The version of DTLS.
        cipher_suite: What protects data channels.
        key_exchange: The group in which the keys were agreed.
        srtp_profile: What protects media.
        remote_fingerprint: That of the peer's certificate, once it has matched the description.
        local_fingerprint: That of our certificate, as ``"sha-256 AB:CD:..."``.
    """

    state: DtlsState
    role: DtlsRole | None
    version: Literal["1.2", "1.3"] | None
    cipher_suite: str | None
    key_exchange: str | None
    srtp_profile: str | None
    remote_fingerprint: str | None
    local_fingerprint: str | None = None


@attrs.frozen(kw_only=True)
class SctpStats:
    """The SCTP association that carries the data channels.

    Attributes:
        round_trip_time: The smoothed seconds to an acknowledgement, or None if not yet measured.
        congestion_window: The bytes that may be in flight.
        retransmissions: Chunks of data that were sent again.
    """

    round_trip_time: float | None
    congestion_window: int
    retransmissions: int


@loads_older_pickles
@attrs.frozen(kw_only=True)
class DataChannelStats:
    """One data channel.

    Attributes:
        id: Its SCTP stream. None until it has been given one.
        label: Its name.
        state: Whether it is open.
        messages_sent: Messages that ``send`` has accepted.
        messages_received: Whole messages that have arrived, read or not.
        bytes_sent: The size of ``messages_sent``.
        bytes_received: The size of ``messages_received``.
        bytes_unread: What waits to be read. It shows whose slow reader is holding up the others.
        protocol: The subprotocol that it was created with.
    """

    id: int | None
    label: str
    state: DataChannelState
    messages_sent: int
    messages_received: int
    bytes_sent: int
    bytes_received: int
    bytes_unread: int
    protocol: str = ""


@loads_older_pickles
@attrs.frozen(kw_only=True)
class RtpStreamStats:
    """One RTP stream, inbound or outbound. What doesn't apply to it, or is unknown, is None.

    Frames, sizes and freezes are read from the packets, so they need no decoder and don't depend on
    how the track is read. Concealment is known only once an `AudioDecoder` has played the stream.

    Attributes:
        mid: The section that it belongs to.
        kind: ``"audio"`` or ``"video"``.
        ssrc: Its SSRC. Its retransmissions and its parity are counted with it.
        rid: Its simulcast layer.
        packets: Inbound, those received or repaired, each once. Outbound, those sent to all peers
            so far, without retransmissions.
        payload_bytes: The size of their payloads. Outbound, it includes ``redundant_bytes``.
        packets_lost: Lost by the network, even if repaired. Outbound, as the peer reports.
        packets_dropped: Dropped by us. A frame that could not be sent counts once.
        jitter: The variation in delay, in seconds (RFC 3550). Outbound, as the peer reports.
        round_trip_time: Outbound, the seconds to the peer and back, from its reports.
        nack_count: Requests for retransmission that we sent (inbound) or received (outbound).
        pli_count: The same for keyframe requests, both PLI and FIR.
        audio_level: Inbound, what the peer says of its latest audio, from 0 (silence) to 1.
        drops: ``packets_dropped`` by reason. A reason that has not come up is absent.
        track_id: Inbound, the ``id`` of its track.
        codec: That of its latest media. Telephone events and comfort noise don't change it.
        payload_type: The number that was negotiated for ``codec``.
        frames: Video frames that arrived whole, or whose last packet was sent.
        keyframes: Those at which a decoder can start.
        width: In pixels, as the latest keyframe gave it.
        height: In pixels, as the latest keyframe gave it.
        frame_rate: Frames a second, over about the last second. It is 0 once the stream stops.
        last_frame_at: Inbound, when the latest frame that could be decoded was complete, on the
            clock of `PeerStats.timestamp`. It shows a freeze that has not ended.
        freezes: Inbound, how often the wait for such a frame was at least three times the mean of
            the last 30 and at least 150 ms more than it, which is W3C's definition.
        freeze_time: The seconds of those waits.
        pauses: Inbound, how many waits for a frame were over 5 seconds.
        pause_time: The seconds of those waits.
        played_time: Inbound, the seconds of sound that a decoder has given.
        concealed_time: The part of that which was made up for lost or late packets. The sender's
            own pauses don't count. It grows when sound resumes.
        concealments: How many stretches of sound were made up.
        recovered_time: The part of ``played_time`` that came from Opus's own FEC.
        retransmitted_packets: Outbound, those sent again. Inbound, those that a retransmission
            repaired, which can be told only with RTX.
        retransmitted_bytes: The size of their payloads.
        fec_packets: Packets of parity (FlexFEC) that were received or sent for this video.
        fec_recovered: Inbound, the lost packets that were rebuilt from parity.
        red_recovered: Inbound, the lost packets of audio that were found in later ones (RED).
        redundant_bytes: Outbound, what RED has added to the audio.
        target_bitrate: Outbound, the bits per second of payload that its sender may make. Simulcast
            layers show the same figure, which is for all of them together. None while it is idle.
        pacer_delay: Outbound, the seconds for which its oldest waiting packet has waited.
        total_pacer_delay: The sum of the seconds that its ``packets`` waited in the pacer.
        last_report: The peer's latest RTCP report on this stream.
        last_report_at: When that came, on the clock of `PeerStats.timestamp`.
    """

    mid: str
    kind: Kind
    ssrc: int
    rid: str | None
    packets: int
    payload_bytes: int
    packets_lost: int | None
    packets_dropped: int
    jitter: float | None
    round_trip_time: float | None
    nack_count: int
    pli_count: int
    audio_level: float | None = None
    drops: Mapping[str, int] = attrs.field(factory=dict, hash=False)
    track_id: str | None = None
    codec: Codec | None = None
    payload_type: int | None = None
    frames: int | None = None
    keyframes: int | None = None
    width: int | None = None
    height: int | None = None
    frame_rate: float | None = None
    last_frame_at: float | None = None
    freezes: int | None = None
    freeze_time: float | None = None
    pauses: int | None = None
    pause_time: float | None = None
    played_time: float | None = None
    concealed_time: float | None = None
    concealments: int | None = None
    recovered_time: float | None = None
    retransmitted_packets: int | None = None
    retransmitted_bytes: int | None = None
    fec_packets: int | None = None
    fec_recovered: int | None = None
    red_recovered: int | None = None
    redundant_bytes: int | None = None
    target_bitrate: int | None = None
    pacer_delay: float | None = None
    total_pacer_delay: float | None = None
    last_report: SenderReport | ReceiverReport | None = None
    last_report_at: float | None = None


@loads_older_pickles
@attrs.frozen(kw_only=True)
class PeerStats:
    """A whole connection.

    Attributes:
        timestamp: When it was taken, on Trio's clock. It stops at close.
        ice: The transport.
        dtls: The latest DTLS association.
        sctp: What carries the data channels, or None if that has not begun.
        data_channels: The last 256 channels that closed, and then the others.
        inbound_rtp: The last 256 streams that ended, and then the others that have had a packet.
        outbound_rtp: The same for what we send.
        name: The connection's ``name``.
        wall_clock_time: ``timestamp`` in seconds since 1970. The two clocks are compared once, when
            the connection is opened, so it never steps.
        estimated_bitrate: The connection's ``estimated_bitrate``. After a session has ended, it
            and the streams' targets keep their last values.
        data_channels_opened: How many channels have ever been open.
        drops: Those of ``ice`` and of every stream so far, by reason.
    """

    timestamp: float
    ice: IceStats
    dtls: DtlsStats
    sctp: SctpStats | None
    data_channels: tuple[DataChannelStats, ...]
    inbound_rtp: tuple[RtpStreamStats, ...]
    outbound_rtp: tuple[RtpStreamStats, ...]
    name: str = ""
    wall_clock_time: float | None = None
    estimated_bitrate: int | None = None
    data_channels_opened: int | None = None
    drops: Mapping[str, int] = attrs.field(factory=dict, hash=False)

    def to_dict(self) -> dict[str, object]:
        """The same figures as dictionaries and lists, ready for ``json.dumps``."""
        return {name: _plain(value) for name, value in attrs.asdict(self, recurse=False).items()}

    def to_w3c(self) -> dict[str, dict[str, Any]]:
        """The figures as a browser's ``getStats()`` gives them, by id and ready for JSON.

        Names and units are those of W3C's webrtc-stats. What is unknown is left out.
        """
        return w3c_report(self)


@loads_older_pickles
@attrs.frozen(kw_only=True)
class ProcessStats:
    """All the peer connections that this process has opened. It is from `get_process_stats`.

    All but ``connections`` are counters, which never go down. Each mapping has every key that it
    can have, so that a series exists before its first event.

    Attributes:
        connections: Those that have not been closed, by their ``connection_state``.
        connections_opened: All so far.
        failures: How often one has become ``"failed"``, by its ``failure_code`` at the time.
        drops: The sum of their `PeerStats.drops`.
        packets_sent: The sum of their `IceStats.packets_sent`.
        packets_received: The sum of their `IceStats.packets_received`.
        bytes_sent: The sum of their `IceStats.bytes_sent`.
        bytes_received: The sum of their `IceStats.bytes_received`.
        lag_time: The seconds for which their timers were over 50 ms late, because an event loop was
            blocked or overloaded. Each loop counts once, however many connections it has.
    """

    connections: Mapping[ConnectionState, int] = attrs.field(hash=False)
    connections_opened: int
    failures: Mapping[str, int] = attrs.field(hash=False)
    drops: Mapping[str, int] = attrs.field(hash=False)
    packets_sent: int
    packets_received: int
    bytes_sent: int
    bytes_received: int
    lag_time: float


def _plain(value: object) -> object:
    if attrs.has(type(value)):
        value = attrs.asdict(value, recurse=False)  # type: ignore[arg-type]
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return value
