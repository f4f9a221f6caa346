"""Everything beneath the ICE agent: the host interface, real sockets and the four kinds of port.

There are two layers. The lower one is a `Host` (``abc``), which is all that the library asks of a
machine: its addresses, UDP and TCP sockets, and name look-up. ``real`` implements it with
``sockets``, ``dns`` and ``mdns``, and `trio_rtc.testing` implements it with a simulated network.
ICE opens sockets only through a host, so the same code runs on both.

The upper layer is the `Port` (``port``), which is the base of a local candidate. ICE uses every
port in the same way: it sends batches of datagrams to remote addresses, and is called back with the
batches that arrive. The four kinds are:

- A UDP socket that belongs to one connection (``port``).
- An active or passive ICE-TCP candidate (``tcp_port``). It has a TCP connection to each remote
  address (``tcp_peers``).
- A share of a socket that serves many connections (``mux`` and ``mux_router``).
- A TURN allocation (``relay_port``), reached over UDP, TCP or TLS (``turn_transport``).

Sending never blocks or raises. What can't be sent is dropped and counted, as on a network, and
``tcp_connection`` makes TCP and TLS behave in that way too. Closing is synchronous, so that a
connection's ``close()`` can send its last packets without waiting.
"""

from .abc import Address, Host, Network
from .errors import describe, is_port_taken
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
    "is_port_taken",
    "mux_host",
    "open_mux_ports",
    "open_relay_port",
    "open_tcp_port",
    "open_udp_port",
]
