"""After a DTLS 1.3 handshake: key updates in both directions, and tickets (RFC 9147 8)."""

from .flights import Flights
from .messages import HandshakeMessage
from .record13 import Reader13, Writer13
from .records import Inbound, Outbound
from .wire import Alert, AlertError, Kind, name_of

# Under half of what RFC 8446 5.5 allows one AES-GCM key.
RECORDS_PER_KEY = 2**23

_NOT_REQUESTED = b"\0"
_REQUESTED = b"\x01"


class KeyUpdates:
    """Moves each direction of a connected 1.3 association on to its next epoch.

    Our receiving keys change as soon as the peer's KeyUpdate arrives. Our sending keys change only
    when our own KeyUpdate has been acknowledged, because until then the peer may be unable to read
    the new epoch. A KeyUpdate is sent as a flight of one message, and only while no other flight is
    outstanding.
    """

    __slots__ = ("_flights", "_in_flight", "_inbound", "_is_client", "_outbound", "_requested")

    def __init__(
        self, flights: Flights, inbound: Inbound, outbound: Outbound, *, is_client: bool
    ) -> None:
        self._flights = flights
        self._inbound = inbound
        self._outbound = outbound
        self._is_client = is_client
        self._requested = self._in_flight = False

    def receive(self, message: HandshakeMessage) -> None:
        if message.kind == Kind.NEW_SESSION_TICKET and self._is_client:
            return  # We never resume.
        if message.kind != Kind.KEY_UPDATE:
            raise unexpected_after_handshake(message.kind)
        if message.body not in (_NOT_REQUESTED, _REQUESTED):
            raise AlertError(Alert.ILLEGAL_PARAMETER, "the peer sent a malformed KeyUpdate")
        assert isinstance(self._inbound.newest, Reader13)
        self._inbound.install(self._inbound.newest.updated())
        self._requested |= message.body == _REQUESTED

    def advance(self, now: float) -> list[bytes]:
        """Change our keys once our KeyUpdate is acknowledged, and send one if it is due."""
        if self._flights.outstanding:
            return []
        assert isinstance(self._outbound.writer, Writer13)
        if self._in_flight:
            self._outbound.install(self._outbound.writer.updated())
            self._in_flight = False
        if not self._requested and self._outbound.writer.sequence < RECORDS_PER_KEY:
            return []
        self._requested, self._in_flight = False, True
        self._flights.add(Kind.KEY_UPDATE, _NOT_REQUESTED)
        return self._flights.launch(now)


def unexpected_after_handshake(kind: int) -> AlertError:
    return AlertError(
        Alert.UNEXPECTED_MESSAGE,
        f"the peer sent an unexpected {name_of(Kind, kind)} after the handshake",
    )
