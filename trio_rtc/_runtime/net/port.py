"""A port is the base of a local candidate: it exchanges datagrams with remote addresses.

ICE treats the four kinds alike. It opens one, runs `Port.run` in its nursery and hears from it
through a `PortOwner`:

    open_udp_port(host, ip, port_range, owner) -> Port              raises OSError
    open_tcp_port(host, ip, port_range, owner, tcp_type) -> Port    raises OSError
    open_mux_ports(mux, ip, protocols, owner) -> list[Port]         raises OSError
    open_relay_port(host, server, url, port_range, local_filter, owner) -> Port

A relay has no address until ``port_ready``. The others have theirs at once.
"""

import errno
import random
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Literal, Protocol, TypeAlias, TypeVar

import trio

from ..._log import Journal
from ..._model.ice_server import ServerTransport
from .abc import Address, DatagramSocket, Host
from .errors import is_port_taken

TcpType: TypeAlias = Literal["active", "passive"]

_T = TypeVar("_T")

_random = random.SystemRandom()


class PortOwner(Protocol):
    """The callbacks by which a port reports to ICE.

    They are called from a background task, never from inside a call to the port, nor after its
    close. Each method may call any port, `Port.close` included.
    """

    journal: Journal | None

    def port_received(self, port: "Port", datagrams: list[bytes], source: Address) -> None:
        """Datagrams have arrived, STUN among them. None is empty. The owner may keep the list."""

    def port_ready(self, port: "Port") -> None:
        """A relay has its allocation."""

    def port_failed(self, port: "Port", reason: str) -> None:
        """The port has closed itself: a relay failed or was lost, or the mux was closed."""

    def remote_failed(self, port: "Port", remote: Address, reason: str) -> None:
        """A TCP connection could not be made or has ended, or a relay refuses this peer."""


class Port(ABC):
    __slots__ = ("address",)

    address: Address  # an active TCP port has the number 9 (RFC 6544 4.5)

    @property
    def protocol(self) -> Literal["udp", "tcp"]:
        """The candidate's transport. A relay's is UDP, however we reach its server."""
        return "udp"

    @property
    def tcp_type(self) -> TcpType | None:
        return None

    @property
    def relay_protocol(self) -> ServerTransport | None:
        return None

    @property
    def mapped_address(self) -> Address | None:
        """Our address as a relay's server sees it."""
        return None

    @property
    def last_error(self) -> str | None:
        """Why the system last refused to send, such as "Network is unreachable"."""
        return None

    @property
    def dropped(self) -> int:
        """How many datagrams never reached the owner. A rejected TCP connection counts as one."""
        return 0

    @abstractmethod
    def send(self, datagrams: list[bytes], to: Address) -> int:
        """Never blocks or raises. Returns how many were dropped.

        An active TCP port connects, and a relay asks for a permission, at the first send to an
        address; a few datagrams wait meanwhile.
        """

    @abstractmethod
    async def run(self) -> None:
        """Read and run timers until there is no more to do. The owner must still call `close`."""

    @abstractmethod
    def close(self) -> None:
        """Close the sockets. A relay first sends one request to release its allocation.

        This is idempotent, and works outside a Trio task.
        """

    async def release(self) -> None:
        """Wait until a relay's server has confirmed the end of the allocation."""
        await trio.lowlevel.checkpoint()

    # Hints from ICE. Each is cheap and idempotent, and means something to only some kinds of port.

    def add_ufrag(self, ufrag: str) -> None:  # noqa: B027
        """Checks that name this local ufrag are ours. A mux routes by it."""

    def remove_ufrag(self, ufrag: str) -> None:  # noqa: B027
        """The ICE generation that used this local ufrag has ended."""

    def permit(self, ip: str) -> None:  # noqa: B027
        """A remote candidate has this address, so a relay should let its checks in."""

    def confirm(self, remote: Address) -> None:  # noqa: B027
        """Call for EVERY authenticated request or response from ``remote``, consent too.

        A mux then routes its data here, a TCP connection is freed from the limits on
        unauthenticated ones, and a relay binds a channel.
        """

    def forget(self, remote: Address) -> None:  # noqa: B027
        """No pair uses ``remote`` any more."""

    def set_patient(self, patient: bool) -> None:  # noqa: B027
        """Only reports are expected, which can wait a little. A plain UDP port makes use of it."""


def bind_in_range(bind: Callable[[str, int], _T], ip: str, port_range: range | None) -> _T:
    """Bind to a free port of ``port_range``, or to any port if that is None.

    The search starts at random, so that a busy server doesn't try the same ports each time.
    """
    if port_range is None:
        return bind(ip, 0)
    start = _random.randrange(len(port_range))
    for step in range(len(port_range)):
        try:
            return bind(ip, port_range[(start + step) % len(port_range)])
        except OSError as error:
            if not is_port_taken(error):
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

    def set_patient(self, patient: bool) -> None:
        self._socket.set_patient(patient)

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
