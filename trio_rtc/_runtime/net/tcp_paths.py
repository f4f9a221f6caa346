"""The TCP connections of one local address, which carry framed datagrams (RFC 6544, RFC 4571).

A connection is a *stranger* until ICE has authenticated a check on it. Strangers are few, small
and short-lived, and a new one pushes out the oldest, so that idle ones can't lock a real peer out.
"""

import logging
import math
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeAlias

import trio

from ..._proto.stun import is_stun
from .conduit import Conduit
from .seam import Address, Deliver, Listener, Stream, describe

_log = logging.getLogger("trio_rtc.net")

STRANGER_TIME = 10.0
MAX_STRANGER_FRAME = 2048  # a check with the longest legal username is under 700 bytes
MAX_HELD = 4  # datagrams that wait for a connection to be made
_MAX_FRAME = 65_535
_ACCEPT_PAUSE = 0.1  # with no descriptors left, the listener stays readable

Connect: TypeAlias = Callable[[Address], Awaitable[Stream]]
Ended: TypeAlias = Callable[[Address, str], None]


class Deframer:
    """Cuts a stream at its two-byte lengths. ``needed`` is the size of the frame under way."""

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


class _Path:
    __slots__ = ("conduit", "deframer", "heard", "held", "remote", "scope")

    def __init__(self, remote: Address, conduit: Conduit | None) -> None:
        self.remote = remote
        self.conduit = conduit
        self.deframer = Deframer()
        self.heard = False
        self.held: list[bytes] = []
        self.scope = trio.CancelScope(deadline=trio.current_time() + STRANGER_TIME)

    def send(self, datagrams: list[bytes]) -> int:
        if self.conduit is None:
            kept = [data for data in datagrams if data not in self.held]
            self.held += kept[: MAX_HELD - len(self.held)]
            return sum(data not in self.held for data in datagrams)
        frames = [len(data).to_bytes(2) + data for data in datagrams if len(data) <= _MAX_FRAME]
        is_check = len(datagrams) == 1 and is_stun(datagrams[0])
        taken = self.conduit.send(b"".join(frames), urgent=is_check)
        return len(datagrams) - (len(frames) if taken else 0)

    def close(self) -> None:
        self.scope.cancel()
        if self.conduit is not None:
            self.conduit.close()


class TcpPaths:
    """Passive with a ``listener``. Active with ``connect``, and then a check opens a connection."""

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
        self._paths: dict[Address, _Path] = {}
        self._strangers: dict[Address, _Path] = {}  # oldest first
        self._unstarted: list[_Path] = []
        self._start: Callable[[_Path], None] = self._unstarted.append
        self._scope = trio.CancelScope()

    def send(self, datagrams: list[bytes], to: Address) -> int:
        path = self._paths.get(to)
        if path is None:
            may_open = self._connect is not None and len(self._strangers) < self._max_strangers
            if not (may_open and datagrams and is_stun(datagrams[0])):
                return len(datagrams)
            self._add(path := _Path(to, None))
        return path.send(datagrams)

    def confirm(self, remote: Address) -> None:
        if (path := self._strangers.pop(remote, None)) is not None:
            path.scope.deadline = math.inf
            path.heard = True

    def drop(self, remote: Address) -> None:
        self._strangers.pop(remote, None)
        if (path := self._paths.pop(remote, None)) is not None:
            path.close()

    def close(self) -> None:
        self._connect = None
        self._scope.cancel()
        for remote in list(self._paths):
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

    def _add(self, path: _Path) -> None:
        self._paths[path.remote] = self._strangers[path.remote] = path
        self._start(path)

    async def _accept_forever(self, listener: Listener) -> None:
        while True:
            try:
                stream = await listener.accept()
            except OSError as error:
                self.last_error = describe(error)
                self._turn_oldest_away()
                await trio.sleep(_ACCEPT_PAUSE)
                continue
            if stream.remote_address in self._paths:  # the old one's end has yet to be read
                stream.close()
                continue
            if len(self._strangers) >= self._max_strangers:
                self._turn_oldest_away()
            self._add(_Path(stream.remote_address, Conduit(stream)))

    def _turn_oldest_away(self) -> None:
        if self._strangers:
            self.turned_away += 1
            self.drop(next(iter(self._strangers)))

    @trio.lowlevel.enable_ki_protection
    async def _serve(self, deliver: Deliver, ended: Ended, path: _Path) -> None:
        reason = f"no check succeeded within {STRANGER_TIME:g} s"
        try:
            with path.scope:
                reason = await self._carry(path, deliver)
        finally:
            path.close()
        if self._paths.get(path.remote) is path:
            _log.debug("TCP connection with %s ended: %s", path.remote, reason)
            self.turned_away += path.remote in self._strangers
            self.drop(path.remote)
            ended(path.remote, reason)

    async def _carry(self, path: _Path, deliver: Deliver) -> str:
        await trio.lowlevel.checkpoint()
        if path.conduit is None:
            if self._connect is None:
                return "the port is closed"
            try:
                path.conduit = Conduit(await self._connect(path.remote))
            except OSError as error:
                self.last_error = describe(error)
                return f"can't connect: {self.last_error}"
            await trio.lowlevel.checkpoint_if_cancelled()
            path.send(path.held)
            path.held = []
        return await path.conduit.run(partial(self._receive, path, path.conduit, deliver))

    def _receive(self, path: _Path, conduit: Conduit, deliver: Deliver, data: bytes) -> None:
        if frames := path.deframer.feed(data):
            if not (path.heard or is_stun(frames[0])):
                conduit.close("its first message was not STUN")
                return
            path.heard = True
            deliver(frames, path.remote)
        if path.deframer.needed > MAX_STRANGER_FRAME and path.remote in self._strangers:
            conduit.close("it began a large message before any check succeeded")
