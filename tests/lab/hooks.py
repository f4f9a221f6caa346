"""What this project's own tests do to a virtual network, beyond its public methods."""

from collections.abc import Iterator
from contextlib import contextmanager

import attrs

from trio_rtc._proto.stun import Message, MessageClass, is_stun
from trio_rtc._runtime.net.abc import Address, Network
from trio_rtc.testing._fabric import Packet, Tap
from trio_rtc.testing._host import VirtualHost
from trio_rtc.testing._ice_server import VirtualIceServer
from trio_rtc.testing._link import Link
from trio_rtc.testing._network import VirtualNetwork


def machine(host: Network) -> VirtualHost:
    """Its ``udp_blocked`` and ``max_sockets`` may be set, and its sockets used directly."""
    assert isinstance(host._host, VirtualHost)
    return host._host


@contextmanager
def tap(net: VirtualNetwork, function: Tap) -> Iterator[None]:
    """Show ``function`` each UDP `Packet` that is sent. A true result drops the packet."""
    net._fabric.taps.append(function)
    try:
        yield
    finally:
        net._fabric.taps.remove(function)


@contextmanager
def capture(net: VirtualNetwork) -> Iterator[list[Packet]]:
    """A list that grows by each UDP packet that is sent."""
    packets: list[Packet] = []
    with tap(net, packets.append):
        yield packets


def inject(net: VirtualNetwork, source: Address, destination: Address, data: bytes) -> None:
    """Send a datagram as if from a socket at ``source``, which is an address of some host."""
    (sender,) = (host for host in net._fabric.hosts if source[0] in host.ips)
    sender.transmit([data], source, destination)


def _link(host: Network, direction: str) -> Link:
    """One direction of the host's link, with its competing flows brought up to date."""
    owner = machine(host)
    link = {"up": owner.uplink, "down": owner.downlink}[direction]
    link.competition.advance(owner.fabric.now())
    return link


def competing_bytes(host: Network, direction: str = "up") -> int:
    """What the link's competing flows have delivered so far, all together and with headers."""
    return _link(host, direction).competition.delivered


def queue_backlog(host: Network, direction: str = "up") -> float:
    """The seconds that a packet would wait if it joined the link's queue now."""
    return _link(host, direction).bottleneck.backlog(machine(host).fabric.now())


@attrs.define
class QueueLog:
    """Datagrams at a bottleneck, by the time they reached it. Sizes include headers."""

    passed: list[tuple[float, int, float]] = attrs.Factory(list)  # time, size, wait
    dropped: list[tuple[float, int]] = attrs.Factory(list)  # time, size

    def waits(self, start: float = 0.0, end: float = float("inf")) -> list[float]:
        """Seconds from joining the queue to having been sent, the packet's own time included."""
        return [wait for time, _, wait in self.passed if start <= time < end]

    def bytes_passed(self, start: float = 0.0, end: float = float("inf")) -> int:
        return sum(size for time, size, wait in self.passed if start <= time + wait < end)

    def _note(self, joined: float, size: int, left: float | None) -> None:
        if left is None:
            self.dropped.append((joined, size))
        else:
            self.passed.append((joined, size, left - joined))


def watch_queue(host: Network, direction: str = "up") -> QueueLog:
    """A log of the link's queue from now on. It leaves out the competing flows' packets."""
    log = QueueLog()
    _link(host, direction).watchers.append(log._note)
    return log


def add_relay(net: VirtualNetwork) -> VirtualIceServer:
    """A TURN server that a test can look into. Its ``describe()`` gives the `IceServer`."""
    return VirtualIceServer(net._new_host(None), relay=True)


def count_sockets(host: Network) -> int:
    return machine(host).count_sockets()


def addresses(host: Network) -> list[str]:
    return list(machine(host).ips)


def add_address(host: Network, ip: str | None = None, *, ipv6: bool = False) -> str:
    """Give the host another address. No NAT applies to IPv6."""
    owner = machine(host)
    ip = ip or owner.fabric.new_ip(private=owner.nat is not None, ipv6=ipv6)
    owner.add_ip(ip)
    return ip


def remove_address(host: Network, ip: str) -> None:
    """The interface goes away. Its sockets stay open, and their sends are refused."""
    machine(host).remove_ip(ip)


def change_address(host: Network) -> str:
    """Move the host to another network: its addresses go, and it gets one new one."""
    for ip in addresses(host):
        remove_address(host, ip)
    return add_address(host)


def set_name(net: VirtualNetwork, name: str, ips: list[str], *, delay: float = 0.0) -> None:
    """Have a DNS or ``.local`` name resolve after ``delay``. With no addresses it fails then."""
    net._fabric.names[name.lower()] = ips, delay


def requests(packets: list[Packet]) -> list[tuple[Message, Packet]]:
    """The STUN requests among captured packets, each with its packet."""
    parsed = [(Message.parse(packet.data), packet) for packet in packets if is_stun(packet.data)]
    return [(m, packet) for m, packet in parsed if m.message_class == MessageClass.REQUEST]
