"""Looks up ``.local`` names on every link (RFC 6762 5.2).

Browsers hide their host candidates behind such names. Queries go over IPv4 where the machine has
it, and over IPv6 otherwise; either can return an address of either family.

The look-ups under way share one socket. Each socket hears every query on the link, ours too, so
with a socket for each look-up the work would grow with the square of their number.
"""

import errno
import ipaddress
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

import attrs
import trio

from ..._proto.mdns import MdnsError, encode_name, parse_response, serialize_query
from . import adapters
from .abc import IpAddress
from .errors import describe
from .sockets import close_socket, new_socket, try_option, wait_readable
from .udp import MAX_BATCH

MAX_ADDRESSES = 4  # of one name
_PORT = 5353
_GROUP_V4 = "224.0.0.251"
_GROUP_V6 = "ff02::fb"
_MAX_MESSAGE_SIZE = 9000  # RFC 6762 17
_HOP_LIMIT = 255  # RFC 6762 11
# Seconds to listen after each query. Firefox ignores queries until it has applied our answer.
_WAITS = (1.0, 2.0, 4.0, 3.0)

# A multicast group, and the interfaces on which to ask it, as the socket options name them.
_Links: TypeAlias = tuple[str, tuple[bytes, ...]]
_queriers = trio.lowlevel.RunVar[dict[_Links, "_Querier"]]("mDNS queriers")


@attrs.define(eq=False)
class _Question:
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)  # cancelled by the answer
    addresses: list[str] = attrs.Factory(list)


async def resolve(name: str, interfaces: Sequence[IpAddress]) -> list[str]:
    try:
        encoded = encode_name(name)
    except MdnsError as error:
        raise OSError(errno.EINVAL, str(error)) from None
    addresses = [ip for ip in interfaces if not ip.is_loopback]
    if not addresses:
        raise OSError(errno.ENETUNREACH, "multicast is unavailable: we have only loopback")
    lookup = _Question()
    with _joined(_links(addresses), encoded, lookup) as querier, lookup.scope:
        for wait in _WAITS:
            querier.ask(encoded)
            with trio.move_on_after(wait):
                await querier.listen()
    if lookup.addresses:
        return lookup.addresses
    raise OSError(errno.ETIMEDOUT, "no answer to multicast DNS; the peer may be on another network")


def _links(addresses: list[IpAddress]) -> _Links:
    if ipv4 := tuple(ip.packed for ip in addresses if ip.version == 4):
        return _GROUP_V4, ipv4
    indexes = dict.fromkeys(each.index for each in adapters.listing.get() if each.ip in addresses)
    return _GROUP_V6, tuple(index.to_bytes(4, sys.byteorder) for index in indexes if index)


@contextmanager
def _joined(links: _Links, name: bytes, lookup: _Question) -> Iterator["_Querier"]:
    queriers = _queriers.get({})
    _queriers.set(queriers)
    querier = queriers[links] = queriers.get(links) or _Querier(*links)
    querier.lookups.setdefault(name, set()).add(lookup)
    try:
        yield querier
    finally:
        querier.lookups[name].remove(lookup)
        if not querier.lookups[name]:
            del querier.lookups[name]
        if not querier.lookups:
            queriers.pop(links).close()


class _Querier:
    def __init__(self, group: str, interfaces: Sequence[bytes]) -> None:
        self.lookups: dict[bytes, set[_Question]] = {}
        self._reading = trio.Lock()
        self._group = group
        with new_socket(self._group, socket.SOCK_DGRAM) as self._sock:
            self._bind()
            if group == _GROUP_V4:
                self._level, self._choose = socket.IPPROTO_IP, socket.IP_MULTICAST_IF
                join, hops = socket.IP_ADD_MEMBERSHIP, socket.IP_MULTICAST_TTL
            else:
                self._level, self._choose = socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_IF
                join, hops = socket.IPV6_JOIN_GROUP, socket.IPV6_MULTICAST_HOPS
            try_option(self._sock, self._level, hops, _HOP_LIMIT)
            packed = ipaddress.ip_address(group).packed
            self._interfaces = [
                interface
                for interface in interfaces
                if try_option(self._sock, self._level, join, packed + interface)
            ]

    def _bind(self) -> None:
        try_option(self._sock, socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if hasattr(socket, "SO_REUSEPORT"):
            try_option(self._sock, socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        try:
            self._sock.bind(("", _PORT))
        except OSError:
            # Another program won't share the port. A one-shot query is answered by unicast.
            self._sock.bind(("", 0))

    def ask(self, name: bytes) -> None:
        trouble: str | None = "no interface can join the group"
        for interface in self._interfaces:
            try:
                self._sock.setsockopt(self._level, self._choose, interface)
                for ipv6 in False, True:
                    self._sock.sendto(serialize_query(name, ipv6=ipv6), (self._group, _PORT))
            except BlockingIOError:
                trouble = None  # a lost query, which will be repeated
            except OSError as error:
                trouble = trouble and describe(error)
            else:
                trouble = None
        if trouble:
            raise OSError(errno.ENETUNREACH, f"multicast is unavailable: {trouble}")

    async def listen(self) -> None:
        """Read responses until cancelled.

        There is no reader task. Whichever look-up holds the lock reads on behalf of all of them.
        """
        async with self._reading:
            while True:
                await wait_readable(self._sock)
                self._drain()

    def _drain(self) -> None:
        for _ in range(MAX_BATCH):
            try:
                data, source = self._sock.recvfrom(_MAX_MESSAGE_SIZE)
                records = parse_response(data) if source[1] == _PORT else []  # RFC 6762 6
            except MdnsError:
                continue
            except OSError:
                return
            for record in records:
                # Chromium answers with the unspecified address for a family that it lacks.
                if record.name in self.lookups and record.address not in ("0.0.0.0", "::"):
                    self._answer(record.name, record.address)

    def _answer(self, name: bytes, address: str) -> None:
        for lookup in self.lookups[name]:
            if address not in lookup.addresses and len(lookup.addresses) < MAX_ADDRESSES:
                lookup.addresses.append(address)
            lookup.scope.cancel()

    def close(self) -> None:
        close_socket(self._sock)
