"""Asks STUN servers for server-reflexive addresses, and keeps them open (RFC 8445 5.1.1)."""

import ipaddress
import math

import attrs

from ..stun import Address, Attribute, Message, MessageClass, Method, StunError, Transaction
from .local import LocalSide, is_loopback
from .pair import Base, Transmit

_ADDRESSES_PER_FAMILY = 2
_SLOWEST_REPEAT = 0.5  # so that a few seconds hold enough tries for a lossy link
# Once a server has answered one base, those that have no route to it don't hold up gathering.
_GRACE = 0.6
# RFC 8445 5.1.1.4: a mapping must outlive slow signalling. This keeps it for ten minutes.
_REFRESH_INTERVAL = 15.0
_MAX_REFRESHES = 40


@attrs.define(eq=False)
class _Query:
    url: str
    base: Base
    server: Address
    transaction: Transaction
    gives_up: float = math.inf


class ReflexiveQueries:
    """The queries of one generation, each server known by its URL."""

    __slots__ = (
        "_local",
        "_mappings",
        "_next_refresh",
        "_output",
        "_refreshes",
        "answered",
        "open",
        "refusals",
    )

    def __init__(self, local: LocalSide) -> None:
        self._local = local
        self._output: list[Transmit] = []
        self._mappings: list[_Query] = []
        self._next_refresh = math.inf
        self._refreshes = 0
        self.open: dict[bytes, _Query] = {}
        self.answered: set[str] = set()
        self.refusals: dict[str, str] = {}

    @property
    def deadline(self) -> float:
        times = (min(q.transaction.deadline, q.gives_up) for q in self.open.values())
        return min((self._next_refresh, *times))

    def ask(self, url: str, ips: list[str], port: int, now: float) -> bool:
        """Query a server from each base that could reach it. False if there is none."""
        before = len(self.open)
        for base in self._local.bases:
            if base.relay_protocol is None and base.candidate.protocol == "udp":
                kind = ":" in base.ip, is_loopback(base.ip)
                reachable = [ip for ip in ips if (":" in ip, is_loopback(ip)) == kind]
                for ip in reachable[:_ADDRESSES_PER_FAMILY]:
                    request = self._send_new(base, (ip, port))
                    transaction = Transaction(request, now, max_rto=_SLOWEST_REPEAT)
                    self.open[transaction.transaction_id] = _Query(
                        url, base, (ip, port), transaction
                    )
        return len(self.open) > before

    def receive(self, base: Base, source: Address, response: Message, now: float) -> bool:
        """Returns whether the message was the answer to an open query."""
        query = self.open.get(response.transaction_id)
        if query is None or (base, source) != (query.base, query.server):
            return False
        del self.open[response.transaction_id]
        try:
            mapped = _mapped_address(response)
        except StunError as error:
            self.refusals[query.url] = str(error)
            return True
        self.answered.add(query.url)
        for other in self.open.values():
            if other.url == query.url:
                other.gives_up = min(other.gives_up, now if other.base is base else now + _GRACE)
        if mapped != (base.ip, base.candidate.port):
            self._local.add_reflexive(base, mapped)
            self._mappings.append(query)
            self._next_refresh = min(self._next_refresh, now + _REFRESH_INTERVAL)
        return True

    def handle_timeout(self, now: float) -> None:
        for key, query in list(self.open.items()):
            if now >= query.gives_up:
                del self.open[key]
            elif now >= query.transaction.deadline:
                if (request := query.transaction.retransmit(now)) is None:
                    del self.open[key]
                else:
                    self._output.append((query.base, query.server, request))
        if now >= self._next_refresh:
            self._refreshes += 1
            more = self._refreshes < _MAX_REFRESHES
            self._next_refresh = now + _REFRESH_INTERVAL if more else math.inf
            for query in self._mappings:
                self._send_new(query.base, query.server)

    def poll_output(self) -> list[Transmit]:
        datagrams, self._output = self._output, []
        return datagrams

    def stop_refreshing(self) -> None:
        self._mappings.clear()
        self._next_refresh = math.inf

    def _send_new(self, base: Base, server: Address) -> bytes:
        request = Message(Method.BINDING, MessageClass.REQUEST).serialize()
        self._output.append((base, server, request))
        return request


def _mapped_address(response: Message) -> Address:
    error = response.get_error()
    if error is not None:
        raise StunError(f"the server refused with error {error[0]} {error[1][:80]!r}")
    mapped = response.get_xor_address(Attribute.XOR_MAPPED_ADDRESS)
    mapped = mapped or response.get_address(Attribute.MAPPED_ADDRESS)
    if mapped is None or response.message_class != MessageClass.SUCCESS:
        raise StunError("the server's answer holds no address")
    # A dual-stack server may give IPv4 in IPv6's form, which is no candidate (RFC 8445 5.1.1.1).
    ipv4 = ipaddress.IPv6Address(mapped[0]).ipv4_mapped if ":" in mapped[0] else None
    return (str(ipv4), mapped[1]) if ipv4 else mapped
