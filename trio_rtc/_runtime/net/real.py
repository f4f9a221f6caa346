"""The machine's own network."""

import ipaddress
import socket

import attrs
import ifaddr

from . import dns, mdns, sockets
from .abc import Address, AddressFilter, DatagramSocket, Host, IpAddress, Listener, Network, Stream

_ANY_PORT = 9  # connecting a UDP socket only looks up the route; nothing is sent


@attrs.frozen
class RealHost:
    offload: bool = attrs.field(default=True, eq=False)

    def interface_addresses(self) -> list[IpAddress]:
        found = dict.fromkeys(
            ipaddress.ip_address(entry.ip if isinstance(entry.ip, str) else entry.ip[0])
            for adapter in ifaddr.get_adapters()
            for entry in adapter.ips
        )
        return [ip for ip in found if _is_usable(ip)]

    def source_address(self, remote_ip: str) -> str:
        with sockets.new_socket(remote_ip, socket.SOCK_DGRAM) as sock, sock:
            sock.connect((remote_ip, _ANY_PORT))
            return str(sock.getsockname()[0])

    def bind_udp(self, ip: str, port: int, *, shared: bool = False) -> DatagramSocket:
        return sockets.UdpSocket(ip, port, shared=shared, offload=self.offload)

    def listen_tcp(self, ip: str, port: int) -> Listener:
        return sockets.TcpListener(ip, port)

    async def connect_tcp(self, local_ip: str, remote: Address) -> Stream:
        return await sockets.connect_tcp(local_ip, remote)

    async def resolve(self, name: str) -> list[str]:
        return await dns.resolve(name)

    async def resolve_local(
        self, name: str, local_filter: AddressFilter | None = None
    ) -> list[str]:
        return await mdns.resolve(name, list(filter(local_filter, self.interface_addresses())))


def _is_usable(ip: IpAddress) -> bool:
    """Whether an address may be a host candidate (RFC 8445 5.1.1.1).

    A link-local IPv6 address is left out because it would need a zone, which SDP can't carry.
    """
    if isinstance(ip, ipaddress.IPv6Address) and not ip.is_loopback:
        embeds_ipv4 = ip.ipv4_mapped is not None or int(ip) < 2**32
        return not (ip.is_link_local or ip.is_site_local or embeds_ipv4)
    return not ip.is_unspecified


def host_of(network: Network | None) -> Host:
    if network is None:
        return RealHost()
    if not isinstance(network, Network):
        raise TypeError(f"network must come from add_host(), not be a {type(network).__name__}")
    return network._host


def without_offload() -> Network:
    """The real network as it is where there is no GSO or GRO, for benchmarks and tests."""
    return Network._create(RealHost(offload=False))
