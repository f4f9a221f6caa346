"""One SCTP association: checks packets, routes their chunks, and polls its parts for output."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Final

from ..._log import get_logger
from ..._model.states import PRIORITY_WEIGHTS, Ending, Priority
from ..._model.stats import SctpStats
from . import packet as wire
from .chunks import (
    NO_USER_DATA,
    PLAIN_SACK_HEADER,
    USER_INITIATED_ABORT,
    ForwardTsn,
    Init,
    Sack,
    parse_number,
)
from .handshake import InitHandshake, is_ours, make_init
from .outbox import Outbox
from .packet import DATA, HEADER_SIZE, CommonHeader, SctpParseError, chunk, serialize_parameters
from .reassembly import ENTRY_WEIGHT, Delivery, Reassembly
from .receiver import DataReceiver, NoUserDataError
from .reconfig import PeerRequests, StreamResets
from .sender import DataSender
from .shutdown import PEER_CLOSED, Shutdown, ending_of_abort
from .streams import QUEUE_GRACE, OutboundStream
from .timing import RoundTrip

logger = get_logger("trio_rtc.sctp")

# Other stacks send only a few packets for each SACK, so they get one for every second packet
# (RFC 9260 6.2). Our own sender needs just one for a burst, whose end it flags.
_PACKETS_PER_SACK: Final = 2
_PACKETS_PER_SACK_BETWEEN_OURS: Final = 64

_COOKIE_ACK: Final = chunk(wire.COOKIE_ACK)
_PRIORITIES: Final = {weight: name for name, weight in PRIORITY_WEIGHTS.items()}
_SHUT_DOWN: Final = Ending("closed", "the data channels are shut down")
_UNACKNOWLEDGED: Final = (
    "the peer acknowledges none of our data, though it has room and ICE has a path;"
    " look in its log, and check that the path carries packets of 1280 bytes"
)


class Association:
    """All that the data channels see of SCTP.

    The owner calls `poll_events` after `receive`. It calls `poll_output` whenever ``due`` is set,
    and reads ``deadline`` after that.

    Streams may be opened and messages queued from the start. ``stream_count`` is set once the
    peer's INIT is known. ``ending`` is set when no more messages will come, though a shutdown may
    still have packets to exchange. The association fails when a retransmission has gone unanswered
    for ``patience`` seconds. ``larger_sizes`` lets messages of some PPIDs exceed the usual limit.
    ``is_opening`` tells by its PPID and bytes whether a message can only be the first of a stream.
    ``may_ack_early`` says that the peer's software is known to take an early ACK (`handshake`).
    """

    def __init__(
        self,
        *,
        local_port: int,
        remote_port: int,
        max_packet_size: int,
        receive_buffer_size: int,
        flight_memory: int,
        max_message_size: int,
        larger_sizes: Mapping[int, int],
        is_opening: Callable[[int, bytes], bool],
        round_trip_time: float | None,
        patience: float,
        may_ack_early: bool,
    ) -> None:
        local, ports = make_init(receive_buffer_size), (local_port, remote_port)
        self._peer: Init | None = None
        self.ending: Ending | None = None
        self.stream_count: int | None = None  # that both directions have
        self.due = True
        self.deadline = math.inf
        self.waits_for_handshake = False  # however long it takes, whatever the patience
        self._inbound_streams = 0
        self._patience = patience
        self._transport_up = True
        self._room = (max_packet_size - HEADER_SIZE) & ~3
        self._round_trip = RoundTrip(round_trip_time)
        self._inbound = CommonHeader(remote_port, local_port, local.tag)
        self._handshake = InitHandshake(
            ports, local, max_packet_size, self._round_trip.rto, may_ack_early=may_ack_early
        )
        self._reassembly = Reassembly(max_message_size, larger_sizes, is_opening)
        self._shutdown = Shutdown()
        self._receiver = DataReceiver(self._reassembly, receive_buffer_size)
        self._sender = DataSender(local.initial_tsn, self._room, self._round_trip, flight_memory)
        self._resets = StreamResets(self._reassembly, local.initial_tsn)
        self._outbox = Outbox(ports, self._room, self._receiver)
        self._established = self._dead = False
        self._routine = False  # Established, with nothing to send but DATA and SACKs.
        self._packets_per_sack = _PACKETS_PER_SACK
        self.drops = self._receiver.drops

    @property
    def held(self) -> int:
        """The bytes of memory that received and unacknowledged data take, at most."""
        return self._reassembly.used + self._sender.held

    @property
    def stream_state(self) -> int:
        """The bytes of memory that the peer's streams and resets take besides, at most."""
        return (self._reassembly.entries + self._resets.entries) * ENTRY_WEIGHT

    @property
    def awaits_fragments(self) -> bool:
        """Whether another stack is in the middle of a message, and none of it has been lost."""
        other_stack = self._packets_per_sack == _PACKETS_PER_SACK
        return other_stack and self._reassembly.has_fragments and not self._receiver.has_gaps

    @property
    def can_reset(self) -> bool:
        """Whether the peer has said that it understands stream resets."""
        return self._peer is not None and self._peer.can_reset

    @property
    def window_is_shut(self) -> bool:
        """Whether what has been delivered and not released leaves the peer no room to send."""
        return self._receiver.is_full

    @property
    def received_tsn(self) -> int:
        return self._receiver.cumulative_tsn

    @property
    def stuck_stream(self) -> int | None:
        """A stream whose messages wait for an SSN that can't come, since no TSN is missing."""
        return None if self._receiver.has_gaps else self._reassembly.waiting_stream

    @property
    def obstacle(self) -> str | None:
        """The cause and the remedy, while the peer fails to do its part on a working path."""
        if self._dead or not self._transport_up:
            return None
        if not self._established:
            return f"the SCTP handshake has not ended: {self._handshake.obstacle}"
        return _UNACKNOWLEDGED if self._sender.is_ignored else None

    @property
    def data_progress(self) -> int:
        """Grows whenever the peer acknowledges new DATA."""
        return self._sender.progress

    @property
    def progress(self) -> int:
        """Grows whenever the peer acknowledges new DATA or a stream reset."""
        return self._sender.progress + self._resets.progress

    @property
    def peer_shut_down(self) -> bool:
        """Whether the peer has said, with SHUTDOWN, that we have all that it meant to send."""
        return self._shutdown.heard and not self._receiver.has_gaps

    @property
    def beside_media(self) -> bool:
        """Set this while media shares the path, and bulk data keeps the path's queue short."""
        return self._sender.beside_media

    @beside_media.setter
    def beside_media(self, value: bool) -> None:
        self._sender.beside_media = value

    @property
    def bitrate(self) -> float | None:
        """The bits per second of DATA when the path last set the pace, or None if it never has."""
        return self._sender.bitrate

    @property
    def losses(self) -> tuple[int, int]:
        """How many DATA chunks have been sent, copies included, and how many were lost."""
        sender = self._sender
        sent = sender.scheduler.next_tsn - sender.initial_tsn + sender.retransmissions
        return sent, sender.flight.losses

    @property
    def round_trip(self) -> RoundTrip:
        return self._round_trip

    @property
    def unanswered_since(self) -> float:
        """Since when data has waited for a peer that has room for it, or infinity."""
        return self._sender.unanswered_since

    @property
    def waiting_priority(self) -> Priority | None:
        """The highest among the streams that have data queued, or lost and not yet sent again."""
        return _PRIORITIES.get(self._sender.waiting_weight)

    # Streams

    def add_stream(self, stream: OutboundStream) -> None:
        """Until `remove_stream`, streams of a lower priority keep the path's queue short."""
        self._sender.open_weights[stream.weight] += 1
        self._resets.on_reuse(stream.id)

    def remove_stream(self, stream: OutboundStream) -> None:
        self._sender.open_weights -= Counter([stream.weight])

    def open_stream(self, stream: OutboundStream, opening: bytes, ppid: int) -> None:
        """Queue a first message that is ordered and reliable, whatever the stream is."""
        stream.preamble = 1
        self.send(stream, opening, ppid, 0.0)
        self.due = True

    def send(self, stream: OutboundStream, data: bytes, ppid: int, now: float) -> bool:
        """Queue a message. Returns False if it has to wait for a SACK or a timer.

        This sets ``due`` only for a message with nothing ahead of it, queued or in flight, and for
        a small one that outranks all that waits. Others leave with the next `poll_output`, which
        the owner may put off so that they are bundled.
        """
        stream.queue.append((data, ppid, now))
        stream.queued += 1
        stream.buffered += len(data)
        sender = self._sender
        if not stream.scheduled:
            if not (sender.scheduler.pending or sender.flight.unacknowledged):
                self.due = True
            elif sender.blocked and (sender.expedite(stream) or stream.lifetime is not None):
                self.due = True  # in the second case, for a new deadline
            sender.scheduler.schedule(stream)
        elif stream.perishable and stream.expires + QUEUE_GRACE < sender.scheduler.expires:
            sender.scheduler.expires = stream.expires  # All before it have begun to leave.
            self.due |= sender.blocked
        return not sender.blocked

    def watch(self, stream: OutboundStream) -> None:
        """Have ``stream.confirmed`` reach what is queued now, as soon as that is acknowledged."""
        self._sender.watch(stream)
        self.due = True

    def stop_sending(self, stream: OutboundStream) -> None:
        """Bring ``stream.confirmed`` up to date, and drop the messages that are still queued."""
        self._sender.confirm(stream)
        stream.discard(keep_preamble=True)

    def reset_stream(self, stream_id: int) -> None:
        """Reset an outgoing stream that has nothing unacknowledged, if the peer `can_reset`."""
        if self.can_reset:
            self._resets.request(stream_id)
            self.due = True

    def cancel_reset(self, stream_id: int) -> bool:
        """Keep the stream after all. Returns False if the request has already been sent."""
        return self._resets.withdraw(stream_id)

    def refuse_stream(self, stream_id: int) -> None:
        """A message has come beyond ``stream_count``. Tell the peer if that is its mistake."""
        if stream_id >= self._inbound_streams:
            self._outbox.replies.on_invalid_stream(stream_id)
            self._routine, self.due = False, True

    def release(self, charge: int, *, reader_idle: bool = True) -> bool:
        """Give the receive window back what delivered messages held of it. Returns ``due``."""
        if self._receiver.release(charge, reader_idle):
            self.due = True
        return self.due

    # Input

    def receive(self, packets: list[bytes], now: float) -> None:
        self.due = True
        unchecked, receiver = self._inbound.unchecked, self._receiver
        for packet in packets:
            if self._dead:
                return
            try:
                if not (packet.startswith(unchecked) or self._inbound.matches(packet)):
                    self._handshake.check_header(packet)
                offset, size = HEADER_SIZE, len(packet)
                while offset < size:
                    if packet[offset] == DATA and self._established:
                        offset = receiver.on_data(packet, offset)
                    elif packet.startswith(PLAIN_SACK_HEADER, offset) and self._established:
                        offset = self._sender.on_plain_sack(packet, offset, now)
                    else:
                        offset = self._on_control(packet, offset, now)
            except NoUserDataError:
                tsn = ((self._receiver.cumulative_tsn + 1) & wire.TSN_MASK).to_bytes(4)
                self.fail("the peer sent a DATA chunk with no data", (NO_USER_DATA, tsn))
            except SctpParseError as error:
                self.drops.add("malformed")
                logger.debug("dropped a packet: %s", error)
            waiting = receiver.packets_unacknowledged
            if waiting >= self._packets_per_sack or (receiver.gap_reports_owed and waiting):
                self._outbox.sacks.append(receiver.take_sack())
                self._routine = False
        if self._resets.theirs.deferred:
            self._resets.resume(self._receiver.cumulative_tsn)
        receiver.end_batch(now)

    def _on_control(self, packet: bytes, offset: int, now: float) -> int:
        kind, value, end = wire.parse_chunk(packet, offset)
        self._routine = False
        if kind == wire.SACK and self._established:
            sack = Sack.parse(value)
            self._sender.on_sack(sack.cumulative_tsn, sack.a_rwnd, now, sack)
        elif kind in (wire.INIT, wire.INIT_ACK, wire.COOKIE_ECHO, wire.COOKIE_ACK):
            self._on_handshake(kind, value, now)
        elif kind == wire.ABORT:
            ending = ending_of_abort(value)
            if not self._handshake.survives_abort(ending.reason):
                self._die(ending)
            return len(packet)
        elif kind == wire.ERROR:
            logger.debug("the peer reported an error: %s", value[:32].hex())
            self._handshake.on_error(value)
        elif kind not in wire.CHUNK_TYPES:
            self._outbox.replies.on_unknown_chunk(packet[offset:end])
        elif not self._established:
            self._on_early_chunk(kind, now)
            return offset  # The caller reads this chunk again, now that it can.
        elif kind == wire.FORWARD_TSN:
            self._receiver.on_forward_tsn(ForwardTsn.parse(value))
        elif kind == wire.RE_CONFIG:
            self._resets.on_chunk(value, self._receiver.cumulative_tsn)
            self._count_streams()
        elif kind == wire.HEARTBEAT:
            self._outbox.replies.on_heartbeat(value)
        elif kind in (wire.SHUTDOWN, wire.SHUTDOWN_ACK, wire.SHUTDOWN_COMPLETE):
            self._on_shutdown(kind, value, now)
        return end

    def _on_early_chunk(self, kind: int, now: float) -> None:
        if kind in (DATA, wire.SACK):
            self._on_handshake(wire.COOKIE_ACK, b"", now)
        if not self._established:
            raise SctpParseError(f"chunk {kind} came before the association was up")

    def _on_handshake(self, kind: int, value: bytes, now: float) -> None:
        handshake = self._handshake
        if kind == wire.INIT:
            handshake.on_init(value, now)
        elif kind == wire.INIT_ACK:
            handshake.on_init_ack(value, now)
        elif kind == wire.COOKIE_ACK:
            self._outbox.replies.on_unknown_parameters(handshake.on_cookie_ack())
        else:
            handshake.on_cookie_echo(value)
            self._outbox.cookie_ack_due = True
        if handshake.peer is not None and handshake.peer is not self._peer:
            self._adopt(handshake.peer)
        if handshake.done and not self._established:
            logger.debug("association established")
            self._established = True
            self._sender.timer.stop()  # Our first DATA was resent with the COOKIE ECHO, if at all.

    def _adopt(self, peer: Init) -> None:
        self._peer = peer
        ours = is_ours(peer)  # Then only its first INIT, which may be lost, offers zero checksum.
        self._outbox.address_to(peer.tag, zero_checksum=peer.zero_checksum or ours)
        self._packets_per_sack = _PACKETS_PER_SACK_BETWEEN_OURS if ours else _PACKETS_PER_SACK
        self._receiver.cumulative_tsn = peer.initial_tsn - 1
        self._resets.theirs = PeerRequests(self._reassembly, peer.initial_tsn)
        self._sender.a_rwnd = peer.a_rwnd
        self._sender.scheduler.supports_forward_tsn = peer.supports_forward_tsn
        self._count_streams()

    def _count_streams(self) -> None:
        if (peer := self._peer) is not None:
            self._inbound_streams = peer.outbound_streams + self._resets.theirs.added_streams
            self.stream_count = min(peer.inbound_streams, self._inbound_streams)

    def _on_shutdown(self, kind: int, value: bytes, now: float) -> None:
        if kind == wire.SHUTDOWN:
            self._sender.on_sack(parse_number(value), self._sender.a_rwnd, now)
            self._shutdown.on_shutdown()
            self.ending = self.ending or PEER_CLOSED
        elif kind == wire.SHUTDOWN_ACK:
            self._shutdown.on_shutdown_ack()
        else:
            self._shutdown.on_shutdown_complete()
        if self._shutdown.state == "done":
            self.ending = self.ending or _SHUT_DOWN

    def poll_events(self) -> list[Delivery]:
        """Messages and stream events. Each message holds its charge until it is released."""
        deliveries = self._reassembly.deliveries
        if deliveries:
            self._reassembly.deliveries = []
        return deliveries

    def incomplete_streams(self) -> set[int]:
        """The incoming streams that are known to be missing something."""
        return self._reassembly.incomplete_streams(self._receiver.cumulative_tsn)

    # Output

    def poll_output(self, now: float, budget: float = math.inf) -> list[bytes]:
        """The packets to send now. DATA stops with the packet that uses up ``budget`` bytes.

        The budget never holds back a control chunk, nor the one packet that a loss or a timeout
        sends past the congestion window. What it holds back waits for a call with more, and a
        message whose lifetime ends meanwhile is dropped no later than then.
        """
        receiver, sender, self.due = self._receiver, self._sender, False
        if not self._routine or self._resets.due:
            return self._any_packets(now, budget)
        # The rest is the short way for an established association with only DATA and SACKs to send.
        if sender.scheduler.pending or sender.due:
            sack = receiver.take_sack() if receiver.sack_deadline < math.inf else b""
            lone = sender.poll_lone(now, sack) if budget > 0 else None
            packets = self._outbox.seal([lone] if lone else sender.poll_output(now, sack, budget))
        elif now >= receiver.sack_deadline:
            packets = self._outbox.seal([receiver.take_sack()])
        else:
            packets = []
        resets_at = now if self._resets.due else self._resets.timer.deadline
        self.deadline = min(sender.deadline, receiver.sack_deadline, resets_at)
        return packets

    def _any_packets(self, now: float, budget: float) -> list[bytes]:
        if self._dead:
            return self._outbox.take_goodbyes()
        if not self._established:
            packets = self._handshake_packets(now, budget)
            self.deadline = self._handshake.deadline
            return packets
        resets = self._reset_chunks(now) if self._resets.due else []
        packets = self._outbox.take_packets(now, resets, data_waits=self._sender.scheduler.pending)
        packets += self._sender.poll_output(now, packets.pop(), budget)
        early_ack, self._handshake.early_ack = self._handshake.early_ack, b""
        if early_ack and not self._sender.progress:
            packets.insert(0, early_ack)  # the last copy, which answers the COOKIE ECHO
        if self._resets.due:  # Sending has just drained a stream that is closing.
            packets += wire.bundle(self._reset_chunks(now), self._room)
        self._routine = self._shutdown.state == "none"
        if not self._routine:
            tsn, timeout = self._receiver.cumulative_tsn, self._round_trip.rto
            if last := self._shutdown.take_chunk(self._sender.idle, tsn, now, timeout):
                packets.append(last)
        timers = (self._resets.timer.deadline, self._shutdown.timer.deadline)
        self.deadline = min(self._sender.deadline, self._receiver.sack_deadline, *timers)
        if self._shutdown.state == "done":
            self._die(_SHUT_DOWN)
        return self._outbox.seal(packets)

    def _handshake_packets(self, now: float, budget: float) -> list[bytes]:
        handshake, sender, seal = self._handshake, self._sender, self._outbox.header.seal
        if (echo := handshake.take_cookie_echo()) is not None:
            if not handshake.early_ack:
                (echo,) = sender.poll_output(now, echo, budget, only_one=True)
            elif len(echo) + len(handshake.early_ack) <= self._room:
                echo += handshake.early_ack.removeprefix(_COOKIE_ACK)
                handshake.early_ack = b""
            handshake.echo_with(seal(echo))
        packets = handshake.poll_output(now)
        if handshake.awaits_early_ack and sender.scheduler.pending:
            (packet,) = sender.poll_output(now, _COOKIE_ACK, budget, only_one=True)
            if packet != _COOKIE_ACK:  # Only DATA draws a reply from a peer that this has set up.
                handshake.early_ack = packet
                return [*packets, seal(packet)]
        return [*packets, seal(handshake.early_ack)] if packets and handshake.early_ack else packets

    def _reset_chunks(self, now: float) -> list[bytes]:
        tsn = self._sender.flight.cumulative_tsn
        return self._resets.take_chunks(tsn, now, self._round_trip.rto)

    # Time

    def handle_timeout(self, now: float) -> None:
        if now < self.deadline or self._dead:
            return
        self.due = True
        self._handshake.handle_timeout(now)
        if self._established:
            self._sender.handle_timeout(now)
            self._resets.handle_timeout(now)
            self._shutdown.timer.expire(now)
        # A peer that ignores stream resets can still carry data, so that timer doesn't count.
        timers = self._handshake.timer, self._sender.timer, self._shutdown.timer
        silence = now - max(min(t.unanswered_since for t in timers), self._sender.answered_at)
        if silence < self._patience or not self._transport_up:
            return
        reason = f"the peer has not answered SCTP retransmissions for {silence:.0f} s"
        if self._established:
            self.fail(reason)
        elif not self.waits_for_handshake:
            self.fail(f"{reason}: {self._handshake.obstacle}")

    def transport_lost(self) -> None:
        """No packet can get through. Until that changes, it is for ICE to say when to give up."""
        self._transport_up = False

    def transport_restored(self, now: float) -> None:
        """Packets can get through again, so retransmit now instead of at the back-off's end."""
        self._transport_up = self.due = True
        self._sender.restart()
        self._sender.timer.unanswered_since = math.inf
        for timer in self._handshake.timer, self._resets.timer, self._shutdown.timer:
            timer.hasten(now)

    # Ending

    def shutdown(self) -> None:
        """Deliver what is queued, then end the association."""
        self._shutdown.begin()
        self._routine, self.due = False, True

    def abort(self) -> None:
        """End at once. The last packets acknowledge what has arrived, and then say goodbye."""
        if self._established and not self._dead:
            self._outbox.goodbyes.append(self._receiver.take_sack())
        if self._peer is not None and not self._dead:
            goodbye = chunk(wire.ABORT, serialize_parameters((USER_INITIATED_ABORT, b"")))
            self._outbox.goodbyes.append(self._shutdown.last_chunk(self._sender.idle) or goodbye)
        self._die(Ending("closed", "the data channels are closed"))
        self.due = True

    def fail(self, reason: str, *causes: tuple[int, bytes]) -> None:
        if self._peer is not None and causes:
            self._outbox.goodbyes.append(chunk(wire.ABORT, serialize_parameters(*causes)))
        self._die(Ending("failed", reason, "sctp"))

    def _die(self, ending: Ending) -> None:
        logger.debug("association ended: %s", ending.reason)
        self._dead, self._routine, self.deadline = True, False, math.inf
        self.ending = self.ending or ending

    def stats(self) -> SctpStats:
        round_trip = self._round_trip
        return SctpStats(
            round_trip_time=round_trip.srtt if round_trip.measured else None,
            congestion_window=int(self._sender.congestion.cwnd),
            retransmissions=self._sender.retransmissions,
        )
