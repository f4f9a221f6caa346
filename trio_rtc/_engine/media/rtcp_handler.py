"""RTCP for all the streams of a connection: acts on what comes, and sends the regular reports."""

from collections.abc import Collection, Mapping

from ..._model.drops import Drops
from ..._model.media_events import Goodbye, KeyframeRequest, Nack, Remb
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
from .allocator import BitrateAllocator
from .demuxer import RtpDemuxer
from .peer_clock import PeerClocks
from .rtcp_sender import RtcpSender
from .send_layer import SendLayer
from .track import SILENCE_TIME, Track
from .transceiver import Transceiver

# This is the interval that browsers use for video. RFC 3550 6.2 scales and randomizes it for the
# sake of large groups, which two parties don't need.
REPORT_INTERVAL = 1.0
MAX_SHOWN_NACKS = 256  # Bounds a `Nack` event, which the application may never read.
# What one compound packet may ask for. A browser's list of missing packets has at most 1,000.
MAX_REPAIRS = 1024
# Some messages concern every stream that we send. A compound packet gets this many visits to one.
MAX_VISITS = 2048
_MIN_VISITS = 32  # what such a message costs however few streams there are


class RtcpHandler:
    """``transceivers`` and ``layers``, which is by the SSRC that each sends, are the router's."""

    def __init__(
        self,
        rtcp: RtcpSender,
        allocator: BitrateAllocator,
        demuxer: RtpDemuxer,
        transceivers: Collection[Transceiver],
        layers: Mapping[int, tuple[Transceiver, SendLayer]],
    ) -> None:
        self._rtcp = rtcp
        self._allocator = allocator
        self._demuxer = demuxer
        self._transceivers = transceivers
        self._layers = layers
        self._clocks = PeerClocks()
        self._repairs = self._visits = 0  # that are left for the packet in hand
        self.drops = Drops()  # messages beyond those

    def receive(self, packets: list[Packet], now: float) -> None:
        listed = False
        self._repairs, self._visits = MAX_REPAIRS, MAX_VISITS
        for packet in packets:
            if isinstance(packet, Report):
                if packet.info is not None:
                    self._on_sender_report(packet.ssrc, packet.info, now)
                self._on_blocks(packet.blocks, now)
            elif isinstance(packet, GenericNack):
                self._on_nack(packet, now)
            elif isinstance(packet, PictureLoss):
                for ssrc in self._streams_meant_by(packet.ssrc):
                    self._on_keyframe_request(KeyframeRequest(ssrc=ssrc, type="pli"), now)
            elif isinstance(packet, FullIntraRequest):
                self._on_fir(packet, now)
            elif isinstance(packet, MaximumBitrate):
                # One that lists nothing after others that do is their sum, meant for browsers.
                if (packet.ssrcs or not listed) and self._may_visit_all():
                    self._on_remb(packet, now)
                listed = listed or bool(packet.ssrcs)
            elif isinstance(packet, Bye):
                self._on_bye(packet.ssrcs)
            elif self._may_visit_all():
                self._allocator.on_transport_feedback(packet, now)

    def _may_visit_all(self) -> bool:
        if self._visits <= 0:
            self.drops.add("too-large")
            return False
        self._visits -= max(len(self._layers), _MIN_VISITS)
        return True

    # About what the peer sends

    def _on_sender_report(self, ssrc: int, info: SenderInfo, now: float) -> None:
        track, source = self._demuxer.by_ssrc.get(ssrc, (None, None))
        if track is not None and source is not None and source.ssrc == ssrc:
            report = source.on_sender_report(info, now)
            self._clocks.set(source.clock, track.plan.remote_stream_ids, info, now)
            track.reports.put(report)

    def _on_bye(self, ssrcs: Collection[int]) -> None:
        for ssrc in ssrcs:
            track, source = self._demuxer.by_ssrc.get(ssrc, (None, None))
            if track is not None and source is not None and source.ssrc == ssrc:
                track.mute(source)
                track.reports.put(Goodbye(ssrc=ssrc, rid=source.rid))

    # About what we send

    def _on_blocks(self, blocks: Collection[ReportBlock], now: float) -> None:
        losses = []
        for block in blocks:
            transceiver, layer = self._layers.get(block.ssrc, (None, None))
            if transceiver is not None and layer is not None and layer.stream.used:
                report = layer.stream.on_report(block, layer.clock_rate, now)
                transceiver.reports.put(report)
                losses.append((layer.stream.bitrate, report.fraction_lost))
        if losses and self._may_visit_all():
            # A busy stream's loss rests on the most packets, so the estimator gets that, and not
            # the report on a thin stream that comes just before it.
            bitrate, loss = max(losses)
            streams = [layer.stream for _, layer in self._layers.values()]
            if all(2 * bitrate >= stream.bitrate for stream in streams if stream.last_report):
                self._allocator.on_receiver_report(loss, self._rtcp.round_trip_time, now)

    def _on_nack(self, nack: GenericNack, now: float) -> None:
        transceiver, layer = self._layers.get(nack.ssrc, (None, None))
        if transceiver is not None and layer is not None and layer.stream.used:
            wanted = nack.sequences[: self._repairs]
            self._repairs -= len(wanted)
            self.drops.add("too-large", int(len(wanted) < len(nack.sequences)))
            if now >= self._rtcp.lag.overloaded_until:
                layer.stream.resend(wanted, now)
            shown = nack.sequences[:MAX_SHOWN_NACKS]
            transceiver.longest_report = max(transceiver.longest_report, len(shown))
            transceiver.reports.put(Nack(ssrc=nack.ssrc, sequence_numbers=shown))

    def _streams_meant_by(self, ssrc: int) -> list[int]:
        """A keyframe request that can't be about any one stream is taken to be about all video.

        libdatachannel names the SSRC that it last heard from, which may be that of our reports, and
        zero if it has heard from none.
        """
        if ssrc in self._layers:
            return [ssrc]
        if ssrc not in (0, self._rtcp.ssrc) or not self._may_visit_all():
            return []
        video = [layer for each, layer in self._layers.values() if each.sender.kind == "video"]
        return [layer.stream.ssrc for layer in video if layer.stream.used]

    def _on_keyframe_request(self, request: KeyframeRequest, now: float) -> None:
        transceiver, layer = self._layers[request.ssrc]
        transceiver.sender.on_keyframe_request(layer, now)
        transceiver.reports.put(request)

    def _on_fir(self, fir: FullIntraRequest, now: float) -> None:
        for named, number in dict(fir.requests).items():
            for ssrc in self._streams_meant_by(named):
                _, layer = self._layers[ssrc]
                if layer.fir_number != (fir.sender_ssrc, number):
                    layer.fir_number = (fir.sender_ssrc, number)
                    self._on_keyframe_request(KeyframeRequest(ssrc=ssrc, type="fir"), now)

    def _on_remb(self, remb: MaximumBitrate, now: float) -> None:
        self._allocator.on_remb(remb.bitrate, set(remb.ssrcs), now)
        message = Remb(ssrcs=remb.ssrcs, bitrate=remb.bitrate)
        for transceiver in {self._layers[ssrc][0] for ssrc in remb.ssrcs if ssrc in self._layers}:
            transceiver.longest_report = max(transceiver.longest_report, len(remb.ssrcs))
            transceiver.reports.put(message)

    # Regular reports

    def send_reports(self, now: float) -> None:
        """Send a round of reports. Rounds stop when all streams are idle, to save the timer."""
        rtcp, transceivers = self._rtcp, self._transceivers
        sending = [layer for _, layer in self._layers.values() if layer.stream.measure(now)]
        for layer in sending:
            rtcp.send(layer.report(now))
        tracks = [each.track for each in transceivers if each.track is not None]
        for track in tracks:
            # Each section has its own, as from a browser. Janus reads only a report's first block,
            # and keeps no packets for retransmission in a section that it has no report of.
            blocks = _report_blocks(track, now)
            for at in range(0, len(blocks), MAX_COUNT):
                rtcp.send(Report(rtcp.ssrc, None, tuple(blocks[at : at + MAX_COUNT])))
        receiving = not all(track.muted for track in tracks)
        self._allocator.streams_changed(now, receiving=receiving)
        if sending or receiving:
            rtcp.schedule_reports(now, REPORT_INTERVAL)


def _report_blocks(track: Track, now: float) -> list[ReportBlock]:
    sources = track.sources.values()
    track.measure(now)
    track.mute(*[s for s in sources if s.live and now - s.heard_at > SILENCE_TIME])
    return [block for source in sources for block in source.report_blocks(now)]
