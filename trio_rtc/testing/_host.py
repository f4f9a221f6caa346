"""A virtual machine: its addresses, sockets, NAT and access link.

A datagram crosses the sender's NAT and link, and then the receiver's link and NAT.
"""

import errno
import ipaddress
from collections.abc import Container, Sequence
from functools import partial

import trio

from .._runtime.net.abc import Address, AddressFilter, Deliver, IpAddress
from ._fabric import Fabric, Packet, Signal
from ._link import Link
from ._nat import Nat, NatKind
from ._tcp import GIVE_UP_TIME, RETRANSMISSION_TIME, VirtualListener, VirtualStream

_EPHEMERAL_PORTS = range(49152, 65536)
_HEADERS_V4, _HEADERS_V6 = 28, 48  # IP and UDP
_RECEIVE_BUFFER = 8192  # datagrams
_MDNS_TIMEOUT = 10.0
_UNREACHABLE = "Network is unreachable"


class VirtualHost:
    def __init__(self, fabric: Fabric, nat: NatKind | None) -> None:
        self.fabric = fabric
        self.nat = None if nat is None else Nat(nat, fabric.new_ip())
        self.uplink = Link(fabric, f"{fabric.seed} {len(fabric.hosts)} up")
        self.downlink = Link(fabric, f"{fabric.seed} {len(fabric.hosts)} down")
        self.ips: list[str] = []
        self.udp_blocked = False
        self.max_sockets: int | None = None
        self.sockets: dict[Address, VirtualSocket] = {}
        self.listeners: dict[Address, VirtualListener] = {}
        self.streams: set[VirtualStream] = set()
        self._ports_used = 0
        fabric.hosts.append(self)
        if self.nat is not None:
            fabric.routes[self.nat.ip] = self
        self.add_ip(fabric.new_ip(private=nat is not None))

    def add_ip(self, ip: str) -> None:
        self.ips.append(ip)
        if self._nat_for(ip) is None and not ipaddress.ip_address(ip).is_loopback:
            self.fabric.routes[ip] = self

    def remove_ip(self, ip: str) -> None:
        self.ips.remove(ip)
        self.fabric.routes.pop(ip, None)

    def count_sockets(self) -> int:
        return len(self.sockets) + len(self.listeners) + len(self.streams)

    def _nat_for(self, ip: str) -> Nat | None:
        return None if ":" in ip else self.nat

    # The `Host` interface

    def interface_addresses(self) -> list[IpAddress]:
        return [ipaddress.ip_address(ip) for ip in self.ips]

    async def prepare_addresses(self) -> None:
        pass

    def forget_addresses(self) -> None:
        pass

    def fittest(self, addresses: Sequence[IpAddress]) -> list[IpAddress]:
        return list(addresses)

    def source_address(self, remote_ip: str) -> str:
        for ip in self.ips:
            if (":" in ip) == (":" in remote_ip):
                return ip
        raise OSError(errno.ENETUNREACH, _UNREACHABLE)

    def bind_udp(self, ip: str, port: int, *, shared: bool = False) -> "VirtualSocket":
        return VirtualSocket(self, self._free_address(ip, port, self.sockets))

    def listen_tcp(self, ip: str, port: int) -> VirtualListener:
        return VirtualListener(self._free_address(ip, port, self.listeners), self.listeners)

    def _free_address(self, ip: str, port: int, taken: Container[Address]) -> Address:
        if self.max_sockets is not None and self.count_sockets() >= self.max_sockets:
            raise OSError(errno.EMFILE, "Too many open files")
        if ip not in self.ips:
            raise OSError(errno.EADDRNOTAVAIL, "Cannot assign requested address")
        for _ in range(1 if port else len(_EPHEMERAL_PORTS)):
            address = ip, port or _EPHEMERAL_PORTS[self._ports_used % len(_EPHEMERAL_PORTS)]
            self._ports_used += not port
            if address not in taken:
                return address
        raise OSError(errno.EADDRINUSE, "Address already in use")

    async def resolve(self, name: str) -> list[str]:
        addresses, delay = self.fabric.names.get(name.lower(), ([], 0.0))
        await trio.sleep(delay)
        try:
            return list(addresses) or [str(ipaddress.ip_address(name))]
        except ValueError:
            raise OSError(errno.ENOENT, "Name or service not known") from None

    async def resolve_local(
        self, name: str, local_filter: AddressFilter | None = None
    ) -> list[str]:
        addresses, delay = self.fabric.names.get(name.lower(), ([], _MDNS_TIMEOUT))
        await trio.sleep(min(delay, _MDNS_TIMEOUT))
        if not addresses or delay > _MDNS_TIMEOUT:
            raise TimeoutError(errno.ETIMEDOUT, "no answer to multicast DNS")
        return list(addresses)

    # TCP. No connection gets in through a NAT.

    async def connect_tcp(self, local_ip: str, remote: Address) -> VirtualStream:
        local = self._free_address(local_ip, 0, self.listeners)
        far = await self._reach(local_ip, remote[0])
        listener = far.listeners.get(remote)
        if listener is None:
            raise ConnectionRefusedError(errno.ECONNREFUSED, "Connection refused")
        nat = None if far is self else self._nat_for(local_ip)
        seen_as = local if nat is None else nat.new_outside_address()
        there = partial(self._tcp_arrival, local_ip, far, remote[0])
        back = partial(far._tcp_arrival, remote[0], self, local_ip)
        ours = VirtualStream(self.fabric, (local, remote), there, self.streams)
        theirs = VirtualStream(self.fabric, (remote, seen_as), back, far.streams)
        ours.peer, theirs.peer = theirs, ours
        listener.admit(theirs)
        return ours

    async def _reach(self, local_ip: str, remote_ip: str) -> "VirtualHost":
        """Wait for the round trip of TCP's handshake, and return the host at the other end."""
        with trio.move_on_after(GIVE_UP_TIME):
            while True:
                far = self if remote_ip in self.ips else self.fabric.routes.get(remote_ip)
                arrival = self._tcp_arrival(local_ip, far, remote_ip, 0) if far else None
                if far is not None and arrival is not None:
                    await trio.sleep_until(2 * arrival - self.fabric.now())
                    return far
                await trio.sleep(1)
        raise TimeoutError(errno.ETIMEDOUT, "Connection timed out")

    def _tcp_arrival(self, ip: str, far: "VirtualHost", far_ip: str, size: int) -> float | None:
        if self.fabric.closed or ip not in self.ips or far_ip not in far.ips:
            return None
        when = self.fabric.now()
        for link in () if far is self else (self.uplink, far.downlink):
            if link.settings.loss == 1:
                return None
            when = link.carry_reliably(size, when, RETRANSMISSION_TIME)
        return when

    # UDP

    def transmit(self, datagrams: list[bytes], source: Address, to: Address) -> None:
        fabric = self.fabric
        for tap in tuple(fabric.taps):
            datagrams = [data for data in datagrams if not tap(Packet(source, to, data))]
        now = fabric.now()
        if to[0] in self.ips:
            fabric.call_at(now, self._arrive, source, to, list(datagrams))
            return
        if self.udp_blocked:
            return
        if (nat := self._nat_for(source[0])) is not None:
            source = nat.outbound(source, to, now)
        far = fabric.routes.get(to[0])
        if far is not None and source[0] in fabric.routes:
            header_size = _HEADERS_V6 if ":" in to[0] else _HEADERS_V4
            descend = partial(far._descend, source, to, header_size)
            if through := self.uplink.carry(datagrams, header_size, descend):
                fabric.call_at(now, descend, through)

    def _descend(
        self, source: Address, to: Address, header_size: int, datagrams: list[bytes]
    ) -> None:
        now = self.fabric.now()
        nat = self._nat_for(to[0])
        inside = to if nat is None else nat.inbound(source, to[1], now)
        if inside is not None and not self.udp_blocked:
            arrive = partial(self._arrive, source, inside)
            if through := self.downlink.carry(datagrams, header_size, arrive):
                arrive(through)

    def _arrive(self, source: Address, to: Address, datagrams: list[bytes]) -> None:
        socket = self.sockets.get(to)
        if socket is not None and to[0] in self.ips:
            socket.queue(datagrams, source)


class VirtualSocket:
    __slots__ = ("_closed", "_host", "_queued", "_readable", "_unread", "address", "last_error")

    def __init__(self, host: VirtualHost, address: Address) -> None:
        self.address = address
        self.last_error: str | None = None
        self._host = host
        self._closed = False
        self._queued = 0
        self._unread: dict[Address, list[bytes]] = {}
        self._readable = Signal()
        host.sockets[address] = self

    def send(self, datagrams: list[bytes], to: Address) -> int:
        host, ip = self._host, self.address[0]
        if (
            self._closed
            or host.fabric.closed
            or ip not in host.ips
            or (":" in ip) != (":" in to[0])
        ):
            self.last_error = _UNREACHABLE
            return len(datagrams)
        host.transmit(datagrams, self.address, to)
        return 0

    def queue(self, datagrams: list[bytes], source: Address) -> None:
        if datagrams := list(filter(None, datagrams[: _RECEIVE_BUFFER - self._queued])):
            self._queued += len(datagrams)
            self._unread.setdefault(source, []).extend(datagrams)
            self._readable.wake()

    async def run(self, deliver: Deliver) -> None:
        while True:
            await self._readable.wait(unless=self._unread or self._closed)
            self._drain(deliver)
            if self._closed:
                return

    def _drain(self, deliver: Deliver) -> None:
        batches, self._unread, self._queued = self._unread, {}, 0
        for source, datagrams in batches.items():
            if not self._closed:
                deliver(datagrams, source)

    def set_patient(self, patient: bool) -> None:
        """A wake-up costs nothing here."""

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._unread.clear()
            del self._host.sockets[self.address]
            self._readable.wake()
