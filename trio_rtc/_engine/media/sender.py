"""The sending half of a transceiver: takes packets, frames and tones, and makes one stream of them.

It chooses the payload type, cuts frames into packets, keeps sequence numbers and timestamps
continuous when the source changes, and queues the result in the egress. It never blocks: media that
is not negotiated, or that has no keys or candidate pair yet, is dropped and counted.
"""

import logging
import secrets
from collections.abc import Callable

from ..._model.errors import InvalidStateError
from ..._model.limits import MAX_DATAGRAM_SIZE
from ..._model.media import Codec, EncodedFrame, RtpPacket
from ..._model.plan import Format, MediaPlan, TransceiverState
from ..._model.states import PRIORITY_WEIGHTS, Priority
from ..._model.stats import RtpStreamStats
from ..._proto.payload import PayloadError, RtpRewriter
from ..._proto.payload.audio import duration_reader
from ..._proto.payload.base import MIN_PAYLOAD_SIZE
from ..._proto.payload.formats import format_class
from ..._proto.payload.mender import NalMender
from ..._proto.payload.nal import NalFormat
from ..._proto.payload.vp8 import Vp8
from ..._proto.rtcp import Bye, Report
from ..._proto.rtp.header import HeaderWriter
from ..egress import Egress
from ..events import ignore
from .allocator import BitrateAllocator
from .blank_video import HiddenFrames, KeyframeRequests
from .dtmf import ToneSchedule
from .mending import Mending
from .rtcp_sender import RtcpSender
from .send_settings import MAX_PACKET_SIZE, TELEPHONE_EVENT, SendSettings
from .send_stream import RTX_OVERHEAD, SendStream, first_sequence_number
from .shares import Demand
from .timers import Timers

logger = logging.getLogger("trio_rtc.media")

MAX_COMPLAINTS = 16

_VIDEO_CLOCK_RATE = 90000


def _new_rewriter() -> RtpRewriter:
    return RtpRewriter(sequence_number=first_sequence_number(), timestamp=secrets.randbits(31))


class Sender:
    def __init__(
        self,
        state: TransceiverState,
        egress: Egress,
        timers: Timers,
        rtcp: RtcpSender,
        allocator: BitrateAllocator,
    ) -> None:
        self.stream = SendStream(
            egress,
            rtcp,
            state.ssrc,
            state.rtx_ssrc,
            state.fec_ssrc,
            self._on_refused,
            allocator.streams_changed,
            paced=egress.pacing and state.kind == "video",
            audio=state.kind == "audio",
        )
        self.demand = Demand(state.kind, self.stream, self._skip_backlog)
        self.on_change: Callable[[], None] = ignore
        self.kind = state.kind
        self.stopped = False
        self.keyframe_wanted = False
        self.makes_keyframes = False  # Its source listens for requests.
        self.clock_rate = _VIDEO_CLOCK_RATE  # of what was last sent
        self._egress, self._timers, self._rtcp, self._allocator = egress, timers, rtcp, allocator
        self._mid: str | None = None
        self._sending = self._ever_sending = False
        self._settings: SendSettings | None = None
        self._chosen: Codec | None = None
        self._default: Format | None = None
        # The last codec that the caller named, and its format if we are sending.
        self._codec: Codec | None = None
        self._format: Format | None = None
        self._rewriter = _new_rewriter()
        self._mends = False  # Packets of that format go through a mender.
        self._mending = Mending(self._forward, egress, timers)
        self._requests = KeyframeRequests()
        self._hidden = HiddenFrames()
        self._is_vp8 = False
        self._at_frame_start = True
        self._sound_format: Format | None = None
        self._duration_of = duration_reader("")  # a frame of that format
        self._last_sound = (0, 0)  # its timestamp, and its length in ticks if that is known
        self._interrupted = False  # the peer has missed video that later frames depend on
        self._tones: ToneSchedule | None = None
        self._tone_timestamp = 0
        self._complaints: set[tuple[int, str]] = set()

    # Negotiation

    @property
    def ready(self) -> bool:
        return self._sending and self._egress.media_ready

    @property
    def codec(self) -> Codec | None:
        return self._default.codec if self._default else None

    @property
    def codecs(self) -> tuple[Codec, ...]:
        return tuple(form.codec for form in self._settings.media_formats) if self._settings else ()

    @property
    def packet_times(self) -> tuple[float | None, float | None]:
        """The peer's ``a=ptime`` and ``a=maxptime``, in seconds."""
        return self._settings.packet_times if self._settings else (None, None)

    def configure(self, plan: MediaPlan | None) -> None:
        self._settings = SendSettings(plan) if plan and plan.send_formats else None
        self._sending = plan is not None and plan.sending and self._settings is not None
        self.stream.configure(self._settings if self._sending else None)
        self._ever_sending |= self._sending
        self.demand.sdp_limit = plan.max_bitrate if plan else None
        if plan is not None:
            self._mid = plan.mid
        if not self._sending:
            self._tones = None
            self._mending.forget()
        self._choose_default()
        self.readiness_changed()

    def set_codec(self, codec: Codec) -> None:
        if self._settings is None:
            raise InvalidStateError("no codec has been negotiated for this sender yet")
        if self._settings.format_for(codec) not in self._settings.media_formats:
            names = ", ".join(dict.fromkeys(codec.mime_type for codec in self.codecs))
            raise ValueError(f"{codec} is not among the negotiated codecs ({names})")
        self._chosen = codec
        self._choose_default()

    def _choose_default(self) -> None:
        settings, self._default = self._settings, None
        if settings is not None and settings.media_formats:
            chosen = settings.format_for(self._chosen) if self._chosen else None
            self._default = chosen or settings.media_formats[0]
        self._use(None, self._default if self._sending else None)

    def readiness_changed(self) -> None:
        if self._interrupted and self.ready:
            self._interrupted = False
            self.want_keyframe()
        self.on_change()

    def on_keyframe_request(self, now: float) -> None:
        self.stream.pli_count += 1
        if self.kind == "video" and self.stream.active:
            self._requests.add(self._mid, now)
        self.want_keyframe()

    def want_keyframe(self) -> None:
        if self.kind == "video":
            self.keyframe_wanted = True
            self.on_change()

    # Sending

    def send_packet(self, packet: RtpPacket, now: float) -> None:
        if packet.codec is not self._codec:
            self._select(packet.codec, packet.received_at is not None)
            if not self._mends:
                self._mending.end(now)
        form = self._format
        if not self._mends or form is None or not self._egress.media_ready:
            return self._forward(packet, form, now)
        self._mending.send(packet, form, now)

    def _forward(
        self, packet: RtpPacket, form: Format | None, now: float, mender: NalMender | None = None
    ) -> None:
        settings, egress = self._settings, self._egress
        if form is None or settings is None or not egress.media_ready:
            return self._drop()
        writer, relayed = settings.writer, packet.received_at is not None
        if packet.extensions or packet.csrcs:
            writer = settings.writer_for(packet.extensions, packet.csrcs)
        if writer.size + len(packet.payload) + egress.tag_size > MAX_PACKET_SIZE:
            self._complain(relayed, f"a packet is over {MAX_PACKET_SIZE} bytes with its headers")
            return self._drop()
        rewritten = self._rewriter.rewrite(packet, form.codec, now)
        if rewritten is None:
            return self._drop()
        sequence, timestamp, payload = rewritten
        self.clock_rate = form.codec.clock_rate
        if mender is not None and self._rewriter.is_newest(sequence) and mender.lacks_sets(packet):
            room = MAX_DATAGRAM_SIZE - writer.size - egress.tag_size - self.stream.repair_overhead
            for sets in mender.sets(max(room, MIN_PAYLOAD_SIZE)):
                self._rewriter.insert_before_newest()
                self.stream.queue(form, writer, False, sequence, timestamp, sets, relayed)
                sequence = (sequence + 1) & 0xFFFF
        if self._requests.unanswered and payload and self._rewriter.is_newest(sequence):
            usable = mender is None or mender.knows_sets
            self._requests.note_sent(form.codec, timestamp, (payload,), usable=usable)
        if self._is_vp8 and payload and mender is None:
            if self._at_frame_start:
                self._hidden.check_vp8_payload(self._mid, form.codec, payload)
            self._at_frame_start = packet.marker
        if self.stream.redundancy.wanted:
            room = MAX_DATAGRAM_SIZE - writer.size - egress.tag_size
            form, payload = self.stream.redundancy.wrap(form, sequence, timestamp, payload, room)
        self.stream.queue(form, writer, packet.marker, sequence, timestamp, payload, relayed)
        egress.only_rtp = self.stream.active  # A stream's first packet also starts its reports.

    def send_frame(self, frame: EncodedFrame, now: float) -> None:
        if frame.codec is not self._codec:
            self._select(frame.codec, frame.received_at is not None)
        form, settings, egress = self._format, self._settings, self._egress
        if form is None or settings is None or not egress.media_ready:
            return self._drop()
        writer, video = settings.writer, self.kind == "video"
        self._mending.end(now)
        room = MAX_DATAGRAM_SIZE if video else MAX_PACKET_SIZE
        room -= writer.size + egress.tag_size + self.stream.repair_overhead
        try:
            first, timestamp, payloads = self._rewriter.packetize(frame, form.codec, room, now)
        except PayloadError as error:
            # It may be another peer's frame, and that peer must not end the forwarding loop.
            reason = f"a {form.codec.mime_type!r} frame can't be sent"
            self._complain(frame.received_at is not None, reason, error)
            return self._drop()
        self.clock_rate = form.codec.clock_rate
        queue, relayed = self.stream.queue, frame.received_at is not None
        if payloads and not video:
            return self._queue_sound(form, writer, first, timestamp, payloads[0], relayed)
        if self._requests.unanswered and payloads:
            self._requests.note_sent(form.codec, timestamp, payloads)
        self._hidden.check_frame(self._mid, form.codec, frame.data)
        last = first + len(payloads) - 1
        for number, payload in enumerate(payloads, first):
            queue(form, writer, number == last, number & 0xFFFF, timestamp, payload, relayed)

    def send_sound(self, data: bytes, timestamp: int, codec: Codec, level: int, now: float) -> None:
        """Like `send_frame`, for our own audio. ``level`` is the byte of RFC 6464 3.

        Flush the egress before any other call into the engine, because this sets ``only_rtp``.
        """
        if codec is not self._codec:
            self._select(codec, False)
        form, settings, egress = self._format, self._settings, self._egress
        if form is None or settings is None or not egress.media_ready:
            return self._drop()
        writer = settings.writer_for_level(level)
        if writer.size + len(data) + egress.tag_size + RTX_OVERHEAD > MAX_PACKET_SIZE:
            self._complain(False, f"a packet is over {MAX_PACKET_SIZE} bytes with its headers")
            return self._drop()
        if data:
            sequence, timestamp = self._rewriter.number_sound(timestamp, form.codec, now)
            self.clock_rate = form.codec.clock_rate
            self._queue_sound(form, writer, sequence, timestamp, data, False)
            egress.only_rtp = self.stream.active

    def _queue_sound(
        self,
        form: Format,
        writer: HeaderWriter,
        sequence: int,
        timestamp: int,
        data: bytes,
        relayed: bool,
    ) -> None:
        if form is not self._sound_format:
            self._sound_format, self._duration_of = form, duration_reader(form.codec.mime_type)
        before, ticks = self._last_sound
        self._last_sound = timestamp, self._duration_of(data)
        # RFC 3551 4.1. Timestamps that were rounded or read from a clock are not yet a pause.
        marker = 0 < 3 * ticks <= 2 * (timestamp - before & 0xFFFF_FFFF)
        if self.stream.redundancy.wanted:
            room = MAX_DATAGRAM_SIZE - writer.size - self._egress.tag_size
            form, data = self.stream.redundancy.wrap(form, sequence, timestamp, data, room)
        self.stream.queue(form, writer, marker, sequence, timestamp, data, relayed)

    def _on_refused(self, relayed: bool) -> None:
        self._complain(relayed, "its source has used or long passed that sequence number")

    def _select(self, codec: Codec | None, relayed: bool) -> None:
        if not isinstance(codec, Codec | None):
            raise TypeError(f"codec must be a Codec or None, not {type(codec).__name__}")
        form = None
        if self._sending and self._settings is not None:
            form = self._default if codec is None else self._settings.format_for(codec)
            if form is None and codec is not None:
                form = self._settings.stand_in_for(codec)
            if form is None and codec is not None:
                reason = f"{codec.mime_type!r} was not negotiated in that form"
                self._complain(relayed, reason, codec)
        self._use(codec, form)

    def _use(self, codec: Codec | None, form: Format | None) -> None:
        self._codec, self._format = codec, form
        found = None if form is None else format_class(form.codec)
        self._mends = found is not None and issubclass(found, NalFormat)
        self._is_vp8 = found is Vp8

    def _drop(self) -> None:
        self.stream.dropped += 1
        if not self.ready:
            self._interrupted = True

    def _complain(self, relayed: bool, reason: str, detail: object = None) -> None:
        # A fault in relayed media is some peer's doing, and peers must not fill the user's log.
        level = logging.INFO if relayed else logging.WARNING
        if (level, reason) not in self._complaints and len(self._complaints) < MAX_COMPLAINTS:
            self._complaints.add((level, reason))
            suffix = "" if detail is None else f": {detail!r}"
            logger.log(level, "dropping media on mid %r because %s%s", self._mid, reason, suffix)

    # DTMF

    def send_tones(self, tones: str, duration: float, gap: float, now: float) -> None:
        if self.kind != "audio":
            raise InvalidStateError("only an audio sender can send DTMF")
        if not self.ready or self._default is None:
            self.stream.dropped += len(tones)
            return
        clock_rate = self._default.codec.clock_rate
        if self._tone_format(clock_rate) is None:
            raise InvalidStateError(
                f"the peer did not negotiate {TELEPHONE_EVENT} at {clock_rate} Hz, which DTMF needs"
            )
        if self._tones is None or self._tones.clock_rate != clock_rate:
            self._tones = ToneSchedule(clock_rate)
        self._tones.add(tones, duration, gap, now)
        self._timers.schedule(self._send_due_tones, self._tones.deadline)

    def _tone_format(self, clock_rate: int) -> Format | None:
        codec = Codec(TELEPHONE_EVENT, clock_rate)
        return self._settings.format_for(codec) if self._settings else None

    def _send_due_tones(self, now: float) -> None:
        tones, settings, egress = self._tones, self._settings, self._egress
        if tones is None or settings is None:
            return
        form = self._tone_format(tones.clock_rate)
        for _, first, offset, payload in tones.take(now):
            if first:
                self._tone_timestamp = self._rewriter.timestamp_at(tones.began_at, tones.clock_rate)
            if form is None or not egress.media_ready:
                self.stream.dropped += 1
                continue
            self.clock_rate = tones.clock_rate
            sequence, timestamp = self._rewriter.insert(), self._tone_timestamp + offset
            self.stream.queue(form, settings.writer, first, sequence, timestamp % 2**32, payload)
        self._timers.schedule(self._send_due_tones, tones.deadline)

    # Bitrate

    def set_bitrate_range(
        self, minimum: int, maximum: int | None, priority: Priority, now: float
    ) -> None:
        self.demand.minimum, self.demand.maximum = minimum, maximum
        self.stream.weight = PRIORITY_WEIGHTS[priority]
        self._allocator.refresh(now)

    def set_source_limit(self, bitrate: int | None) -> None:
        """Note the most that the encoder will make, beside the application's own maximum."""
        self.demand.source_limit = bitrate
        self._allocator.forget_shares()

    def _skip_backlog(self) -> None:
        """A keyframe at the new bitrate arrives sooner than the old frames and their repairs."""
        if self.makes_keyframes and self.kind == "video" and self.stream.abandon():
            self.want_keyframe()

    @property
    def estimated_bitrate(self) -> int | None:
        return self._allocator.share_for(self.demand)

    @property
    def target_bitrate(self) -> int:
        """The payload's bits per second that an encoder should make now, even before a report."""
        return self._allocator.target_for(self.demand)

    @property
    def reported_loss(self) -> float:
        """The share of the packets that the peer has lately reported lost. See `LossMeter`."""
        return self.stream.meter.loss

    @property
    def backlog_time(self) -> float:
        """The seconds that a frame would wait in the pacer."""
        return self._egress.pacer.backlog_time(self.stream)

    # Reports and endings

    def report(self, now: float) -> Report:
        timestamp = self._rewriter.timestamp_to_report(now, self.clock_rate)
        return Report(self.stream.ssrc, self.stream.sender_info(timestamp, now))

    def say_goodbye(self, now: float) -> None:
        """RFC 3550 6.3.7: a source that has sent nothing sends no BYE."""
        self._mending.end(now)
        self._egress.drain(self.stream, now)
        if self.stream.used:
            bye = Bye((self.stream.ssrc, self.stream.rtx_ssrc))
            self._rtcp.send(self.report(now), bye.serialize())

    def end_session(self, *, interrupted: bool) -> None:
        """If ``interrupted``, an earlier peer could get media, so the next will need a keyframe."""
        self.stream.end_session()
        self.demand.remb = None
        self._rewriter, self._last_sound = _new_rewriter(), (0, 0)
        self._interrupted |= interrupted
        self.keyframe_wanted, self._requests = False, KeyframeRequests()
        self._tones = None
        self._mending.forget()

    def stop(self) -> None:
        self.stopped = True
        self._sending = False
        self._codec = self._format = None
        self.end_session(interrupted=False)
        self.on_change()

    def stats(self) -> RtpStreamStats | None:
        """None for a sender that has had no part to play."""
        stream, report = self.stream, self.stream.last_report
        if self._mid is None or not (self._ever_sending or stream.dropped):
            return None
        return RtpStreamStats(
            mid=self._mid,
            kind=self.kind,
            ssrc=stream.ssrc,
            rid=None,
            packets=stream.packets,
            payload_bytes=stream.payload_bytes,
            packets_lost=report.packets_lost if report else None,
            packets_dropped=stream.dropped,
            jitter=report.jitter if report else None,
            round_trip_time=report.round_trip_time if report else None,
            nack_count=stream.nack_count,
            pli_count=stream.pli_count,
        )
