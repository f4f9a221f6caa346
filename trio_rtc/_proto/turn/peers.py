"""Who may use an allocation: permissions (RFC 8656 9 and 10) and channels (RFC 8656 12).

A permission is refreshed for as long as it is used. A channel is refreshed until `forget` is
called, and refreshing it also refreshes its peer's permission at the server.
"""

import math
from functools import partial

import attrs

from ..stun import (
    Address,
    Attribute,
    ErrorCode,
    Message,
    MessageClass,
    Method,
    new_transaction_id,
    pack_uint32,
    pack_xor_address,
)
from .framing import CHANNEL_NUMBERS
from .requests import Answer, Requester, TurnRequest

MAX_PERMISSIONS = 256
MAX_CHANNELS = 256
MAX_HELD = 4  # datagrams that wait for each permission

_REFRESH_TIME = 200.0  # a permission lasts 300 s, which leaves time for two tries
_RETRY_TIME = 5.0
_CHANNEL_LIFETIME = 600.0
_CHANNEL_QUARANTINE = _CHANNEL_LIFETIME + 300.0  # before its number or peer may be bound anew
_FIRST_SERVER_ERROR = 500
_UNSURE = {ErrorCode.UNAUTHENTICATED, ErrorCode.STALE_NONCE}


def _is_refusal(answer: Answer) -> bool:
    """Whether the answer is an error that asking again would not cure."""
    code = answer.code
    return code is not None and code < _FIRST_SERVER_ERROR and code not in _UNSURE


def pack_indication(method: Method, data: bytes, peer: Address) -> bytes:
    transaction_id = new_transaction_id()
    attributes = (
        (Attribute.XOR_PEER_ADDRESS, pack_xor_address(peer, transaction_id)),
        (Attribute.DATA, data),
    )
    message = Message(method, MessageClass.INDICATION, transaction_id, attributes)
    return message.serialize(fingerprint=False)  # a fingerprint would not fit a 1280-byte path


@attrs.define
class _Permission:
    granted: bool = False
    refusal: str | None = None
    used: bool = True  # since the last refresh
    due: float = math.inf
    held: list[tuple[bytes, Address]] = attrs.field(factory=list)


class Permissions:
    """The permissions of one allocation, by the peer's IP address.

    A permission is requested on first use, and a few datagrams are held until it is granted. A
    refusal is remembered for one refresh interval, so that we don't ask again for each datagram.
    """

    def __init__(self, requester: Requester) -> None:
        # The peers that were newly refused, with the reasons. `TurnClient.poll_events` empties it.
        self.refused: dict[Address, str] = {}
        self._requester = requester
        self._by_ip: dict[str, _Permission] = {}

    @property
    def deadline(self) -> float:
        return min((permission.due for permission in self._by_ip.values()), default=math.inf)

    def permit(self, ip: str, now: float) -> _Permission | None:
        permission = self._by_ip.get(ip)
        if permission is not None:
            permission.used = True
        elif len(self._by_ip) < MAX_PERMISSIONS:
            permission = self._by_ip[ip] = _Permission()
            self._request(ip, permission, now)
        return permission

    def wrap(self, datagrams: list[bytes], peer: Address, now: float) -> tuple[list[bytes], int]:
        """The Send indications that may go now, and how many datagrams were dropped."""
        permission = self.permit(peer[0], now)
        if permission is None or permission.refusal is not None:
            return [], len(datagrams)
        if permission.granted:
            return [pack_indication(Method.SEND, data, peer) for data in datagrams], 0
        kept = datagrams[: MAX_HELD - len(permission.held)]
        permission.held += [(data, peer) for data in kept]
        return [], len(datagrams) - len(kept)

    def handle_timeout(self, now: float) -> None:
        for ip, permission in list(self._by_ip.items()):
            if permission.due > now:
                continue
            if permission.used and permission.refusal is None:
                self._request(ip, permission, now)
            else:
                del self._by_ip[ip]

    def _request(self, ip: str, permission: _Permission, now: float) -> None:
        permission.due = math.inf
        on_answer = partial(self._on_answer, permission)
        # The port is ignored, but some servers refuse a zero.
        self._requester.send(TurnRequest(Method.CREATE_PERMISSION, on_answer, peer=(ip, 1)), now)

    def _on_answer(self, permission: _Permission, answer: Answer, now: float) -> None:
        held, permission.held = permission.held, []
        permission.due = now + _REFRESH_TIME
        if answer.succeeded:
            permission.granted, permission.used = True, not permission.granted
            self._requester.outgoing += [
                pack_indication(Method.SEND, data, peer) for data, peer in held
            ]
        elif _is_refusal(answer):
            permission.refusal = f"the TURN server won't relay to this address: {answer.describe()}"
            self.refused.update((peer, permission.refusal) for _, peer in held)
        else:
            permission.due = now + _RETRY_TIME


@attrs.define
class _Channel:
    number: int
    peer: Address
    wanted: bool = True
    # The channel is no longer refreshed. It is kept only so that its number is not reused too soon.
    retiring: bool = False
    due: float = math.inf


class Channels:
    """The channel bindings of one allocation.

    TURN has no way to unbind a channel. One that is no longer wanted is left to expire at the
    server, and its number stays reserved until the server would allow it to be bound again.
    """

    def __init__(self, requester: Requester) -> None:
        self.numbers: dict[Address, int] = {}  # The confirmed bindings, on which we may send.
        # Every binding that we have asked for, since the server's data may overtake its answer.
        self.peers: dict[int, Address] = {}
        self._requester = requester
        self._by_peer: dict[Address, _Channel] = {}
        self._count = 0

    @property
    def deadline(self) -> float:
        return min((channel.due for channel in self._by_peer.values()), default=math.inf)

    def bind(self, peer: Address, now: float) -> None:
        channel = self._by_peer.get(peer)
        if channel is None and len(self._by_peer) < MAX_CHANNELS:
            channel = self._by_peer[peer] = _Channel(self._free_number(), peer)
            self.peers[channel.number] = peer
            self._request(channel, now)
        elif channel is not None and not channel.wanted:
            channel.wanted = True
            if channel.retiring:
                self._request(channel, now)

    def forget(self, peer: Address) -> None:
        if peer in self._by_peer:
            self._by_peer[peer].wanted = False

    def handle_timeout(self, now: float) -> None:
        for channel in list(self._by_peer.values()):
            if channel.due > now:
                continue
            if channel.retiring:
                del self._by_peer[channel.peer], self.peers[channel.number]
            elif channel.wanted:
                self._request(channel, now)
            else:
                self._retire(channel, now)

    def _free_number(self) -> int:
        while (number := CHANNEL_NUMBERS[self._count % len(CHANNEL_NUMBERS)]) in self.peers:
            self._count += 1
        return number

    def _retire(self, channel: _Channel, now: float) -> None:
        self.numbers.pop(channel.peer, None)
        channel.retiring, channel.due = True, now + _CHANNEL_QUARANTINE

    def _request(self, channel: _Channel, now: float) -> None:
        channel.retiring, channel.due = False, math.inf
        number = (Attribute.CHANNEL_NUMBER, pack_uint32(channel.number << 16))
        on_answer = partial(self._on_answer, channel)
        self._requester.send(
            TurnRequest(Method.CHANNEL_BIND, on_answer, [number], channel.peer), now
        )

    def _on_answer(self, channel: _Channel, answer: Answer, now: float) -> None:
        if answer.succeeded:
            self.numbers[channel.peer] = channel.number
            channel.due = now + _REFRESH_TIME
        elif _is_refusal(answer):
            self._retire(channel, now)  # Send indications still work
        else:
            self.numbers.pop(channel.peer, None)
            channel.due = now + _RETRY_TIME
