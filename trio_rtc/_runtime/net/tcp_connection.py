"""A TCP or TLS connection that is written to like a datagram socket: without waiting.

TLS runs over memory buffers, so that a synchronous ``close()`` can still send its last data and
close_notify.
"""

import errno
import ssl
from collections.abc import Callable

import trio

from .abc import Stream
from .errors import describe

MAX_BACKLOG = 256 << 10  # bytes that the system has not taken; beyond it, data is dropped
# Urgent messages have a higher limit, so that ICE checks and TURN refreshes are still accepted when
# data has filled the backlog.
_URGENT_BACKLOG = 2 * MAX_BACKLOG
_TLS_READ_SIZE = 1 << 14  # one record


class Tls:
    __slots__ = ("incoming", "outgoing", "session")

    def __init__(self, context: ssl.SSLContext, server_name: str | None) -> None:
        """With no ``server_name``, we are the server."""
        self.incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.session = context.wrap_bio(
            self.incoming, self.outgoing, server_name is None, server_name
        )

    def encrypt(self, data: bytes) -> bytes:
        self.session.write(data)
        return self.outgoing.read()

    def decrypt(self, data: bytes) -> tuple[bytes, bool]:
        """Return the plaintext so far, and False if the peer has closed TLS or else True."""
        self.incoming.write(data)
        chunks = []
        try:
            while chunk := self.session.read(_TLS_READ_SIZE):
                chunks.append(chunk)
        except ssl.SSLWantReadError:
            return b"".join(chunks), True
        return b"".join(chunks), False

    def goodbye(self) -> bytes:
        try:
            self.session.unwrap()
        except ssl.SSLError:
            pass  # it would like the other side's close_notify, or never had a handshake
        return self.outgoing.read()


class TcpConnection:
    """A stream, with or without TLS, and a bounded backlog of bytes to write.

    `send` writes what the socket takes at once and queues the rest. A writer task is started in the
    nursery of `run` only while there is a backlog.
    """

    __slots__ = ("_backlog", "_ending", "_nursery", "_stream", "_tls", "_writing")

    def __init__(self, stream: Stream, tls: Tls | None = None) -> None:
        self._stream = stream
        self._tls = tls
        self._backlog = bytearray()
        self._nursery: trio.Nursery | None = None
        self._writing = False
        self._ending: str | None = None

    async def handshake(self) -> None:
        """Do the TLS handshake, if there is TLS. Raises `OSError`, such as `ssl.SSLError`."""
        await trio.lowlevel.checkpoint()
        while self._tls is not None:
            try:
                self._tls.session.do_handshake()
            except ssl.SSLWantReadError:
                done = False
            else:
                done = True
            self._backlog += self._tls.outgoing.read()
            await self._flush()
            if done:
                return
            data = await self._stream.receive_some()
            if not data:
                raise OSError(errno.ECONNRESET, "the connection was closed")
            self._tls.incoming.write(data)

    def send(self, data: bytes, *, urgent: bool = False) -> bool:
        """Send or queue ``data``, and return whether it was accepted.

        It is accepted whole or not at all, so dropping it never breaks the stream's framing.
        """
        if self._ending or len(self._backlog) >= (_URGENT_BACKLOG if urgent else MAX_BACKLOG):
            return False
        try:
            self._write(data if self._tls is None else self._tls.encrypt(data))
        except OSError as error:
            self._end(describe(error))
            return False
        return True

    def _write(self, data: bytes) -> None:
        if not self._backlog:
            data = data[self._stream.send_nowait(data) :]
        self._backlog += data
        self._start_writer()

    def _start_writer(self) -> None:
        if self._backlog and not self._writing and self._nursery is not None:
            self._writing = True
            self._nursery.start_soon(self._run_writer, name="stream writer")

    @trio.lowlevel.enable_ki_protection
    async def _run_writer(self) -> None:
        try:
            await self._flush()
        except OSError as error:
            self._end(describe(error))
        self._writing = False

    async def _flush(self) -> None:
        await trio.lowlevel.checkpoint()
        while self._backlog:
            await self._stream.wait_writable()
            del self._backlog[: self._stream.send_nowait(self._backlog)]

    async def run(self, receive: Callable[[bytes], None]) -> str:
        """Hand over what arrives until the connection ends, and return why it did."""
        async with trio.open_nursery() as self._nursery:
            try:
                self._start_writer()
                data = b""  # TLS may hold records that came with the end of its handshake
                while self._ending is None:
                    self._take(data, receive)
                    # Don't keep the last chunk alive while waiting for the next.
                    del data
                    data = await self._read()
            finally:
                self._nursery = None
        assert self._ending is not None
        return self._ending

    async def _read(self) -> bytes:
        try:
            data = await self._stream.receive_some()
        except OSError as error:
            self._end(describe(error))
            return b""
        if not data:
            self._end("the other side closed the connection")
        return data

    def _take(self, data: bytes, receive: Callable[[bytes], None]) -> None:
        goes_on = True
        if self._tls is not None:
            try:
                data, goes_on = self._tls.decrypt(data)
                if self._tls.outgoing.pending and len(self._backlog) < _URGENT_BACKLOG:
                    self._write(self._tls.outgoing.read())
            except OSError as error:
                self._end(describe(error))
                return
        if data:
            receive(data)
        if not goes_on:
            self.close("the other side closed the connection")

    def close(self, reason: str = "we closed the connection") -> None:
        """Send as much of the backlog as the socket takes without waiting, and close."""
        if self._ending is None:
            if self._tls is not None:
                self._backlog += self._tls.goodbye()
            try:
                if self._backlog:
                    self._stream.send_nowait(self._backlog)
            except OSError:
                pass
            self._end(reason)

    def _end(self, reason: str) -> None:
        self._ending = self._ending or reason
        self._backlog.clear()
        self._tls = None
        self._stream.close()
