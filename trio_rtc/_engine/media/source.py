"""One incoming SSRC: its reception, what we ask its sender for, and its sender's clock."""

import math
from collections import deque
from collections.abc import Callable

from ..._model.drops import Drops
from ..._model.media import Codec, Feedback, RtpPacket
from ..._model.media_events import SenderReport
from ..._model.plan import AUDIO_LEVEL_URI, Format, MediaPlan
from ..._model.stats import RtpStreamStats
from ..._proto.demux import total_size
from ..._proto.payload import starts_keyframe, starts_stream
from ..._proto.payload.audio import is_filler
from ..._proto.rtcp import (
    FullIntraRequest,
    GenericNack,
    PictureLoss,
    Report,
    ReportBlock,
    SenderInfo,
)
from ..._proto.rtp.flexfec import FecDecoder
from ..._proto.rtp.missing import MAX_MISSING, MISSING_WEIGHT, MissingPackets
from ..._proto.rtp.receive_rate import Arrivals
from ..._proto.rtp.reception import Reception
from ..._proto.serial import UINT32, serial_difference
from .frame_meter import ReceivedFrames
from .peer_clock import SourceClock
from .played_sound import PlayedSound
from .rtcp_sender import RtcpSender, unix_time
from .timers import Timers

KEYFRAME_INTERVAL = 0.5  # The least time between requests, as a keyframe costs many frames.
_OVERLOADED_KEYFRAME_INTERVAL = 2.0
# An overloaded process takes a longer gap for the overflow of its own socket, and leaves it.
_MAX_OVERLOADED_GAP = 4
_NACK_SIZE = 256  # sequence numbers in one message, so that it fits a datagram
_LOOK_BACK = 16  # packets asked for before the earliest, while the stream's start is missing
_RECENT_SOUNDS = 12  # packets, which is further than redundancy reaches
_GAP_PACKETS, _GAP_TIME = 10, 0.8  # A shorter gap is loss, and one with fewer packets a pause.
_SILENCE = 127  # RFC 6464 3, in -dBov


class Source:
    def __init__(
        self,
        timers: Timers,
        rtcp: RtcpSender,
        ssrc: int,
        rid: str | None,
        form: Format,
        spend: Callable[[int], None],
    ) -> None:
        self.ssrc = ssrc
        self.rid = rid
        self.rtx_ssrc: int | None = None
        self.announced = False  # the description names it, and its RTX source
        self.live = False  # it is sending: not silent for long, and no BYE since
        self.heard_at = -math.inf
        self.drops = Drops()
        self.retransmitted = self.retransmitted_bytes = self.parities = 0
        self.recovered = 0  # packets, by RED if it is audio and by parity if it is video
        self.played: PlayedSound | None = None
        self.frames: ReceivedFrames | None = None  # of video
        self.shed = 0  # packets, since the last that was admitted
        self.last_gap = (-math.inf, -math.inf)  # from when until when it lost all that was sent
        self.clock = SourceClock()
        self.decoder: FecDecoder | None = None  # only while parity is coming
        self.parity_at = -math.inf
        audio = form.codec.mime_type.lower().startswith("audio/")
        self.has_begun_keyframe = audio
        self.recent: deque[RtpPacket] | None = deque(maxlen=_RECENT_SOUNDS) if audio else None
        self._timers = timers
        self._rtcp = rtcp
        self._spend = spend
        self._format = form  # of the latest packet
        self._media_format = form  # of the latest that was no telephone event or comfort noise
        self._reception: Reception | None = None
        self._rtx: tuple[int, Reception] | None = None  # the SSRC and reception of its RTX stream
        self._rtx_unreported = False
        self._missing: MissingPackets | None = None
        self._sought = range(0)  # the numbers among which the stream's start may be
        self._packets = self._payload_bytes = self._reported_packets = 0
        self._taken = (0, 0, 0)  # bytes, received and lost, as of the last `take_arrivals`
        self._nack_count = self.pli_count = 0
        self._keyframe_due = False
        self._keyframe_asked_at = -math.inf
        self._sender_report: tuple[SenderInfo, float] | None = None

    @property
    def feedback(self) -> frozenset[Feedback]:
        return self._format.feedback

    @property
    def codec(self) -> Codec:
        return self._format.codec

    def admit(self, packet: RtpPacket, form: Format, repair: bool, now: float) -> bool:
        """Account for a packet. Returns False if we already had it."""
        reception = self._reception
        if reception is None:
            reception = self._reception = Reception(packet.sequence_number)
            self._use(form)
            if self.recent is None:
                self.frames = ReceivedFrames(reception)
            self._seek_start(packet, packet.sequence_number, now)
        ahead = reception.admit(packet.sequence_number, repair)
        if ahead is None:
            return False
        if form is not self._format:
            self._use(form)
        if ahead > 1:
            hole = range(reception.highest - ahead + 1, reception.highest)
            if len(hole) >= _GAP_PACKETS and now - self.heard_at >= _GAP_TIME:
                self.last_gap = self.heard_at, now
            self._note_hole(hole, self.heard_at, now)
        elif ahead < 1 and self._missing is not None:
            self._missing.arrived(packet.sequence_number, repair, now)
            if reception.highest + ahead in self._sought:
                self._seek_start(packet, reception.highest + ahead, now)
        if ahead > 0 and not repair:
            reception.time_arrival(packet.timestamp, form.codec.clock_rate, now)
        awaited = self._keyframe_due or not self.has_begun_keyframe
        if awaited and starts_keyframe(form.codec, packet.payload):
            self._keyframe_due, self.has_begun_keyframe = False, True
        if (frames := self.frames) is not None:
            if packet.timestamp != frames.timestamp or packet.marker or ahead != 1:
                frames.add(packet, ahead, now)
        elif self.recent is not None and packet.payload:
            self.recent.append(packet)
        self.heard_at = now
        self._packets += 1
        self._payload_bytes += len(packet.payload)
        return True

    def takes_run_after(self, packet: RtpPacket) -> bool:
        """Whether `admit` would only count the next packets of this one's frame."""
        frames, reception = self.frames, self._reception
        return (
            frames is not None
            and frames.timestamp == packet.timestamp
            and reception is not None
            and reception.highest & 0xFFFF == packet.sequence_number
            and self.decoder is None
            and self.has_begun_keyframe
            and not self._keyframe_due
        )

    def admit_run(self, payloads: list[bytes]) -> None:
        assert self._reception is not None
        self._reception.admit_next(len(payloads))
        self._packets += len(payloads)
        self._payload_bytes += total_size(payloads)

    def _use(self, form: Format) -> None:
        self._format = form
        if not is_filler(form.codec):
            self._media_format = form

    def note_rtx(self, ssrc: int, sequence: int) -> None:
        """Account for a packet of its RTX stream, under that stream's own number."""
        if self._rtx is None or self._rtx[0] != ssrc:
            self._rtx = ssrc, Reception(sequence)
        self._rtx[1].admit(sequence, False)
        self._rtx_unreported = True
        if self._missing is not None:
            self._missing.note_rtx()

    # Asking for repair

    def wants_repair(self, sequence: int) -> bool:
        """False for a retransmission that only probes for bandwidth, or comes after the end."""
        return self._reception is None or (self.live and self._reception.lacks(sequence))

    def awaited_until(self, sequence: int) -> float:
        return -math.inf if self._missing is None else self._missing.awaited_until(sequence)

    def abandon(self, sequences: range) -> None:
        if self._missing is not None:
            self._missing.abandon(sequences)

    def _seek_start(self, earliest: RtpPacket, number: int, now: float) -> None:
        """No gap shows that a stream's first packets were lost, so we ask for some on a guess."""
        asked = self._sought.start if self._sought else number
        if starts_stream(earliest.codec, earliest.payload):
            self.abandon(range(asked, number))
            self._sought = range(0)
        else:
            self._sought = range(number - _LOOK_BACK, number)
            self._note_hole(range(self._sought.start, asked), -math.inf, now)

    def _note_hole(self, sequences: range, since: float, now: float) -> None:
        overloaded = now < self._rtcp.lag.overloaded_until
        if self.shed and self._reception is not None:
            self._reception.received += min(self.shed, len(sequences))  # They were not lost.
            self.shed = 0
        elif "nack" in self.feedback and not (overloaded and len(sequences) > _MAX_OVERLOADED_GAP):
            self._spend(min(len(sequences), MAX_MISSING) * MISSING_WEIGHT)
            if self._missing is None:
                self._missing = MissingPackets()
            self._missing.round_trip_time = self._rtcp.path_round_trip_time
            if self._missing.add(sequences, since, now, parity=self.decoder is not None):
                self._timers.schedule(self._send_nacks, self._missing.deadline)
            else:
                self.request_keyframe(now)

    def _send_nacks(self, now: float) -> None:
        rtcp, missing = self._rtcp, self._missing
        if missing is None:
            return
        sequences = tuple(missing.take_requests(now))
        for at in range(0, len(sequences), _NACK_SIZE):
            nack = GenericNack(rtcp.ssrc, self.ssrc, sequences[at : at + _NACK_SIZE])
            for _ in range(1 if now < rtcp.lag.overloaded_until else missing.copies):
                self._nack_count += 1
                rtcp.send_nack(nack.serialize())
        self._timers.schedule(self._send_nacks, missing.deadline)

    def request_keyframe(self, now: float) -> None:
        """Ask now, or once the interval is over unless a keyframe has begun by then."""
        if not self._keyframe_due and not self.feedback.isdisjoint(("pli", "fir")):
            self._keyframe_due = True
            self._ask_for_keyframe(now)

    @property
    def keyframe_allowed_at(self) -> float:
        asked_at = self._keyframe_asked_at
        eased_at = min(asked_at + _OVERLOADED_KEYFRAME_INTERVAL, self._rtcp.lag.overloaded_until)
        return max(asked_at + KEYFRAME_INTERVAL, eased_at)

    def _ask_for_keyframe(self, now: float) -> None:
        rtcp, allowed_at = self._rtcp, self.keyframe_allowed_at
        if not self._keyframe_due:
            return
        if now < allowed_at:
            self._timers.schedule(self._ask_for_keyframe, allowed_at)
            return
        self._keyframe_due = False
        if not rtcp.ready:
            return
        self._keyframe_asked_at = now
        self.pli_count += 1
        if "pli" in self.feedback:
            request = PictureLoss(rtcp.ssrc, self.ssrc).serialize()
        else:
            entry = (self.ssrc, self.pli_count & 0xFF)
            request = FullIntraRequest(rtcp.ssrc, (entry,)).serialize()
        # Janus finds the section by the report's block, and drops a request that comes without.
        blocks = (self._block(self._reception, now),) if self._reception else ()
        rtcp.send(Report(rtcp.ssrc, None, blocks), request)

    def silence(self) -> None:
        """It has stopped sending, so there is nothing to ask it for."""
        self.live = self._keyframe_due = False
        self._missing, self._sought, self.decoder = None, range(0), None

    def gauges(self) -> tuple[int, int, float]:
        """The packets expected, those that the network lost, and the latest frame's transit."""
        if (reception := self._reception) is None:
            return 0, 0, 0.0
        lost = reception.lost
        return reception.received + lost, max(0, lost), reception.transit

    # Memory

    def held(self, packet_weight: int) -> int:
        """The bytes that it keeps for repairs, at most."""
        size = len(self.recent or ()) * packet_weight
        return size + sum(each.held for each in (self._missing, self.decoder) if each is not None)

    def give_up_repairs(self, packet_weight: int, now: float, keep: float) -> None:
        """Keep only a fraction of `held`. The list of lost packets is the last to go."""
        size = keep * self.held(packet_weight)
        self.decoder = None
        if self.recent:
            self.recent.clear()
        if self.held(packet_weight) > size:
            self._missing, self._sought = None, range(0)
            self.request_keyframe(now)

    # Reports

    def on_sender_report(self, info: SenderInfo, now: float) -> SenderReport:
        self._sender_report = (info, now)
        return self._report_of(info)

    def wall_clock_time(self, timestamp: int) -> float | None:
        if self._sender_report is None:
            return None
        info = self._sender_report[0]
        ticks = serial_difference(timestamp, info.timestamp, UINT32)
        return unix_time(info.ntp_time) + ticks / self._format.codec.clock_rate

    def report_blocks(self, now: float) -> list[ReportBlock]:
        """Its own block and its RTX stream's, if they have sent since the last (RFC 3550 6.4).

        libwebrtc puts the mid in retransmissions until their SSRC is reported on. Its older
        versions leave no room for that, and so never repeat a full packet.
        """
        reception = self._reception
        if reception is None or self._packets == self._reported_packets:
            return []
        self._reported_packets = self._packets
        blocks = [self._block(reception, now)]
        if self._rtx is not None and self._rtx_unreported:
            self._rtx_unreported = False
            ssrc, rtx = self._rtx
            blocks.append(
                ReportBlock(ssrc, rtx.take_fraction_lost(), rtx.lost, rtx.highest, 0, 0, 0)
            )
        return blocks

    def _block(self, reception: Reception, now: float) -> ReportBlock:
        last_report = delay = 0
        if self._sender_report is not None:
            info, received_at = self._sender_report
            last_report, delay = info.ntp_time >> 16 & 0xFFFF_FFFF, int((now - received_at) * 65536)
        return ReportBlock(
            self.ssrc,
            reception.take_fraction_lost(),
            reception.lost,
            reception.highest,
            int(reception.jitter * self._format.codec.clock_rate),
            last_report,
            delay,
        )

    def take_arrivals(self) -> Arrivals:
        """What has come since the last call."""
        reception = self._reception
        if reception is None:
            return Arrivals(0, 0, 0, math.inf)
        before, self._taken = self._taken, (self._payload_bytes, reception.received, reception.lost)
        size, received, lost = [new - old for new, old in zip(self._taken, before, strict=True)]
        return Arrivals(size, received + lost, lost, reception.take_transit())

    def _audio_level(self) -> float | None:
        for packet in reversed(self.recent or ()):
            if value := packet.extensions.get(AUDIO_LEVEL_URI):
                level = value[0] & 0x7F
                return 0.0 if level == _SILENCE else math.pow(10, -level / 20)
        return None

    def _report_of(self, info: SenderInfo) -> SenderReport:
        return SenderReport(
            ssrc=self.ssrc,
            rid=self.rid,
            wall_clock_time=unix_time(info.ntp_time),
            timestamp=info.timestamp,
            packets=info.packets,
            payload_bytes=info.payload_bytes,
        )

    def stats(self, plan: MediaPlan) -> RtpStreamStats | None:
        """None until a packet has come."""
        if self._reception is None:
            return None
        form, video = self._media_format, plan.kind == "video"
        has_rtx = form.rtx_payload_type is not None or self.retransmitted > 0
        return RtpStreamStats(
            mid=plan.mid,
            kind=plan.kind,
            ssrc=self.ssrc,
            rid=self.rid,
            packets=self._packets,
            payload_bytes=self._payload_bytes,
            packets_lost=self._reception.lost,
            packets_dropped=self.drops.total,
            jitter=self._reception.jitter,
            round_trip_time=None,
            nack_count=self._nack_count,
            pli_count=self.pli_count,
            audio_level=self._audio_level(),
            drops=self.drops.snapshot(),
            track_id=plan.remote_track_id,
            codec=form.codec,
            payload_type=form.payload_type,
            retransmitted_packets=self.retransmitted if has_rtx else None,
            retransmitted_bytes=self.retransmitted_bytes if has_rtx else None,
            fec_packets=self.parities if video else None,
            fec_recovered=self.recovered if video else None,
            red_recovered=None if video else self.recovered,
            last_report=self._report_of(self._sender_report[0]) if self._sender_report else None,
            last_report_at=self._sender_report[1] if self._sender_report else None,
            **(self.frames.stats(self.live) if self.frames else {}),
            **(self.played.stats() if self.played else {}),
        )
