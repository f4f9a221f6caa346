"""A UDP socket that belongs to one connection, and the choice of its port number."""

import errno
import random
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import trio

from .port import Port, PortOwner
from .seam import Address, DatagramSocket, Host

_T = TypeVar("_T")

# Windows refuses the ports that it has reserved, and Unix those below 1024.
_TAKEN = {errno.EADDRINUSE, errno.EACCES}
_random = random.SystemRandom()


def bind_in_range(bind: Callable[[str, int], _T], ip: str, port_range: range | None) -> _T:
    """Start anywhere in the range, so that a busy server doesn't try the same ports each time."""
    if port_range is None:
        return bind(ip, 0)
    start = _random.randrange(len(port_range))
    for step in range(len(port_range)):
        try:
            return bind(ip, port_range[(start + step) % len(port_range)])
        except OSError as error:
            if error.errno not in _TAKEN:
                raise
    raise OSError(
        errno.EADDRINUSE,
        f"port_range {port_range[0]}-{port_range[-1]} is used up on {ip}:"
        " widen it, or share one port with open_udp_mux()",
    )


class UdpPort(Port):
    __slots__ = ("_owner", "_socket")

    def __init__(self, socket: DatagramSocket, owner: PortOwner) -> None:
        self.address = socket.address
        self._socket = socket
        self._owner = owner

    @property
    def last_error(self) -> str | None:
        return self._socket.last_error

    def send(self, datagrams: list[bytes], to: Address) -> int:
        return self._socket.send(datagrams, to)

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        try:
            await self._socket.run(partial(self._owner.port_received, self))
        finally:
            self.close()

    def close(self) -> None:
        self._socket.close()


def open_udp_port(host: Host, ip: str, port_range: range | None, owner: PortOwner) -> Port:
    return UdpPort(bind_in_range(host.bind_udp, ip, port_range), owner)
