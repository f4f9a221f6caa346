"""Everything beneath the ICE agent: the network seam, real sockets and the four kinds of port."""

from .mux import UdpMux, mux_host, open_mux_ports
from .port import Port, PortOwner
from .real import host_of
from .relay_port import open_relay_port
from .seam import Address, Host, Network, describe
from .tcp_port import open_tcp_port
from .udp_port import open_udp_port

__all__ = [
    "Address",
    "Host",
    "Network",
    "Port",
    "PortOwner",
    "UdpMux",
    "describe",
    "host_of",
    "mux_host",
    "open_mux_ports",
    "open_relay_port",
    "open_tcp_port",
    "open_udp_port",
]
