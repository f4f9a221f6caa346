"""The way in for one session: decrypts each datagram, notes its arrival and hands it to a track.

Most packets of video are in the middle of a frame, and differ from the one before only in their
numbers. Where several such come in one batch they are a *run*. If all who read the track want
frames, and nothing is missing, a run's payloads join the frame in progress together, and no packet
is made of them. The outcome is as if each had come alone, except that memory is counted later.
"""

import math
from collections import Counter, deque
from collections.abc import Callable

from ..._log import get_logger
from ..._model.codecs import is_opus
from ..._model.drops import DropReason, Drops
from ..._model.media import NO_EXTENSIONS, RtpPacket, received_packet
from ..._model.plan import Format
from ..._proto.demux import RTCP_SECOND_BYTES
from ..._proto.payload import PayloadError
from ..._proto.payload.red import Block, parse_red, recover
from ..._proto.rtcp import Packet, PartlyMalformedError, parse_compound
from ..._proto.rtp.flexfec import FecDecoder, Parity, packet_of, symbol_of
from ..._proto.rtp.header import (
    MAX_CSRCS,
    PADDING_FLAG,
    Header,
    RtpError,
    find_run,
    parse_csrcs,
    parse_extensions,
    parse_header,
    strip_padding,
)
from ..._proto.srtp import SrtpReceiver
from .demuxer import Route, RtpDemuxer
from .diagnosis import RoutingWarnings
from .feedback_sender import FeedbackSender
from .remb_sender import RembSender
from .rtcp_sender import RtcpSender
from .send_stream import RTX_OVERHEAD
from .shedder import SAMPLE_INTERVAL, Shedder
from .source import Source
from .timers import Timers
from .track import ARRIVAL_WEIGHT, ReceiveSettings

logger = get_logger("trio_rtc.media")

# A peer may start to send as it answers, so its media can overtake the answer. These packets wait
# for the description that explains them.
MAX_UNROUTED = 128
UNROUTED_TIME = 1.0
# No WebRTC stack sends larger packets. Queues are bounded in packets, so this bounds their bytes.
MAX_RECEIVED_SIZE = 2048
_SLICE, _MAX_RUN = 4, 64  # A slice is so many packets, each with the run that follows it.
_REFUSALS_TO_WARN = 20
_TOO_LARGE = f"its packets are over {MAX_RECEIVED_SIZE} bytes: set the sender's MTU to 1200"
_WRONG_KEYS = "none of it passes SRTP's authentication: the sender must use the keys from DTLS"
_TOO_MANY = (
    "it has used more SSRCs than Limits.max_memory lets us remember: raise that, or begin a new"
    " session with restart_ice(new_peer=True)"
)
_RTCP_GROWTH = 200  # A NACK names 17 packets in four bytes, and each becomes an int.
_CSRC_WEIGHT = 40
# A source's packets are kept for recovery until this long after its last parity.
_PARITY_MEMORY = 2.0


def _unwrap_red(
    numbers: ReceiveSettings, payload_type: int, payload: bytes
) -> tuple[Format | None, bytes, list[Block] | None]:
    """The format and payload to deliver, and the blocks if there are redundant ones.

    What can't be unwrapped has no format, unless the application has listed RED itself.
    """
    if not payload:  # It is only padding, but it takes a sequence number.
        return next((f for f in numbers.formats.values() if is_opus(f.codec)), None), b"", None
    try:
        blocks = parse_red(payload)
    except PayloadError:
        return numbers.red_types[payload_type], payload, None
    if (form := numbers.formats.get(blocks[-1][0])) is None:
        return numbers.red_types[payload_type], payload, None
    return form, blocks[-1][2], blocks if len(blocks) > 1 else None


class RtpIngress:
    def __init__(
        self,
        srtp: SrtpReceiver,
        timers: Timers,
        rtcp: RtcpSender,
        demuxer: RtpDemuxer,
        on_rtcp: Callable[[list[Packet], float], None],
        warnings: RoutingWarnings,
        drops: Drops,
        spend: Callable[[int], None],
    ) -> None:
        self._drops = drops
        self._refusals: Counter[str] = Counter()
        self.heard_at = -math.inf  # when the last packet came that was authentic and new
        self._srtp = srtp
        self._spend = spend
        self._timers = timers
        self._rtcp = rtcp
        self._demuxer = demuxer
        self._on_rtcp = on_rtcp
        self._warnings = warnings
        self._remb = RembSender(timers, rtcp, demuxer)
        rtcp.wake_remb = self._remb.wake
        self._lag = rtcp.lag
        self.shedder = Shedder(rtcp.lag, timers, demuxer, self._skim)
        self.shedder.drops.whole = drops
        self._feedback = FeedbackSender(timers, rtcp, demuxer)
        self._unrouted: deque[tuple[bytes, bytes, float]] = deque()

    @property
    def held(self) -> int:
        """Bytes of memory, at most."""
        return self._srtp.held + len(self._unrouted) * ARRIVAL_WEIGHT

    def receive(self, datagrams: list[bytes], now: float) -> int:
        """Handle one slice of these (see ``stint``), and return how many that was.

        RTCP ends a slice, as it can ask for a lot.
        """
        shedder, count, left = self.shedder, 0, _SLICE
        if self._lag.strained or shedder.paused:
            shedder.decide(now)
        while left and count < len(datagrams):
            datagram = datagrams[count]
            count += 1
            left -= 1
            if shedder.paused and shedder.sheds(datagram, now):
                continue
            try:
                if len(datagram) > MAX_RECEIVED_SIZE:
                    self._refuse("too-large", _TOO_LARGE)
                elif datagram[1:2] in RTCP_SECOND_BYTES:
                    left = 0
                    self._receive_rtcp(datagram, now)
                elif (packet := self._receive_rtp(datagram, now)) and count + 1 < len(datagrams):
                    count += self._receive_run(packet, datagrams, count, now)
            except RtpError:
                self._drops.add("malformed")
        return count

    def _refuse(self, reason: DropReason, cause: str | None) -> None:
        self._drops.add(reason)
        if cause is not None:
            self._refusals[cause] += 1
            if self._refusals[cause] == _REFUSALS_TO_WARN:
                logger.warning("dropping the peer's media, because %s", cause)

    def _receive_rtcp(self, datagram: bytes, now: float) -> None:
        compound = self._srtp.unprotect_rtcp(datagram)
        if compound is None:
            self._drops.add(self._srtp.why_rtcp_refused(datagram))
            return
        self.heard_at = now
        self._spend(len(compound) * _RTCP_GROWTH)
        try:
            packets = parse_compound(compound)
        except PartlyMalformedError as error:
            # One bad report must not cost the keyframe request or the feedback beside it.
            self._drops.add("malformed")
            packets = error.packets
        self._on_rtcp(packets, now)

    def _receive_rtp(self, datagram: bytes, now: float) -> RtpPacket | None:
        """Returns the packet, if it has gone to a track."""
        header = flags, second, sequence, _, ssrc, size = parse_header(datagram)
        padded = self._srtp.unprotect(datagram, size, ssrc, sequence)
        if padded is None:
            if self._srtp.is_full:
                self._refuse("too-many-streams", _TOO_MANY)
            else:  # Once any packet has passed, the keys are right, and most are duplicates.
                cause = None if self._srtp.has_opened_rtp else _WRONG_KEYS
                self._refuse(self._srtp.why_refused(ssrc, sequence), cause)
            return None
        self.heard_at = now
        payload = strip_padding(padded) if flags & PADDING_FLAG else padded
        demuxer, elements = self._demuxer, parse_extensions(datagram, size)
        route = demuxer.find(ssrc, second & 0x7F, elements, learn=bool(payload))
        if demuxer.transport_id:
            number = elements.get(route[0].numbers.transport_id if route else demuxer.transport_id)
            if number is not None:
                self._feedback.note(number, route[1].ssrc if route else None, ssrc, now)
        packet = self._deliver(route, datagram, header, elements, payload, now, now)
        if route is not None and route[1].decoder is not None and ssrc == route[1].ssrc:
            self._keep_for_recovery(route, sequence, datagram[:size], padded, now)
        return packet

    def _receive_run(self, last: RtpPacket, datagrams: list[bytes], at: int, now: float) -> int:
        """Take the run that follows ``last`` from index ``at``, and return its length."""
        if last.marker or (route := self._demuxer.by_ssrc.get(last.ssrc)) is None:
            return 0
        track, source = route
        if not (room := min(track.room_after(source, last), _MAX_RUN)):
            return 0
        leader, numbers = datagrams[at - 1], track.numbers
        _, second, sequence, _, ssrc, size = parse_header(leader)
        if ssrc != source.ssrc or second not in numbers.formats:  # It came as RTX, or in RED.
            return 0
        transport_id = numbers.transport_id if self._demuxer.transport_id else 0
        longest = min(track.largest_packet + self._srtp.tag_size, MAX_RECEIVED_SIZE)
        run, numbered = find_run(leader, size, transport_id, datagrams[at : at + room], longest)
        payloads = self._srtp.unprotect_next(run, size, ssrc, sequence + 1)
        if payloads:
            track.deliver_run(source, payloads)
            if numbered:
                self._feedback.note_next(len(payloads))
        return len(payloads)

    def _skim(self, datagram: bytes, source: Source, now: float) -> None:
        """Note the arrival of a packet that is being shed. Now and then, authenticate one."""
        try:
            _, _, sequence, _, ssrc, size = parse_header(datagram)
            number = parse_extensions(datagram, size).get(self._demuxer.transport_id)
        except RtpError:
            return
        if ssrc == source.ssrc and now > source.heard_at + SAMPLE_INTERVAL:
            if self._srtp.unprotect(datagram, size, ssrc, sequence) is None:
                return
            self.heard_at = source.heard_at = now
        if number is not None:
            self._feedback.note(number, source.ssrc, source.ssrc, now)

    def _deliver(
        self,
        route: Route | None,
        datagram: bytes,
        header: Header,
        elements: dict[int, bytes],
        payload: bytes,
        arrived_at: float,
        now: float,
        recovered: bool = False,
    ) -> RtpPacket | None:
        flags, second, sequence, timestamp, ssrc, size = header
        if route is None:
            if second & 0x7F in self._demuxer.fec_types:
                self._receive_parity(second & 0x7F, payload, now)
            else:
                self._hold(datagram[:size], payload, arrived_at)
            return None
        track, source = route
        numbers, repair = track.numbers, ssrc != source.ssrc
        form = (numbers.repair_formats if repair else numbers.formats).get(second & 0x7F)
        blocks = None
        if form is None:
            if repair or second & 0x7F not in numbers.red_types:
                self._hold(datagram[:size], payload, arrived_at)
                return None
            form, payload, blocks = _unwrap_red(numbers, second & 0x7F, payload)
            if form is None:
                self._drops.add("malformed")
                return None
        if repair:
            if not source.announced:
                source = track.layers.get(source.rid, source)
            source.note_rtx(ssrc, sequence)
            if len(payload) < RTX_OVERHEAD:
                return None  # a probe for bandwidth
            sequence, payload = payload[0] << 8 | payload[1], payload[RTX_OVERHEAD:]
            if not source.wants_repair(sequence):
                return None
            source.retransmitted += 1
            source.retransmitted_bytes += len(payload)
        weight = size + len(payload) + (flags & MAX_CSRCS) * _CSRC_WEIGHT
        if weight > track.largest_packet:
            track.largest_packet = weight
        extensions = NO_EXTENSIONS
        if uris := numbers.uris:
            extensions = {uris[n]: value for n, value in elements.items() if n in uris}
        packet = received_packet(
            payload,
            sequence,
            timestamp,
            second > 0x7F,
            source.ssrc,
            parse_csrcs(datagram) if flags & MAX_CSRCS else (),
            form.codec,
            extensions,
            source.rid,
            arrived_at,
            source.clock.moment_of(timestamp, form.codec.clock_rate),
        )
        if blocks and source.recent:
            for earlier in recover(packet, blocks, source.recent, source.wants_repair):
                source.abandon(range(earlier.sequence_number, earlier.sequence_number + 1))
                source.recovered += 1
                track.deliver(source, earlier, form, True, now)
        track.deliver(source, packet, form, repair or recovered, now)
        return packet

    # Forward error correction

    def _receive_parity(self, payload_type: int, payload: bytes, now: float) -> None:
        """Its own SSRC does not matter, since it names the one that it protects."""
        if not payload:
            return  # a probe for bandwidth
        self._spend(ARRIVAL_WEIGHT)
        try:
            parity = Parity.parse(payload)
        except RtpError:
            self._drops.add("malformed")
            return
        route = self._demuxer.by_ssrc.get(parity.ssrc)
        if (
            not route
            or route[1].ssrc != parity.ssrc
            or payload_type not in route[0].numbers.fec_types
        ):
            self._drops.add("unknown-stream")
        elif (source := route[1]).live:
            source.parities += 1
            source.decoder, source.parity_at = source.decoder or FecDecoder(), now
            self._deliver_recovered(route, source.decoder.add_parity(parity), now)

    def _keep_for_recovery(
        self, route: Route, sequence: int, header: bytes, padded: bytes, now: float
    ) -> None:
        track, source = route
        self._spend(ARRIVAL_WEIGHT)
        if source.decoder is None or now - source.parity_at > _PARITY_MEMORY:
            source.decoder = None
        else:
            symbol = symbol_of(header, padded, track.numbers.mutable)
            self._deliver_recovered(route, source.decoder.add_packet(sequence, symbol), now)

    def _deliver_recovered(self, route: Route, found: list[tuple[int, int]], now: float) -> None:
        track, source = route
        for sequence, symbol in found:
            if not source.wants_repair(sequence):
                continue
            try:
                data = packet_of(symbol, source.ssrc, sequence, MAX_RECEIVED_SIZE)
                header = flags, second, _, _, _, size = parse_header(data)
                payload = strip_padding(data[size:]) if flags & PADDING_FLAG else data[size:]
                if second & 0x7F not in track.numbers.formats:
                    raise RtpError("a recovered packet is not of this track")
            except RtpError:
                self._drops.add("malformed")
                continue
            elements = parse_extensions(data, size)
            for number in track.numbers.mutable:
                elements.pop(number, None)  # Parity does not carry their values.
            source.abandon(range(sequence, sequence + 1))  # so that it is not timed as an answer
            source.recovered += 1
            self._deliver(route, data, header, elements, payload, now, now, recovered=True)

    # Packets that match no section yet

    def _hold(self, header: bytes, payload: bytes, arrived_at: float) -> None:
        if not payload:
            return  # a probe for bandwidth, whose arrival was all that mattered
        if len(self._unrouted) >= MAX_UNROUTED:
            self._drops.add("unknown-stream")  # The earliest are kept: they hold the keyframe.
            return
        self._unrouted.append((header, payload, arrived_at))
        self._timers.schedule(self._expire, arrived_at + UNROUTED_TIME)

    def _expire(self, now: float) -> None:
        unrouted = self._unrouted
        while unrouted and unrouted[0][2] + UNROUTED_TIME <= now:
            header, _, arrived_at = unrouted.popleft()
            self._warnings.note_stray(int.from_bytes(header[8:12]), header[1] & 0x7F, arrived_at)
            self._drops.add("unknown-stream")
        if unrouted:
            self._timers.schedule(self._expire, unrouted[0][2] + UNROUTED_TIME)

    def retry_unrouted(self, now: float) -> None:
        """Called when the sections have changed."""
        if not all(track.muted for track in self._demuxer.tracks):
            self._remb.wake(now)
        unrouted, self._unrouted = self._unrouted, deque()
        for data, payload, arrived_at in unrouted:
            header = _, second, _, _, ssrc, size = parse_header(data)
            elements = parse_extensions(data, size)
            route = self._demuxer.find(ssrc, second & 0x7F, elements, learn=True)
            self._deliver(route, data, header, elements, payload, arrived_at, now)

    def close(self) -> None:
        self._drops.add("unknown-stream", len(self._unrouted))
        self._unrouted.clear()
        self._rtcp.wake_remb = None
