"""All that the library asks of a machine's network. The real one and the virtual one provide it.

An address is ``(ip, port)``, with the IP as ``str(ipaddress.ip_address(...))`` writes it. Calls
that open something raise `OSError`. Every ``close()`` is synchronous and idempotent, and works
outside a Trio task.
"""

from collections.abc import Callable, Sequence
from ipaddress import IPv4Address, IPv6Address
from typing import Protocol, TypeAlias, final

from ..._util import NoPublicConstructor

Address: TypeAlias = tuple[str, int]
IpAddress: TypeAlias = IPv4Address | IPv6Address
AddressFilter: TypeAlias = Callable[[IpAddress], bool]
Deliver: TypeAlias = Callable[[list[bytes], Address], None]


class DatagramSocket(Protocol):
    address: Address
    last_error: str | None  # why the latest refused datagram was refused

    def send(self, datagrams: list[bytes], to: Address) -> int:
        """Never blocks or raises. Returns how many were dropped."""

    async def run(self, deliver: Deliver) -> None:
        """Call ``deliver`` with each batch of datagrams from one source, until closed."""

    def set_patient(self, patient: bool) -> None:
        """Whether reading may wait some hundredths of a second. Don't call it from ``deliver``."""

    def close(self) -> None: ...


class Stream(Protocol):
    """A TCP connection. Each call raises `OSError` once it is broken or closed."""

    local_address: Address
    remote_address: Address

    def send_nowait(self, data: bytes | bytearray) -> int:
        """Returns how many bytes were taken, which may be none."""

    async def wait_writable(self) -> None: ...

    async def receive_some(self) -> bytes:
        """Returns ``b""`` at the end of the stream."""

    def close(self) -> None: ...


class Listener(Protocol):
    address: Address

    async def accept(self) -> Stream:
        """Raises `OSError` once closed, or when the machine has no room for a connection."""

    def close(self) -> None: ...


class Host(Protocol):
    def interface_addresses(self) -> list[IpAddress]:
        """The machine's addresses now, loopback too, but not link-local IPv6."""

    async def prepare_addresses(self) -> None:
        """Where listing them is slow, do it now in a thread. Elsewhere this is no checkpoint."""

    def forget_addresses(self) -> None:
        """They may have changed, so a list that was prepared must not be used."""

    def fittest(self, addresses: Sequence[IpAddress]) -> list[IpAddress]:
        """These of our addresses, less each for which another of them is a better candidate.

        That is one whose interface is down, a deprecated one, and one that holds the MAC address
        beside a temporary one of the same prefix.
        """

    def source_address(self, remote_ip: str) -> str:
        """The local address from which the machine would reach ``remote_ip``."""

    def bind_udp(self, ip: str, port: int, *, shared: bool = False) -> DatagramSocket:
        """Port 0 means any. A ``shared`` socket serves many connections and gets larger buffers."""

    def listen_tcp(self, ip: str, port: int) -> Listener: ...

    async def connect_tcp(self, local_ip: str, remote: Address) -> Stream: ...

    async def resolve(self, name: str) -> list[str]:
        """The addresses of a DNS name or IP literal, at least one. The caller bounds the time."""

    async def resolve_local(
        self, name: str, local_filter: AddressFilter | None = None
    ) -> list[str]:
        """The addresses of a ``.local`` name, at least one. Gives up by itself within 10 s.

        It asks only on the links of the addresses that the filter allows.
        """


@final
class Network(metaclass=NoPublicConstructor):
    """One host of a virtual network, to be passed as ``network=``.

    It is opaque, and only `trio_rtc.testing` makes one.
    """

    def __init__(self, host: Host) -> None:
        self._host = host
