"""Finds a TURN server and opens a link to it, putting what goes wrong into a user's words."""

import errno
import ipaddress
import ssl

import attrs
import trio

from ..._model.ice_server import ServerUrl
from .conduit import Conduit, Tls
from .seam import Address, AddressFilter, DatagramSocket, Host, describe
from .server_link import ServerLink, StreamLink, UdpLink, default_ssl_context
from .udp_port import bind_in_range

_MAX_SERVER_ADDRESSES = 3
_PORT_REUSE_PAUSE = 1.0  # servers free a released allocation on a timer


class DialError(Exception):
    """The message is for ``server_errors``."""


@attrs.define
class TurnDialer:
    """``progress`` says what we are waiting for, for an owner who stops waiting."""

    _host: Host
    _url: ServerUrl
    _ssl_context: ssl.SSLContext | None
    _port_range: range | None
    _local_filter: AddressFilter | None
    progress: str = attrs.field(default="not started", init=False)
    socket: DatagramSocket | None = attrs.field(default=None, init=False)
    _used_ports: set[int] = attrs.field(factory=set, init=False)

    async def resolve(self) -> list[Address]:
        name = self._url.host
        self.progress = f"the name {name!r} did not resolve in time; check DNS"
        try:
            ips = await self._host.resolve(name)
        except OSError as error:
            raise DialError(
                f"the name {name!r} does not resolve ({describe(error)}); check the URL and DNS"
            ) from None
        # IPv4 first: a relay is the last resort, and broken IPv6 is the commoner fault.
        ipv4, ipv6 = [ip for ip in ips if ":" not in ip], [ip for ip in ips if ":" in ip]
        ordered = [*ipv4[:1], *ipv6[:1], *ipv4[1:], *ipv6[1:]]
        return [(ip, self._url.port) for ip in ordered[:_MAX_SERVER_ADDRESSES]]

    async def dial(self, server: Address) -> ServerLink:
        transport = self._url.transport
        where = f"{server[0]} port {server[1]} over {transport.upper()}"
        self.progress = f"no answer from {where}; check the URL and any firewall"
        try:
            local_ip = self._choose_local_ip(server[0])
            if transport == "udp":
                self.socket = await self._bind(local_ip)
                return UdpLink(self.socket, server)
            stream = await self._host.connect_tcp(local_ip, server)
        except OSError as error:
            raise DialError(f"can't reach {where}: {describe(error)}") from None
        try:
            conduit = Conduit(stream, self._new_tls() if transport == "tls" else None)
            await self._handshake(conduit)
        except BaseException:
            stream.close()
            raise
        return StreamLink(conduit)

    def _choose_local_ip(self, server_ip: str) -> str:
        routed = ipaddress.ip_address(self._host.source_address(server_ip))
        if self._local_filter is None or self._local_filter(routed):
            return str(routed)
        for ip in self._host.interface_addresses():
            alike = ip.version == routed.version and ip.is_loopback == routed.is_loopback
            if alike and self._local_filter(ip):
                return str(ip)
        raise OSError(
            errno.EADDRNOTAVAIL, "local_address_filter allows no address that leads there"
        )

    async def _bind(self, ip: str) -> DatagramSocket:
        """Prefer a port that we have not tried, since the server may hold an allocation for it."""

        def bind_unused(ip: str, port: int) -> DatagramSocket:
            if port in self._used_ports:
                raise OSError(errno.EADDRINUSE, "tried already")
            return self._host.bind_udp(ip, port)

        await trio.lowlevel.checkpoint()
        try:
            socket = bind_in_range(bind_unused, ip, self._port_range)
        except OSError:
            if not self._used_ports:
                raise
            await trio.sleep(_PORT_REUSE_PAUSE)
            socket = bind_in_range(self._host.bind_udp, ip, self._port_range)
        self._used_ports.add(socket.address[1])
        return socket

    def _new_tls(self) -> Tls:
        """After a redirect too, the certificate must be for the name that the user gave."""
        try:
            return Tls(self._ssl_context or default_ssl_context(), self._url.host.removesuffix("."))
        except OSError as error:
            raise DialError(f"TLS can't be set up: {describe(error)}") from None

    async def _handshake(self, conduit: Conduit) -> None:
        try:
            await conduit.handshake()
        except ssl.SSLCertVerificationError as error:
            raise DialError(
                f"the server's TLS certificate is not trusted ({error.verify_message}); check"
                " its name and dates, or give IceServer an ssl_context that trusts it"
            ) from None
        except OSError as error:
            raise DialError(
                f"the TLS handshake failed ({describe(error)}); check that this port speaks TLS"
            ) from None
