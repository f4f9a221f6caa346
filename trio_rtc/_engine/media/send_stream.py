"""One outgoing SSRC: its counters, its retransmissions (RFC 4588) and its sender reports.

A packet is counted, and kept for retransmission, when the egress reports that it has left. It is
sent again when the peer asks. On a lossy path that request may itself be lost or slow, so a packet
or a repair is also sent again when transport-wide feedback shows that it did not arrive. On a path
that is also long, a `ParityStream` takes the place of that.
"""

import math
import secrets
from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeAlias

from ..._model.drops import DropReason, Drops
from ..._model.media_events import ReceiverReport
from ..._model.plan import Format
from ..._model.states import PRIORITY_WEIGHTS
from ..._proto.demux import total_size
from ..._proto.payload.audio import is_filler
from ..._proto.rtcp import ReportBlock, SenderInfo
from ..._proto.rtp.header import MARKER_FLAG, MAX_PADDING, HeaderWriter, parse_header
from ..._proto.rtp.history import HISTORY_SIZE, History
from ..._proto.rtp.loss_meter import LossMeter
from ..._proto.rtp.protection import Protection
from ..._proto.serial import UINT32, serial_difference
from ..egress import Egress
from ..outgoing import SENT_WEIGHT, OutgoingRtp, RtpOrigin, unfold
from ..pacer import HEADERS
from .frame_meter import SentFrames
from .parity_stream import ParityStream
from .redundancy import Redundancy
from .rtcp_sender import RtcpSender
from .send_settings import LayerWriter, SendSettings

RTX_OVERHEAD = 2  # RFC 4588 4: the original sequence number

# Retransmissions may add this share of the media's bytes, plus a burst. So a peer's NACKs can't
# make us send much more than we meant to.
_REPAIR_SHARE = 1.0
_REPAIR_BURST = 1_000_000
_PARITY = -1  # Parity waits in the pacer as the repair of this sequence number.
_FILLER_CHOICES = 4
_IDLE_TIME = 2.0  # RFC 3550 6.3.8: two report intervals
_MAX_ROUND_TRIP = 60.0
_CLOCK_SLACK = 0.01
_MAX_UNREPORTED = 256  # packets of audio
_NOTE_WEIGHT = 250  # bytes of memory, for a packet that is watched or repeated

# With RTX, a packet is kept as plaintext and goes again under a new index. Without RTX it is kept
# as the datagram, which goes again unchanged.
_Sent: TypeAlias = OutgoingRtp | bytes


def _size(sent: _Sent) -> int:
    return len(sent[5]) + HEADERS if isinstance(sent, tuple) else len(sent)


def first_sequence_number() -> int:
    """Random (RFC 3550 5.1), and far from a roll-over, which early loss could hide from SRTP."""
    return 4096 + secrets.randbelow(24576)


class SendStream(RtpOrigin):
    """A stream outlives sessions, and its counters run on across them.

    ``on_refused`` is called, with ``relayed``, for a packet whose sequence number had been used.
    ``on_active`` is called when the stream begins to send, for the first time or after a pause.
    """

    def __init__(
        self,
        egress: Egress,
        rtcp: RtcpSender,
        ssrc: int,
        rtx_ssrc: int,
        fec_ssrc: int,
        on_refused: Callable[[bool], None],
        on_active: Callable[[float], None],
        *,
        paced: bool,
        audio: bool,
    ) -> None:
        self.ssrc = ssrc
        self.rtx_ssrc = rtx_ssrc
        self.paced = paced
        self.weight = PRIORITY_WEIGHTS["low"]
        self.packets = self.payload_bytes = self.resent = self.resent_bytes = 0
        self.waited = 0.0
        self.drops = Drops()
        self.frames = None if audio else SentFrames()
        self._format: Format | None = None  # see `media_format`
        self.nack_count = self.pli_count = 0
        self.active = False  # it has sent lately, so it is due sender reports
        self.bitrate = self.packet_rate = 0.0  # of the media that left, as of the last `measure`
        self.offered = (0.0, 0.0)  # by the source in the last two periods, with what still waits
        self.last_report: ReceiverReport | None = None
        self.reported_at = 0.0
        self.meter = LossMeter()
        self.redundancy = Redundancy()
        # The transport-wide numbers of audio that no feedback has covered yet. Video's meter is
        # left to receiver reports, as its repairs are planned from the whole path's loss.
        self._unreported: deque[int] | None = deque(maxlen=_MAX_UNREPORTED) if audio else None
        self._metered = 0  # the count of packets at the last receiver report
        self._by_feedback = False  # Transport-wide feedback has fed the meter since then.
        self._on_refused = on_refused
        self._on_active = on_active
        self._latest: OutgoingRtp | None = None
        self._protection = Protection()
        self._parity = ParityStream(fec_ssrc, ssrc, first_sequence_number())
        # Packets and repairs that no feedback has covered yet: the transport-wide numbers of the
        # copies, the sequence number, and how many repairs that packet had had by then.
        self._watched: deque[tuple[Sequence[int], int, int]] = deque(maxlen=HISTORY_SIZE)
        # Second and later repairs that no feedback has covered yet, by the same two numbers.
        self._repeated: deque[tuple[int, int]] = deque(maxlen=HISTORY_SIZE)
        # Repairs that have more copies to send: how many in all, and the numbers of those so far.
        self._copying: dict[int, tuple[int, list[int]]] = {}
        self._guarded = False  # Packets are watched, or covered by parity.
        self._egress = egress
        self._rtcp = rtcp
        self._history: History[_Sent] = History()
        self._rtx_sequence = first_sequence_number()
        self._sent_at = 0.0
        self._measured = (0.0, 0, 0)
        self._repair_budget = (_REPAIR_BURST, 0)  # bytes, as of this many payload bytes
        self._earlier = (0, 0)  # packets and bytes of earlier sessions

    @property
    def used(self) -> bool:
        """Whether this session's peer has been sent anything."""
        return self.packets > self._earlier[0]

    @property
    def carries_own_media(self) -> bool:
        """Whether it is sending, and what it last sent was not a peer's."""
        return self._latest is not None and not self._latest[7]

    @property
    def carries_media(self) -> bool:
        """False while it is idle, or sends only padding."""
        return self._latest is not None and bool(self._latest[5])

    @property
    def parities(self) -> int:
        return self._parity.sent

    def media_format(self) -> Format | None:
        """That of the latest media. Call it before ``_latest`` goes, and it is remembered."""
        if self._latest is not None and not is_filler(self._latest[6].codec):
            self._format = self.redundancy.unwrapped(self._latest[6])
        return self._format

    @property
    def repair_cost(self) -> float:
        """The bytes that repairs add for each byte of media."""
        return self._protection.cost

    @property
    def repair_overhead(self) -> int:
        """The bytes that a packet must leave free in a datagram, for its repair to fit one."""
        return self._parity.overhead if self._protection.parity else RTX_OVERHEAD

    @property
    def can_fill(self) -> bool:
        """Whether it can fill a probe. That needs RTX, whose numbers the media does not share."""
        if self._latest is None:
            return False
        writer, form = self._latest[0], self._latest[6]
        return writer.numbered and "twcc" in form.feedback and form.rtx_payload_type is not None

    def configure(self, settings: SendSettings | None) -> None:
        self._parity.settings = settings if settings and settings.fec_type is not None else None
        self._parity.pause()
        self.redundancy.configure(settings)

    def wants_redundancy(self) -> bool:
        return self.redundancy.update(self.meter, self._latest[6] if self._latest else None) > 0

    def queue(
        self,
        form: Format,
        writer: HeaderWriter,
        marker: bool,
        sequence: int,
        timestamp: int,
        payload: bytes,
        relayed: bool = False,
    ) -> None:
        second = form.payload_type | MARKER_FLAG if marker else form.payload_type
        self._egress.queue_rtp(
            (writer, second, sequence, timestamp, self.ssrc, payload, form, relayed, self)
        )

    def queue_burst(
        self,
        form: Format,
        writer: HeaderWriter,
        marker: bool,
        sequence: int,
        timestamp: int,
        payloads: list[bytes],
        relayed: bool,
        size: int,
        now: float,
    ) -> None:
        """`queue` for the packets of a `Burst`, whose payloads have ``size`` bytes in all."""
        second = form.payload_type | MARKER_FLAG if marker else form.payload_type
        end = sequence + len(payloads) - 1 & 0xFFFF
        last = writer, second, end, timestamp, self.ssrc, payloads[-1], form, relayed, self
        if self._queue_all(last, payloads, size, now) and (frames := self.frames) is not None:
            if frames.reader.lead:
                frames.add(form.codec, payloads[0], sequence, timestamp, False)
            frames.frames += marker

    def queue_frame(
        self,
        form: Format,
        writer: HeaderWriter,
        sequence: int,
        timestamp: int,
        payloads: list[bytes],
        relayed: bool,
        now: float,
    ) -> None:
        """`queue` for all the packets of a video frame."""
        second, end = form.payload_type | MARKER_FLAG, sequence + len(payloads) - 1 & 0xFFFF
        last = writer, second, end, timestamp, self.ssrc, payloads[-1], form, relayed, self
        if self._queue_all(last, payloads, total_size(payloads), now) and self.frames:
            self.frames.add_whole(form.codec, payloads, sequence, timestamp)

    def _queue_all(self, last: OutgoingRtp, payloads: list[bytes], size: int, now: float) -> bool:
        """If the egress takes them at once, do what `on_leave` would for all, and return True."""
        count, egress, writer, form = len(payloads), self._egress, last[0], last[6]
        is_quiet = self.active and not self._guarded
        datagrams = egress.seal_burst(last, payloads, size, now) if is_quiet else None
        if datagrams is None:
            for packet in unfold(last, payloads):
                egress.queue_rtp(packet)
            return False
        if "nack" in form.feedback:
            if form.rtx_payload_type is None:
                self._history.add_many(last[2] - count + 1, count, now, list, datagrams)
            else:
                self._history.add_many(last[2] - count + 1, count, now, unfold, last, payloads)
        if self._unreported is not None and "twcc" in form.feedback and writer.numbered:
            self._unreported += range(egress.log.next_number - count, egress.log.next_number)
        self.packets += count
        self.payload_bytes += size
        self._latest, self._sent_at = last, now
        return True

    def on_leave(self, packet: OutgoingRtp, datagram: bytes | None, now: float) -> None:
        _, second, sequence, timestamp, _, payload, form, relayed, _ = packet
        if datagram is None:
            self.drops.add("duplicate")
            return self._on_refused(relayed)
        if (frames := self.frames) and (timestamp != frames.timestamp or second >= MARKER_FLAG):
            frames.add(form.codec, payload, sequence, timestamp, second >= MARKER_FLAG)
        if "nack" in form.feedback:
            sent = packet if form.rtx_payload_type is not None and payload else datagram
            self._history.ring[sequence % HISTORY_SIZE] = (sequence, now, sent)
            if self._guarded:
                self._guard(packet, datagram, now)
        if self._unreported is not None and "twcc" in form.feedback and packet[0].numbered:
            self._unreported.append(self._egress.log.next_number - 1)
        self.packets += 1
        self._latest, self._sent_at = packet, now
        if not self.active:
            self.active = True
            self._measured = (now, self.payload_bytes - self.redundancy.added, self.packets)
            self._rtcp.schedule_reports(now)
            self._on_active(now)
        self.payload_bytes += len(payload)

    def _guard(self, packet: OutgoingRtp, datagram: bytes, now: float) -> None:
        egress, share = self._egress, self._protection.parity
        if not share:
            number = egress.log.next_number
            self._watched.append((range(number - 1, number), packet[2], 0))
        elif not self._parity.add(packet, datagram, share, now):
            return
        elif self.paced:
            egress.pacer.hold_repair(self, _PARITY, len(datagram), now)
        else:
            for parity in self._parity.take(packet, now):
                egress.queue_rtp(parity)  # It joins the flush that is under way.

    def count_losses(self) -> bool:
        """Call this once the log has read a report. Returns whether there has lately been loss."""
        numbers, log = self._unreported, self._egress.log
        while numbers and numbers[0] <= log.settled:
            if (number := numbers.popleft()) not in log.skipped:
                self.meter.add(log.is_missing(number))
                self._by_feedback = True
        return self.meter.loss > 0

    def on_transport_feedback(
        self, loss: float, round_trip_time: float, room: float, now: float
    ) -> None:
        """Call this once the log has read the report. See `Protection.update`."""
        latest, log, watched, plan = self._latest, self._egress.log, self._watched, self._protection
        if latest is None or "nack" not in latest[6].feedback or not latest[0].numbered:
            return
        had_parity, fec = plan.parity, self._parity.settings is not None
        known = self._rtcp.round_trip_time, self._rtcp.path_round_trip_time
        plan.bare_round_trip_time = min(filter(None, known), default=math.inf)
        plan.update(loss, round_trip_time, room, self.packets, fec, now)
        self._guarded = plan.lossy or plan.parity > 0
        if had_parity and not plan.parity:
            self._parity.pause()
        self._retire_repaired()
        lost = []
        while watched and watched[0][0][-1] <= log.settled:
            numbers, sequence, repairs = watched.popleft()
            if all(map(log.is_missing, numbers)) and self._history.resends(sequence)[0] == repairs:
                lost.append(sequence)
        if lost:
            self._repair(lost, None, now)

    def _retire_repaired(self) -> None:
        """Stop repeating what feedback shows has arrived. Pion goes on asking after an RTX repair.

        The first repair does not count, in case the peer had it but could not yet place it.
        """
        repeated, log = self._repeated, self._egress.log
        while repeated and repeated[0][0] <= log.settled:
            number, sequence = repeated.popleft()
            if number not in log.skipped and not log.is_missing(number):
                self._history.retire(sequence)

    def resend(self, sequences: Sequence[int], now: float) -> None:
        """Answer a NACK."""
        self.nack_count += 1
        self._repair(sequences, self._rtcp.round_trip_time, now)

    def _repair(self, sequences: Sequence[int], round_trip_time: float | None, now: float) -> None:
        egress = self._egress
        if not egress.media_ready:
            return
        budget, counted = self._repair_budget
        budget = min(_REPAIR_BURST, budget + int((self.payload_bytes - counted) * _REPAIR_SHARE))
        for sequence in sequences:
            if budget <= 0:
                break
            sent = self._history.find(sequence, now, round_trip_time)
            if sent is None:
                continue
            size = _size(sent) * self._copies(sequence, now)
            if not self.paced:
                egress.send_repair(self.take_repair(sequence, now), now)
            elif not egress.pacer.hold_repair(self, sequence, size, now):
                continue
            budget -= size
        self._repair_budget = (budget, self.payload_bytes)

    def take_repair(self, sequence: int, now: float) -> list[OutgoingRtp | bytes]:
        if sequence == _PARITY:
            return [*self._parity.take(self._latest, now)] if self._latest else []
        # The pacer spaces the copies, so that they neither queue nor meet the same burst of loss.
        copies, numbers = self._copying.pop(sequence, (0, []))
        sent = self._history.get(sequence) if copies else self._history.find(sequence, now, None)
        if sent is None:
            return []
        if not copies:
            copies = self._copies(sequence, now)
            self._protection.repaired += self._history.note_resend(sequence, now) == 1
        count, first = 1 if self.paced else copies, self._egress.log.next_number
        numbers += range(first, first + count)
        self.resent += count
        self.resent_bytes += count * self._payload_size(sent)
        if isinstance(sent, tuple) and self._history.resends(sequence)[0] > 1:
            self._repeated.append((first, sequence))
        if len(numbers) < copies:
            self._copying[sequence] = (copies, numbers)
            self._egress.pacer.hold_repair(
                self, sequence, _size(sent) * (copies - len(numbers)), now
            )
        elif isinstance(sent, tuple) and self._guarded and not self._protection.parity:
            self._watched.append((numbers, sequence, self._history.resends(sequence)[0]))
        return [self._as_rtx(sent) if isinstance(sent, tuple) else sent for _ in range(count)]

    def _payload_size(self, sent: _Sent) -> int:
        if isinstance(sent, tuple):
            return len(sent[5])
        return len(sent) - parse_header(sent)[5] - self._egress.tag_size

    def _copies(self, sequence: int, now: float) -> int:
        return self._protection.copies(now - self._history.sent_at(sequence))

    def take_filler(self, large: bool) -> OutgoingRtp | None:
        """Padding, or for ``large`` a copy of a recent packet, as padding is at most 255 bytes."""
        if self._latest is None or not self.can_fill:
            return None
        if large:
            sequence = self._latest[2]
            recent = [self._history.get(sequence - n & 0xFFFF) for n in range(_FILLER_CHOICES)]
            packets = [each for each in recent if isinstance(each, tuple)]
            largest = max(packets, key=lambda packet: len(packet[5]), default=None)
            if largest is not None and len(largest[5]) > MAX_PADDING:
                return self._as_rtx(largest)
        return self._as_rtx(self._latest, padding=True)

    def _as_rtx(self, packet: OutgoingRtp, *, padding: bool = False) -> OutgoingRtp:
        writer, second, original, timestamp, _, payload, form, _, _ = packet
        second = (0 if padding else second & MARKER_FLAG) | (form.rtx_payload_type or 0)
        sequence = self._rtx_sequence = self._rtx_sequence + 1 & 0xFFFF
        payload = b"" if padding else original.to_bytes(RTX_OVERHEAD) + payload
        if isinstance(writer, LayerWriter):
            writer = writer.for_repairs
        return writer, second, sequence, timestamp, self.rtx_ssrc, payload, form, False, None

    def abandon(self) -> None:
        """Give up what waits, and all repairs."""
        self._drop_waiting("congestion")
        self._history = History()

    def _drop_waiting(self, reason: DropReason) -> None:
        self.drops.add(reason, len(self._egress.pacer.drain(self)))
        self._copying.clear()

    @property
    def held(self) -> int:
        """The bytes of memory that its packets take, at most."""
        packets = self._history.count + self._parity.count + self._egress.pacer.count(self)
        return packets * SENT_WEIGHT + (len(self._watched) + len(self._repeated)) * _NOTE_WEIGHT

    def shed(self, keep: float) -> None:
        """Keep a fraction of `held`. The oldest history goes first, and what waits to go last."""
        excess, history = (1 - keep) * self.held, self._history.count * SENT_WEIGHT
        if excess < history:
            return self._history.shed(1 - excess / history)
        room = keep * self.held
        self._history = History()
        self._parity.pause()
        self._watched.clear()
        self._repeated.clear()
        if self.held > room:
            self._drop_waiting("memory-limit")

    def measure(self, now: float) -> bool:
        """Update ``bitrate`` before a round of reports. Returns whether it is still ``active``."""
        since, payload_bytes, packets = self._measured
        if self.active:
            self.media_format()
            if self.frames is not None:
                self.frames.measure(now)
        if self.active and now - self._sent_at > _IDLE_TIME:
            self.active, self.bitrate, self.offered = False, 0.0, (0.0, 0.0)
            self._history, self._latest = History(), None
        elif self.active and now - since >= _IDLE_TIME / 4:
            media_bytes = self.payload_bytes - self.redundancy.added
            self.bitrate = 8 * max(0, media_bytes - payload_bytes) / (now - since)
            waiting = 8 * self._egress.pacer.waiting(self) / (now - since)
            self.offered = (self.offered[1], self.bitrate + waiting)
            self.packet_rate = (self.packets - packets) / (now - since)
            self._measured = (now, media_bytes, self.packets)
            self._history.expire(now)
        return self.active

    def sender_info(self, timestamp: int, now: float) -> SenderInfo:
        packets, payload_bytes = self._earlier
        return SenderInfo(
            self._rtcp.ntp_time(now),
            timestamp,
            self.packets - packets,
            self.payload_bytes - payload_bytes,
        )

    def on_report(self, block: ReportBlock, clock_rate: int, now: float) -> ReceiverReport:
        round_trip = self.last_report.round_trip_time if self.last_report else None
        if block.last_report:
            # RFC 3550 6.4.1, in 65536ths of a second.
            arrival = self._rtcp.ntp_time(now) >> 16
            seconds = serial_difference(arrival, block.last_report + block.delay, UINT32) / 65536
            if -_CLOCK_SLACK < seconds < _MAX_ROUND_TRIP:
                round_trip = self._rtcp.round_trip_time = max(seconds, 0.0)
        if not self._by_feedback and self.packets > self._metered:
            self.meter.add(block.fraction_lost / 256, self.packets - self._metered)
        self._metered, self._by_feedback = self.packets, False
        self.reported_at = now
        self.last_report = ReceiverReport(
            ssrc=self.ssrc,
            fraction_lost=block.fraction_lost / 256,
            packets_lost=block.packets_lost,
            jitter=block.jitter / clock_rate,
            round_trip_time=round_trip,
        )
        return self.last_report

    def end_session(self) -> None:
        self.media_format()
        self._drop_waiting("not-ready")
        self._protection, self._guarded = Protection(), False
        self._parity.pause()
        self._watched.clear()
        self._repeated.clear()
        self.redundancy.restart()
        self.meter, self._metered, self._by_feedback = LossMeter(), self.packets, False
        if self._unreported is not None:
            self._unreported.clear()
        self._history, self._latest = History(), None
        self.active, self.bitrate, self.offered = False, 0.0, (0.0, 0.0)
        self._rtx_sequence = first_sequence_number()
        self._earlier = (self.packets, self.payload_bytes)
