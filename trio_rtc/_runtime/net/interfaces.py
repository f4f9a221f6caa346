"""The machine's addresses, and which of them are fit to be candidates (RFC 8445 5.1.1.1).

ifaddr lists addresses without their state. Linux tells us that too; elsewhere all count as fit.
"""

import ipaddress
import socket
import struct
import sys
from collections.abc import Iterator, Sequence
from ipaddress import IPv6Address, IPv6Interface, IPv6Network

import attrs
import ifaddr

from .abc import IpAddress

_SIOCGIFFLAGS = 0x8913
_IFREQ = struct.Struct("16sH22x")
_IFF_RUNNING = 0x40  # up, and with a carrier
_IPV6_TABLE = "/proc/thread-self/net/if_inet6"
_IFA_F_TEMPORARY, _IFA_F_DEPRECATED = 0x01, 0x20


@attrs.frozen
class _Ipv6State:
    link: tuple[str, IPv6Network]  # the interface and the prefix
    temporary: bool
    deprecated: bool


def list_addresses() -> list[IpAddress]:
    return list(dict.fromkeys(ip for _, ip in _entries() if _is_usable(ip)))


def _entries() -> Iterator[tuple[str, IpAddress]]:
    for adapter in ifaddr.get_adapters():
        for entry in adapter.ips:
            text = entry.ip if isinstance(entry.ip, str) else entry.ip[0]
            yield adapter.name, ipaddress.ip_address(text)


def _is_usable(ip: IpAddress) -> bool:
    """A link-local IPv6 address is left out because it would need a zone, which SDP can't carry."""
    if isinstance(ip, IPv6Address) and not ip.is_loopback:
        embeds_ipv4 = ip.ipv4_mapped is not None or int(ip) < 2**32
        return not (ip.is_link_local or ip.is_site_local or embeds_ipv4)
    return not ip.is_unspecified


def fittest(addresses: Sequence[IpAddress]) -> list[IpAddress]:
    """See `Host.fittest`."""
    if len(addresses) < 2:
        return list(addresses)
    running = {ip for name, ip in _entries() if ip in addresses and _is_running(name)}
    fit = [ip for ip in addresses if ip in running] or list(addresses)
    states = _ipv6_states() if any(ip.version == 6 and not ip.is_loopback for ip in fit) else {}
    current = [ip for ip in fit if ip not in states or not states[ip].deprecated]
    if not all(ip.is_loopback for ip in current):
        fit = current
    private = {states[ip].link for ip in fit if ip in states and states[ip].temporary}
    return [ip for ip in fit if not (ip in states and states[ip].link in private and _has_mac(ip))]


def _has_mac(ip: IpAddress) -> bool:
    """Whether it holds a MAC address (RFC 4291 appendix A), which can be tracked (RFC 7721 3.2)."""
    return ip.packed[11:13] == b"\xff\xfe"


def _is_running(interface: str) -> bool:
    if sys.platform != "linux":
        return True
    import fcntl

    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
            answer = fcntl.ioctl(sock, _SIOCGIFFLAGS, _IFREQ.pack(interface.encode(), 0))
    except OSError:
        return True
    return bool(_IFREQ.unpack(answer)[1] & _IFF_RUNNING)


def _ipv6_states() -> dict[IpAddress, _Ipv6State]:
    try:
        with open(_IPV6_TABLE, errors="replace") as table:
            rows = [line.split() for line in table]
    except OSError:
        return {}
    states: dict[IpAddress, _Ipv6State] = {}
    for number, _, prefix, _, flags, interface in (row for row in rows if len(row) == 6):
        address = IPv6Interface((int(number, 16), int(prefix, 16)))
        states[address.ip] = _Ipv6State(
            link=(interface, address.network),
            temporary=bool(int(flags, 16) & _IFA_F_TEMPORARY),
            deprecated=bool(int(flags, 16) & _IFA_F_DEPRECATED),
        )
    return states
