"""The way to a TURN server: a UDP socket, or a TCP or TLS connection (RFC 8656 3.1)."""

import functools
import os
import ssl
from collections.abc import Callable
from typing import Protocol, TypeAlias

from ..._proto.stun import StunError
from ..._proto.turn import StreamSplitter
from .conduit import Conduit
from .seam import Address, DatagramSocket

Receive: TypeAlias = Callable[[list[bytes]], None]


class ServerLink(Protocol):
    def send(self, messages: list[bytes], *, urgent: bool) -> int:
        """Never blocks or raises. Returns how many were dropped."""

    async def run(self, receive: Receive) -> str:
        """Returns why the link ended. Cancelling it leaves the link open, for a goodbye."""

    def close(self) -> None: ...


class UdpLink:
    def __init__(self, socket: DatagramSocket, server: Address) -> None:
        self._socket = socket
        self._server = server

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


class StreamLink:
    def __init__(self, conduit: Conduit) -> None:
        self._conduit = conduit

    def send(self, messages: list[bytes], *, urgent: bool) -> int:
        return 0 if self._conduit.send(b"".join(messages), urgent=urgent) else len(messages)

    async def run(self, receive: Receive) -> str:
        splitter = StreamSplitter()

        def split(data: bytes) -> None:
            try:
                messages = splitter.feed(data)
            except StunError:
                self._conduit.close("what it sent is not TURN; check the port and the scheme")
            else:
                receive(messages)

        return await self._conduit.run(split)

    def close(self) -> None:
        self._conduit.close()


def default_ssl_context() -> ssl.SSLContext:
    return _load_authorities(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


# Loading them blocks for tens of milliseconds and takes a megabyte, too much for each connection.
@functools.lru_cache(maxsize=1)
def _load_authorities(*_environment: str | None) -> ssl.SSLContext:
    return ssl.create_default_context()
