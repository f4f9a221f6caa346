"""The ports that a transport has open, each known to the protocol as a `Base`.

Host ports serve one generation after another for as long as their address exists, so a restart
needs no spare number in ``port_range``.
"""

import errno
import functools
import itertools
from collections.abc import Collection, Iterable, Iterator
from ipaddress import ip_address

import trio

from ..._log import get_logger
from ..._model.ice_server import IceServer, ServerUrl
from ..._proto.ice import AddressEvent, Base, Transmit, host_base, relay_base
from ..net import (
    Host,
    Port,
    PortOwner,
    describe,
    open_mux_ports,
    open_relay_port,
    open_tcp_port,
    open_udp_port,
)
from .options import IceOptions
from .tasks import Tasks

logger = get_logger("trio_rtc.ice")

MAX_LOCAL_ADDRESSES = 32
# An address that can't be bound is passed over, but these errors would hit every address in turn.
_EXHAUSTED = (errno.EADDRINUSE, errno.EMFILE, errno.ENFILE)


def choose_addresses(host: Host, options: IceOptions) -> list[str]:
    """The addresses of our host candidates, best first, alternating families (RFC 8421 4)."""
    if options.mux is None:
        addresses = host.interface_addresses()
    else:
        addresses = [ip_address(ip) for ip, _ in options.mux.addresses]
    addresses = list(filter(options.local_address_filter, addresses))
    # An address that the application has mapped is the one that it expects peers to reach.
    fit = host.fittest(addresses)
    addresses = [each for each in addresses if each in fit or str(each) in options.address_map]
    if options.local_address_filter is None:
        addresses = [address for address in addresses if not address.is_loopback] or addresses
    unique = sorted(
        dict.fromkeys(map(str, addresses)), key=lambda ip: ip not in options.address_map
    )
    families = [ip for ip in unique if ":" in ip], [ip for ip in unique if ":" not in ip]
    ordered = [ip for couple in itertools.zip_longest(*families) for ip in couple if ip]
    return ordered[:MAX_LOCAL_ADDRESSES]


class Ports:
    """Maps ports to bases and back. A relay that is not yet allocated has None in ``bases``."""

    __slots__ = (
        "_begun",
        "_dropped_earlier",
        "_host",
        "_options",
        "_owner",
        "_tasks",
        "bases",
        "of",
    )

    def __init__(self, host: Host, options: IceOptions, owner: PortOwner, tasks: Tasks) -> None:
        self._host = host
        self._options = options
        self._owner = owner
        self._tasks = tasks
        self._begun = False
        self.bases: dict[Port, Base | None] = {}
        self.of: dict[Base, Port] = {}
        self._dropped_earlier = 0  # by ports that have closed

    @property
    def dropped(self) -> int:
        return self._dropped_earlier + sum(port.dropped for port in self.bases)

    def open_hosts(self) -> list[Base]:
        """The host bases for a new generation. If this raises, it has opened nothing."""
        if self._options.transport_policy == "relay":
            return []
        if self._begun and self._options.mux is None:  # A restart often follows a change.
            self._host.forget_addresses()
        self._begun = True
        addresses = choose_addresses(self._host, self._options)
        kept = [b for b in self.of if b.relay_protocol is None and b.ip in addresses]
        opened = self._open_all([ip for ip in addresses if all(b.ip != ip for b in kept)], kept)
        for port in opened:
            ip, number = port.address
            advertised = self._options.address_map.get(ip, ip), number
            kept.append(
                self._adopt(port, host_base(ip, advertised, port.tcp_type, addresses.index(ip)))
            )
            self._tasks.start(port.run, f"ICE {port.protocol} port")
        return sorted(kept, key=lambda base: -base.candidate.priority)

    def _open_all(self, addresses: list[str], kept: list[Base]) -> list[Port]:
        opened: list[Port] = []
        failure = None
        for ip in addresses:
            try:
                for port in self._open(ip):
                    opened.append(port)
            except OSError as error:
                logger.debug("no host candidate on %s: %s", ip, describe(error))
                failure = error
                if error.errno in _EXHAUSTED:
                    break
        if failure is not None and (failure.errno in _EXHAUSTED or not (opened or kept)):
            for port in opened:
                port.close()
            raise failure
        return opened

    def _open(self, ip: str) -> Iterator[Port]:
        host, options, owner = self._host, self._options, self._owner
        if options.mux is not None:
            yield from open_mux_ports(options.mux, ip, options.protocols, owner)
            return
        if "udp" in options.protocols:
            yield open_udp_port(host, ip, options.port_range, owner)
        if "tcp" in options.protocols:
            yield open_tcp_port(host, ip, options.port_range, owner, "passive")
            if not options.lite:
                yield open_tcp_port(host, ip, options.port_range, owner, "active")

    def open_relay(self, server: IceServer, url: ServerUrl) -> Port:
        options = self._options
        port = open_relay_port(
            self._host, server, url, options.port_range, options.local_address_filter, self._owner
        )
        self.bases[port] = None
        self._tasks.start(port.run, "ICE relay port")
        return port

    def adopt_relay(self, port: Port, rank: int) -> Base:
        assert port.relay_protocol is not None
        mapped = None if self._options.transport_policy == "relay" else port.mapped_address
        return self._adopt(port, relay_base(port.address, port.relay_protocol, mapped, rank))

    def _adopt(self, port: Port, base: Base) -> Base:
        self.bases[port] = base
        self.of[base] = port
        return base

    def alive(self, bases: Iterable[Base]) -> list[Port]:
        return [self.of[base] for base in bases if base in self.of]

    def follow(self, events: list[AddressEvent]) -> None:
        for kind, base, address in events:
            if (port := self.of.get(base)) is None:
                continue
            if kind == "expect":
                port.permit(address[0])
            elif address not in base.peers:
                port.forget(address)

    def send_stun(self, transmits: list[Transmit]) -> None:
        for base, address, datagram in transmits:
            if base in self.of:
                self.of[base].send([datagram], address)

    def close(self, port: Port) -> None:
        if port in self.bases:
            self._dropped_earlier += port.dropped
        base = self.bases.pop(port, None)
        if base is not None:
            del self.of[base]
        port.close()

    def keep_only(self, bases: Collection[Base]) -> None:
        for port in self.alive([base for base in self.of if base not in bases]):
            self.close(port)

    async def release(self) -> None:
        # The releases run side by side in the ICE nursery. A nursery of our own would wrap a Ctrl-C
        # in an ExceptionGroup.
        relays = [port for port in self.bases if port.relay_protocol is not None]
        for port in relays:
            self._tasks.start(functools.partial(_release, port), "TURN release")
        await trio.lowlevel.checkpoint()
        for port in relays:
            await port.release()


@trio.lowlevel.enable_ki_protection
async def _release(port: Port) -> None:
    await port.release()
