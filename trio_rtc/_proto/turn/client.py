"""One allocation, from its request to its release (RFC 8656 7 and 8).

allocating -> allocated -> releasing -> ended
     `-------------`--------------------^   with ``failure`` set, unless we released it
"""

import math
from typing import Literal

import attrs

from ..stun import (
    Address,
    Attribute,
    ErrorCode,
    LongTermCredentials,
    Message,
    Method,
    StunError,
    pack_uint32,
)
from .framing import pack_channel_data, unpack_channel_data
from .peers import Channels, Permissions
from .requests import Answer, Requester, TurnRequest

_UDP = (Attribute.REQUESTED_TRANSPORT, pack_uint32(17 << 24))
_IPV6 = (Attribute.REQUESTED_ADDRESS_FAMILY, pack_uint32(2 << 24))
_NO_LIFETIME = (Attribute.LIFETIME, pack_uint32(0))
_DEFAULT_LIFETIME = 600
_MAX_DATA_SIZE = 65_400  # so that a Send indication fits a UDP datagram
_FIRST_CHANNEL_BYTE = 0x40

# We refresh far more often than the lifetime requires. That keeps a NAT's mapping open. It also
# keeps the nonce fresh, which matters because a synchronous close sends its release only once and
# can't answer a stale nonce error.
_REFRESH_TIME = 25.0
_MIN_REFRESH_TIME = 1.0

REFUSED_CREDENTIALS = (
    "the server refused the username or credential; check them, and their expiry time"
)
_ADVICE: dict[int | None, str] = {
    ErrorCode.UNAUTHENTICATED: REFUSED_CREDENTIALS,
    ErrorCode.WRONG_CREDENTIALS: REFUSED_CREDENTIALS,
    ErrorCode.ALLOCATION_MISMATCH: "the server still holds an allocation for our port",
    ErrorCode.ALLOCATION_QUOTA_REACHED: "this user has too many allocations; raise the quota",
    ErrorCode.INSUFFICIENT_CAPACITY: "the server has no room for another allocation",
}


@attrs.frozen
class TurnFailure:
    reason: str
    code: int | None = None  # set if the server refused to allocate
    alternate: Address | None = None


class TurnClient:
    """One allocation on a TURN server, as a state machine that does no I/O.

    After any call, the owner sends `poll_output` and reads ``state`` and `deadline` again.
    """

    def __init__(self, username: str, password: str, *, reliable: bool, now: float) -> None:
        self.state: Literal["allocating", "allocated", "releasing", "ended"] = "allocating"
        self.failure: TurnFailure | None = None
        self.relayed_address: Address | None = None
        self.mapped_address: Address | None = None
        self.dropped = 0
        self._reliable = reliable
        self._requester = Requester(LongTermCredentials(username, password), reliable=reliable)
        self._permissions = Permissions(self._requester)
        self._channels = Channels(self._requester)
        self._asked_for_ipv6 = False
        self._refresh_at = self._expires = math.inf
        self._refresh_trouble = "no answer"
        self._requester.send(TurnRequest(Method.ALLOCATE, self._on_allocate, [_UDP]), now)

    def poll_output(self) -> list[bytes]:
        """The STUN messages to send to the server."""
        messages, self._requester.outgoing = self._requester.outgoing, []
        return messages

    def poll_events(self) -> list[tuple[Address, str]]:
        """The peers that the server has refused, each with the reason."""
        refused, self._permissions.refused = self._permissions.refused, {}
        return list(refused.items())

    @property
    def deadline(self) -> float:
        if self.state != "allocated":
            return self._requester.deadline
        parts = self._requester, self._permissions, self._channels
        return min(self._refresh_at, self._expires, *(part.deadline for part in parts))

    def handle_timeout(self, now: float) -> None:
        self._requester.handle_timeout(now)
        if self.state != "allocated":
            return
        if now >= self._expires:
            self._end(TurnFailure(f"the allocation expired unrefreshed: {self._refresh_trouble}"))
            return
        if now >= self._refresh_at:
            self._refresh_at = math.inf
            self._requester.send(TurnRequest(Method.REFRESH, self._on_refresh), now)
        self._permissions.handle_timeout(now)
        self._channels.handle_timeout(now)

    def release(self, now: float) -> None:
        if self.state in ("releasing", "ended"):
            return
        if self.state == "allocating" and self._requester.credentials.key is None:
            # No authenticated request has been sent, so there is no allocation to release.
            self._end(None)
            return
        self.state = "releasing"
        self._requester.abandon_all()
        self._requester.send(TurnRequest(Method.REFRESH, self._on_release, [_NO_LIFETIME]), now)

    # Peers

    def permit(self, ip: str, now: float) -> None:
        if self._can_reach(ip):
            self._permissions.permit(ip, now)

    def bind_channel(self, peer: Address, now: float) -> None:
        if self._can_reach(peer[0]):
            self._channels.bind(peer, now)

    def forget(self, peer: Address) -> None:
        self._channels.forget(peer)

    def _can_reach(self, ip: str) -> bool:
        relayed = self.relayed_address if self.state == "allocated" else None
        return relayed is not None and (":" in ip) == (":" in relayed[0])

    def wrap(self, datagrams: list[bytes], peer: Address, now: float) -> tuple[list[bytes], int]:
        """Wrap datagrams for a peer. Return the messages to send now, and the number dropped."""
        fitting = [data for data in datagrams if len(data) <= _MAX_DATA_SIZE]
        dropped = len(datagrams) - len(fitting)
        if number := self._channels.numbers.get(peer):
            return pack_channel_data(number, fitting, padded=self._reliable), dropped
        if not self._can_reach(peer[0]):
            return [], len(datagrams)
        messages, unsent = self._permissions.wrap(fitting, peer, now)
        return messages, dropped + unsent

    def receive(self, messages: list[bytes], now: float) -> tuple[dict[Address, list[bytes]], bool]:
        """Handle messages from the server.

        Return the relayed datagrams by peer, and whether any message was a response to one of our
        requests. After a response, the state, the output and the deadline may all have changed.
        """
        relayed: dict[Address, list[bytes]] = {}
        responses = False
        for message in messages:
            try:
                if message and message[0] >= _FIRST_CHANNEL_BYTE:
                    number, data = unpack_channel_data(message)
                    peer = self._channels.peers.get(number)
                elif (parsed := Message.parse(message)).method == Method.DATA:
                    peer = parsed.get_xor_address(Attribute.XOR_PEER_ADDRESS)
                    data = parsed.get(Attribute.DATA) or b""
                else:
                    self._requester.receive(parsed, now)
                    responses = True
                    continue
            except StunError:
                peer = None
            if peer is None or not data:
                self.dropped += 1
            else:
                relayed.setdefault(peer, []).append(data)
        return relayed, responses

    # Answers

    def _on_allocate(self, answer: Answer, now: float) -> None:
        try:
            if answer.message is None:
                self._end(TurnFailure("the server did not answer"))
            elif answer.code is None:
                self._accept_allocation(answer.message, now)
            elif answer.code == ErrorCode.ADDRESS_FAMILY_NOT_SUPPORTED and not self._asked_for_ipv6:
                self._asked_for_ipv6 = True
                self._requester.send(
                    TurnRequest(Method.ALLOCATE, self._on_allocate, [_UDP, _IPV6]), now
                )
            else:
                advice = _ADVICE.get(answer.code, "the server refused to allocate a relay")
                alternate = answer.message.get_address(Attribute.ALTERNATE_SERVER)
                self._end(TurnFailure(f"{advice} ({answer.describe()})", answer.code, alternate))
        except StunError as error:
            self._end(TurnFailure(f"the server's answer is malformed: {error}"))

    def _accept_allocation(self, response: Message, now: float) -> None:
        relayed = response.get_xor_address(Attribute.XOR_RELAYED_ADDRESS)
        if relayed is None or not relayed[1]:
            raise StunError("it names no relayed address")
        self.mapped_address = response.get_xor_address(Attribute.XOR_MAPPED_ADDRESS)
        self._extend(response, now)
        self.relayed_address = relayed
        self.state = "allocated"

    def _extend(self, response: Message, now: float) -> None:
        lifetime = (
            int.from_bytes((response.get(Attribute.LIFETIME) or b"")[:4]) or _DEFAULT_LIFETIME
        )
        self._expires = now + lifetime
        self._refresh_at = now + max(_MIN_REFRESH_TIME, min(_REFRESH_TIME, lifetime / 2))

    def _on_refresh(self, answer: Answer, now: float) -> None:
        if answer.message is not None and answer.succeeded:
            self._extend(answer.message, now)
        elif answer.code == ErrorCode.ALLOCATION_MISMATCH:
            self._end(
                TurnFailure("the allocation is gone: our address changed, or the server restarted")
            )
        else:
            self._refresh_trouble = _ADVICE.get(answer.code) or answer.describe()
            self._refresh_at = now + (
                _MIN_REFRESH_TIME if answer.message is None else _REFRESH_TIME
            )

    def _on_release(self, answer: Answer, now: float) -> None:
        self._end(None)

    def _end(self, failure: TurnFailure | None) -> None:
        self.state, self.failure = "ended", failure
        self._requester.abandon_all()
        self._channels.numbers.clear()
