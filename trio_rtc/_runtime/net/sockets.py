"""Non-blocking standard sockets under Trio: what all kinds need, and those for TCP."""

import errno
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import trio

from .abc import Address

_MIN_TCP_READ, _MAX_TCP_READ = 65_535, 4 << 20
_BACKLOG = 128
# The limit on a TCP socket's unsent bytes. Without it, the kernel would queue megabytes of data
# ahead of a consent check.
_MAX_UNSENT = 128 << 10


@contextmanager
def new_socket(ip: str, kind: socket.SocketKind) -> Iterator[socket.socket]:
    """A non-blocking socket of the family of ``ip``, which is closed if setting it up fails."""
    sock = socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET, kind)
    try:
        sock.setblocking(False)
        if ":" in ip:
            sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
        yield sock
    except BaseException:
        close_socket(sock)
        raise


def close_socket(sock: socket.socket) -> None:
    if sock.fileno() < 0:
        return
    try:
        trio.lowlevel.notify_closing(sock)
    except RuntimeError:
        pass  # Trio is not running, so no task waits on it
    sock.close()


def try_option(sock: socket.socket, level: int, option: int, value: int | bytes) -> bool:
    try:
        sock.setsockopt(level, option, value)
    except OSError:
        return False
    return True


async def wait_readable(sock: socket.socket) -> None:
    """Like Trio's ``wait_readable``, except that a closed socket raises `OSError`."""
    try:
        if sock.fileno() < 0:
            await trio.lowlevel.checkpoint()
        else:
            await trio.lowlevel.wait_readable(sock)
    except trio.ClosedResourceError:
        pass
    _check_open(sock)


async def _wait_writable(sock: socket.socket) -> None:
    try:
        if sock.fileno() < 0:
            await trio.lowlevel.checkpoint()
        else:
            await trio.lowlevel.wait_writable(sock)
    except trio.ClosedResourceError:
        pass
    _check_open(sock)


def _check_open(sock: socket.socket) -> None:
    if sock.fileno() < 0:
        raise OSError(errno.EBADF, "the socket is closed")


class TcpStream:
    __slots__ = ("_read_size", "_sock", "local_address", "remote_address")

    def __init__(self, sock: socket.socket, remote: Address) -> None:
        try_option(sock, socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if hasattr(socket, "TCP_NOTSENT_LOWAT"):
            try_option(sock, socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _MAX_UNSENT)
        self._sock = sock
        self._read_size = _MIN_TCP_READ
        self.local_address: Address = sock.getsockname()[:2]
        self.remote_address = remote

    def send_nowait(self, data: bytes | bytearray) -> int:
        try:
            return self._sock.send(data)
        except BlockingIOError:
            return 0

    async def wait_writable(self) -> None:
        await _wait_writable(self._sock)

    async def receive_some(self) -> bytes:
        while True:
            await wait_readable(self._sock)
            try:
                data = self._sock.recv(self._read_size)
            except BlockingIOError:
                continue
            # Reads grow with the backlog, or a slow loop would leave consent checks behind it.
            self._read_size = min(max(2 * len(data), _MIN_TCP_READ), _MAX_TCP_READ)
            return data

    def close(self) -> None:
        try:
            # Closing with unread input resets the connection, and our last bytes could be lost.
            self._sock.recv(_MIN_TCP_READ)
        except OSError:
            pass
        close_socket(self._sock)


async def connect_tcp(local_ip: str, remote: Address) -> TcpStream:
    with new_socket(local_ip, socket.SOCK_STREAM) as sock:
        sock.bind((local_ip, 0))
        try:
            sock.connect(remote)
        except BlockingIOError:
            pass
        await _wait_writable(sock)
        if code := sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise OSError(code, os.strerror(code))
        return TcpStream(sock, remote)


class TcpListener:
    __slots__ = ("_sock", "address")

    def __init__(self, ip: str, port: int) -> None:
        with new_socket(ip, socket.SOCK_STREAM) as sock:
            # On Windows, SO_REUSEADDR would let another program take the port.
            if sys.platform != "win32":
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            sock.bind((ip, port))
            sock.listen(_BACKLOG)
            self.address: Address = (ip, sock.getsockname()[1])
        self._sock = sock

    async def accept(self) -> TcpStream:
        while True:
            await wait_readable(self._sock)
            try:
                sock, remote = self._sock.accept()
            except (BlockingIOError, ConnectionAbortedError, ConnectionResetError):
                continue
            sock.setblocking(False)
            return TcpStream(sock, remote[:2])

    def close(self) -> None:
        close_socket(self._sock)
