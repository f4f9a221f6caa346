"""Our own candidates, with their priorities and foundations (RFC 8445 5.1, RFC 6544 4.2)."""

import zlib

import attrs

from ..._model.candidate import Candidate, TcpType
from ..._model.signalling import IceCredentials
from ..stun import Address
from .pair import Base, RelayProtocol

# Type preferences. TCP ranks below every direct UDP path and above every relay.
_HOST = {"udp": 126, "tcp": 90}
_PEER_REFLEXIVE = {"udp": 110, "tcp": 80}
_SERVER_REFLEXIVE = 100
_RELAY = {"udp": 2, "tcp": 1, "tls": 0}
_DIRECTION = {None: 7, "active": 6, "passive": 4}
_LAST_RANK = 0x1FFF
_BELOW_TYPE = 0xFFFFFF


def is_loopback(ip: str) -> bool:
    return ip.startswith("127.") or ip == "::1"


def host_base(ip: str, advertised: Address, tcp_type: TcpType | None, rank: int) -> Base:
    """``rank`` is the address's place in our order of preference, from 0."""
    protocol = "udp" if tcp_type is None else "tcp"
    priority = _priority(_HOST[protocol], tcp_type, rank)
    foundation = _foundation("host", advertised[0], tcp_type)
    return Base(
        Candidate(foundation, 1, protocol, priority, *advertised, "host", tcp_type=tcp_type), ip
    )


def relay_base(
    address: Address, relay_protocol: RelayProtocol, mapped: Address | None, rank: int
) -> Base:
    """With no ``mapped`` address, the candidate says nothing of where we are (RFC 8839 5.1)."""
    related = mapped or ("::" if ":" in address[0] else "0.0.0.0", 9)
    candidate = Candidate(
        _foundation("relay", address[0], relay_protocol),
        1,
        "udp",
        _priority(_RELAY[relay_protocol], None, rank),
        *address,
        "relay",
        related_address=related[0],
        related_port=related[1],
    )
    return Base(candidate, address[0], relay_protocol)


def check_priority(base: Base) -> int:
    """The PRIORITY of a check: that of a peer-reflexive candidate on this base (RFC 8445 7.1.1)."""
    candidate = base.candidate
    return _PEER_REFLEXIVE[candidate.protocol] << 24 | candidate.priority & _BELOW_TYPE


def _priority(type_preference: int, tcp_type: TcpType | None, rank: int) -> int:
    local_preference = _DIRECTION[tcp_type] << 13 | max(_LAST_RANK - rank, 0)
    return type_preference << 24 | local_preference << 8 | 255


def _foundation(*parts: str | None) -> str:
    return str(zlib.crc32(repr(parts).encode()))


@attrs.define(eq=False)
class LocalSide:
    """What we offer in one generation. ``candidates`` only grows; ``bases`` are those alive."""

    generation: int
    credentials: IceCredentials
    bases: list[Base] = attrs.Factory(list)
    candidates: list[Candidate] = attrs.Factory(list)
    relay_protocols: dict[Candidate, RelayProtocol] = attrs.Factory(dict)
    server_errors: dict[str, str] = attrs.Factory(dict)  # by URL: why it gave no candidate
    complete: bool = False

    def add_base(self, base: Base) -> None:
        self.bases.append(base)
        self._offer(base.candidate)
        if base.relay_protocol is not None:
            self.relay_protocols[base.candidate] = base.relay_protocol

    def add_reflexive(self, base: Base, mapped: Address) -> None:
        host = base.candidate
        self._offer(
            Candidate(
                _foundation("srflx", host.address, mapped[0]),
                1,
                "udp",
                _SERVER_REFLEXIVE << 24 | host.priority & _BELOW_TYPE,
                *mapped,
                "srflx",
                related_address=host.address,
                related_port=host.port,
            )
        )

    def seen_as(self, base: Base, mapped: Address) -> Candidate:
        """The local candidate of a valid pair, given where the peer saw us (RFC 8445 7.2.5.3.2)."""
        own = base.candidate
        same_port = mapped[1] == own.port or own.tcp_type == "active"
        if base.relay_protocol is not None or (same_port and mapped[0] in (own.address, base.ip)):
            return own
        known = self._find(own.protocol, mapped)
        return known or Candidate("prflx", 1, own.protocol, check_priority(base), *mapped, "prflx")

    def _offer(self, candidate: Candidate) -> None:
        if self._find(candidate.protocol, (candidate.address, candidate.port)) is None:
            self.candidates.append(candidate)

    def _find(self, protocol: str, address: Address) -> Candidate | None:
        for candidate in self.candidates:
            if candidate.protocol == protocol and (candidate.address, candidate.port) == address:
                return candidate
        return None
