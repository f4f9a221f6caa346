"""The machine's own network."""

import socket
from collections.abc import Sequence

import attrs

from . import adapters, dns, interfaces, mdns, sockets, udp
from .abc import Address, AddressFilter, DatagramSocket, Host, IpAddress, Listener, Network, Stream

_ANY_PORT = 9  # connecting a UDP socket only looks up the route; nothing is sent


@attrs.frozen
class RealHost:
    offload: bool = attrs.field(default=True, eq=False)

    def interface_addresses(self) -> list[IpAddress]:
        return interfaces.list_addresses()

    async def prepare_addresses(self) -> None:
        await adapters.listing.prepare()

    def forget_addresses(self) -> None:
        adapters.listing.forget()

    def fittest(self, addresses: Sequence[IpAddress]) -> list[IpAddress]:
        return interfaces.fittest(addresses)

    def source_address(self, remote_ip: str) -> str:
        with sockets.new_socket(remote_ip, socket.SOCK_DGRAM) as sock, sock:
            sock.connect((remote_ip, _ANY_PORT))
            return str(sock.getsockname()[0])

    def bind_udp(self, ip: str, port: int, *, shared: bool = False) -> DatagramSocket:
        return udp.UdpSocket(ip, port, shared=shared, offload=self.offload)

    def listen_tcp(self, ip: str, port: int) -> Listener:
        return sockets.TcpListener(ip, port)

    async def connect_tcp(self, local_ip: str, remote: Address) -> Stream:
        return await sockets.connect_tcp(local_ip, remote)

    async def resolve(self, name: str) -> list[str]:
        return await dns.resolve(name)

    async def resolve_local(
        self, name: str, local_filter: AddressFilter | None = None
    ) -> list[str]:
        await self.prepare_addresses()
        return await mdns.resolve(name, list(filter(local_filter, self.interface_addresses())))


def host_of(network: Network | None) -> Host:
    if network is None:
        return RealHost()
    if not isinstance(network, Network):
        raise TypeError(f"network must come from add_host(), not be a {type(network).__name__}")
    return network._host


def without_offload() -> Network:
    """The real network as it is where there is no GSO or GRO, for benchmarks and tests."""
    return Network._create(RealHost(offload=False))
