"""One data channel: its buffers, its counters, and how it closes (RFC 8831 6.6 and 6.7).

Closing takes a reset in each direction. Ours goes once all that we sent is acknowledged, and
theirs may come before or after it. The channel is ``"closing"`` from the first sign of either, and
``"closed"`` after both, or when the association ends.
"""

import sys
from collections import deque
from collections.abc import Callable
from typing import Final

from ..._model.errors import MessageTooLargeError
from ..._model.states import DataChannelState, Ending
from ..._model.stats import DataChannelStats
from ..._proto.dcep import (
    PPID_BINARY,
    PPID_BINARY_EMPTY,
    PPID_DCEP,
    PPID_STRING,
    PPID_STRING_EMPTY,
    Open,
)
from ..._proto.sctp import MESSAGE_CHARGE, Association, Delivery, OutboundStream
from ..batching import Batching
from ..events import ignore
from .send_pool import SendPool
from .streams import charge_for

USER_PPIDS: Final = frozenset({PPID_STRING, PPID_BINARY, PPID_STRING_EMPTY, PPID_BINARY_EMPTY})
CHANNEL_CLOSED: Final = Ending("closed", "the data channel is closed")
PEER_CLOSED_CHANNEL: Final = Ending("peer-closed", "the peer closed the data channel")

# What has been read goes back to the window about a packet at a time.
_RELEASE_STEP: Final = 1000
_WEIGHT: Final = 8000  # bytes of memory: its objects, the application's, and one small message
_CLOSED_LABEL: Final = 256  # characters of its label that outlast a channel, in the stats


def weight_of(options: Open) -> int:
    """The bytes of memory that a channel takes when it is empty."""
    return _WEIGHT + sys.getsizeof(options.label) + sys.getsizeof(options.protocol)


class Channel:
    """The engine's side of a data channel.

    ``ending`` says why nothing more can be sent, and ``read_ending`` why nothing more will come.
    ``on_readable`` and ``on_change`` tell the application's side to look again. ``on_output`` asks
    it for a flush, when a message that it sent or read has given SCTP something to do. ``on_done``
    tells the table that the channel is closed, and again when it then has nothing unread.
    """

    __slots__ = (
        "_batching",
        "_bytes_received",
        "_bytes_sent",
        "_bytes_unread",
        "_charge_read",
        "_confirmed",
        "_known",
        "_messages_received",
        "_messages_sent",
        "_on_done",
        "_pool",
        "_pooled",
        "association",
        "closed_cleanly",
        "ending",
        "has_opened",
        "id",
        "inbox",
        "incoming_reset",
        "lifetime",
        "max_message_size",
        "negotiated",
        "on_change",
        "on_output",
        "on_readable",
        "options",
        "outgoing_reset",
        "read_ending",
        "reset_refused",
        "reset_requested",
        "state",
        "stream",
        "undelivered",
    )

    def __init__(
        self,
        options: Open,
        batching: Batching,
        pool: SendPool,
        *,
        negotiated: bool,
        on_done: Callable[["Channel"], None],
    ) -> None:
        self.options = options
        self.lifetime = None if options.lifetime_ms is None else options.lifetime_ms / 1000
        self.negotiated = negotiated
        self.id: int | None = None
        self.state: DataChannelState = "connecting"
        self.has_opened = False
        self.max_message_size: int | None = None
        self.ending: Ending | None = None
        self.read_ending: Ending | None = None
        self.closed_cleanly = False
        self.inbox: deque[Delivery] = deque()
        self.stream: OutboundStream | None = None
        self.association: Association | None = None
        self.on_readable: Callable[[], None] = ignore
        self.on_change: Callable[[], None] = ignore
        self.on_output: Callable[[], None] = ignore
        self.reset_requested = self.outgoing_reset = self.incoming_reset = False
        self.reset_refused = False
        self._batching = batching
        self._pool = pool
        self._pooled = 0  # what its queue takes of the pool
        self._on_done = on_done
        self._known = False  # Whether the peer has shown that it has the channel.
        self._messages_sent = self._bytes_sent = 0
        self._messages_received = self._bytes_received = self._bytes_unread = 0
        self._charge_read = 0  # Read, and not yet given back to the receive window.
        self.undelivered: Ending | None = None  # why nothing more will be confirmed
        self._confirmed = 0  # The messages that had been confirmed by then.

    @property
    def reliable(self) -> bool:
        return self.options.max_retransmits is None and self.options.lifetime_ms is None

    @property
    def abandoned(self) -> int:
        """How many messages the peer had not acknowledged when delivery stopped."""
        return 0 if self.undelivered is None else self._messages_sent - self._confirmed

    @property
    def progress(self) -> int:
        """Changes whenever closing advances. Until our reset is sent, any new SACK counts."""
        if self.reset_requested or self.association is None:
            return -1 - self.outgoing_reset - self.incoming_reset
        return self.association.data_progress

    @property
    def unread(self) -> int:
        """What its unread messages are charged."""
        return self._bytes_unread + len(self.inbox) * MESSAGE_CHARGE

    def open(
        self, association: Association, stream_id: int, greeting: bytes | None, next_ssn: int = 0
    ) -> None:
        """Start using the stream, with ``greeting`` as its first message."""
        self.association = association
        self.stream = stream = OutboundStream(
            stream_id,
            self._on_progress,
            max_retransmits=self.options.max_retransmits,
            lifetime=self.lifetime,
            priority=self.options.priority,
        )
        association.add_stream(stream)
        stream.next_ssn = next_ssn
        if greeting is None:
            self.peer_knows()
        else:
            association.open_stream(stream, greeting, PPID_DCEP)
        self.state, self.has_opened = "open", True
        self.on_change()

    def peer_knows(self) -> None:
        """Until the peer has the channel, no message may overtake its opening (RFC 8832 6).

        Nor does an acknowledgement prove anything: the peer may be about to refuse the channel.
        """
        if self.stream is not None and not self._known:
            self._known = True
            self.stream.ordered = self.options.ordered
            self.on_change()

    # Sending

    def try_send(self, data: bytes, ppid: int, buffer_size: float, now: float) -> bool:
        """Queue a message. Returns False if the channel is full or not yet open.

        Call it only while ``ending`` is None. ``now`` matters only to a channel with a lifetime.
        """
        stream, association, size = self.stream, self.association, len(data)
        if self.max_message_size is not None and size > self.max_message_size:
            raise MessageTooLargeError(
                f"the message is {size} bytes, and the peer takes at most {self.max_message_size}"
            )
        if stream is None or association is None:
            return False
        waiting = stream.queued - stream.taken
        full = stream.buffered + size + waiting * MESSAGE_CHARGE > buffer_size
        if full and waiting and self._messages_sent:  # An empty buffer takes any message.
            return False
        pool, charge = self._pool, size + MESSAGE_CHARGE
        if pool.queued + charge > pool.free_until and not pool.admits(
            self, charge, is_empty=not self._pooled
        ):
            return False
        pool.queued += charge
        self._pooled += charge
        self._messages_sent += 1
        self._bytes_sent += size
        has_room = association.send(stream, data, ppid, now)
        if association.due or (has_room and self._batching.add_message()):
            self.on_output()
        return True

    def watch_flush(self) -> int:
        """A mark for `is_flushed`, after everything sent so far."""
        if self.undelivered is None and self.stream is not None and self.association is not None:
            self.association.watch(self.stream)
        return self._messages_sent

    def is_flushed(self, mark: int) -> bool | None:
        """Whether the first ``mark`` messages got through or expired; None if too soon to say."""
        if self.undelivered is not None or self.stream is None:
            return mark <= self._confirmed
        return True if mark <= (self.stream.delivered if self._known else 0) else None

    def stop_delivering(self, ending: Ending) -> None:
        """The peer will read no more, so drop the queue and believe no later acknowledgement."""
        stream = self.stream
        if self.undelivered is None and stream is not None and self.association is not None:
            self.association.stop_sending(stream)
            self._leave_pool()
            self._confirmed = stream.delivered if self._known else 0
        self.undelivered = self.undelivered or ending

    def _leave_pool(self) -> None:
        """Give the pool back what has left the queue."""
        stream, left = self.stream, 0
        if stream is not None and stream.queued > stream.taken:
            left = stream.buffered + (stream.queued - stream.taken) * MESSAGE_CHARGE
        if left < self._pooled:
            freed, self._pooled = self._pooled - left, left
            self._pool.release(freed)

    def _on_progress(self) -> None:
        self._leave_pool()
        if self.state == "closing":
            self._reset_when_drained()
        self.on_change()

    # Receiving

    def deliver(self, deliveries: list[Delivery]) -> None:
        """Keep messages of one PPID for the reader. Only while ``read_ending`` is None."""
        size = 0
        if deliveries[0][1] < PPID_STRING_EMPTY:
            for _, _, data in deliveries:
                size += len(data)
        if not self._known:
            self.peer_knows()
        self.inbox += deliveries
        self._messages_received += len(deliveries)
        self._bytes_received += size
        self._bytes_unread += size
        self.on_readable()

    def pop(self) -> str | bytes:
        """Take the oldest unread message, and give its place back to the receive window."""
        inbox = self.inbox
        _, ppid, data = inbox.popleft()
        size = len(data)
        self._charge_read = charge = self._charge_read + size + MESSAGE_CHARGE
        if ppid < PPID_STRING_EMPTY:
            self._bytes_unread -= size
        if charge >= _RELEASE_STEP or not inbox:
            self._release()
        if ppid == PPID_BINARY:
            return data
        if ppid == PPID_STRING:
            return data.decode(errors="replace")
        return "" if ppid == PPID_STRING_EMPTY else b""

    def _release(self) -> None:
        charge, self._charge_read = self._charge_read, 0
        association, drained = self.association, not self.inbox
        if drained and self.state == "closed":
            self._on_done(self)
        if association is not None and association.release(charge, reader_idle=drained):
            self.on_output()

    def discard_unread(self) -> None:
        if self.inbox:
            if self.association is not None:
                self.association.release(self._charge_read + charge_for(self.inbox))
            self.inbox.clear()
            self._bytes_unread = 0
            self.closed_cleanly = False

    # Closing

    def close(self) -> None:
        """The application's close: what is queued still goes out."""
        self.discard_unread()
        self.stop(CHANNEL_CLOSED)
        if self.state in ("connecting", "closed"):
            self.finish()
        else:
            self._begin_closing()

    def fail(self, reason: str) -> None:
        """The peer misused this channel. What came before stays readable."""
        self.stop(Ending("failed", reason))
        if self.state == "connecting":
            self.finish()
        else:
            self._begin_closing()

    def on_incomplete(self) -> None:
        """The peer is resetting the stream with something missing."""
        self.stop(PEER_CLOSED_CHANNEL, cleanly=True, incomplete=True)

    def on_incoming_reset(self) -> None:
        self.incoming_reset = True
        self.stop(PEER_CLOSED_CHANNEL, cleanly=True)
        self.stop_delivering(PEER_CLOSED_CHANNEL)
        self._begin_closing()

    def on_outgoing_reset(self) -> None:
        if self.reset_requested:
            self.outgoing_reset = True
            self._begin_closing()

    def on_reset_refused(self) -> None:
        """The channel is closed on our side only, since there is no other way to tell the peer."""
        if self.reset_requested:
            self.reset_refused = True
            self.finish()

    def stop(self, ending: Ending, *, cleanly: bool = False, incomplete: bool = False) -> None:
        """End sending and receiving. The first cause sticks, until we close it ourselves."""
        if self.ending is None:
            self.ending = self.read_ending = ending
            self.closed_cleanly = cleanly and self._known
            if incomplete and self.reliable and ending.kind == "peer-closed":
                reason = f"{ending.reason} before all of its messages had arrived"
                self.read_ending, self.closed_cleanly = Ending("failed", reason), False
        elif ending.kind == "closed":
            self.ending = self.read_ending = ending
        self.on_readable()
        self.on_change()

    def _begin_closing(self) -> None:
        if self.state == "closed":
            return
        self.state = "closing"
        if self.incoming_reset and self.outgoing_reset:
            self.finish()
        else:
            self._reset_when_drained()

    def _reset_when_drained(self) -> None:
        stream, association = self.stream, self.association
        if self.reset_requested or stream is None or association is None:
            return
        association.watch(stream)
        if stream.confirmed >= stream.queued:
            self.reset_requested = True
            association.reset_stream(stream.id)
            if not association.can_reset:
                self.on_reset_refused()

    def finish(self) -> None:
        """Become ``"closed"``, and let go of the stream."""
        self.stop_delivering(self.ending or CHANNEL_CLOSED)
        self.state = "closed"
        if self.stream is not None:
            self.stream.discard(keep_preamble=False)
            if self.association is not None:
                self.association.remove_stream(self.stream)
        self.stream = None
        self._pool.waiting.pop(self, None)
        self._leave_pool()
        self._on_done(self)
        self.on_change()

    def stats(self, *, final: bool = False) -> DataChannelStats:
        return DataChannelStats(
            id=self.id,
            label=self.options.label[: _CLOSED_LABEL if final else None],
            state=self.state,
            messages_sent=self._messages_sent,
            messages_received=self._messages_received,
            bytes_sent=self._bytes_sent,
            bytes_received=self._bytes_received,
            bytes_unread=self._bytes_unread,
            protocol=self.options.protocol,
        )
