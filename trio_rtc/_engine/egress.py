"""The one way out for a connection's DTLS, SCTP, RTP and RTCP.

How it works
============

Nothing else in the engine sends. DTLS and SCTP keep what they have to say until they are polled,
and the media streams queue their RTP and RTCP here. `Egress.flush` then collects all of it and
gives it to ICE as one batch, in this order:

1. DTLS's own records, because the peer can read nothing until it has the handshake's last flight.
2. RTCP, which is small and asks for repairs.
3. Audio, and any other RTP that need not wait.
4. What the `Pacer` releases: repairs, then video, then the filler of a probe.
5. SCTP, inside DTLS records. Beside video, on a path whose limit is known, it has a `DataBudget`.

RTP waits as plaintext. A packet gets its transport-wide sequence number, its encryption and its
send time as it leaves. So the numbers on the wire are in order, and the bandwidth estimator knows
when each packet really went, however long it waited. The one exception is a retransmission without
RTX. It reuses an SRTP index, and encrypting a different header under that index would expose the
keystream, so it leaves as the very datagram that was sent before. A frame that need not wait skips
the queue: `Egress.seal_burst` encrypts it for the flush that follows, in which it goes before RTCP.

A flush empties the egress's own queues, into the network or the pacer. They therefore hold no more
than one call into the engine produces: one frame, or the feedback for one batch of datagrams.

ICE's own STUN does not come this way, since a check goes to its own pair and not the selected one.
"""

import math
from collections.abc import Callable, Iterable

from .._proto.bandwidth import PACKET_OVERHEAD, SentLog
from .._proto.demux import total_size
from .._proto.dtls import DtlsEndpoint
from .._proto.rtp.header import MAX_PADDING, pad_empty
from .._proto.sctp import Association
from .._proto.srtp import SrtpSender
from .batching import Batching
from .channels import Stalls
from .outgoing import SENT_WEIGHT, OutgoingRtp, RtpOrigin
from .pacer import HEADERS, DataBudget, Pacer


class Egress:
    """It outlives sessions. Each sets ``dtls`` and ``sctp`` as it gets them, and ends with `reset`.

    Media may be queued only while ``media_ready`` is set, which needs keys and a selected pair.
    Without ``pacing``, no stream's packets wait in the pacer, and it only sends probes.

    ``only_rtp`` tells the next flush that nothing has happened since the last but the queueing of
    RTP. A forwarder makes one such entry for each viewer, with none of that viewer's state in the
    processor's cache. Not looking at the rest of it saves a tenth of the CPU in `fan-out-100`.
    """

    def __init__(
        self, send: Callable[[list[bytes]], None], batching: Batching, *, pacing: bool = True
    ) -> None:
        self.pacing = pacing
        self._writable = False
        self.tag_size = 0  # what SRTP adds to a packet
        self.spend: Callable[[int], object] = int  # the router's `MemoryBudget.spend`
        self._send = send
        self._batching = batching
        self.reset()

    def reset(self) -> None:
        """Let go of a session's protocols and keys, and of all that waits for them."""
        self.dtls: DtlsEndpoint | None = None
        self.sctp: Association | None = None
        self.stalls = Stalls()  # the data channels', once the session is connected
        self.media_ready = self.only_rtp = False
        self.log = SentLog()
        self.rtcp_bytes = self.sctp_bytes = 0  # of the log's total
        self.pacer = Pacer(self.log)
        self._srtp: SrtpSender | None = None
        self._rtp: list[OutgoingRtp] = []
        self.queue_rtp = self._rtp.append
        self._rtcp: list[bytes] = []
        self._sealed: list[bytes] = []
        self._budget: DataBudget | None = None
        self._budget_at = math.inf  # when data that the budget holds back may go

    def start_media(self, srtp: SrtpSender) -> None:
        self._srtp, self.tag_size = srtp, srtp.tag_size
        self.media_ready = self._writable

    def set_writable(self, writable: bool) -> bool:
        """Returns whether that is a change."""
        changed, self._writable = writable != self._writable, writable
        self.media_ready = writable and self._srtp is not None
        return changed

    def set_data_bitrates(self, bitrates: tuple[float, float] | None, now: float) -> None:
        """Meter SCTP by the whole path's bitrate and its own share of that, or not at all.

        Every datagram of SCTP's counts, though only DATA is held back. See
        `Association.poll_output`.
        """
        if bitrates is not None:
            self._budget = self._budget or DataBudget(self.log, now)
            self._budget.set_bitrates(*bitrates)
        elif self._budget is not None:
            self._budget, self._budget_at = None, now

    def queue_rtcp(self, compound: bytes) -> None:
        """Without ``media_ready`` it is discarded, as a later report will take its place."""
        if self.media_ready:
            self._rtcp.append(compound)

    def send_repair(self, packets: Iterable[OutgoingRtp | bytes], now: float) -> None:
        """Have these go with the next flush, past the pacer."""
        self._seal(packets, self._sealed, now)

    def seal_burst(
        self, last: OutgoingRtp, payloads: list[bytes], size: int, now: float
    ) -> list[bytes] | None:
        """Have consecutive packets go with the next flush, and return them as they will leave.

        They have ``size`` bytes of payload, and ``last`` describes the last. If any of them would
        have to wait, or a number rolls over among them, this does nothing and returns None.
        """
        writer, second, sequence, timestamp, ssrc, _, _, _, origin = last
        count, log, srtp = len(payloads), self.log, self._srtp
        assert srtp is not None and origin is not None
        first, number = sequence - count + 1, log.next_number & 0xFFFF
        if self._rtp or first < 0 or number + count > 0x10000:
            return None
        # As for single packets, the pacer's limit counts up to where the last one begins.
        before_last = size - len(payloads[-1]) + (count - 1) * HEADERS
        if origin.paced and not self.pacer.has_room(before_last, now):
            return None
        headers = writer.write_many(second, first, timestamp, ssrc, number, count)
        datagrams = srtp.protect_next(headers, payloads, ssrc, first)
        if datagrams is not None:
            if writer.numbered:
                log.sent_many(datagrams, now)
            else:
                log.total += total_size(datagrams) + count * PACKET_OVERHEAD
            self._sealed += datagrams
        return datagrams

    def drain(self, origin: RtpOrigin, now: float) -> None:
        """Have all that a stream has waiting go with the next flush, ahead of its goodbye."""
        packets = [*self.pacer.drain(origin), *self._rtp]
        self._rtp.clear()
        if packets:
            self._seal(packets, self._sealed, now)

    def flush(self, now: float) -> float | None:
        """Send all that may go. Returns when DTLS, SCTP, batching or the pacer next needs a turn.

        It returns None after an entry that was ``only_rtp`` and has left all else as it was.
        """
        datagrams: list[bytes] = []
        pacer, only_rtp, self.only_rtp = self.pacer, self.only_rtp, False
        if self._sealed or self._rtp:
            self.spend(SENT_WEIGHT * (len(self._sealed) + len(self._rtp)))
        paced_at = pacer.deadline
        if self._sealed:
            datagrams, self._sealed = self._sealed, datagrams
        if not only_rtp and self._rtcp:
            self._seal_rtcp(datagrams)
        if self._rtp:
            self._seal(self._rtp, datagrams, now, pacer)
            self._rtp.clear()
        if now >= pacer.deadline:
            self._seal(pacer.release(now), datagrams, now)
        if only_rtp and pacer.deadline >= paced_at:
            if datagrams:
                self._send(datagrams)
            return None
        dtls, sctp, batching = self.dtls, self.sctp, self._batching
        if now >= batching.send_at or (sctp is not None and sctp.due) or now >= self._budget_at:
            if batching.send_at != math.inf:
                batching.bundle_sent()
            self._budget_at = math.inf
            if sctp is not None and dtls is not None:
                if self._srtp is not None:
                    datagrams += self._metered_records(sctp, dtls, now)
                elif packets := sctp.poll_output(now):
                    datagrams = dtls.protect(packets)
        # DTLS is polled after it has protected SCTP, which can make it fail and owe an alert.
        if dtls is not None and dtls.outgoing:
            datagrams = dtls.poll_output() + datagrams
        if datagrams:
            self._send(datagrams)
        return min(
            batching.deadline,
            pacer.deadline,
            self._budget_at,
            dtls.deadline if dtls is not None else math.inf,
            sctp.deadline if sctp is not None else math.inf,
            self.stalls.deadline,
        )

    def _metered_records(self, sctp: Association, dtls: DtlsEndpoint, now: float) -> list[bytes]:
        """SCTP's records, on a connection that has media."""
        budget, allowed = self._budget, math.inf
        if budget is not None:
            allowed = budget.available(sctp.waiting_priority in ("medium", "high"), now)
        packets = sctp.poll_output(now, allowed)
        records = dtls.protect(packets) if packets else []
        size = total_size(records) + PACKET_OVERHEAD * len(records)
        self.log.total += size
        self.sctp_bytes += size
        self.pacer.exempt(size)
        if budget is not None:
            budget.spend(size)
            if size >= allowed and sctp.waiting_priority is not None:
                self._budget_at = now + budget.wait_time()
        return records

    def _seal_rtcp(self, datagrams: list[bytes]) -> None:
        for compound in self._rtcp:
            if self._srtp is not None and (datagram := self._srtp.protect_rtcp(compound)):
                datagrams.append(datagram)
                self.log.total += len(datagram) + PACKET_OVERHEAD
                self.rtcp_bytes += len(datagram) + PACKET_OVERHEAD
        self._rtcp.clear()

    def _seal(
        self,
        packets: Iterable[OutgoingRtp | bytes],
        datagrams: list[bytes],
        now: float,
        pacer: Pacer | None = None,
    ) -> None:
        """Encrypt and log the packets, except those that the ``pacer`` must hold."""
        srtp, log = self._srtp, self.log
        assert srtp is not None
        for packet in packets:
            if isinstance(packet, bytes):
                datagrams.append(packet)
                log.total += len(packet) + PACKET_OVERHEAD
                continue
            writer, second, sequence, timestamp, ssrc, payload, _, _, origin = packet
            if pacer is not None and log.total >= pacer.free_until and origin and origin.paced:
                pacer.hold(packet, origin, now)
                continue
            header = writer.write(second, sequence, timestamp, ssrc, log.next_number & 0xFFFF)
            if not payload:
                # One that belongs to no stream fills a probe. The others only use up their number.
                header, payload = pad_empty(header) if origin else pad_empty(header, MAX_PADDING)
            datagram = srtp.protect(header, payload, ssrc, sequence)
            if datagram is not None:
                datagrams.append(datagram)
                if writer.numbered:
                    log.sent(len(datagram) + PACKET_OVERHEAD, now)
                else:
                    log.total += len(datagram) + PACKET_OVERHEAD
            if origin is not None:
                origin.on_leave(packet, datagram, now)
