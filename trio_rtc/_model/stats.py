"""Frozen snapshots of a connection's counters. Times are seconds and sizes are bytes."""

from collections.abc import Mapping
from typing import Literal

import attrs

from .pickling import loads_older_pickles
from .states import DataChannelState, DtlsRole, DtlsState, IceRole, IceState, Kind


@attrs.frozen(kw_only=True)
class CandidateStats:
    """One address that ICE knows. ``relay_protocol`` is how we reach our own TURN server."""

    type: Literal["host", "srflx", "prflx", "relay"]
    address: str
    port: int
    protocol: str
    relay_protocol: Literal["udp", "tcp", "tls"] | None


@attrs.frozen(kw_only=True)
class CandidatePairStats:
    """One pair of a local and a remote candidate that ICE checks or uses."""

    local: CandidateStats
    remote: CandidateStats
    state: Literal["frozen", "waiting", "in-progress", "succeeded", "failed"]
    nominated: bool
    round_trip_time: float | None


@attrs.frozen(kw_only=True)
class IceStats:
    """The ICE transport. Its counters leave out connectivity checks and outlive restarts.

    ``selected_pair`` is the last one after close. ``server_errors`` maps a STUN or TURN URL to
    why it gave no candidate.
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


@attrs.frozen(kw_only=True)
class DtlsStats:
    """The DTLS association. Algorithms have their IANA names."""

    state: DtlsState
    role: DtlsRole | None
    version: Literal["1.2", "1.3"] | None
    cipher_suite: str | None
    key_exchange: str | None
    srtp_profile: str | None
    remote_fingerprint: str | None


@attrs.frozen(kw_only=True)
class SctpStats:
    """The SCTP association that carries the data channels."""

    round_trip_time: float | None
    congestion_window: int
    retransmissions: int


@attrs.frozen(kw_only=True)
class DataChannelStats:
    """One data channel. ``bytes_unread`` shows whose slow reader is holding up the others."""

    id: int | None
    label: str
    state: DataChannelState
    messages_sent: int
    messages_received: int
    bytes_sent: int
    bytes_received: int
    bytes_unread: int


@loads_older_pickles
@attrs.frozen(kw_only=True)
class RtpStreamStats:
    """One RTP stream.

    ``packets_lost`` were lost by the network (outbound: as the peer reports it), and
    ``packets_dropped`` were dropped by us. ``audio_level`` is what the peer says of the latest
    audio that it sent, from 0 (silence) to 1 (full scale).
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


@attrs.frozen(kw_only=True)
class PeerStats:
    """A whole connection. ``timestamp`` is on Trio's clock, and stops at close."""

    timestamp: float
    ice: IceStats
    dtls: DtlsStats
    sctp: SctpStats | None
    data_channels: tuple[DataChannelStats, ...]
    inbound_rtp: tuple[RtpStreamStats, ...]
    outbound_rtp: tuple[RtpStreamStats, ...]

    def to_dict(self) -> dict[str, object]:
        """The same figures as dictionaries and lists, ready for ``json.dumps``."""
        return {name: _plain(value) for name, value in attrs.asdict(self, recurse=False).items()}


def _plain(value: object) -> object:
    if attrs.has(type(value)):
        value = attrs.asdict(value, recurse=False)  # type: ignore[arg-type]
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return value
