"""The one way out for a connection's DTLS, SCTP, RTP and RTCP.

How it works
============

Nothing else in the engine sends. DTLS and SCTP keep what they have to say until they are polled,
and the media streams queue their RTP and RTCP here. `Egress.flush` then collects all of it and
gives it to ICE as one batch, in this order:

1. DTLS's own records, because the peer can read nothing until it has the handshake's last flight.
2. RTCP, which is small and asks for repairs.
3. RTP, in the order in which it was queued.
4. SCTP, inside DTLS records, as far as its byte budget allows.

RTP waits as plaintext. A packet gets its transport-wide sequence number, its encryption and its
send time as it leaves. So the numbers on the wire are in order, and the bandwidth estimator knows
when each packet really went, however long it waited. The one exception is a retransmission without
RTX. It reuses an SRTP index, and encrypting a different header under that index would expose the
keystream, so it is queued as the very datagram that was sent before.

A flush empties both queues. They therefore hold no more than one call into the engine produces:
one frame, or the repairs and feedback for one batch of datagrams.

ICE's own STUN does not come this way, since a check goes to its own pair and not the selected one.
"""

import math
from collections.abc import Callable
from typing import Protocol, TypeAlias

from .._model.plan import Format
from .._proto.dtls import DtlsEndpoint
from .._proto.rtp.bitrate import BitrateEstimator
from .._proto.rtp.header import HeaderWriter, pad_empty
from .._proto.sctp import Association
from .._proto.srtp import SrtpSender
from .batching import Batching

# An RTP packet that waits in plaintext: the header's writer, its second byte (marker and payload
# type), the sequence number, timestamp, SSRC and payload. Then, for its stream's use, the format
# and whether the packet was relayed from a peer, and the stream to tell when it leaves. This is a
# tuple because building an object shows in the `fan-out` benchmarks.
OutgoingRtp: TypeAlias = tuple[
    HeaderWriter, int, int, int, int, bytes, Format, bool, "RtpOrigin | None"
]


class RtpOrigin(Protocol):
    def on_leave(self, packet: OutgoingRtp, datagram: bytes | None, now: float) -> None:
        """``datagram`` is None if SRTP refused the packet, as its sequence number had been used."""


class Egress:
    """It outlives sessions. Each sets ``dtls`` and ``sctp`` as it gets them, and ends with `reset`.

    ``queue_rtp`` takes an `OutgoingRtp`, or a datagram to send again. Media may be queued only
    while ``media_ready`` is set, which needs keys and a selected pair.

    ``only_rtp`` tells the next flush that nothing has happened since the last but the queueing of
    RTP. A forwarder makes one such entry for each viewer, with none of that viewer's state in the
    processor's cache. Not looking at the rest of it saves a tenth of the CPU in `fan-out-100`.
    """

    def __init__(self, send: Callable[[list[bytes]], None], batching: Batching) -> None:
        self._writable = False
        self.tag_size = 0  # what SRTP adds to a packet
        self._send = send
        self._batching = batching
        self.reset()

    def reset(self) -> None:
        """Let go of a session's protocols and keys, and of all that waits for them."""
        self.dtls: DtlsEndpoint | None = None
        self.sctp: Association | None = None
        self.media_ready = self.only_rtp = False
        self._media: tuple[SrtpSender, BitrateEstimator] | None = None
        self._rtp: list[OutgoingRtp | bytes] = []
        self.queue_rtp = self._rtp.append
        self._rtcp: list[bytes] = []
        self._sctp_budget = math.inf

    def start_media(self, srtp: SrtpSender, estimator: BitrateEstimator) -> None:
        """``estimator`` hands out the transport-wide numbers, and hears when each one leaves."""
        self._media, self.tag_size = (srtp, estimator), srtp.tag_size
        self.media_ready = self._writable

    def set_writable(self, writable: bool) -> bool:
        """Returns whether that is a change."""
        changed, self._writable = writable != self._writable, writable
        self.media_ready = writable and self._media is not None
        return changed

    def set_sctp_budget(self, size: float) -> None:
        """Let SCTP send this many bytes from now on, or any number with infinity.

        Every datagram of SCTP's counts, though only DATA is held back. See
        `Association.poll_output`.
        """
        self._sctp_budget = size
        self._batching.end_bundle()

    def queue_rtcp(self, compound: bytes) -> None:
        """Without ``media_ready`` it is discarded, as a later report will take its place."""
        if self.media_ready:
            self._rtcp.append(compound)

    def flush(self, now: float) -> float | None:
        """Send all that may go. Returns when DTLS, SCTP or batching next needs a turn.

        It returns None after an entry that was ``only_rtp``, which has left all else as it was.
        """
        datagrams, records, deadline = [], None, None
        if not self.only_rtp:
            dtls, sctp, batching = self.dtls, self.sctp, self._batching
            if now >= batching.send_at or (sctp is not None and sctp.due):
                if batching.send_at != math.inf:
                    batching.bundle_sent()
                if sctp and dtls and (packets := sctp.poll_output(now, self._sctp_budget)):
                    records = dtls.protect(packets)
                    if self._sctp_budget != math.inf:
                        self._sctp_budget -= sum(map(len, records))
            # DTLS is polled after it has protected SCTP, which can make it fail and owe an alert.
            if dtls is not None and dtls.outgoing:
                datagrams = dtls.poll_output()
            deadline = min(
                batching.deadline,
                dtls.deadline if dtls is not None else math.inf,
                sctp.deadline if sctp is not None else math.inf,
            )
        self.only_rtp = False
        if (self._rtp or self._rtcp) and self._media is not None:
            self._seal_media(datagrams, self._media, now)
        if records:
            datagrams += records
        if datagrams:
            self._send(datagrams)
        return deadline

    def _seal_media(
        self, datagrams: list[bytes], media: tuple[SrtpSender, BitrateEstimator], now: float
    ) -> None:
        srtp, estimator = media
        if self._rtcp:
            datagrams += filter(None, map(srtp.protect_rtcp, self._rtcp))
            self._rtcp.clear()
        for packet in self._rtp:
            if isinstance(packet, bytes):
                datagrams.append(packet)
                continue
            writer, second, sequence, timestamp, ssrc, payload, _, _, origin = packet
            header = writer.write(second, sequence, timestamp, ssrc, estimator.next_number & 0xFFFF)
            if not payload:
                header, payload = pad_empty(header)
            datagram = srtp.protect(header, payload, ssrc, sequence)
            if datagram is not None:
                datagrams.append(datagram)
                if writer.numbered:
                    estimator.sent(len(datagram), now)
            if origin is not None:
                origin.on_leave(packet, datagram, now)
        self._rtp.clear()
