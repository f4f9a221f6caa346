"""Non-blocking standard sockets under Trio.

Trio's own sockets would cost a checkpoint per datagram, and can't send from a synchronous
``close()``. Here a send is a plain system call, and a reader waits once and then drains a batch.
On Linux, GSO and GRO (udp(7)) move up to 64 datagrams in each system call.

A *train* is a group of datagrams that GSO or GRO moves as one buffer. They all have the same size,
except that the last may be shorter.
"""

import errno
import math
import os
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import trio

from ..._compiling import mypyc_attr
from ..._log import get_logger
from ..lag import current_lag
from .abc import Address, Deliver
from .errors import ICMP_REPORTS, describe
from .poller import Poller, choose_poller

_log = get_logger("trio_rtc.net")

MAX_BATCH = 128  # datagrams read before other tasks get a turn
# If a shared socket read only one batch each time that it was scheduled, it would fall behind the
# tasks and timers of its many connections. So it reads further batches, up to this many, for as
# long as each comes from at least `_CROWD` sources. One flooding sender can't trigger that.
MAX_SHARED_BATCHES = 16
_CROWD = 8
# Consent checks must not wait behind a backlog, nor be lost with its overflow. So a socket is read
# to the end, within this many batches, if the loop is strained or it has not been empty for long.
# The connections then shed what there is no time for.
_MAX_BACKLOG_BATCHES, _BACKLOG_BATCH = 64, 512
_BACKLOG_TIME = 0.25
# `round-trip`: once so many lone datagrams have followed each other this closely, only one wake-up
# in so many makes the read that would find nothing. Trio reports any datagram that is left.
_LONE_RUN, _LONE_GAP = 8, 0.002
_MAX_TCP_READ = 4 << 20
_MAX_UDP_SIZE = 65_535
_BUFFER_SIZE = 2 << 20  # asked of the kernel, which uses it only while datagrams wait
_SHARED_BUFFER_SIZE = 16 << 20
_SMALLEST_BUFFER_SIZE = 128 << 10
_BACKLOG = 128
# The limit on a TCP socket's unsent bytes. Without it, the kernel would queue megabytes of data
# ahead of a consent check.
_MAX_UNSENT = 128 << 10

# linux/udp.h
_UDP_SEGMENT = 103
_UDP_GRO = 104
_MAX_SEGMENTS = 64
_MAX_TRAIN_SIZE = 65_000  # one IP packet, less its headers
_MAX_EVEN_TRAIN, _MAX_EVEN_SIZE = 40, 1500  # which are within both
_SEGMENT_SIZE = struct.Struct("H")
_GRO_SIZE = struct.Struct("i")
_CONTROL_SIZE = 64
# The errors by which a send with GSO is refused: the device lacks checksum offload, a segment is
# over the MTU, or the kernel accepts the option without supporting it.
_GSO_REFUSALS = {errno.EIO, errno.EINVAL, errno.EMSGSIZE, errno.ENOPROTOOPT, errno.EOPNOTSUPP}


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


def _enlarge(sock: socket.socket, option: int, size: int) -> None:
    # Linux silently caps the size. The BSDs refuse one that is too large.
    while size >= _SMALLEST_BUFFER_SIZE and not try_option(sock, socket.SOL_SOCKET, option, size):
        size //= 2


@mypyc_attr(allow_interpreted_subclasses=True)  # for the benchmarks
class UdpSocket:
    __slots__ = (
        "_batches",
        "_behind_since",
        "_closed",
        "_deliver",
        "_gro",
        "_gso",
        "_has_more",
        "_is_moving",
        "_lone",
        "_patient",
        "_poller",
        "_shared",
        "_sock",
        "address",
        "last_error",
    )

    def __init__(self, ip: str, port: int, *, shared: bool, offload: bool) -> None:
        with new_socket(ip, socket.SOCK_DGRAM) as sock:
            sock.bind((ip, port))
            for option in socket.SO_RCVBUF, socket.SO_SNDBUF:
                _enlarge(sock, option, _SHARED_BUFFER_SIZE if shared else _BUFFER_SIZE)
            offload = offload and sys.platform == "linux"
            self._gso = offload and try_option(sock, socket.IPPROTO_UDP, _UDP_SEGMENT, 0)
            self._gro = offload and try_option(sock, socket.IPPROTO_UDP, _UDP_GRO, 1)
            self.address: Address = (ip, sock.getsockname()[1])
        self._sock = sock
        self._shared = shared
        self._closed = self._patient = self._is_moving = self._has_more = False
        self._behind_since = math.inf
        self._lone = 0  # batches in a row that had one datagram
        self._poller: Poller | None = None
        self._batches: dict[Any, list[bytes]] = {}  # read, and not yet delivered
        self.last_error: str | None = None

    def send(self, datagrams: list[bytes], to: Address) -> int:
        count = len(datagrams)
        if count == 1:  # A forwarded packet or a reply. This repeats `_send_each` to save a call.
            try:
                self._sock.sendto(datagrams[0], to)
            except OSError as error:
                self._refused(error)
                return 1
            return 0
        if not self._gso:
            return self._send_each(datagrams, to)
        if 1 < count <= _MAX_EVEN_TRAIN:  # As a rule the packets of a frame, which make one train.
            *sizes, last = map(len, datagrams)
            if 0 < last <= sizes[0] <= _MAX_EVEN_SIZE and sizes.count(sizes[0]) == count - 1:
                return self._send_train(datagrams, sizes[0], to)
        dropped = start = 0
        while start < count:
            # A train is datagrams of one size, and then perhaps one that is shorter.
            size = len(datagrams[start])
            end = start + 1
            limit = (
                min(count, start + _MAX_SEGMENTS, start + _MAX_TRAIN_SIZE // size) if size else 0
            )
            while end < limit and len(datagrams[end]) == size:
                end += 1
            if end < limit and 0 < len(datagrams[end]) < size:
                end += 1
            if end - start > 1 and self._gso:
                dropped += self._send_train(datagrams[start:end], size, to)
            else:
                dropped += self._send_each(datagrams[start:end], to)
            start = end
        return dropped

    def _send_each(self, datagrams: list[bytes], to: Address) -> int:
        dropped = 0
        for datagram in datagrams:
            try:
                self._sock.sendto(datagram, to)
            except OSError as error:
                dropped += 1
                self._refused(error)
        return dropped

    def _send_train(self, train: list[bytes], size: int, to: Address) -> int:
        control = [(socket.IPPROTO_UDP, _UDP_SEGMENT, _SEGMENT_SIZE.pack(size))]
        try:
            self._sock.sendmsg([b"".join(train)], control, 0, to)  # type: ignore[attr-defined, unused-ignore]
        except OSError as error:
            if error.errno not in _GSO_REFUSALS:
                self._refused(error)
                return len(train)
            dropped = self._send_each(train, to)
            # The same datagrams went out one by one, so GSO was at fault. Had they failed too, the
            # cause could be the address, and a peer must not be able to turn GSO off.
            if not dropped:
                _log.debug("GSO is off for %s: %s", self.address, describe(error))
                self._gso = False
            return dropped
        return 0

    def _refused(self, error: OSError) -> None:
        full = isinstance(error, BlockingIOError)
        reason = "the send buffer is full" if full else describe(error)
        if reason != self.last_error:
            _log.debug("trouble on UDP socket %s: %s", self.address, reason)
            self.last_error = reason

    async def run(self, deliver: Deliver) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        self._deliver = deliver
        if self._shared or self._closed:
            return await self._run_alone()
        while not self._closed:
            self._is_moving = False
            with choose_poller(self._patient) as self._poller:
                if self._poller is None:
                    await self._run_alone()
                else:
                    await self._poller.serve(self._sock.fileno(), self)

    def set_patient(self, patient: bool) -> None:
        if patient != self._patient and not self._shared:
            self._patient, self._is_moving = patient, True
            if self._poller is not None:
                self._poller.forget(self._sock.fileno())

    async def _run_alone(self) -> None:
        clock, woke_at = trio.lowlevel.current_clock().current_time, -math.inf
        while not (self._closed or self._is_moving):
            try:
                await trio.lowlevel.wait_readable(self._sock)
            except trio.ClosedResourceError:
                return
            before, woke_at = woke_at, clock()
            if not 0 < woke_at - before < _LONE_GAP:
                self._lone = 0
            if self._lone > _LONE_RUN and self._lone % _LONE_RUN:
                self._drain_batch(True, 1)
            else:
                self.drain()
        await trio.lowlevel.cancel_shielded_checkpoint()

    def drain(self, more: bool = True) -> None:
        """Read and deliver a batch, or several if need be."""
        crowded = self._drain_batch(more, MAX_BATCH)
        if crowded and self._shared:
            for _ in range(MAX_SHARED_BATCHES - 1):
                if not self._drain_batch(True, MAX_BATCH):
                    break
        if self._has_more:
            self._catch_up()
        else:
            self._behind_since = math.inf

    def _catch_up(self) -> None:
        lag, now = current_lag(), trio.current_time()
        self._behind_since = min(self._behind_since, now)
        if now - self._behind_since > _BACKLOG_TIME:
            lag.strain(now, now)
        if lag.strained:
            for _ in range(_MAX_BACKLOG_BATCHES):
                self._drain_batch(True, _BACKLOG_BATCH)
                if not self._has_more:
                    self._behind_since = math.inf
                    return

    def _drain_batch(self, more: bool, size: int) -> bool:
        """Returns True if the batch came from at least `_CROWD` sources."""
        self._has_more = False
        if more:
            self.read(size - len(self._batches))
        batches, self._batches = self._batches, {}
        for source, datagrams in batches.items():
            if self._closed:
                return False
            self._lone = self._lone + 1 if len(datagrams) == len(batches) == 1 else 0
            self._deliver(datagrams, source[:2])
        return len(batches) >= _CROWD

    def read(self, room: int) -> None:
        """Add about so many datagrams to the next batch."""
        try:
            if self._gro:
                self._read_trains(room)
            else:
                self._read_each(room)
            self._has_more = True
        except BlockingIOError:
            pass
        except OSError as error:
            if not self._closed:
                self._refused(error)

    def _read_each(self, room: int) -> None:
        receive, batches = self._sock.recvfrom, self._batches
        for _ in range(room):
            try:
                data, source = receive(_MAX_UDP_SIZE)
            except OSError as error:
                if error.errno in ICMP_REPORTS:
                    continue
                raise
            if data:
                batches.setdefault(source, []).append(data)

    def _read_trains(self, room: int) -> None:
        receive, batches = self._sock.recvmsg, self._batches  # type: ignore[attr-defined, unused-ignore]
        while room > 0:
            data, control, _, source = receive(_MAX_UDP_SIZE, _CONTROL_SIZE)
            if control:
                (size,) = _GRO_SIZE.unpack(control[0][2])
                train = [data[start : start + size] for start in range(0, len(data), size)]
                batches.setdefault(source, []).extend(train)
                room -= len(train)
            else:
                room -= 1
                if data:
                    batches.setdefault(source, []).append(data)

    def close(self) -> None:
        self._closed = True
        if self._poller is not None:
            self._poller.forget(self._sock.fileno())
        close_socket(self._sock)


class TcpStream:
    __slots__ = ("_read_size", "_sock", "local_address", "remote_address")

    def __init__(self, sock: socket.socket, remote: Address) -> None:
        try_option(sock, socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if hasattr(socket, "TCP_NOTSENT_LOWAT"):
            try_option(sock, socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _MAX_UNSENT)
        self._sock = sock
        self._read_size = _MAX_UDP_SIZE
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
            self._read_size = min(max(2 * len(data), _MAX_UDP_SIZE), _MAX_TCP_READ)
            return data

    def close(self) -> None:
        try:
            # Closing with unread input resets the connection, and our last bytes could be lost.
            self._sock.recv(_MAX_UDP_SIZE)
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
