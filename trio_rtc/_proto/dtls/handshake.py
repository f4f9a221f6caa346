"""Checks each handshake message against the state table, and passes it to its handler."""

from .context import HandshakeContext
from .handshake12 import Client12, Server12
from .handshake13 import Handshake13
from .hello import ClientOpening, ServerOpening
from .messages import HandshakeMessage
from .table import TABLE, HandshakeState
from .wire import Alert, AlertError, Kind, name_of

_WAITING_FOR_CHANGE = (HandshakeState.C12_FINISHED, HandshakeState.S12_FINISHED)


class Handshake:
    """A handshake in progress. The endpoint discards it, with its secrets, when it ends.

    ``_opening`` handles the hellos. Once they have settled the version, it returns the object that
    handles the remaining messages, which is kept in ``_rest``.
    """

    def __init__(self, context: HandshakeContext) -> None:
        is_client = context.config.role == "client"
        self.context = context
        self.state = HandshakeState.C_HELLO if is_client else HandshakeState.S_HELLO
        self._opening = ClientOpening(context) if is_client else ServerOpening(context)
        self._rest: Client12 | Server12 | Handshake13 | None = None
        self._saw_change_cipher_spec = False

    @property
    def epoch(self) -> int:
        """The epoch in which the next message must come."""
        return TABLE[self.state].epoch

    @property
    def awaited(self) -> str:
        """The name of the message that we are waiting for, for use in error messages."""
        if self._rest is None:
            return "client_hello" if self.context.config.role == "server" else "server_hello"
        *_optional, kind = TABLE[self.state].moves
        assert isinstance(kind, int)
        return name_of(Kind, kind)

    def start(self, *, may_fragment_hello: bool) -> None:
        if isinstance(self._opening, ClientOpening):
            self._opening.start(may_fragment=may_fragment_hello)

    def receive(self, message: HandshakeMessage) -> None:
        if (message.kind, message.body) == (Kind.HELLO_REQUEST, b"") and isinstance(
            self._rest, Client12
        ):
            return  # RFC 5246 7.4.1.1: ignored during a handshake, and no part of its transcript.
        event = message.kind if self._rest else self._opening.classify(message)
        following = TABLE[self.state].moves.get(event)
        if following is None:
            raise AlertError(
                Alert.UNEXPECTED_MESSAGE,
                f"the peer sent an unexpected {name_of(Kind, message.kind)}"
                f" while we waited for its {self.awaited}",
            )
        self.context.transcript.append(message)
        if self._rest:
            self._rest.receive(message.kind, message.body)
        else:
            self._rest = self._opening.receive(event, message.body)
        self.state = following
        self._change_cipher_if_due()

    def receive_change_cipher_spec(self) -> None:
        """Note that the peer's ChangeCipherSpec (1.2 only) has arrived.

        It has no ``message_seq``, so it may overtake the messages that were sent before it. However
        early it comes, the new keys are installed only once the peer's signature has been checked.
        """
        self._saw_change_cipher_spec = True
        self._change_cipher_if_due()

    def _change_cipher_if_due(self) -> None:
        inbound = self.context.inbound
        due = self._saw_change_cipher_spec and self.state in _WAITING_FOR_CHANGE
        if due and inbound.newest is None:
            assert isinstance(self._rest, Client12 | Server12) and self._rest.keys
            inbound.install(self._rest.keys.reader())
