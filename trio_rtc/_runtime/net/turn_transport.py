"""The transport to a TURN server: a UDP socket, or a TCP or TLS connection (RFC 8656 3.1).

`TurnDialer` finds the server and opens the transport. It puts what goes wrong into words that a
user can act on.
"""

import errno
import functools
import ipaddress
import itertools
import os
import ssl
from collections.abc import Callable
from typing import Protocol, TypeAlias

import attrs
import trio

from ..._model.ice_server import ServerUrl
from ..._proto.stun import StunError
from ..._proto.turn import StreamSplitter
from .abc import Address, AddressFilter, DatagramSocket, Host
from .errors import describe
from .port import bind_in_range
from .tcp_connection import TcpConnection, Tls

Receive: TypeAlias = Callable[[list[bytes]], None]

_MAX_SERVER_ADDRESSES = 8
_PORT_REUSE_PAUSE = 1.0  # servers free a released allocation on a timer


class TurnTransport(Protocol):
    @property
    def last_error(self) -> str | None:
        """Why the system last refused to send."""

    def send(self, messages: list[bytes], *, urgent: bool) -> int:
        """Never blocks or raises. Returns how many were dropped."""

    async def run(self, receive: Receive) -> str:
        """Pass incoming messages to ``receive`` until the transport ends, and return why it did.

        Cancelling this leaves the transport open, so that the allocation can still be released.
        """

    def close(self) -> None: ...


class TurnOverUdp:
    def __init__(self, socket: DatagramSocket, server: Address) -> None:
        self._socket = socket
        self._server = server

    @property
    def last_error(self) -> str | None:
        return self._socket.last_error

    def send(self, messages: list[bytes], *, urgent: bool) -> int:
        return self._socket.send(messages, self._server)

    async def run(self, receive: Receive) -> str:
        def deliver(datagrams: list[bytes], source: Address) -> None:
            if source == self._server:
                receive(datagrams)

        await self._socket.run(deliver)
        return "the socket was closed"

    def close(self) -> None:
        self._socket.close()


class TurnOverTcp:
    last_error = None  # An error ends the connection.

    def __init__(self, connection: TcpConnection) -> None:
        self._connection = connection

    def send(self, messages: list[bytes], *, urgent: bool) -> int:
        return 0 if self._connection.send(b"".join(messages), urgent=urgent) else len(messages)

    async def run(self, receive: Receive) -> str:
        splitter = StreamSplitter()

        def split(data: bytes) -> None:
            try:
                messages = splitter.feed(data)
            except StunError:
                self._connection.close("what it sent is not TURN; check the port and the scheme")
            else:
                receive(messages)

        return await self._connection.run(split)

    def close(self) -> None:
        self._connection.close()


def default_ssl_context() -> ssl.SSLContext:
    return _load_authorities(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


# Loading the CA certificates blocks for tens of milliseconds and takes a megabyte, which is too
# much to repeat for each connection. The arguments are only the cache's key.
@functools.lru_cache(maxsize=1)
def _load_authorities(*_environment: str | None) -> ssl.SSLContext:
    return ssl.create_default_context()


class DialError(Exception):
    """A TURN server can't be reached. Users see the message in ``IceStats.server_errors``."""


@attrs.define
class TurnDialer:
    """Resolves one TURN URL, and opens transports to the server's addresses."""

    _host: Host
    _url: ServerUrl
    _ssl_context: ssl.SSLContext | None
    _port_range: range | None
    _local_filter: AddressFilter | None
    _used_ports: dict[Address, set[int]] = attrs.field(factory=dict, init=False)  # by server

    async def resolve(self) -> list[Address]:
        name = self._url.host
        try:
            ips = await self._host.resolve(name)
        except OSError as error:
            raise DialError(
                f"the name {name!r} does not resolve ({describe(error)}); check the URL and DNS"
            ) from None
        ips = list(filter(self._has_route, ips)) or ips
        # IPv4 is tried first. A relay is the last resort, so it must work, and IPv6 is more often
        # broken than IPv4.
        families = [ip for ip in ips if ":" not in ip], [ip for ip in ips if ":" in ip]
        ordered = [ip for couple in itertools.zip_longest(*families) for ip in couple if ip]
        return [(ip, self._url.port) for ip in ordered[:_MAX_SERVER_ADDRESSES]]

    def _has_route(self, ip: str) -> bool:
        try:
            self._choose_local_ip(ip)
        except OSError:
            return False
        return True

    def where(self, server: Address) -> str:
        return f"{server[0]} port {server[1]} over {self._url.transport.upper()}"

    async def dial(self, server: Address, make_room: Callable[[], None]) -> TurnTransport:
        """``make_room`` is called if the port range stays full, and may free a port."""
        transport = self._url.transport
        try:
            local_ip = self._choose_local_ip(server[0])
            if transport == "udp":
                return TurnOverUdp(await self._bind(local_ip, server, make_room), server)
            stream = await self._host.connect_tcp(local_ip, server)
        except OSError as error:
            raise DialError(f"can't reach {self.where(server)}: {describe(error)}") from None
        try:
            connection = TcpConnection(stream, self._new_tls() if transport == "tls" else None)
            await self._handshake(connection)
        except BaseException:
            stream.close()
            raise
        return TurnOverTcp(connection)

    def _choose_local_ip(self, server_ip: str) -> str:
        routed = ipaddress.ip_address(self._host.source_address(server_ip))
        if self._local_filter is None or self._local_filter(routed):
            return str(routed)
        allowed = [
            ip
            for ip in filter(self._local_filter, self._host.interface_addresses())
            if ip.version == routed.version and ip.is_loopback == routed.is_loopback
        ]
        if allowed:
            return str(self._host.fittest(allowed)[0])
        raise OSError(
            errno.EADDRNOTAVAIL, "local_address_filter allows no address that leads there"
        )

    async def _bind(
        self, ip: str, server: Address, make_room: Callable[[], None]
    ) -> DatagramSocket:
        """Prefer a port that we have not tried, since the server may hold an allocation for it."""
        used = self._used_ports.setdefault(server, set())

        def bind_unused(ip: str, port: int) -> DatagramSocket:
            if port in used:
                raise OSError(errno.EADDRINUSE, "tried already")
            return self._host.bind_udp(ip, port)

        await trio.lowlevel.checkpoint()
        try:
            socket = bind_in_range(bind_unused, ip, self._port_range)
        except OSError as error:
            if error.errno != errno.EADDRINUSE or not any(self._used_ports.values()):
                raise
            await trio.sleep(_PORT_REUSE_PAUSE)
            make_room()
            socket = bind_in_range(self._host.bind_udp, ip, self._port_range)
        used.add(socket.address[1])
        return socket

    def _new_tls(self) -> Tls:
        """Set up TLS. Even after a redirect, the certificate must match the name in the URL."""
        try:
            return Tls(self._ssl_context or default_ssl_context(), self._url.host.removesuffix("."))
        except OSError as error:
            raise DialError(f"TLS can't be set up: {describe(error)}") from None

    async def _handshake(self, connection: TcpConnection) -> None:
        try:
            await connection.handshake()
        except ssl.SSLCertVerificationError as error:
            raise DialError(
                f"the server's TLS certificate is not trusted ({error.verify_message}); check"
                " its name and dates, or give IceServer an ssl_context that trusts it"
            ) from None
        except OSError as error:
            raise DialError(
                f"the TLS handshake failed ({describe(error)}); check that this port speaks TLS"
            ) from None
