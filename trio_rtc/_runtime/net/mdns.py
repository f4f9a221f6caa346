"""Looks up one ``.local`` name on every link, with a socket of its own (RFC 6762 5.2).

Browsers hide their host candidates behind such names. Queries go over IPv4 where the machine has
it, and over IPv6 otherwise; either can return an address of either family.
"""

import errno
import ipaddress
import socket
import sys
from collections.abc import Sequence

import trio

from ..._proto.mdns import MdnsError, encode_name, parse_response, serialize_query
from .seam import IpAddress, describe
from .sockets import close_socket, new_socket, try_option, wait_readable

_PORT = 5353
_GROUP_V4 = "224.0.0.251"
_GROUP_V6 = "ff02::fb"
_MAX_MESSAGE_SIZE = 9000  # RFC 6762 17
_HOP_LIMIT = 255  # RFC 6762 11
# Seconds to listen after each query. Firefox ignores queries until it has applied our answer.
_WAITS = (1.0, 2.0, 4.0, 3.0)


async def resolve(name: str, interfaces: Sequence[IpAddress]) -> list[str]:
    try:
        encoded = encode_name(name)
    except MdnsError as error:
        raise OSError(errno.EINVAL, str(error)) from None
    links = [ip for ip in interfaces if not ip.is_loopback]
    if not links:
        raise OSError(errno.ENETUNREACH, "multicast is unavailable: we have only loopback")
    querier = _Querier([ip.packed for ip in links if ip.version == 4])
    try:
        for wait in _WAITS:
            querier.ask(encoded)
            with trio.move_on_after(wait):
                return await querier.wait_for(encoded)
    finally:
        querier.close()
    raise OSError(errno.ETIMEDOUT, "no answer to multicast DNS; the peer may be on another network")


class _Querier:
    def __init__(self, ipv4_interfaces: list[bytes]) -> None:
        self._group = _GROUP_V4 if ipv4_interfaces else _GROUP_V6
        with new_socket(self._group, socket.SOCK_DGRAM) as self._sock:
            self._bind()
            if ipv4_interfaces:
                self._level, self._choose = socket.IPPROTO_IP, socket.IP_MULTICAST_IF
                join, hops = socket.IP_ADD_MEMBERSHIP, socket.IP_MULTICAST_TTL
                interfaces = ipv4_interfaces
            else:
                self._level, self._choose = socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_IF
                join, hops = socket.IPV6_JOIN_GROUP, socket.IPV6_MULTICAST_HOPS
                interfaces = [_index(number) for number, _ in socket.if_nameindex()]
            try_option(self._sock, self._level, hops, _HOP_LIMIT)
            group = ipaddress.ip_address(self._group).packed
            self._interfaces = [
                interface
                for interface in interfaces
                if try_option(self._sock, self._level, join, group + interface)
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
            except OSError as error:
                trouble = trouble and describe(error)
            else:
                trouble = None
        if trouble:
            raise OSError(errno.ENETUNREACH, f"multicast is unavailable: {trouble}")

    async def wait_for(self, name: bytes) -> list[str]:
        while True:
            await wait_readable(self._sock)
            try:
                data, source = self._sock.recvfrom(_MAX_MESSAGE_SIZE)
                records = parse_response(data) if source[1] == _PORT else []  # RFC 6762 6
            except (OSError, MdnsError):
                continue
            addresses = [record.address for record in records if record.name == name]
            # Chromium answers with the unspecified address for a family that it lacks.
            if usable := [ip for ip in addresses if not ipaddress.ip_address(ip).is_unspecified]:
                return usable

    def close(self) -> None:
        close_socket(self._sock)


def _index(number: int) -> bytes:
    return number.to_bytes(4, sys.byteorder)
