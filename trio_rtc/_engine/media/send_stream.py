"""One outgoing SSRC on the wire: headers, encryption, retransmission and sender reports."""

import secrets
from collections.abc import Sequence
from typing import TypeAlias

from ..._model.media_events import ReceiverReport
from ..._model.plan import Format
from ..._proto.rtcp import ReportBlock, SenderInfo
from ..._proto.rtp.header import MARKER_FLAG, HeaderWriter, pad_empty
from ..._proto.rtp.repair import HISTORY_SIZE, History
from ..._proto.serial import UINT32, serial_difference
from ..._proto.srtp import SrtpSender
from .link import Link

RTX_OVERHEAD = 2  # RFC 4588 4: the original sequence number

# Retransmissions may take this share of what the media takes, plus a burst. So a peer can't make
# us send much more than we meant to.
_REPAIR_SHARE = 1.0
_REPAIR_BURST = 1_000_000
_IDLE_TIME = 2.0  # RFC 3550 6.3.8: two report intervals
_MAX_ROUND_TRIP = 60.0
_CLOCK_SLACK = 0.01

# With RTX: its marker and payload type, the timestamp, the payload and the header's writer.
# Without it, the datagram itself: sending that again encrypts nothing.
_Sent: TypeAlias = tuple[int, int, bytes, HeaderWriter] | bytes


def first_sequence_number() -> int:
    """Random (RFC 3550 5.1), and far from a roll-over, which early loss could hide from SRTP."""
    return 4096 + secrets.randbelow(24576)


class SendStream:
    """It outlives sessions, and so do ``packets`` and the other counters."""

    def __init__(self, link: Link, ssrc: int, rtx_ssrc: int) -> None:
        self.ssrc = ssrc
        self.rtx_ssrc = rtx_ssrc
        self.packets = self.payload_bytes = self.dropped = 0
        self.nack_count = self.pli_count = 0
        self.active = False  # it has sent lately, so it is due sender reports
        self.bitrate = 0.0  # of payload, as of the last `measure`
        self.last_report: ReceiverReport | None = None
        self._link = link
        self._history: History[_Sent] = History()
        self._rtx_sequence = first_sequence_number()
        self._sent_at = 0.0
        self._measured = (0.0, 0)
        self._repair_budget = (_REPAIR_BURST, 0)  # bytes, as of this many payload bytes
        self._earlier = (0, 0)  # packets and bytes of earlier sessions

    @property
    def used(self) -> bool:
        """Whether this session's peer has been sent anything."""
        return self.packets > self._earlier[0]

    def seal(
        self,
        srtp: SrtpSender,
        form: Format,
        writer: HeaderWriter,
        marker: bool,
        sequence: int,
        timestamp: int,
        payload: bytes,
        now: float,
    ) -> bytes | None:
        """The datagram of a new packet, or None if its sequence number has been used."""
        flag = MARKER_FLAG if marker else 0
        estimator = self._link.estimator
        number = estimator.next_number & 0xFFFF
        header = writer.write(flag | form.payload_type, sequence, timestamp, self.ssrc, number)
        if payload:
            datagram = srtp.protect(header, payload, self.ssrc, sequence)
        else:
            datagram = srtp.protect(*pad_empty(header), self.ssrc, sequence)
        if datagram is None:
            self.dropped += 1
            return None
        if writer.numbered:
            estimator.sent(len(datagram), now)
        if "nack" in form.feedback:
            sent: _Sent = datagram
            if form.rtx_payload_type is not None and payload:
                sent = (flag | form.rtx_payload_type, timestamp, payload, writer)
            self._history.ring[sequence % HISTORY_SIZE] = (sequence, now, sent)
        if not self.active:
            self.active = True
            self._measured = (now, self.payload_bytes)
            self._link.stream_began(now)
        self.packets += 1
        self.payload_bytes += len(payload)
        self._sent_at = now
        return datagram

    def resend(self, sequences: Sequence[int], now: float) -> None:
        link, srtp = self._link, self._link.srtp
        self.nack_count += 1
        if srtp is None:
            return
        budget, counted = self._repair_budget
        budget = min(_REPAIR_BURST, budget + int((self.payload_bytes - counted) * _REPAIR_SHARE))
        batch = []
        for sequence in sequences:
            if budget <= 0:
                break
            sent = self._history.take(sequence, now, link.round_trip_time)
            datagram = self._wrap(srtp, sequence, sent, now) if isinstance(sent, tuple) else sent
            if datagram is not None:
                budget -= len(datagram)
                batch.append(datagram)
        self._repair_budget = (budget, self.payload_bytes)
        if batch:
            link.send(batch)

    def _wrap(
        self,
        srtp: SrtpSender,
        original: int,
        sent: tuple[int, int, bytes, HeaderWriter],
        now: float,
    ) -> bytes | None:
        second, timestamp, payload, writer = sent
        estimator = self._link.estimator
        sequence = self._rtx_sequence = self._rtx_sequence + 1 & 0xFFFF
        number = estimator.next_number & 0xFFFF
        header = writer.write(second, sequence, timestamp, self.rtx_ssrc, number)
        payload = original.to_bytes(RTX_OVERHEAD) + payload
        datagram = srtp.protect(header, payload, self.rtx_ssrc, sequence)
        if datagram is not None and writer.numbered:
            estimator.sent(len(datagram), now)
        return datagram

    def measure(self, now: float) -> None:
        """Update ``bitrate`` and ``active``, before a round of reports."""
        since, payload_bytes = self._measured
        if now - since >= _IDLE_TIME / 4:
            self.bitrate = 8 * (self.payload_bytes - payload_bytes) / (now - since)
            self._measured = (now, self.payload_bytes)
        if now - self._sent_at > _IDLE_TIME:
            self.active, self.bitrate = False, 0.0
            self._history.clear()

    def sender_info(self, timestamp: int, now: float) -> SenderInfo:
        packets, payload_bytes = self._earlier
        return SenderInfo(
            self._link.ntp_time(now),
            timestamp,
            self.packets - packets,
            self.payload_bytes - payload_bytes,
        )

    def on_report(self, block: ReportBlock, clock_rate: int, now: float) -> ReceiverReport:
        round_trip = self.last_report.round_trip_time if self.last_report else None
        if block.last_report:
            # RFC 3550 6.4.1, in 65536ths of a second.
            arrival = self._link.ntp_time(now) >> 16
            seconds = serial_difference(arrival, block.last_report + block.delay, UINT32) / 65536
            if -_CLOCK_SLACK < seconds < _MAX_ROUND_TRIP:
                round_trip = self._link.round_trip_time = max(seconds, 0.0)
        self.last_report = ReceiverReport(
            ssrc=self.ssrc,
            fraction_lost=block.fraction_lost / 256,
            packets_lost=block.packets_lost,
            jitter=block.jitter / clock_rate,
            round_trip_time=round_trip,
        )
        return self.last_report

    def end_session(self) -> None:
        self._history.clear()
        self.active, self.bitrate = False, 0.0
        self._rtx_sequence = first_sequence_number()
        self._earlier = (self.packets, self.payload_bytes)
