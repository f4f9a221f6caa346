"""The machine's addresses, and which of them are fit to be candidates (RFC 8445 5.1.1.1).

ifaddr lists addresses without their state. Linux tells us that too; elsewhere all count as fit.
"""

import socket
import struct
import sys
from collections.abc import Sequence
from ipaddress import IPv6Address, IPv6Network

import attrs

from . import adapters
from .abc import IpAddress

_SIOCGIFFLAGS = 0x8913
_IFREQ = struct.Struct("16sH22x")
_IFF_RUNNING = 0x40  # up, and with a carrier
_IFA_F_TEMPORARY, _IFA_F_DEPRECATED = 0x01, 0x20


@attrs.frozen
class _Ipv6State:
    link: tuple[str, IPv6Network]  # the interface and the prefix
    temporary: bool
    deprecated: bool


def list_addresses() -> list[IpAddress]:
    return list(dict.fromkeys(each.ip for each in adapters.listing.get() if _is_usable(each.ip)))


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
    listed = adapters.listing.get()
    running = {each.ip for each in listed if each.ip in addresses and _is_running(each.interface)}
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
    return {
        row.address.ip: _Ipv6State(
            link=(row.interface, row.address.network),
            temporary=bool(row.flags & _IFA_F_TEMPORARY),
            deprecated=bool(row.flags & _IFA_F_DEPRECATED),
        )
        for row in adapters.ipv6_table()
    }
