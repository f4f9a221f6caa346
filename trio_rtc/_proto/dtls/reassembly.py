"""Handshake messages put together from fragments, in order (RFC 9147 5.2 and 5.5)."""

from .messages import Fragment, HandshakeMessage
from .wire import Alert, AlertError

# The largest message is a certificate chain; WebRTC's are under 3 KiB. The longest flight has five
# messages. Together these bound reassembly at 256 KiB.
MAX_MESSAGE_SIZE = 32 * 1024
MAX_MESSAGES_AHEAD = 8


class _Partial:
    __slots__ = ("body", "kind", "missing")

    def __init__(self, kind: int, length: int) -> None:
        self.kind = kind
        self.body = bytearray(length)
        # Bit n is set while byte n is missing. Bytes are tracked rather than fragments, because a
        # peer may cut a message differently each time that it sends it.
        self.missing = (1 << length) - 1


class Reassembler:
    """Collects the peer's fragments, and gives out whole messages in ``message_seq`` order.

    Incomplete messages are discarded when the epoch changes, so that a forged plaintext fragment
    can't become part of a protected message.
    """

    __slots__ = ("_partials", "epoch", "next_sequence")

    def __init__(self) -> None:
        self.epoch = 0
        self.next_sequence = 0
        self._partials: dict[int, _Partial] = {}

    def expect_epoch(self, epoch: int) -> None:
        if epoch != self.epoch:
            self.epoch = epoch
            self.clear()

    def clear(self) -> None:
        self._partials.clear()

    def add(self, fragment: Fragment) -> bool:
        """Keep a fragment of a message that is still to come. False if it is refused."""
        ahead = fragment.sequence - self.next_sequence
        if fragment.length > MAX_MESSAGE_SIZE and ahead == 0:
            raise AlertError(
                Alert.ILLEGAL_PARAMETER,
                f"the peer sent a handshake message of {fragment.length} bytes;"
                f" the limit is {MAX_MESSAGE_SIZE}",
            )
        if fragment.length > MAX_MESSAGE_SIZE or not 0 <= ahead < MAX_MESSAGES_AHEAD:
            return False
        partial = self._partials.get(fragment.sequence)
        if partial is None:
            partial = self._partials[fragment.sequence] = _Partial(fragment.kind, fragment.length)
        elif (partial.kind, len(partial.body)) != (fragment.kind, fragment.length):
            return False
        size = len(fragment.data)
        partial.body[fragment.offset : fragment.offset + size] = fragment.data
        partial.missing &= ~((1 << size) - 1 << fragment.offset)
        return True

    def pop(self) -> HandshakeMessage | None:
        """The next message, if it is whole."""
        sequence = self.next_sequence
        partial = self._partials.get(sequence)
        if partial is None or partial.missing:
            return None
        del self._partials[sequence]
        self.next_sequence += 1
        return HandshakeMessage(partial.kind, sequence, bytes(partial.body))
