"""A UDP socket, which sends and reads in batches. ``poller`` has the task that waits for it.

Trio's own sockets would cost a checkpoint per datagram, and can't send from a synchronous
``close()``. Here a send is a plain system call, and a reader waits once and then drains a batch.
On Linux, GSO and GRO (udp(7)) move up to 64 datagrams in each system call.

A *train* is a group of datagrams that GSO or GRO moves as one buffer. They all have the same size,
except that the last may be shorter.
"""

import errno
import math
import socket
import struct
import sys
from collections.abc import Coroutine
from typing import Any

import trio

from ..._compiling import mypyc_attr
from ..._log import get_logger
from ..lag import current_lag
from .abc import Address, Deliver
from .errors import ICMP_REPORTS, describe
from .poller import Poller, read_socket
from .sockets import close_socket, new_socket, try_option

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
_MAX_UDP_SIZE = 65_535
_BUFFER_SIZE = 2 << 20  # asked of the kernel, which uses it only while datagrams wait
_SHARED_BUFFER_SIZE = 16 << 20
_SMALLEST_BUFFER_SIZE = 128 << 10

# linux/udp.h
_UDP_SEGMENT = 103
_UDP_GRO = 104
_MAX_SEGMENTS = 64
_MAX_TRAIN_SIZE = 65_000  # one IP packet, less its headers
_SEGMENT_SIZE = struct.Struct("H")
_GRO_SIZE = struct.Struct("i")
_CONTROL_SIZE = 64
# The errors by which a send with GSO is refused: the device lacks checksum offload, a segment is
# over the MTU, or the kernel accepts the option without supporting it.
_GSO_REFUSALS = {errno.EIO, errno.EINVAL, errno.EMSGSIZE, errno.ENOPROTOOPT, errno.EOPNOTSUPP}


def _enlarge(sock: socket.socket, option: int, size: int) -> None:
    # Linux silently caps the size. The BSDs refuse one that is too large.
    while size >= _SMALLEST_BUFFER_SIZE and not try_option(sock, socket.SOL_SOCKET, option, size):
        size //= 2


@mypyc_attr(allow_interpreted_subclasses=True)  # for the benchmarks
class UdpSocket:
    __slots__ = (
        "_batches",
        "_behind_since",
        "_deliver",
        "_gro",
        "_gso",
        "_has_more",
        "_sock",
        "address",
        "closed",
        "is_moving",
        "last_error",
        "patient",
        "poller",
        "shared",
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
        self.shared = shared
        self.closed = self.patient = self.is_moving = self._has_more = False
        self._behind_since = math.inf
        self.poller: Poller | None = None
        self._batches: dict[Any, list[bytes]] = {}  # read, and not yet delivered
        self.last_error: str | None = None

    def fileno(self) -> int:
        return self._sock.fileno()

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
        dropped = start = 0
        while start < count:
            # A train is datagrams of one size, and then perhaps one that is shorter.
            size = len(datagrams[start])
            end = start + 1
            limit = min(count, start + min(_MAX_SEGMENTS, _MAX_TRAIN_SIZE // size)) if size else 0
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

    def run(self, deliver: Deliver) -> Coroutine[Any, Any, None]:
        self._deliver = deliver
        return read_socket(self)

    def set_patient(self, patient: bool) -> None:
        if patient != self.patient and not self.shared:
            self.patient, self.is_moving = patient, True
            if self.poller is not None:
                self.poller.forget(self._sock.fileno())

    def drain(self, more: bool = True) -> None:
        """Read and deliver a batch, or several if need be."""
        crowded = self._drain_batch(more, MAX_BATCH)
        if crowded and self.shared:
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
            if self.closed:
                return False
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
            if not self.closed:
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
        self.closed = True
        if self.poller is not None:
            self.poller.forget(self._sock.fileno())
        close_socket(self._sock)
