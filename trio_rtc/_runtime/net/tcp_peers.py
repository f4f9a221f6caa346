"""The TCP connections of one local address, which carry framed datagrams (RFC 6544, RFC 4571).

A connection is a *stranger* until ICE has authenticated a check on it. Anyone can open one, so
there are limits on how many strangers there are, how long they live and how large a frame they may
send. When there are too many, an incoming connection replaces the oldest, so that idle ones can't
lock a real peer out.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeAlias

import trio

from ..._log import get_logger
from ..._patience import in_time
from ..._proto.stun import is_stun
from .abc import Address, Deliver, Listener, Stream
from .errors import describe
from .tcp_connection import TcpConnection

_log = get_logger("trio_rtc.net")

STRANGER_TIME = 10.0
MAX_STRANGER_FRAME = 2048  # a check with the longest legal username is under 700 bytes
MAX_HELD = 4  # datagrams that wait for a connection to be made
_MAX_FRAME = 65_535
# The pause after a failed accept. With no file descriptors left, the listener stays readable, and
# the loop would otherwise spin.
_ACCEPT_PAUSE = 0.1

Connect: TypeAlias = Callable[[Address], Awaitable[Stream]]
Ended: TypeAlias = Callable[[Address, str], None]


class Deframer:
    """Splits a stream into RFC 4571 frames, each of which follows its two-byte length.

    ``needed`` is the size of the incomplete frame, including that length.
    """

    __slots__ = ("_partial", "needed")

    def __init__(self) -> None:
        self._partial = bytearray()
        self.needed = 2

    def feed(self, data: bytes) -> list[bytes]:
        if self._partial:
            self._partial += data
            if len(self._partial) < self.needed:
                return []
            data = bytes(self._partial)
        frames = []
        start, size = 0, 2
        while len(data) - start >= 2:
            size = 2 + (data[start] << 8 | data[start + 1])
            if start + size > len(data):
                break
            if size > 2:
                frames.append(data[start + 2 : start + size])
            start, size = start + size, 2
        self._partial, self.needed = bytearray(data[start:]), size
        return frames


class _TcpPeer:
    __slots__ = ("confirmed", "connection", "deframer", "heard", "held", "remote", "scope")

    def __init__(self, remote: Address, connection: TcpConnection | None) -> None:
        self.remote = remote
        self.connection = connection
        self.deframer = Deframer()
        self.heard = False
        self.held: list[bytes] = []
        self.confirmed = trio.Event()
        self.scope = trio.CancelScope()

    async def expire_unless_confirmed(self) -> None:
        if not await in_time(STRANGER_TIME, self.confirmed.wait):
            self.scope.cancel()

    def send(self, datagrams: list[bytes]) -> int:
        if self.connection is None:
            kept = [data for data in datagrams if data not in self.held]
            self.held += kept[: MAX_HELD - len(self.held)]
            return sum(data not in self.held for data in datagrams)
        frames = [len(data).to_bytes(2) + data for data in datagrams if len(data) <= _MAX_FRAME]
        is_check = len(datagrams) == 1 and is_stun(datagrams[0])
        taken = self.connection.send(b"".join(frames), urgent=is_check)
        return len(datagrams) - (len(frames) if taken else 0)

    def close(self) -> None:
        self.scope.cancel()
        if self.connection is not None:
            self.connection.close()


class TcpPeers:
    """The TCP connections of one candidate, by remote address.

    A passive candidate has a ``listener``, and accepts connections. An active one has ``connect``,
    and opens a connection when a STUN message is first sent to an address.
    """

    def __init__(
        self,
        *,
        listener: Listener | None = None,
        connect: Connect | None = None,
        max_strangers: int,
    ) -> None:
        self.last_error: str | None = None
        self.turned_away = 0
        self._listener = listener
        self._connect = connect
        self._max_strangers = max_strangers
        self._peers: dict[Address, _TcpPeer] = {}
        self._strangers: dict[Address, _TcpPeer] = {}  # oldest first
        self._unstarted: list[_TcpPeer] = []
        self._start: Callable[[_TcpPeer], None] = self._unstarted.append
        self._scope = trio.CancelScope()

    def send(self, datagrams: list[bytes], to: Address) -> int:
        peer = self._peers.get(to)
        if peer is None:
            may_open = self._connect is not None and len(self._strangers) < self._max_strangers
            if not (may_open and datagrams and is_stun(datagrams[0])):
                return len(datagrams)
            self._add(peer := _TcpPeer(to, None))
        return peer.send(datagrams)

    def confirm(self, remote: Address) -> None:
        if (peer := self._strangers.pop(remote, None)) is not None:
            peer.confirmed.set()
            peer.heard = True

    def drop(self, remote: Address) -> None:
        self._strangers.pop(remote, None)
        if (peer := self._peers.pop(remote, None)) is not None:
            peer.close()

    def close(self) -> None:
        self._connect = None
        self._scope.cancel()
        for remote in list(self._peers):
            self.drop(remote)
        if self._listener is not None:
            self._listener.close()

    async def run(self, deliver: Deliver, ended: Ended) -> None:
        with self._scope:
            async with trio.open_nursery() as nursery:
                serve = partial(self._serve, deliver, ended)
                self._start = partial(nursery.start_soon, serve, name="ICE-TCP connection")
                try:
                    while self._unstarted:
                        self._start(self._unstarted.pop())
                    if self._listener is None:
                        await trio.sleep_forever()
                    else:
                        await self._accept_forever(self._listener)
                finally:
                    self.close()

    def _add(self, peer: _TcpPeer) -> None:
        self._peers[peer.remote] = self._strangers[peer.remote] = peer
        self._start(peer)

    async def _accept_forever(self, listener: Listener) -> None:
        while True:
            try:
                stream = await listener.accept()
            except OSError as error:
                self.last_error = describe(error)
                self._turn_oldest_away()
                await trio.sleep(_ACCEPT_PAUSE)
                continue
            if stream.remote_address in self._peers:  # the old one's end has yet to be read
                stream.close()
                continue
            if len(self._strangers) >= self._max_strangers:
                self._turn_oldest_away()
            self._add(_TcpPeer(stream.remote_address, TcpConnection(stream)))

    def _turn_oldest_away(self) -> None:
        if self._strangers:
            self.turned_away += 1
            self.drop(next(iter(self._strangers)))

    @trio.lowlevel.enable_ki_protection
    async def _serve(self, deliver: Deliver, ended: Ended, peer: _TcpPeer) -> None:
        reason = f"no check succeeded within {STRANGER_TIME:g} s"
        try:
            with peer.scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(peer.expire_unless_confirmed, name="ICE-TCP stranger timer")
                    reason = await self._carry(peer, deliver)
                    nursery.cancel_scope.cancel()
        finally:
            peer.close()
        if self._peers.get(peer.remote) is peer:
            _log.debug("TCP connection with %s ended: %s", peer.remote, reason)
            self.turned_away += peer.remote in self._strangers
            self.drop(peer.remote)
            ended(peer.remote, reason)

    async def _carry(self, peer: _TcpPeer, deliver: Deliver) -> str:
        await trio.lowlevel.checkpoint()
        if peer.connection is None:
            if self._connect is None:
                return "the port is closed"
            try:
                peer.connection = TcpConnection(await self._connect(peer.remote))
            except OSError as error:
                self.last_error = describe(error)
                return f"can't connect: {self.last_error}"
            await trio.lowlevel.checkpoint_if_cancelled()
            peer.send(peer.held)
            peer.held = []
        return await peer.connection.run(partial(self._receive, peer, peer.connection, deliver))

    def _receive(
        self, peer: _TcpPeer, connection: TcpConnection, deliver: Deliver, data: bytes
    ) -> None:
        if frames := peer.deframer.feed(data):
            if not (peer.heard or is_stun(frames[0])):
                connection.close("its first message was not STUN")
                return
            peer.heard = True
            deliver(frames, peer.remote)
        if peer.deframer.needed > MAX_STRANGER_FRAME and peer.remote in self._strangers:
            connection.close("it began a large message before any check succeeded")
