"""Virtual TCP: ordered bytes with a window, which a bad link delays rather than loses."""

import errno
from collections import deque
from collections.abc import Callable
from typing import TypeAlias

from .._runtime.net.abc import Address
from ._fabric import Fabric, Signal

RETRANSMISSION_TIME = 0.2
GIVE_UP_TIME = 120.0
_WINDOW = 256 << 10  # bytes sent and not yet read

# From a number of bytes to their time of arrival, or to None while the path is cut.
Path: TypeAlias = Callable[[int], float | None]


def _closed() -> OSError:
    return OSError(errno.EBADF, "the socket is closed")


class VirtualStream:
    peer: "VirtualStream"

    def __init__(
        self,
        fabric: Fabric,
        addresses: tuple[Address, Address],
        path: Path,
        open_streams: set["VirtualStream"],
    ) -> None:
        self.local_address, self.remote_address = addresses
        self._fabric = fabric
        self._path = path
        self._open_streams = open_streams
        self._unsent: deque[bytes] = deque()  # an empty chunk is the end of the stream
        self._last_arrival = 0.0
        self._unread_by_peer = 0
        self._received = bytearray()
        self._ended = False
        self._error: OSError | None = None
        self._readable, self._writable = Signal(), Signal()
        open_streams.add(self)

    def send_nowait(self, data: bytes | bytearray) -> int:
        self._check()
        chunk = bytes(data[: _WINDOW - self._unread_by_peer])
        if chunk:
            self._unread_by_peer += len(chunk)
            self._queue(chunk)
        return len(chunk)

    async def wait_writable(self) -> None:
        await self._writable.wait(unless=self._error or self._unread_by_peer < _WINDOW)
        self._check()

    async def receive_some(self) -> bytes:
        await self._readable.wait(unless=self._received or self._ended or self._error)
        self._check()
        data, self._received = bytes(self._received), bytearray()
        self.peer._unread_by_peer -= len(data)
        self.peer._writable.wake()
        return data

    def close(self) -> None:
        if self in self._open_streams:
            self._open_streams.remove(self)
            self._break(_closed())
            self._queue(b"")

    def _check(self) -> None:
        if self._error is not None:
            raise OSError(*self._error.args)

    def _break(self, error: OSError) -> None:
        self._error = error
        self._readable.wake()
        self._writable.wake()

    def _queue(self, chunk: bytes) -> None:
        self._unsent.append(chunk)
        if len(self._unsent) == 1:
            self._transmit(0.0)

    def _transmit(self, waited: float) -> None:
        while self._unsent:
            arrival = self._path(len(self._unsent[0]))
            if arrival is None:
                if waited >= GIVE_UP_TIME:
                    self._break(TimeoutError(errno.ETIMEDOUT, "Connection timed out"))
                else:
                    when = self._fabric.now() + RETRANSMISSION_TIME
                    self._fabric.call_at(when, self._transmit, waited + RETRANSMISSION_TIME)
                return
            self._last_arrival = max(self._last_arrival, arrival)
            self._fabric.call_at(self._last_arrival, self.peer._arrive, self._unsent.popleft())

    def _arrive(self, chunk: bytes) -> None:
        if self._error is None:
            self._received += chunk
            self._ended = not chunk
            self._readable.wake()


class VirtualListener:
    def __init__(self, address: Address, listeners: dict[Address, "VirtualListener"]) -> None:
        self.address = address
        self._listeners = listeners
        self._backlog: deque[VirtualStream] = deque()
        self._closed = False
        self._readable = Signal()
        listeners[address] = self

    def admit(self, stream: VirtualStream) -> None:
        self._backlog.append(stream)
        self._readable.wake()

    async def accept(self) -> VirtualStream:
        await self._readable.wait(unless=self._backlog or self._closed)
        if self._closed:
            raise _closed()
        return self._backlog.popleft()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            del self._listeners[self.address]
            while self._backlog:
                self._backlog.pop().close()
            self._readable.wake()
