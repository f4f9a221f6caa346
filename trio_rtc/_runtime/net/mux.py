"""One port number on a machine's addresses, shared by any number of connections.

Each address has a socket of its own, so that a reply always leaves from the address that was asked.
"""

import errno
from collections.abc import Collection
from typing import final

import trio

from ..._util import NoPublicConstructor
from .abc import Host, IpAddress
from .errors import describe, is_port_taken
from .mux_router import MuxRouter, MuxShare
from .port import Port, PortOwner
from .tcp_peers import TcpPeers

MAX_STRANGERS = 256  # TCP connections that have passed no check, on each address
# The port that the system picks for one socket may be taken for the next. Windows may pick them in
# order, and reserves TCP ports in blocks of a hundred, often several in a row.
_ANY_PORT_TRIES = 1000


class MuxSockets:
    """The sockets behind a `UdpMux`, with a `MuxRouter` for each address and protocol."""

    def __init__(
        self,
        host: Host,
        ip: IpAddress | None,
        port: int | range,
        tcp: bool,
        scope: trio.CancelScope,
    ) -> None:
        self.host = host
        self.routers: list[MuxRouter] = []
        self.closed = False
        self._scope = scope
        ports = port if isinstance(port, range) else [port] * (1 if port else _ANY_PORT_TRIES)
        for each in ports:
            try:
                self._bind_all(ip, each, tcp)
                return
            except OSError as error:
                while self.routers:
                    self.routers.pop().close()
                if not is_port_taken(error):
                    raise
                refusal = error
        if isinstance(port, range):
            raise OSError(errno.EADDRINUSE, f"no port from {port[0]} to {port[-1]} is free")
        raise refusal

    def _bind_all(self, wanted: IpAddress | None, port: int, tcp: bool) -> None:
        if wanted is not None and not wanted.is_unspecified:
            self._bind(str(wanted), port, tcp)
            return
        for ip in self.host.interface_addresses():
            if wanted is None or wanted.version == ip.version:
                try:
                    port = self._bind(str(ip), port, tcp)
                except OSError as error:
                    # The address is still tentative or has just gone, or IPv6 is switched off.
                    if error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                        raise
        if not self.routers:
            raise OSError(errno.EADDRNOTAVAIL, "this machine has no address for the mux to bind")

    def _bind(self, ip: str, port: int, tcp: bool) -> int:
        protocol = "UDP"
        try:
            socket = self.host.bind_udp(ip, port, shared=True)
            self.routers.append(MuxRouter(socket.address, socket))
            port, protocol = socket.address[1], "TCP"
            if tcp:
                peers = TcpPeers(
                    listener=self.host.listen_tcp(ip, port), max_strangers=MAX_STRANGERS
                )
                self.routers.append(MuxRouter(socket.address, peers))
        except OSError as error:
            message = f"can't bind {protocol} port {port} on {ip}: {describe(error)}"
            raise OSError(error.errno, message) from None
        return port

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            for router in self.routers:
                nursery.start_soon(router.run, name="mux reader")

    def close(self) -> None:
        self.closed = True
        self._scope.cancel()
        for router in self.routers:
            router.close()

    async def aclose(self) -> None:
        self.close()
        await trio.lowlevel.checkpoint()


@final
class UdpMux(metaclass=NoPublicConstructor):
    """One port that serves many connections. Pass it as ``IceOptions(mux=...)``."""

    def __init__(self, sockets: MuxSockets) -> None:
        self._sockets = sockets

    @property
    def addresses(self) -> tuple[tuple[str, int], ...]:
        """The local ``(ip, port)`` pairs that it is bound to."""
        return tuple(router.address for router in self._sockets.routers if router.tcp is None)

    @property
    def packets_dropped(self) -> int:
        """Packets that belonged to no connection, plus TCP connections that passed no check."""
        return sum(
            router.dropped + (router.tcp.turned_away if router.tcp else 0)
            for router in self._sockets.routers
        )


def mux_host(mux: UdpMux) -> Host:
    return mux._sockets.host


def open_mux_ports(
    mux: UdpMux, ip: str, protocols: Collection[str], owner: PortOwner
) -> list[Port]:
    if mux._sockets.closed:
        raise OSError(errno.EBADF, "the mux is closed")
    ports: list[Port] = [
        MuxShare(router, owner)
        for router in mux._sockets.routers
        if router.address[0] == ip and ("tcp" if router.tcp else "udp") in protocols
    ]
    if not ports:
        raise OSError(errno.EPROTONOSUPPORT, "the mux has no TCP port: open it with tcp=True")
    return ports
