"""Everything beneath the ICE agent: the host interface, real sockets and the four kinds of port."""

from .abc import Address, Host, Network, describe
from .mux import UdpMux, mux_host, open_mux_ports
from .port import Port, PortOwner, open_udp_port
from .real import host_of
from .relay_port import open_relay_port
from .tcp_port import open_tcp_port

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
