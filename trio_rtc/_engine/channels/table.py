"""All the data channels of one session (RFC 8831), and how they open (RFC 8832).

The table gives each channel a stream id, and hands it the messages and stream resets that the SCTP
association reports. A channel may be created before there is an association. It gets its id when
the DTLS role is known, and opens when the peer's INIT has said how many streams there are.
"""

import math
from collections.abc import Callable, Container, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Final

from ..._compiling import mypyc_attr
from ..._log import get_logger
from ..._model.drops import Drops
from ..._model.errors import InvalidStateError
from ..._model.limits import Limits, memory_shares
from ..._model.plan import SctpPlan
from ..._model.states import CONNECTION_CLOSED, DtlsRole, Ending
from ..._model.stats import DataChannelStats, SctpStats
from ..._proto.dcep import ACK, PPID_DCEP, DcepParseError, Open, is_ack, is_open
from ..._proto.demux import total_size
from ..._proto.sctp import ENTRY_WEIGHT, Association, Delivery, StreamEvent
from ..batching import Batching
from .channel import USER_PPIDS, Channel, weight_of
from .options import MAX_STREAM_ID, make_open, optional_number
from .send_pool import SendPool
from .stalls import NOT_NEGOTIATED, Obstacle, Stalls, obstacles_of
from .streams import EarlyMessages, StreamIds, charge_for

logger = get_logger("trio_rtc.sctp")

MAX_CLOSED_STATS: Final = 256  # closed channels that stay in the stats
# SCTP waits this much longer than recovery_time before it gives up on a silent peer. ICE takes 30 s
# to fail, and its verdict should come first, because it names the cause.
EXTRA_PATIENCE: Final = 120.0
_GROWTH: Final = 100  # A reset names a stream in two bytes, and each takes entries in our tables.

_stream_and_ppid: Final = itemgetter(0, 1)


def _runs(deliveries: list[Delivery]) -> list[list[Delivery]]:
    """Cut where the stream or the PPID changes."""
    if len(deliveries) == 1:
        return [deliveries]
    return [list(group) for _, group in groupby(deliveries, _stream_and_ppid)]


@mypyc_attr(allow_interpreted_subclasses=True)  # for the tests
class ChannelTable:
    """Calls ``on_change`` when there is a new channel to accept, or when ``ending`` is set.

    `handle_timeout` is due at the association's deadline, and at that of ``stalls``.
    ``spend`` is that of the connection's `MemoryBudget`.
    """

    def __init__(
        self,
        limits: Limits,
        batching: Batching,
        on_change: Callable[[], None],
        spend: Callable[[int], None],
    ) -> None:
        self.ending: Ending | None = None
        self.stalls = Stalls()
        self._batching = batching
        self._limits = limits
        self._shares = shares = memory_shares(limits)
        self._pool = SendPool(shares.send_queues, spend)
        self._spend = spend
        self._leftovers: list[Channel] = []  # with unread messages of an earlier association
        self._weight = 0  # of the channels themselves
        self._unchecked = 0  # bytes received since the state of the streams was last measured
        self._on_change = on_change
        self._plan: SctpPlan | None = None
        self._association: Association | None = None
        self._channels: dict[Channel, None] = {}  # not closed, or with something unread
        self._by_id: dict[int, Channel] = {}  # not closed
        self._connecting: dict[Channel, None] = {}
        self._live: set[Channel] = set()  # not closed, or not accepted: what the limit counts
        self._unaccepted: dict[Channel, int] = {}  # with the size of each one's label and protocol
        self._unaccepted_text = 0
        self._early = EarlyMessages(shares.receive_window)
        self._ids = StreamIds(self._by_id, self._early)
        self._abandoned = 0
        self._closed_stats: list[DataChannelStats] = []
        self._final_stats: SctpStats | None = None
        self._handshaking = self._shutting_down = False
        self.drops = Drops()
        self._opened = 0  # of the channels that are gone
        self._progress = 0

    @property
    def progress(self) -> int:
        """Grows whenever the peer acknowledges something new."""
        return self._progress + (self._association.progress if self._association else 0)

    @property
    def dropped(self) -> int:
        """Packets, chunks and messages that were malformed or had no room."""
        return self.drops.total

    @property
    def opened(self) -> int:
        """How many channels have ever been open."""
        return self._opened + sum(channel.has_opened for channel in self._channels)

    @property
    def held(self) -> int:
        """Bytes of memory, at most."""
        data = self._association.held if self._association else 0
        return self._weight + self._pool.queued + data + self._stream_state()

    def _stream_state(self) -> int:
        """It includes the messages of earlier associations, which no window holds back."""
        self._leftovers = [channel for channel in self._leftovers if channel.inbox]
        size = sum(channel.unread for channel in self._leftovers)
        size += (self._ids.count + self._early.count) * ENTRY_WEIGHT
        return size + (self._association.stream_state if self._association else 0)

    # Opening

    def create(
        self,
        label: object,
        *,
        ordered: object = True,
        max_retransmits: object = None,
        max_packet_lifetime: object = None,
        protocol: object = "",
        negotiated_id: object = None,
        priority: object = "low",
    ) -> Channel:
        """The arguments are the application's, and are checked here."""
        options = make_open(
            label, protocol, ordered, max_retransmits, max_packet_lifetime, priority
        )
        stream_id = optional_number("negotiated_id", negotiated_id, MAX_STREAM_ID)
        if stream_id is not None and self._ids.is_taken(stream_id):
            raise ValueError(f"id {stream_id} belongs to a channel that is open or still closing")
        if len(self._live) >= self._limits.max_data_channels:
            raise InvalidStateError(
                f"{len(self._live)} data channels are open, which is Limits.max_data_channels"
            )
        channel = self._add(options, negotiated=stream_id is not None)
        self._connecting[channel] = None
        if stream_id is not None:
            self._give_id(channel, stream_id)
        if self._shutting_down:
            channel.close()
        else:
            self._advance(channel)
        return channel

    def _add(self, options: Open, *, negotiated: bool) -> Channel:
        channel = Channel(
            options, self._batching, self._pool, negotiated=negotiated, on_done=self._on_done
        )
        self._weight += weight_of(options)
        channel.max_message_size = self._plan.max_message_size if self._plan else None
        self._channels[channel] = None
        self._live.add(channel)
        return channel

    def _give_id(self, channel: Channel, stream_id: int) -> None:
        channel.id = stream_id
        self._by_id[stream_id] = channel

    def _advance(self, channel: Channel) -> None:
        """Take a connecting channel as far as it can go: to having an id, then to open."""
        if channel.id is None and (stream_id := self._ids.allocate()) is not None:
            self._give_id(channel, stream_id)
        sctp = self._association
        if self._plan is None:
            self.stalls.suspect()
        if sctp is None or (streams := sctp.stream_count) is None:
            return
        if channel.id is None or channel.id >= streams:
            channel.fail(f"the peer has only {streams} SCTP streams, and none for this channel")
            return
        del self._connecting[channel]
        channel.open(sctp, channel.id, None if channel.negotiated else channel.options.serialize())
        self._deliver_early(sctp, channel, channel.id)

    def _deliver_early(self, sctp: Association, channel: Channel, stream_id: int) -> None:
        held, whole, reset = self._early.take(stream_id)
        self._dispatch(sctp, held)
        if not whole:
            channel.fail("messages came before the channel was created, and some were dropped")
        if reset:
            channel.on_incoming_reset()

    def negotiate(self, plan: SctpPlan, dtls_role: DtlsRole) -> None:
        if plan == self._plan or self.ending is not None:
            return
        self._plan = plan
        self._ids.parity = 0 if dtls_role == "client" else 1
        for channel in self._channels:
            channel.max_message_size = plan.max_message_size
            channel.on_change()
        for channel in list(self._connecting):
            self._advance(channel)

    def start(
        self, *, max_packet_size: int, round_trip_time: float | None, may_ack_early: bool = False
    ) -> Association | None:
        """DTLS is up, so make the association. Returns None if the channels have ended already."""
        if self._plan is not None and self.ending is None:
            self._handshaking = True
            self._association = Association(
                local_port=self._plan.local_port,
                remote_port=self._plan.remote_port,
                max_packet_size=max_packet_size,
                receive_buffer_size=self._shares.receive_window,
                flight_memory=self._shares.flight,
                max_message_size=self._limits.max_message_size,
                larger_sizes={PPID_DCEP: self._shares.receive_window // 2},
                is_opening=is_open,
                round_trip_time=round_trip_time,
                patience=self._limits.recovery_time + EXTRA_PATIENCE,
                may_ack_early=may_ack_early,
            )
            self._association.drops.whole = self.drops
        return self._association

    def restart(self, ending: Ending) -> None:
        """End the association, and be ready to `negotiate` another. Channels yet to open stay."""
        if self._shutting_down:
            return self.end(ending)
        self._end_channels(ending, spared=self._connecting)
        self._drop_association()
        self._ids = StreamIds(self._by_id, self._early)
        self._plan = self.ending = None

    def accept(self) -> Channel | None:
        channel = next(iter(self._unaccepted), None)
        if channel is not None:
            self._unaccepted_text -= self._unaccepted.pop(channel)
            if channel.state == "closed":
                self._live.discard(channel)
        return channel

    # The network

    def receive(self, packets: list[bytes], now: float) -> None:
        sctp = self._association
        if sctp is None:
            return
        self._unchecked += total_size(packets)
        sctp.receive(packets, now)
        if self._handshaking and sctp.obstacle is None:
            self._handshaking = False
            if self.stalls.deadline != math.inf:  # This saves an idle connection a later turn.
                self.stalls.review(self._obstacles(), now)
        if self._connecting and sctp.stream_count is not None:
            for channel in list(self._connecting):
                self._advance(channel)
        if deliveries := sctp.poll_events():
            self._dispatch(sctp, deliveries)
        elif sctp.window_is_shut or sctp.stuck_stream is not None:
            self.stalls.suspect()
        if self._unchecked * _GROWTH > self._shares.stream_state // 4:
            self._check_memory(sctp)
        if sctp.ending is not None:
            self._on_sctp_ending(sctp, sctp.ending)

    def _check_memory(self, sctp: Association) -> None:
        """The state of streams can be neither dropped nor held back. No real peer makes much."""
        received, self._unchecked = self._unchecked, 0
        self._spend(received * _GROWTH)
        if self._stream_state() > self._shares.stream_state:
            sctp.fail(
                "the peer has used more SCTP streams, resets and unfinished messages than"
                " Limits.max_memory has room for"
            )

    def handle_timeout(self, now: float) -> None:
        sctp = self._association
        if sctp is not None:
            sctp.handle_timeout(now)
            if sctp.ending is not None:
                self._on_sctp_ending(sctp, sctp.ending)
            elif sctp.obstacle is not None:
                self.stalls.suspect()
        if now >= self.stalls.deadline:
            self.stalls.review(self._obstacles(), now)

    def _obstacles(self) -> Iterator[Obstacle]:
        if self._connecting and self._plan is None:
            yield NOT_NEGOTIATED
        if (sctp := self._association) is not None and self.ending is None:
            yield from obstacles_of(sctp, self._channels, self._unaccepted, self._early)

    def _dispatch(self, sctp: Association, deliveries: list[Delivery]) -> None:
        for messages in _runs(deliveries):
            stream_id, ppid, _ = messages[0]
            channel = self._by_id.get(stream_id)
            if ppid in USER_PPIDS and channel is not None and channel.read_ending is None:
                channel.deliver(messages)
                continue
            for message in messages:
                if ppid < 0 and ppid != StreamEvent.MESSAGE_TOO_LARGE:
                    self._on_reset(sctp, stream_id, ppid)
                elif not self._on_other(sctp, message):
                    sctp.release(charge_for([message]))

    def _on_other(self, sctp: Association, message: Delivery) -> bool:
        """Anything but a reset or a message for a reader. True if it has been kept."""
        stream_id, ppid, data = message
        channel = self._by_id.get(stream_id)
        too_large = ppid == StreamEvent.MESSAGE_TOO_LARGE
        if channel is not None and not channel.incoming_reset:
            channel.peer_knows()
        if self._shutting_down or self.ending is not None or (ppid == PPID_DCEP and is_ack(data)):
            pass
        elif stream_id >= (sctp.stream_count or 0):
            self.drops.add("no-channel")
            sctp.refuse_stream(stream_id)
            self.stalls.warn(
                "streams",
                f"dropped the peer's message on stream {stream_id}, because it has only"
                f" {sctp.stream_count} SCTP streams both ways; give it more, or use lower ids",
            )
        elif ppid == PPID_DCEP or (too_large and int.from_bytes(data) == PPID_DCEP):
            self._on_open(sctp, stream_id, b"" if too_large else data)
        elif channel is None or channel.incoming_reset:
            if stream_id not in self._ids.awaiting_theirs and self._early.hold(message):
                self.stalls.suspect()
                return True
            self.drops.add("no-channel")
        elif too_large:
            size = self._limits.max_message_size
            channel.fail(f"the peer sent a message of more than max_message_size ({size} bytes)")
        elif ppid not in USER_PPIDS:
            channel.fail(f"the peer sent a message with the unknown payload protocol {ppid}")
        return False

    def _on_open(self, sctp: Association, stream_id: int, data: bytes) -> None:
        old, ids = self._by_id.get(stream_id), self._ids
        if (old is not None and not old.incoming_reset) or stream_id in ids.awaiting_theirs:
            self.drops.add("unexpected")
            logger.debug("dropped a DCEP message on stream %d, which is in use", stream_id)
            if old is not None and is_open(PPID_DCEP, data):  # RFC 8832 6
                old.fail("the peer opened a second channel with this one's id")
            return
        # The peer has reused the id, so it has done with ours even if we haven't heard so.
        unreset = sctp.cancel_reset(stream_id)
        next_ssn = old.stream.next_ssn if unreset and old and old.stream else 0
        if old is not None:
            old.finish()
        ids.awaiting_ours.discard(stream_id)
        try:
            channel = self._add(self._admit(data), negotiated=False)
        except DcepParseError as error:
            self.drops.add("no-channel")
            logger.info("refused the peer's channel %d: %s", stream_id, error)
            self.stalls.warn("refusal", f"closed a channel that the peer opened, because {error}")
            ids.awaiting_theirs.add(stream_id)
            self._reset_unowned(sctp, stream_id)
            return
        self._give_id(channel, stream_id)
        channel.open(sctp, stream_id, ACK, next_ssn=next_ssn)
        channel.peer_knows()
        self._unaccepted[channel] = len(data)
        self._unaccepted_text += len(data)
        self._deliver_early(sctp, channel, stream_id)
        self._on_change()

    def _admit(self, data: bytes) -> Open:
        if len(self._live) >= self._limits.max_data_channels:
            raise DcepParseError(
                "Limits.max_data_channels are open or not yet accepted; close some, or raise it"
            )
        if self._unaccepted_text + len(data) > self._shares.receive_window:
            raise DcepParseError(
                "the labels of those not yet accepted fill the buffer; call accept_data_channel"
            )
        options = Open.parse(data)
        if self._weight + weight_of(options) > self._shares.channels:
            raise DcepParseError(
                "the channels fill their share of Limits.max_memory; close some, or raise it"
            )
        return options

    # Closing

    def _on_reset(self, sctp: Association, stream_id: int, event: int) -> None:
        channel, ids = self._by_id.get(stream_id), self._ids
        if event == StreamEvent.ALL_INCOMING_RESET:
            for channel in [c for c in self._by_id.values() if not c.incoming_reset]:
                channel.on_incoming_reset()
        elif event == StreamEvent.INCOMPLETE:
            if channel is not None:
                channel.on_incomplete()
        elif event == StreamEvent.RESET_REFUSED:
            if channel is not None:
                channel.on_reset_refused()
        elif event == StreamEvent.RESTARTED:
            # If we were waiting for the peer's reset, this stands for it. If not, it is a mistake.
            ids.awaiting_theirs.discard(stream_id)
            if channel is not None and channel.reset_requested:
                channel.on_incoming_reset()
        elif event == StreamEvent.OUTGOING_RESET:
            ids.awaiting_ours.discard(stream_id)
            if channel is not None:
                channel.on_outgoing_reset()
        elif channel is not None:
            channel.on_incoming_reset()
        elif stream_id in ids.awaiting_theirs:
            ids.awaiting_theirs.remove(stream_id)
        elif stream_id >= (sctp.stream_count or 0):
            pass
        elif stream_id not in ids.awaiting_ours and not self._early.hold_reset(stream_id):
            self._reset_unowned(sctp, stream_id)
        ids.release(stream_id)

    def _reset_unowned(self, sctp: Association, stream_id: int) -> None:
        sctp.release(charge_for(self._early.take(stream_id)[0]))
        self._ids.awaiting_ours.add(stream_id)
        sctp.reset_stream(stream_id)

    def _on_done(self, channel: Channel) -> None:
        self._connecting.pop(channel, None)
        if channel.id is not None and self._by_id.get(channel.id) is channel:
            del self._by_id[channel.id]
            if channel.reset_refused:
                self._ids.retire(channel.id, theirs_reset=channel.incoming_reset)
            self._ids.release(channel.id)
        if channel not in self._unaccepted:
            self._live.discard(channel)
        if not channel.inbox and channel in self._channels:
            del self._channels[channel]
            channel.association = None
            self._weight -= weight_of(channel.options)
            self._closed_stats.append(channel.stats(final=True))
            del self._closed_stats[:-MAX_CLOSED_STATS]
            self._opened += channel.has_opened
            self._abandoned += channel.abandoned

    def shutdown(self) -> None:
        """Deliver what is queued, discard what comes, and shut SCTP down."""
        self._shutting_down = True
        sctp = self._association
        if sctp is None or sctp.stream_count is None or self.ending is not None:
            self._end_channels(CONNECTION_CLOSED)
            return
        for channel in list(self._channels):
            channel.discard_unread()
            channel.stop(CONNECTION_CLOSED)
        sctp.shutdown()

    def _on_sctp_ending(self, sctp: Association, ending: Ending) -> None:
        if self.ending is None:
            self._end_channels(ending, cleanly=sctp.peer_shut_down)

    def end(self, ending: Ending) -> None:
        """End every channel, and keep only the association's final figures."""
        self._end_channels(ending)
        self._drop_association()

    def _drop_association(self) -> None:
        if (sctp := self._association) is not None:
            self._progress = self.progress
            self._association, self._final_stats = None, sctp.stats()
            self._leftovers = [channel for channel in self._channels if channel.inbox]

    def _end_channels(
        self, ending: Ending, *, cleanly: bool = False, spared: Container[Channel] = ()
    ) -> None:
        incomplete = self._association.incomplete_streams() if self._association else set()
        for channel in [each for each in self._channels if each not in spared]:
            if ending.kind == "closed":
                channel.discard_unread()
            channel.stop(ending, cleanly=cleanly, incomplete=channel.id in incomplete)
            channel.stop_delivering(ending)
            channel.finish()
            channel.association = None
        if ending.kind == "closed":
            self._unaccepted.clear()
            self._live.clear()
        self._early.clear()
        self.ending = self.ending or ending
        self._on_change()

    @property
    def abandoned(self) -> int:
        return self._abandoned + sum(channel.abandoned for channel in self._channels)

    def stats(self) -> tuple[SctpStats | None, tuple[DataChannelStats, ...]]:
        sctp = self._association.stats() if self._association else self._final_stats
        return sctp, (*self._closed_stats, *[channel.stats() for channel in self._channels])
