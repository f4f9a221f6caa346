"""Gives a `PeerStats` the shape of an RTCStatsReport (W3C webrtc-stats).

An id is made of what identifies its object, so it is the same in every report. Where a live stream
or channel has the id of one that has ended, it comes later and takes that one's place.
"""

from typing import TYPE_CHECKING, Any

from .media_events import ReceiverReport, SenderReport

if TYPE_CHECKING:
    from .stats import CandidatePairStats, CandidateStats, PeerStats, RtpStreamStats

_TRANSPORT = "transport"
_DTLS_VERSIONS = {"1.2": "FEFD", "1.3": "FEFC", None: None}  # their two bytes on the wire
_SAMPLE_RATES = {"audio/g722": 16_000}  # RFC 3551 4.5.2: its RTP clock runs at half of that


class _W3cReport:
    def __init__(self, stats: "PeerStats") -> None:
        self.entries: dict[str, dict[str, Any]] = {}
        self._now = stats.timestamp
        self._epoch = (stats.wall_clock_time or stats.timestamp) - stats.timestamp

    def add(self, type: str, key: object = None, at: float | None = None, /, **members: Any) -> str:
        """Returns the entry's id. ``at`` is when its figures came, if that is not now."""
        id = type if key is None else f"{type}:{key}"
        milliseconds = 1000 * (self._epoch + (self._now if at is None else at))
        known = {name: value for name, value in members.items() if value is not None}
        self.entries[id] = {"id": id, "type": type, "timestamp": milliseconds, **known}
        return id


def w3c_report(stats: "PeerStats") -> dict[str, dict[str, Any]]:
    report = _W3cReport(stats)
    _add_transport(report, stats)
    _add_channels(report, stats)
    for stream in stats.inbound_rtp:
        _add_inbound(report, stream)
    for stream in stats.outbound_rtp:
        _add_outbound(report, stream)
    return report.entries


def _add_transport(report: _W3cReport, stats: "PeerStats") -> None:
    ice, dtls = stats.ice, stats.dtls
    traffic = {
        "packetsSent": ice.packets_sent,
        "packetsReceived": ice.packets_received,
        "bytesSent": ice.bytes_sent,
        "bytesReceived": ice.bytes_received,
    }
    for candidate in ice.local_candidates:
        _add_candidate(report, "local-candidate", candidate)
    for candidate in ice.remote_candidates:
        _add_candidate(report, "remote-candidate", candidate)
    for pair in ice.pairs:
        _add_pair(report, pair)
    selected = None
    if ice.selected_pair is not None:
        bitrate = stats.estimated_bitrate
        selected = _add_pair(report, ice.selected_pair, availableOutgoingBitrate=bitrate, **traffic)
    report.add(
        _TRANSPORT,
        **traffic,
        iceRole=ice.role or "unknown",
        iceState=ice.state,
        selectedCandidatePairId=selected,
        dtlsState=dtls.state,
        dtlsRole=dtls.role or "unknown",
        tlsVersion=_DTLS_VERSIONS[dtls.version],
        dtlsCipher=dtls.cipher_suite,
        srtpCipher=dtls.srtp_profile,
        localCertificateId=_add_certificate(report, dtls.local_fingerprint),
        remoteCertificateId=_add_certificate(report, dtls.remote_fingerprint),
    )


def _key_of(candidate: "CandidateStats") -> str:
    return f"{candidate.type}/{candidate.protocol}/{candidate.address}/{candidate.port}"


def _add_candidate(report: _W3cReport, type: str, candidate: "CandidateStats") -> str:
    return report.add(
        type,
        _key_of(candidate),
        transportId=_TRANSPORT,
        address=candidate.address,
        port=candidate.port,
        protocol=candidate.protocol,
        candidateType=candidate.type,
        relayProtocol=candidate.relay_protocol,
    )


def _add_pair(report: _W3cReport, pair: "CandidatePairStats", **members: Any) -> str:
    return report.add(
        "candidate-pair",
        f"{_key_of(pair.local)}:{_key_of(pair.remote)}",
        transportId=_TRANSPORT,
        localCandidateId=_add_candidate(report, "local-candidate", pair.local),
        remoteCandidateId=_add_candidate(report, "remote-candidate", pair.remote),
        state=pair.state,
        nominated=pair.nominated,
        currentRoundTripTime=pair.round_trip_time,
        **members,
    )


def _add_certificate(report: _W3cReport, fingerprint: str | None) -> str | None:
    if fingerprint is None:
        return None
    algorithm, _, digest = fingerprint.partition(" ")
    return report.add("certificate", digest, fingerprint=digest, fingerprintAlgorithm=algorithm)


def _add_channels(report: _W3cReport, stats: "PeerStats") -> None:
    for index, channel in enumerate(stats.data_channels):
        report.add(
            "data-channel",
            f"unnumbered-{index}" if channel.id is None else channel.id,
            label=channel.label,
            protocol=channel.protocol,
            dataChannelIdentifier=channel.id,
            state=channel.state,
            messagesSent=channel.messages_sent,
            bytesSent=channel.bytes_sent,
            messagesReceived=channel.messages_received,
            bytesReceived=channel.bytes_received,
        )
    opened = stats.data_channels_opened
    still_open = sum(channel.state == "open" for channel in stats.data_channels)
    closed = None if opened is None else opened - still_open
    report.add("peer-connection", dataChannelsOpened=opened, dataChannelsClosed=closed)


def _identify(report: _W3cReport, stream: "RtpStreamStats", direction: str) -> dict[str, Any]:
    """The members that a stream shares with the peer's view of it. It also adds the codec."""
    codec, codec_id = stream.codec, None
    if codec is not None:
        pairs = codec.parameters.items()
        line = ";".join(f"{name}={value}" if value else name for name, value in pairs)
        codec_id = report.add(
            "codec",
            f"{direction}:{stream.payload_type}:{codec.mime_type}:{line}",
            transportId=_TRANSPORT,
            payloadType=stream.payload_type,
            mimeType=codec.mime_type,
            clockRate=codec.clock_rate,
            channels=codec.channels or 1 if stream.kind == "audio" else None,
            sdpFmtpLine=line or None,
        )
    return {
        "ssrc": stream.ssrc,
        "kind": stream.kind,
        "transportId": _TRANSPORT,
        "codecId": codec_id,
    }


def _either_way(stream: "RtpStreamStats") -> dict[str, Any]:
    return {
        "mid": stream.mid,
        "nackCount": stream.nack_count,
        "pliCount": stream.pli_count if stream.kind == "video" else None,
        "frameWidth": stream.width,
        "frameHeight": stream.height,
        "framesPerSecond": stream.frame_rate,
    }


def _samples(stream: "RtpStreamStats", seconds: float | None) -> int | None:
    if seconds is None or (codec := stream.codec) is None:
        return None
    return round(seconds * _SAMPLE_RATES.get(codec.mime_type.lower(), codec.clock_rate))


def _add_inbound(report: _W3cReport, stream: "RtpStreamStats") -> None:
    key, identity = f"{stream.mid}:{stream.ssrc}", _identify(report, stream, "in")
    remote_id = None
    if isinstance(theirs := stream.last_report, SenderReport):
        remote_id = report.add(
            "remote-outbound-rtp",
            key,
            stream.last_report_at,
            **identity,
            localId=f"inbound-rtp:{key}",
            packetsSent=theirs.packets,
            bytesSent=theirs.payload_bytes,
            remoteTimestamp=1000 * theirs.wall_clock_time,
        )
    report.add(
        "inbound-rtp",
        key,
        **identity,
        **_either_way(stream),
        remoteId=remote_id,
        trackIdentifier=stream.track_id,
        packetsReceived=stream.packets - (stream.fec_recovered or 0) - (stream.red_recovered or 0),
        bytesReceived=stream.payload_bytes,
        packetsLost=stream.packets_lost,
        packetsDiscarded=stream.drops.get("late", 0),
        jitter=stream.jitter,
        retransmittedPacketsReceived=stream.retransmitted_packets,
        retransmittedBytesReceived=stream.retransmitted_bytes,
        fecPacketsReceived=stream.fec_packets,
        framesReceived=stream.frames,
        freezeCount=stream.freezes,
        totalFreezesDuration=stream.freeze_time,
        pauseCount=stream.pauses,
        totalPausesDuration=stream.pause_time,
        audioLevel=stream.audio_level,
        totalSamplesDuration=stream.played_time,
        totalSamplesReceived=_samples(stream, stream.played_time),
        concealedSamples=_samples(stream, stream.concealed_time),
        concealmentEvents=stream.concealments,
    )


def _add_outbound(report: _W3cReport, stream: "RtpStreamStats") -> None:
    key, identity = f"{stream.mid}:{stream.ssrc}", _identify(report, stream, "out")
    remote_id = None
    if isinstance(theirs := stream.last_report, ReceiverReport):
        remote_id = report.add(
            "remote-inbound-rtp",
            key,
            stream.last_report_at,
            **identity,
            localId=f"outbound-rtp:{key}",
            packetsLost=theirs.packets_lost,
            fractionLost=theirs.fraction_lost,
            jitter=theirs.jitter,
            roundTripTime=theirs.round_trip_time,
        )
    report.add(
        "outbound-rtp",
        key,
        **identity,
        **_either_way(stream),
        remoteId=remote_id,
        rid=stream.rid,
        packetsSent=stream.packets + (stream.retransmitted_packets or 0),
        bytesSent=stream.payload_bytes + (stream.retransmitted_bytes or 0),
        retransmittedPacketsSent=stream.retransmitted_packets,
        retransmittedBytesSent=stream.retransmitted_bytes,
        framesSent=stream.frames,
        targetBitrate=stream.target_bitrate if stream.rid is None else None,  # W3C's is a layer's
        totalPacketSendDelay=stream.total_pacer_delay,
    )
