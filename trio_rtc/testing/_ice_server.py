"""The virtual network's STUN and TURN server (RFC 8489, RFC 8656), with one user."""

import ssl
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import attrs
import trio

from .._model.ice_server import IceServer, ServerTransport
from .._proto.stun import (
    Address,
    Attribute,
    ErrorCode,
    Message,
    MessageClass,
    Method,
    StunError,
    is_stun,
    long_term_key,
    pack_error,
    pack_uint32,
    pack_xor_address,
)
from .._proto.turn import pack_channel_data, unpack_channel_data
from .._proto.turn.framing import CHANNEL_NUMBERS
from .._proto.turn.peers import pack_indication
from .._runtime.net.tcp_connection import TcpConnection, Tls
from .._runtime.net.turn_transport import TurnOverTcp
from ._host import VirtualHost
from ._tcp import VirtualListener, VirtualStream

LIFETIME = 600
_PERMISSION_LIFETIME = 300.0
_CHANNEL_LIFETIME = 600.0

Reply: TypeAlias = Callable[[list[bytes]], object]

_PORT, _TLS_PORT = 3478, 5349
_USERNAME, _PASSWORD, _REALM = "user", "virtual", b"virtual"
_KEY = long_term_key(_USERNAME, _REALM, _PASSWORD)

Attributes: TypeAlias = Sequence[tuple[int, bytes]]
Refusal: TypeAlias = tuple[ErrorCode, Attributes]


class Allocation:
    def __init__(self, host: VirtualHost, request_id: bytes, reply: Reply, *, padded: bool) -> None:
        self.request_id = request_id
        self.socket = host.bind_udp(host.ips[0], 0)
        self.expires = host.fabric.now() + LIFETIME
        self._now = host.fabric.now
        self._reply = reply
        self._padded = padded
        self._permissions: dict[str, float] = {}  # until when
        self._channels: dict[Address, tuple[int, float]] = {}
        self._peers: dict[int, Address] = {}
        host.fabric.start_soon(self._run)

    @trio.lowlevel.enable_ki_protection
    async def _run(self) -> None:
        await self.socket.run(self._to_client)

    def permit(self, ip: str) -> None:
        self._permissions[ip] = self._now() + _PERMISSION_LIFETIME

    def bind(self, number: int, peer: Address) -> bool:
        holder = self._peers.get(number, peer)
        taken = holder != peer and self._channel(holder) == number
        if taken or self._channel(peer) not in (None, number):
            return False
        self._channels[peer] = number, self._now() + _CHANNEL_LIFETIME
        self._peers[number] = peer
        self.permit(peer[0])
        return True

    def to_peer(self, data: bytes, peer: Address) -> None:
        if self._is_permitted(peer):
            self.socket.send([data], peer)

    def to_channel(self, number: int, data: bytes) -> None:
        peer = self._peers.get(number)
        if peer is not None and self._channel(peer) == number:
            self.to_peer(data, peer)

    def _to_client(self, datagrams: list[bytes], peer: Address) -> None:
        if not self._is_permitted(peer):
            return
        if number := self._channel(peer):
            self._reply(pack_channel_data(number, datagrams, padded=self._padded))
        else:
            self._reply([pack_indication(Method.DATA, data, peer) for data in datagrams])

    def _is_permitted(self, peer: Address) -> bool:
        return peer[0] in self._permissions and self._now() < self._permissions[peer[0]]

    def _channel(self, peer: Address) -> int | None:
        number, expires = self._channels.get(peer, (None, 0.0))
        return number if self._now() < expires else None


@attrs.frozen
class _Client:
    transport: ServerTransport
    address: Address
    reply: Reply = attrs.field(eq=False)


class VirtualIceServer:
    """A STUN server on a virtual host, which with ``relay`` is also a TURN server.

    A test may replace ``refuse``. It is called with each authenticated TURN request, and may return
    an error to answer it with.
    """

    def __init__(self, host: VirtualHost, *, relay: bool) -> None:
        self.host = host
        self.allocations: dict[_Client, Allocation] = {}
        self.nonce_lifetime = 600.0
        self.refuse: Callable[[Message], Refusal | None] = lambda request: None
        self._relay = relay
        self._started = host.fabric.now()
        self._socket = host.bind_udp(host.ips[0], _PORT)
        host.fabric.start_soon(self._serve_udp)

    def describe(self, transport: ServerTransport = "udp") -> IceServer:
        ip = self._socket.address[0]
        if not self._relay:
            return IceServer(f"stun:{ip}:{_PORT}")
        url = f"turns:{ip}" if transport == "tls" else f"turn:{ip}:{_PORT}?transport={transport}"
        return IceServer(url, username=_USERNAME, credential=_PASSWORD)

    def listen(self, context: ssl.SSLContext | None = None) -> None:
        """Also serve TCP or, with a context, TLS."""
        listener = self.host.listen_tcp(self.host.ips[0], _TLS_PORT if context else _PORT)
        self.host.fabric.start_soon(partial(self._accept, listener, context))

    def end_allocation(self, client: _Client) -> None:
        if (allocation := self.allocations.pop(client, None)) is not None:
            allocation.socket.close()

    @trio.lowlevel.enable_ki_protection
    async def _serve_udp(self) -> None:
        def deliver(datagrams: list[bytes], source: Address) -> None:
            self._receive(_Client("udp", source, partial(self._socket.send, to=source)), datagrams)

        await self._socket.run(deliver)

    async def _accept(self, listener: VirtualListener, context: ssl.SSLContext | None) -> None:
        while True:
            stream = await listener.accept()
            self.host.fabric.start_soon(partial(self._serve_stream, stream, context))

    async def _serve_stream(self, stream: VirtualStream, context: ssl.SSLContext | None) -> None:
        connection = TcpConnection(stream, Tls(context, None) if context else None)
        transport = TurnOverTcp(connection)
        reply = partial(transport.send, urgent=False)
        client = _Client("tls" if context else "tcp", stream.remote_address, reply)
        try:
            await connection.handshake()
            await transport.run(partial(self._receive, client))
        except OSError:
            pass  # the client gave up on the handshake
        finally:
            transport.close()
        self.end_allocation(client)

    def _receive(self, client: _Client, messages: list[bytes]) -> None:
        for data in messages:
            try:
                if is_stun(data):
                    self._receive_stun(client, Message.parse(data))
                elif (allocation := self.allocations.get(client)) is not None:
                    allocation.to_channel(*unpack_channel_data(data))
            except StunError:
                continue

    def _receive_stun(self, client: _Client, message: Message) -> None:
        if message.message_class is MessageClass.REQUEST:
            if message.method == Method.BINDING:
                client.reply([_response(message, [_mapped(client, message)]).serialize()])
            elif self._relay:
                client.reply([self._answer(client, message)])
        elif message.method == Method.SEND and client in self.allocations:
            peer = message.get_xor_address(Attribute.XOR_PEER_ADDRESS)
            if peer is not None:
                self.allocations[client].to_peer(message.get(Attribute.DATA) or b"", peer)

    def _answer(self, client: _Client, request: Message) -> bytes:
        nonce = b"nonce-%d" % ((self.host.fabric.now() - self._started) // self.nonce_lifetime)
        challenge = (Attribute.REALM, _REALM), (Attribute.NONCE, nonce)
        if request.get(Attribute.USERNAME) != _USERNAME.encode() or not request.verify(_KEY):
            return _error(request, ErrorCode.UNAUTHENTICATED, challenge).serialize()
        if request.get(Attribute.NONCE) != nonce:
            return _error(request, ErrorCode.STALE_NONCE, challenge).serialize()
        if (refusal := self.refuse(request)) is not None:
            response = _error(request, *refusal)
        elif request.method == Method.ALLOCATE:
            response = self._allocate(client, request)
        elif client not in self.allocations:
            response = _error(request, ErrorCode.ALLOCATION_MISMATCH)
        elif request.method == Method.REFRESH:
            response = self._refresh(client, request)
        else:
            response = _admit_peer(self.allocations[client], request)
        return response.serialize(_KEY)

    def _allocate(self, client: _Client, request: Message) -> Message:
        request_id = request.transaction_id
        allocation = self.allocations.get(client)
        if allocation is None:
            padded = client.transport != "udp"
            allocation = Allocation(self.host, request_id, client.reply, padded=padded)
            self.allocations[client] = allocation
            self._watch_expiry(client, allocation)
        elif allocation.request_id != request_id:
            return _error(request, ErrorCode.ALLOCATION_MISMATCH)
        relayed = pack_xor_address(allocation.socket.address, request_id)
        attributes = (
            (Attribute.XOR_RELAYED_ADDRESS, relayed),
            (Attribute.LIFETIME, pack_uint32(LIFETIME)),
            _mapped(client, request),
        )
        return _response(request, attributes)

    def _refresh(self, client: _Client, request: Message) -> Message:
        lifetime = 0 if request.get_uint32(Attribute.LIFETIME) == 0 else LIFETIME
        self.allocations[client].expires = self.host.fabric.now() + lifetime
        if not lifetime:
            self.end_allocation(client)
        return _response(request, [(Attribute.LIFETIME, pack_uint32(lifetime))])

    def _watch_expiry(self, client: _Client, allocation: Allocation) -> None:
        if self.allocations.get(client) is not allocation:
            return
        if allocation.expires <= self.host.fabric.now():
            self.end_allocation(client)
        else:
            self.host.fabric.call_at(allocation.expires, self._watch_expiry, client, allocation)


def _admit_peer(allocation: Allocation, request: Message) -> Message:
    peer = request.get_xor_address(Attribute.XOR_PEER_ADDRESS)
    number = (request.get_uint32(Attribute.CHANNEL_NUMBER) or 0) >> 16
    if peer is not None and request.method == Method.CREATE_PERMISSION:
        allocation.permit(peer[0])
    elif peer is None or number not in CHANNEL_NUMBERS or not allocation.bind(number, peer):
        return _error(request, ErrorCode.BAD_REQUEST)
    return _response(request, ())


def _mapped(client: _Client, request: Message) -> tuple[int, bytes]:
    return Attribute.XOR_MAPPED_ADDRESS, pack_xor_address(client.address, request.transaction_id)


def _response(request: Message, attributes: Attributes) -> Message:
    return Message(request.method, MessageClass.SUCCESS, request.transaction_id, attributes)


def _error(request: Message, code: ErrorCode, attributes: Attributes = ()) -> Message:
    attributes = (Attribute.ERROR_CODE, pack_error(code)), *attributes
    return Message(request.method, MessageClass.ERROR, request.transaction_id, attributes)
