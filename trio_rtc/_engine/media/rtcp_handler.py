"""RTCP for all the streams of a connection: acts on what comes, and sends the regular reports."""

from collections.abc import Collection

from ..._model.media_events import Goodbye, KeyframeRequest, Nack, Remb, SenderReport
from ..._proto.rtcp import (
    Bye,
    FullIntraRequest,
    GenericNack,
    MaximumBitrate,
    Packet,
    PictureLoss,
    Report,
    ReportBlock,
    SenderInfo,
)
from ..._proto.rtcp.framing import MAX_COUNT
from .demuxer import RtpDemuxer
from .link import Link, unix_time
from .track import SILENCE_TIME, Track
from .transceiver import Transceiver

# Browsers' interval for video. Two parties are no crowd to spread out (RFC 3550 6.2).
REPORT_INTERVAL = 1.0
MAX_SHOWN_NACKS = 256  # sequence numbers in a message that may never be read


class RtcpHandler:
    """``transceivers`` is the router's own table, by the SSRC that each sends."""

    def __init__(
        self, link: Link, routes: RtpDemuxer, transceivers: dict[int, Transceiver]
    ) -> None:
        self._link = link
        self._routes = routes
        self._transceivers = transceivers
        self._send_rate = 0.0

    def receive(self, packets: list[Packet], now: float) -> None:
        for packet in packets:
            if isinstance(packet, Report):
                if packet.info is not None:
                    self._on_sender_report(packet.ssrc, packet.info, now)
                self._on_blocks(packet.blocks, now)
            elif isinstance(packet, GenericNack):
                self._on_nack(packet, now)
            elif isinstance(packet, PictureLoss):
                self._on_keyframe_request(KeyframeRequest(ssrc=packet.ssrc, type="pli"))
            elif isinstance(packet, FullIntraRequest):
                self._on_fir(packet)
            elif isinstance(packet, MaximumBitrate):
                self._on_remb(packet)
            elif isinstance(packet, Bye):
                self._on_bye(packet.ssrcs)
            else:
                estimator = self._link.estimator
                estimator.on_transport_report(packet.base, packet.count, packet.arrivals, now)

    # About what the peer sends

    def _on_sender_report(self, ssrc: int, info: SenderInfo, now: float) -> None:
        track, source = self._routes.by_ssrc.get(ssrc, (None, None))
        if track is not None and source is not None and source.ssrc == ssrc:
            source.on_sender_report(info, now)
            track.rtcp.put(
                SenderReport(
                    ssrc=ssrc,
                    rid=source.rid,
                    wall_clock_time=unix_time(info.ntp_time),
                    timestamp=info.timestamp,
                    packets=info.packets,
                    payload_bytes=info.payload_bytes,
                )
            )

    def _on_bye(self, ssrcs: Collection[int]) -> None:
        for ssrc in ssrcs:
            track, source = self._routes.by_ssrc.get(ssrc, (None, None))
            if track is not None and source is not None and source.ssrc == ssrc:
                track.mute(source)
                track.rtcp.put(Goodbye(ssrc=ssrc, rid=source.rid))

    # About what we send

    def _on_blocks(self, blocks: Collection[ReportBlock], now: float) -> None:
        losses = []
        for block in blocks:
            if (
                transceiver := self._transceivers.get(block.ssrc)
            ) is not None and transceiver.sender.stream.used:
                stream = transceiver.sender.stream
                report = stream.on_report(block, transceiver.sender.clock_rate, now)
                transceiver.rtcp.put(report)
                losses.append((stream.bitrate, report.fraction_lost))
        if losses:
            # The busiest stream has the most packets behind its figure.
            self._link.estimator.on_loss_report(max(losses)[1], self._send_rate, now)

    def _on_nack(self, nack: GenericNack, now: float) -> None:
        if (
            transceiver := self._transceivers.get(nack.ssrc)
        ) is not None and transceiver.sender.stream.used:
            transceiver.sender.stream.resend(nack.sequences, now)
            transceiver.rtcp.put(
                Nack(ssrc=nack.ssrc, sequence_numbers=nack.sequences[:MAX_SHOWN_NACKS])
            )

    def _on_keyframe_request(self, request: KeyframeRequest) -> None:
        if (transceiver := self._transceivers.get(request.ssrc)) is not None:
            transceiver.sender.stream.pli_count += 1
            transceiver.sender.want_keyframe()
            transceiver.rtcp.put(request)

    def _on_fir(self, fir: FullIntraRequest) -> None:
        for ssrc, number in fir.requests:
            transceiver = self._transceivers.get(ssrc)
            if transceiver is not None and transceiver.fir_number != (fir.sender_ssrc, number):
                transceiver.fir_number = (fir.sender_ssrc, number)
                self._on_keyframe_request(KeyframeRequest(ssrc=ssrc, type="fir"))

    def _on_remb(self, remb: MaximumBitrate) -> None:
        self._link.estimator.on_remb(remb.bitrate)
        message = Remb(ssrcs=remb.ssrcs, bitrate=remb.bitrate)
        for ssrc in dict.fromkeys(remb.ssrcs):
            if (transceiver := self._transceivers.get(ssrc)) is not None:
                transceiver.rtcp.put(message)

    # Regular reports

    def send_reports(self, now: float) -> None:
        """They stop when all streams are idle, so a quiet connection has no timer."""
        link, transceivers = self._link, self._transceivers.values()
        for transceiver in transceivers:
            if transceiver.sender.stream.active:
                transceiver.sender.stream.measure(now)
        senders = [
            transceiver.sender for transceiver in transceivers if transceiver.sender.stream.active
        ]
        self._send_rate = sum(sender.stream.bitrate for sender in senders)
        link.audio_bitrate = sum(s.stream.bitrate for s in senders if s.kind == "audio")
        link.video_streams = sum(sender.kind == "video" for sender in senders)
        link.audio_streams = len(senders) - link.video_streams
        tracks = [
            transceiver.track for transceiver in transceivers if transceiver.track is not None
        ]
        blocks = [block for track in tracks for block in _report_blocks(track, now)]
        reports = [sender.report(now) for sender in senders]
        for at in range(0, len(blocks), MAX_COUNT):
            reports.append(Report(link.ssrc, None, tuple(blocks[at : at + MAX_COUNT])))
        link.send_rtcp([link.compound(report) for report in reports])
        if senders or not all(track.muted for track in tracks):
            link.timers.schedule(link.send_reports, now + REPORT_INTERVAL)


def _report_blocks(track: Track, now: float) -> list[ReportBlock]:
    sources = track.sources.values()
    track.mute(*[s for s in sources if s.live and now - s.heard_at > SILENCE_TIME])
    return [block for source in sources if (block := source.report_block(now))]
