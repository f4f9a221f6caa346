"""One data channel: its buffers, its counters, and how it closes (RFC 8831 6.6 and 6.7).

Closing takes a reset in each direction. Ours goes once all that we sent is acknowledged, and
theirs may come before or after it. The channel is ``"closing"`` from the first sign of either, and
``"closed"`` after both, or when the association ends.
"""

from collections import deque
from collections.abc import Callable
from typing import Final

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
from .streams import charge_for

USER_PPIDS: Final = frozenset({PPID_STRING, PPID_BINARY, PPID_STRING_EMPTY, PPID_BINARY_EMPTY})
CHANNEL_CLOSED: Final = Ending("closed", "the data channel is closed")
PEER_CLOSED_CHANNEL: Final = Ending("peer-closed", "the peer closed the data channel")


def _nothing() -> None:
    """Stands in for a callback until the application has the channel."""


class Channel:
    """``ending`` is why nothing more can be sent, ``read_ending`` why nothing more will come.

    ``on_readable`` and ``on_change`` tell the application's side to look again. ``on_done`` tells
    the table that the channel is closed, or closed and now has nothing unread.
    """

    def __init__(
        self, options: Open, *, negotiated: bool, on_done: Callable[["Channel"], None]
    ) -> None:
        self.options = options
        self.negotiated = negotiated
        self.id: int | None = None
        self.state: DataChannelState = "connecting"
        self.max_message_size: int | None = None
        self.ending: Ending | None = None
        self.read_ending: Ending | None = None
        self.closed_cleanly = False
        self.inbox: deque[Delivery] = deque()
        self.stream: OutboundStream | None = None
        self.association: Association | None = None
        self.on_readable: Callable[[], None] = _nothing
        self.on_change: Callable[[], None] = _nothing
        self.reset_requested = self.outgoing_reset = self.incoming_reset = False
        self._on_done = on_done
        self._messages_sent = self._bytes_sent = 0
        self._messages_received = self._bytes_received = self._bytes_unread = 0
        self.undelivered: Ending | None = None  # why nothing more will be confirmed
        self._confirmed = 0  # messages, as of then

    @property
    def reliable(self) -> bool:
        return self.options.max_retransmits is None and self.options.lifetime_ms is None

    @property
    def lifetime(self) -> float | None:
        return None if self.options.lifetime_ms is None else self.options.lifetime_ms / 1000

    @property
    def progress(self) -> int:
        """Changes while closing gets anywhere. Until our reset, any acknowledgement counts."""
        if self.reset_requested or self.association is None:
            return -1 - self.outgoing_reset - self.incoming_reset
        return self.association.sender.progress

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
        )
        stream.next_ssn = next_ssn
        if greeting is None:
            self.peer_knows()
        else:
            stream.preamble = 1
            association.sender.scheduler.enqueue(stream, greeting, PPID_DCEP, 0.0)
        self.state = "open"
        self.on_change()

    def peer_knows(self) -> None:
        """Until the peer has the channel, no message may overtake its opening (RFC 8832 6)."""
        if self.stream is not None:
            self.stream.ordered = self.options.ordered

    # Sending

    def try_send(self, data: bytes, ppid: int, buffer_size: int, now: float) -> bool:
        """Queue the message, unless the channel isn't open or has no room."""
        stream, association = self.stream, self.association
        if stream is None or association is None or not stream.has_room(len(data), buffer_size):
            return False
        association.sender.scheduler.enqueue(stream, data, ppid, now)
        self._messages_sent += 1
        self._bytes_sent += len(data)
        return True

    def watch_flush(self) -> int:
        """A mark for `is_flushed`, after everything sent so far."""
        if self.undelivered is None and self.stream is not None and self.association is not None:
            self.association.sender.watch(self.stream)
        return self._messages_sent

    def is_flushed(self, mark: int) -> bool | None:
        """Whether the first ``mark`` messages got through or expired; None if too soon to say."""
        if self.undelivered is not None or self.stream is None:
            return mark <= self._confirmed
        return True if not mark or self.stream.preamble + mark <= self.stream.confirmed else None

    def stop_delivering(self, ending: Ending) -> None:
        """The peer will read no more, so drop the queue and believe no later acknowledgement."""
        stream = self.stream
        if self.undelivered is None and stream is not None and self.association is not None:
            self.association.sender.confirm(stream)
            self._confirmed = max(stream.confirmed - stream.preamble, 0)
            stream.discard()
        self.undelivered = self.undelivered or ending

    def _on_progress(self) -> None:
        if self.state == "closing":
            self._reset_when_drained()
        self.on_change()

    # Receiving

    def deliver(self, deliveries: list[Delivery]) -> None:
        """Keep messages for the reader. Only while ``read_ending`` is None."""
        size = sum([len(delivery[2]) for delivery in deliveries if delivery[1] < PPID_STRING_EMPTY])
        self.inbox += deliveries
        self._messages_received += len(deliveries)
        self._bytes_received += size
        self._bytes_unread += size
        self.peer_knows()
        self.on_readable()

    def pop(self) -> tuple[str | bytes, bool]:
        """The oldest unread message, and whether reading it has given SCTP something to send."""
        _, ppid, data = self.inbox.popleft()
        empty, association = not self.inbox, self.association
        urgent = association is not None and association.receiver.release(
            len(data) + MESSAGE_CHARGE, empty
        )
        if empty and self.state == "closed":
            self._on_done(self)
        if ppid >= PPID_STRING_EMPTY:
            return ("" if ppid == PPID_STRING_EMPTY else b""), urgent
        self._bytes_unread -= len(data)
        return (data if ppid == PPID_BINARY else data.decode(errors="replace")), urgent

    def discard_unread(self) -> None:
        if self.inbox:
            if self.association is not None:
                self.association.receiver.release(charge_for(list(self.inbox)), True)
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

    def on_incoming_reset(self) -> None:
        self.incoming_reset = True
        self.stop(PEER_CLOSED_CHANNEL, cleanly=True)
        self.stop_delivering(PEER_CLOSED_CHANNEL)
        self._begin_closing()

    def on_outgoing_reset(self) -> None:
        if self.reset_requested:
            self.outgoing_reset = True
            self._begin_closing()

    def stop(self, ending: Ending, *, cleanly: bool = False, incomplete: bool = False) -> None:
        """End sending and receiving. The first cause sticks, until we close it ourselves."""
        if self.ending is None:
            self.ending = self.read_ending = ending
            self.closed_cleanly = cleanly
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
        association.sender.watch(stream)
        if stream.confirmed >= stream.queued:
            self.reset_requested = True
            association.resets.request(stream.id)

    def finish(self) -> None:
        """Become ``"closed"``, and let go of the stream."""
        self.stop_delivering(self.ending or CHANNEL_CLOSED)
        self.state = "closed"
        self.stream = None
        self._on_done(self)
        self.on_change()

    def stats(self) -> DataChannelStats:
        return DataChannelStats(
            id=self.id,
            label=self.options.label,
            state=self.state,
            messages_sent=self._messages_sent,
            messages_received=self._messages_received,
            bytes_sent=self._bytes_sent,
            bytes_received=self._bytes_received,
            bytes_unread=self._bytes_unread,
        )
