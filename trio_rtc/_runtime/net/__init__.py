"""Everything beneath the ICE agent: the network seam, real sockets and the four kinds of port."""

from .port import Port, PortOwner
from .real import host_of
from .seam import Address, Host, Network, describe
from .udp_port import open_udp_port

__all__ = [
    "Address",
    "Host",
    "Network",
    "Port",
    "PortOwner",
    "describe",
    "host_of",
    "open_udp_port",
]
