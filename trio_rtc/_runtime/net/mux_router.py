"""Shares one socket among many connections, each of which sees a port of its own.

| What arrives    | Goes to the connection that                  |
|-----------------|----------------------------------------------|
| a STUN request  | has the local ufrag in its USERNAME          |
| a STUN response | sent the request with its transaction ID     |
| anything else   | has authenticated a check from its source    |

A remote address belongs to one connection. Another can take it over only once the first has had no
check from there for a while, so a peer can't divert another connection's data by forging its
address.
"""

from typing import Literal

import trio

from ..._log import Journal
from ..._proto.demux import ABOVE_STUN
from ..._proto.stun import Attribute, Message, StunError, is_stun
from .abc import Address, DatagramSocket
from .port import Port, PortOwner, TcpType
from .tcp_peers import TcpPeers

# The remote addresses of one connection. Beyond it, the least recently confirmed is forgotten.
MAX_ADDRESSES = 64
# The unanswered requests of one connection. Beyond it, a response to the oldest is dropped.
MAX_TRANSACTIONS = 256
TAKEOVER_TIME = 8.0  # consent checks come every 4 to 6 s (RFC 7675 5.1)

_BINDING_REQUEST = b"\x00\x01"
_RESPONSE_BIT = 0x01  # of the first byte


class MuxRouter:
    """Reads one shared UDP socket or TCP listener, and routes what arrives to a `MuxShare`."""

    def __init__(self, address: Address, transport: DatagramSocket | TcpPeers) -> None:
        self.address = address
        self.transport = transport
        self.tcp = transport if isinstance(transport, TcpPeers) else None
        self.dropped = 0
        self.shares: dict[MuxShare, None] = {}
        self.by_ufrag: dict[bytes, MuxShare] = {}
        self.by_transaction: dict[bytes, MuxShare] = {}
        self.by_address: dict[Address, MuxShare] = {}

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        if isinstance(self.transport, TcpPeers):
            await self.transport.run(self._deliver, self._on_tcp_ended)
        else:
            await self.transport.run(self._deliver)

    def close(self) -> None:
        self.transport.close()
        while self.shares:
            next(iter(self.shares)).fail("the mux was closed")

    def _deliver(self, datagrams: list[bytes], source: Address) -> None:
        if min(datagrams) >= ABOVE_STUN:  # one pass in C, for the usual batch
            self._deliver_data(datagrams, source)
            return
        data: list[bytes] = []
        for datagram in datagrams:
            if not is_stun(datagram):
                data.append(datagram)
                continue
            if data:
                self._deliver_data(data, source)
                data = []
            share = self._route_stun(datagram, source)
            if share is not None and self.may_claim(share, source):
                share.deliver([datagram], source)
            else:
                self.dropped += 1
        if data:
            self._deliver_data(data, source)

    def _deliver_data(self, datagrams: list[bytes], source: Address) -> None:
        share = self.by_address.get(source)
        if share is None:
            self.dropped += len(datagrams)
        else:
            share.deliver(datagrams, source)

    def _route_stun(self, datagram: bytes, source: Address) -> "MuxShare | None":
        if datagram[0] & _RESPONSE_BIT:
            share = self.by_transaction.pop(datagram[8:20], None)
            if share is not None:
                del share.transactions[datagram[8:20]]
            return share
        if not datagram.startswith(_BINDING_REQUEST):
            return self.by_address.get(source)
        try:
            username = Message.parse(datagram).get(Attribute.USERNAME) or b""
        except StunError:
            return None
        return self.by_ufrag.get(username.partition(b":")[0])

    def may_claim(self, share: "MuxShare", remote: Address) -> bool:
        holder = self.by_address.get(remote, share)
        return holder is share or trio.current_time() - holder.confirmed[remote] > TAKEOVER_TIME

    def _on_tcp_ended(self, remote: Address, reason: str) -> None:
        if (share := self.by_address.get(remote)) is not None:
            share.lose(remote, reason)


class MuxShare(Port):
    """One connection's port on a mux. It adds and removes its own entries in the router."""

    __slots__ = ("_closed", "_router", "_ufrags", "confirmed", "owner", "transactions")

    def __init__(self, router: MuxRouter, owner: PortOwner) -> None:
        self.address = router.address
        self.owner = owner
        # When each remote address was last confirmed, least recent first.
        self.confirmed: dict[Address, float] = {}
        self._router = router
        self._ufrags: set[bytes] = set()
        self.transactions: dict[bytes, None] = {}  # oldest first
        self._closed = False
        router.shares[self] = None

    @property
    def protocol(self) -> Literal["udp", "tcp"]:
        return "udp" if self._router.tcp is None else "tcp"

    @property
    def tcp_type(self) -> TcpType | None:
        return None if self._router.tcp is None else "passive"

    # What the router reports. That is in the mux's task, so the log finds the connection here.

    @property
    def journal(self) -> Journal | None:
        return self.owner.journal

    def deliver(self, datagrams: list[bytes], source: Address) -> None:
        self.owner.port_received(self, datagrams, source)

    def lose(self, remote: Address, reason: str) -> None:
        self.forget(remote)
        self.owner.remote_failed(self, remote, reason)

    def fail(self, reason: str) -> None:
        self.close()
        self.owner.port_failed(self, reason)

    # What the owner does

    def send(self, datagrams: list[bytes], to: Address) -> int:
        if self._closed:
            return len(datagrams)
        if datagrams and datagrams[0].startswith(_BINDING_REQUEST) and is_stun(datagrams[0]):
            self._expect_response(datagrams[0][8:20])
        return self._router.transport.send(datagrams, to)

    def _expect_response(self, transaction_id: bytes) -> None:
        by_transaction = self._router.by_transaction
        if transaction_id not in by_transaction:
            by_transaction[transaction_id] = self
            self.transactions[transaction_id] = None
        if len(self.transactions) > MAX_TRANSACTIONS:
            oldest = next(iter(self.transactions))
            del self.transactions[oldest], by_transaction[oldest]

    def add_ufrag(self, ufrag: str) -> None:
        if not self._closed and self._router.by_ufrag.setdefault(ufrag.encode(), self) is self:
            self._ufrags.add(ufrag.encode())

    def remove_ufrag(self, ufrag: str) -> None:
        if ufrag.encode() in self._ufrags:
            self._ufrags.remove(ufrag.encode())
            del self._router.by_ufrag[ufrag.encode()]

    def confirm(self, remote: Address) -> None:
        router = self._router
        if self._closed or not router.may_claim(self, remote):
            return
        router.by_address.get(remote, self).confirmed.pop(remote, None)
        router.by_address[remote] = self
        self.confirmed[remote] = trio.current_time()
        if router.tcp is not None:
            router.tcp.confirm(remote)
        if len(self.confirmed) > MAX_ADDRESSES:
            self.forget(next(iter(self.confirmed)))

    def forget(self, remote: Address) -> None:
        if self.confirmed.pop(remote, None) is not None:
            del self._router.by_address[remote]
            if self._router.tcp is not None:
                self._router.tcp.drop(remote)

    async def run(self) -> None:
        """The mux does the reading, so a share needs no task. Its owner must still close it."""
        await trio.lowlevel.checkpoint()

    def close(self) -> None:
        self._closed = True
        self._router.shares.pop(self, None)
        for remote in list(self.confirmed):
            self.forget(remote)
        while self._ufrags:
            del self._router.by_ufrag[self._ufrags.pop()]
        while self.transactions:
            del self._router.by_transaction[self.transactions.popitem()[0]]
