"""One allocation of the virtual TURN server. Its lifetimes are as strict as RFC 8656's."""

from collections.abc import Callable
from typing import TypeAlias

import trio

from .._proto.stun import (
    Address,
    Attribute,
    Message,
    MessageClass,
    Method,
    new_transaction_id,
    pack_xor_address,
)
from .._proto.turn import pack_channel_data
from ._host import VirtualHost

LIFETIME = 600
_PERMISSION_LIFETIME = 300.0
_CHANNEL_LIFETIME = 600.0

Reply: TypeAlias = Callable[[list[bytes]], object]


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
            self._reply([_data_indication(data, peer) for data in datagrams])

    def _is_permitted(self, peer: Address) -> bool:
        return peer[0] in self._permissions and self._now() < self._permissions[peer[0]]

    def _channel(self, peer: Address) -> int | None:
        number, expires = self._channels.get(peer, (None, 0.0))
        return number if self._now() < expires else None


def _data_indication(data: bytes, peer: Address) -> bytes:
    transaction_id = new_transaction_id()
    attributes = (
        (Attribute.XOR_PEER_ADDRESS, pack_xor_address(peer, transaction_id)),
        (Attribute.DATA, data),
    )
    message = Message(Method.DATA, MessageClass.INDICATION, transaction_id, attributes)
    return message.serialize(fingerprint=False)
