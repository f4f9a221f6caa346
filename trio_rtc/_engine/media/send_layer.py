"""Makes one RTP stream of packets and frames: all that a sender sends, or one simulcast layer.

It chooses the payload type, cuts frames into packets, keeps sequence numbers and timestamps
continuous when the source changes, and queues the result in the egress. It never blocks: media that
is not negotiated, or that has no keys or candidate pair yet, is dropped and counted.
"""

import logging
import secrets
from collections.abc import Callable

from ..._log import get_logger
from ..._model.drops import DropReason
from ..._model.limits import MAX_DATAGRAM_SIZE
from ..._model.media import Codec, EncodedFrame, RtpPacket
from ..._model.plan import Format, TransceiverState
from ..._model.stats import RtpStreamStats
from ..._proto.payload import PayloadError, RtpRewriter
from ..._proto.payload.audio import duration_reader
from ..._proto.payload.base import MIN_PAYLOAD_SIZE
from ..._proto.payload.bursts import Burst
from ..._proto.payload.formats import format_class
from ..._proto.payload.mender import NalMender
from ..._proto.payload.nal import NalFormat
from ..._proto.payload.vp8 import Vp8
from ..._proto.rtcp import Bye, Report
from ..._proto.rtp.header import HeaderWriter
from ..egress import Egress
from .blank_video import HiddenFrames, KeyframeRequests
from .mending import Mending
from .rtcp_sender import RtcpSender
from .send_settings import MAX_PACKET_SIZE, SendSettings
from .send_stream import RTX_OVERHEAD, SendStream, first_sequence_number
from .timers import Timers

logger = get_logger("trio_rtc.media")

MAX_COMPLAINTS = 16

_VIDEO_CLOCK_RATE = 90000
_TOO_LARGE = f"a packet is over {MAX_PACKET_SIZE} bytes with its headers"
_PADDING = RtpPacket(payload=b"", sequence_number=0, timestamp=0, ssrc=-1)  # from no real source


def _new_rewriter() -> RtpRewriter:
    return RtpRewriter(sequence_number=first_sequence_number(), timestamp=secrets.randbits(31))


class SenderWarnings:
    """Says each thing once for all the layers of a sender."""

    def __init__(self) -> None:
        self.mid: str | None = None
        self.hidden = HiddenFrames()
        self._said: set[tuple[int, str]] = set()

    def dropping(self, relayed: bool, reason: str, detail: object = None) -> None:
        # A fault in relayed media is some peer's doing, and peers must not fill the user's log.
        level = logging.INFO if relayed else logging.WARNING
        if (level, reason) not in self._said and len(self._said) < MAX_COMPLAINTS:
            self._said.add((level, reason))
            suffix = "" if detail is None else f": {detail!r}"
            logger.log(level, "dropping media on mid %r because %s%s", self.mid, reason, suffix)


class SendLayer:
    """``rid`` is None for a sender without simulcast. ``on_active`` is that of `SendStream`."""

    def __init__(
        self,
        state: TransceiverState,
        rid: str | None,
        egress: Egress,
        timers: Timers,
        rtcp: RtcpSender,
        warnings: SenderWarnings,
        on_active: Callable[[float], None],
    ) -> None:
        shift = 0 if rid is None else state.layers[rid] - state.ssrc
        self.stream = SendStream(
            egress,
            rtcp,
            state.ssrc + shift,
            state.rtx_ssrc + shift,
            state.fec_ssrc + shift,
            self._on_refused,
            on_active,
            paced=egress.pacing and state.kind == "video",
            audio=state.kind == "audio",
        )
        self.rid = rid
        self.sending = self._ever_sending = False
        self.interrupted = False  # the peer has missed video that later frames depend on
        self.fir_number: tuple[int, int] | None = None  # the last FIR's sender and number
        self.clock_rate = _VIDEO_CLOCK_RATE  # of what was last sent
        self.rewriter = _new_rewriter()
        self._kind, self._is_video = state.kind, state.kind == "video"
        self._egress, self._rtcp, self._warnings = egress, rtcp, warnings
        self._settings: SendSettings | None = None
        self._default: Format | None = None
        # The last codec that the caller named, and its format if we are sending.
        self._codec: Codec | None = None
        self._format: Format | None = None
        self._mends = False  # Packets of that format go through a mender.
        self._mending = Mending(self._forward, egress, timers)
        self._requests = KeyframeRequests()
        self._is_vp8 = False
        self._at_frame_start = True
        self._sound_format: Format | None = None
        self._duration_of = duration_reader("")  # a frame of that format
        self._last_sound = (0, 0)  # its timestamp, and its length in ticks if that is known

    @property
    def ready(self) -> bool:
        return self.sending and self._egress.media_ready

    @property
    def codec(self) -> Codec | None:
        return self._default.codec if self._default else None

    def configure(self, settings: SendSettings | None) -> None:
        """None stops it sending. Call `set_default` next."""
        self._settings, self.sending = settings, settings is not None
        self._ever_sending |= self.sending
        self.stream.configure(settings)
        if settings is None:
            self._mending.forget()

    def set_default(self, form: Format | None) -> None:
        """Set the format for media that names no codec."""
        self._default = form
        self._use(None, form if self.sending else None)

    def note_keyframe_request(self, now: float) -> None:
        self.stream.pli_count += 1
        if self._is_video and self.stream.carries_media:
            self._requests.add(self._warnings.mid, now)

    # Sending

    def begin_source(self, now: float) -> None:
        """Have the next packet follow on from the last, whatever its own numbers are."""
        self._mending.end(now)
        self.rewriter.end_run()
        self._at_frame_start = True

    def send_packet(self, packet: RtpPacket, now: float) -> None:
        if packet.codec is not self._codec:
            self._select(packet.codec, packet.received_at is not None)
            if not self._mends:
                self._mending.end(now)
        form = self._format
        if not self._mends or form is None or not self._egress.media_ready:
            return self._forward(packet, form, now)
        self._mending.send(packet, form, now)

    def send_burst(self, burst: Burst, now: float) -> None:
        """Does what `send_packet` would for each packet, in one go if nothing else is going on."""
        first, last, stream, egress = burst.packets[0], burst.packets[-1], self.stream, self._egress
        form, settings = self._format, self._settings
        if form is not None and settings is not None and first.codec is self._codec:
            writer = settings.writer
            if first.extensions or first.csrcs:
                writer = settings.writer_for(first.extensions, first.csrcs)
            if (
                egress.media_ready
                and not (self._requests.unanswered or stream.redundancy.wanted)
                and writer.size + burst.longest + egress.tag_size <= MAX_PACKET_SIZE
                and (not self._mends or self._mending.is_content(first, form))
                and (rewritten := self.rewriter.rewrite_burst(burst, form.codec, now))
            ):
                if self._mends:
                    self._mending.skip_to(last)
                self._at_frame_start, relayed = last.marker, first.received_at is not None
                sequence, timestamp, payloads = rewritten
                stream.queue_burst(
                    form,
                    writer,
                    last.marker,
                    sequence,
                    timestamp,
                    payloads,
                    relayed,
                    burst.size,
                    now,
                )
                egress.only_rtp = stream.active
                return
        for packet in burst.packets:
            self.send_packet(packet, now)

    def _forward(
        self, packet: RtpPacket, form: Format | None, now: float, mender: NalMender | None = None
    ) -> None:
        settings, egress = self._settings, self._egress
        if form is None or settings is None or not egress.media_ready:
            return self.drop("unsupported-codec")
        writer, relayed = settings.writer, packet.received_at is not None
        if packet.extensions or packet.csrcs:
            writer = settings.writer_for(packet.extensions, packet.csrcs)
        if writer.size + len(packet.payload) + egress.tag_size > MAX_PACKET_SIZE:
            self._warnings.dropping(relayed, _TOO_LARGE)
            return self.drop("too-large")
        rewritten = self.rewriter.rewrite(packet, form.codec, now)
        if rewritten is None:
            return self.drop("late")
        sequence, timestamp, payload = rewritten
        self.clock_rate = form.codec.clock_rate
        if mender is not None and self.rewriter.is_newest(sequence) and mender.lacks_sets(packet):
            room = MAX_DATAGRAM_SIZE - writer.size - egress.tag_size - self.stream.repair_overhead
            for sets in mender.sets(max(room, MIN_PAYLOAD_SIZE)):
                self.rewriter.insert_before_newest()
                self.stream.queue(form, writer, False, sequence, timestamp, sets, relayed)
                sequence = (sequence + 1) & 0xFFFF
        if self._requests.unanswered and payload and self.rewriter.is_newest(sequence):
            usable = mender is None or mender.knows_sets
            self._requests.note_sent(form.codec, timestamp, (payload,), usable=usable)
        if self._is_vp8 and payload and mender is None:
            if self._at_frame_start:
                self._warnings.hidden.check_vp8_payload(self._warnings.mid, form.codec, payload)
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
            return self.drop("unsupported-codec")
        writer, video = settings.writer, self._is_video
        self._mending.end(now)
        room = MAX_DATAGRAM_SIZE if video else MAX_PACKET_SIZE
        room -= writer.size + egress.tag_size + self.stream.repair_overhead
        try:
            first, timestamp, payloads = self.rewriter.packetize(frame, form.codec, room, now)
        except PayloadError as error:
            # It may be another peer's frame, and that peer must not end the forwarding loop.
            reason = f"a {form.codec.mime_type!r} frame can't be sent"
            self._warnings.dropping(frame.received_at is not None, reason, error)
            return self.drop("malformed")
        self.clock_rate = form.codec.clock_rate
        relayed = frame.received_at is not None
        if payloads and not video:
            return self._queue_sound(form, writer, first, timestamp, payloads[0], relayed)
        if self._requests.unanswered and payloads:
            self._requests.note_sent(form.codec, timestamp, payloads)
        self._warnings.hidden.check_frame(self._warnings.mid, form.codec, frame.data)
        if payloads:
            self.stream.queue_frame(form, writer, first & 0xFFFF, timestamp, payloads, relayed, now)

    def send_sound(self, data: bytes, timestamp: int, codec: Codec, level: int, now: float) -> None:
        """Like `send_frame`, for our own audio. ``level`` is the byte of RFC 6464 3.

        Flush the egress before any other call into the engine, because this sets ``only_rtp``.
        """
        if codec is not self._codec:
            self._select(codec, False)
        form, settings, egress = self._format, self._settings, self._egress
        if form is None or settings is None or not egress.media_ready:
            return self.drop("unsupported-codec")
        writer = settings.writer_for_level(level)
        if writer.size + len(data) + egress.tag_size + RTX_OVERHEAD > MAX_PACKET_SIZE:
            self._warnings.dropping(False, _TOO_LARGE)
            return self.drop("too-large")
        if data:
            sequence, timestamp = self.rewriter.number_sound(timestamp, form.codec, now)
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
        self._warnings.dropping(relayed, "its source has used or long passed that sequence number")

    def _select(self, codec: Codec | None, relayed: bool) -> None:
        if not isinstance(codec, Codec | None):
            raise TypeError(f"codec must be a Codec or None, not {type(codec).__name__}")
        form = None
        if self.sending and self._settings is not None:
            form = self._default if codec is None else self._settings.format_for(codec)
            if form is None and codec is not None:
                form = self._settings.stand_in_for(codec)
            if form is None and codec is not None:
                reason = f"{codec.mime_type!r} was not negotiated in that form"
                self._warnings.dropping(relayed, reason, codec)
        self._use(codec, form)

    def _use(self, codec: Codec | None, form: Format | None) -> None:
        self._codec, self._format = codec, form
        found = None if form is None else format_class(form.codec)
        self._mends = found is not None and issubclass(found, NalFormat)
        self._is_vp8 = found is Vp8

    def drop(self, reason: DropReason) -> None:
        """``reason`` holds only if the layer is ready. Otherwise that is the reason."""
        self.stream.drops.add(reason if self.ready else "not-ready")
        if not self.ready:
            self.interrupted = True

    def close_gap(self, now: float) -> None:
        """Have the next packet follow on from the last, whatever was left out between them.

        The rewriter does so when the source changes, so padding of another source goes in between.
        """
        self._mending.end(now)
        if self.stream.used:
            self._forward(_PADDING, self._format, now)

    # Reports and endings

    def report(self, now: float) -> Report:
        timestamp = self.rewriter.timestamp_to_report(now, self.clock_rate)
        return Report(self.stream.ssrc, self.stream.sender_info(timestamp, now))

    def say_goodbye(self, now: float) -> None:
        """RFC 3550 6.3.7: a source that has sent nothing sends no BYE."""
        self._mending.end(now)
        self._egress.drain(self.stream, now)
        if self.stream.used:
            bye = Bye((self.stream.ssrc, self.stream.rtx_ssrc))
            self._rtcp.send(self.report(now), bye.serialize())

    def end_session(self, *, interrupted: bool) -> None:
        self.stream.end_session()
        self.rewriter, self._last_sound = _new_rewriter(), (0, 0)
        self.interrupted |= interrupted
        self._requests, self.fir_number = KeyframeRequests(), None
        self._mending.forget()

    def stats(self, target: int | None, now: float) -> RtpStreamStats | None:
        """None for a layer that has had no part to play."""
        stream, report = self.stream, self.stream.last_report
        if (mid := self._warnings.mid) is None or not (self._ever_sending or stream.drops.total):
            return None
        form, video = stream.media_format(), self._is_video
        return RtpStreamStats(
            mid=mid,
            kind=self._kind,
            ssrc=stream.ssrc,
            rid=self.rid,
            packets=stream.packets,
            payload_bytes=stream.payload_bytes,
            packets_lost=report.packets_lost if report else None,
            packets_dropped=stream.drops.total,
            jitter=report.jitter if report else None,
            round_trip_time=report.round_trip_time if report else None,
            nack_count=stream.nack_count,
            pli_count=stream.pli_count,
            drops=stream.drops.snapshot(),
            codec=form.codec if form else None,
            payload_type=form.payload_type if form else None,
            retransmitted_packets=stream.resent,
            retransmitted_bytes=stream.resent_bytes,
            fec_packets=stream.parities if video else None,
            redundant_bytes=None if video else stream.redundancy.added,
            target_bitrate=target,
            pacer_delay=self._egress.pacer.delay(stream, now),
            total_pacer_delay=stream.waited,
            last_report=report,
            last_report_at=stream.reported_at if report else None,
            **(stream.frames.stats(stream.active) if stream.frames else {}),
        )
