"""Asks the system for its interfaces' addresses, without holding up the event loop.

Gathering starts inside a synchronous call, which needs the list at once. On most machines that
takes a fraction of a millisecond, and the system is simply asked each time. On Windows, or beside
the interfaces of hundreds of containers, it takes many milliseconds. There, opening a connection
first has a thread make the list (`prepare`), and the calls that follow use that.
"""

import array
import contextlib
import ipaddress
import math
import socket
import struct
import sys
import time
from collections import deque
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv6Interface

import attrs
import ifaddr
import trio

from .abc import IpAddress

SLOW = 0.003  # seconds for one listing
_SAMPLES = 3  # So many in a row must be slow, since any one may have been interrupted.
# Processor time doesn't mistake a busy machine for a slow listing, but on Windows it is too coarse.
_cost_clock = time.perf_counter if sys.platform == "win32" else time.thread_time
# `prepare` renews a list that is older than the first, and none is used beyond the second.
FRESH_TIME, MAX_AGE = 0.5, 3.0

_IPV6_TABLE = "/proc/thread-self/net/if_inet6"
_SIOCGIFCONF = 0x8912  # netdevice(7)
_IFCONF = struct.Struct("iP")
_IFREQ_SIZE = 16 + struct.calcsize("LLHBBB0L")  # a name, and a union whose largest is an ifmap
_IFREQ_ADDRESS = struct.Struct("16s4x4s")
_MAX_IPV4_ADDRESSES = 1024


@attrs.frozen
class AdapterAddress:
    interface: str
    index: int | None
    ip: IpAddress


@attrs.frozen
class Ipv6Row:
    interface: str
    index: int
    address: IPv6Interface
    flags: int


class Listing:
    """Threads share it without a lock. At worst, two of them both ask the system."""

    def __init__(self, *, slow: bool) -> None:
        self._costs = deque([math.inf if slow else 0.0], _SAMPLES)
        self._latest: tuple[float, list[AdapterAddress]] = -math.inf, []
        self._limiter = trio.lowlevel.RunVar[trio.CapacityLimiter]("listing interfaces")

    def get(self, max_age: float | None = None) -> list[AdapterAddress]:
        max_age = MAX_AGE if max_age is None else max_age
        made_at, found = self._latest
        if not self._is_slow() or time.perf_counter() - made_at > max_age:
            before, found = _cost_clock(), _ask_system()
            self._costs.append(_cost_clock() - before)
            self._latest = time.perf_counter(), found
        return found

    async def prepare(self) -> None:
        """Make `get` quick for a while. This is a checkpoint only if there is something to do."""
        if not self._is_slow() or time.perf_counter() - self._latest[0] <= FRESH_TIME:
            return
        # With a limiter of our own, many callers need one listing, and wait for no other work.
        self._limiter.set(limiter := self._limiter.get(trio.CapacityLimiter(1)))
        # If there is no list or no thread to be had, `get` tries again and reports what it meets.
        with contextlib.suppress(OSError, RuntimeError):
            await trio.to_thread.run_sync(
                self.get, FRESH_TIME, abandon_on_cancel=True, limiter=limiter
            )

    def forget(self) -> None:
        self._latest = -math.inf, []

    def _is_slow(self) -> bool:
        return min(self._costs.copy()) > SLOW


listing = Listing(slow=sys.platform == "win32")


def _ask_system() -> list[AdapterAddress]:
    try:
        adapters = ifaddr.get_adapters()
    except OSError:
        # getifaddrs needs a netlink socket, which Android and systemd's RestrictAddressFamilies
        # deny. The kernel has older ways to tell.
        rows = (AdapterAddress(row.interface, row.index, row.address.ip) for row in ipv6_table())
        if found := [*_ipv4_by_ioctl(), *rows]:
            return found
        raise
    return [
        AdapterAddress(
            adapter.name,
            adapter.index,
            ipaddress.ip_address(entry.ip if isinstance(entry.ip, str) else entry.ip[0]),
        )
        for adapter in adapters
        for entry in adapter.ips
    ]


def _ipv4_by_ioctl() -> Iterator[AdapterAddress]:
    if sys.platform != "linux":
        return
    import fcntl

    requests = array.array("B", bytes(_IFREQ_SIZE * _MAX_IPV4_ADDRESSES))
    start, room = requests.buffer_info()
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
            size, _ = _IFCONF.unpack(fcntl.ioctl(sock, _SIOCGIFCONF, _IFCONF.pack(room, start)))
    except OSError:
        return
    for offset in range(0, size, _IFREQ_SIZE):
        name, packed = _IFREQ_ADDRESS.unpack_from(requests, offset)
        interface = name.partition(b"\0")[0].decode(errors="replace")
        yield AdapterAddress(interface, None, IPv4Address(packed))


def ipv6_table() -> list[Ipv6Row]:
    """Linux's own list, which also has each address's state. It is empty on other systems."""
    try:
        with open(_IPV6_TABLE, errors="replace") as table:
            rows = [line.split() for line in table]
    except OSError:
        return []
    return [
        Ipv6Row(
            interface,
            int(index, 16),
            IPv6Interface((int(number, 16), int(prefix, 16))),
            int(flags, 16),
        )
        for number, index, prefix, _, flags, interface in (row for row in rows if len(row) == 6)
    ]
