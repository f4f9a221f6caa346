"""Test an application on a simulated network, in virtual time.

It uses no sockets, threads or DNS, so it runs under `trio.testing.MockClock`.
"""

from .._util import publish as _publish
from ._network import VirtualNetwork, connect, open_virtual_network

__all__ = ["VirtualNetwork", "connect", "open_virtual_network"]

_publish(globals())
