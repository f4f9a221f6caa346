"""Opening one port for many connections."""

import ipaddress
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import trio

from .._runtime.lifetime import Background, Lifetime
from .._runtime.net import Host, Network, UdpMux, host_of
from .._runtime.net.abc import IpAddress
from .._runtime.net.mux import MuxSockets


def open_udp_mux(
    port: int | range, *, host: str | None = None, tcp: bool = False, network: Network | None = None
) -> AbstractAsyncContextManager[UdpMux]:
    """Bind one port for any number of connections, which take it as ``IceOptions(mux=...)``.

    Relays still use sockets of their own. A remote address belongs to one connection, so the two
    ends of a connection can't both use the same mux. Leaving the block fails the paths that use it.

    Args:
        port: The UDP port. With 0 the system picks one; see `UdpMux.addresses`. With a range, the
            first port that is free is taken, so several workers can start from one command.
        host: The local IP address. The default is every address that the machine has now, and
            ``"0.0.0.0"`` or ``"::"`` is every address of that family.
        tcp: Also listen on the TCP port of that number, for connections whose
            ``IceOptions.protocols`` has ``"tcp"``.
        network: A host of a virtual network.

    Raises:
        OSError: On entering the block, if the port can't be bound.
    """
    if not isinstance(port, int | range) or isinstance(port, bool):
        raise TypeError(f"port must be an int or a range, not {type(port).__name__}")
    if isinstance(port, range):
        if not (port and 0 < port[0] < 65536 and 0 < port[-1] < 65536):
            raise ValueError(f"port must be a range of ports from 1 to 65535, not {port}")
    elif not 0 <= port < 65536:
        raise ValueError(f"port must be from 0 to 65535, not {port}")
    if not isinstance(host, str | None):
        raise TypeError(f"host must be a str, not {type(host).__name__}")
    try:
        ip = None if host is None else ipaddress.ip_address(host)
    except ValueError:
        raise ValueError(f"host must be an IP address of this machine, not {host!r}") from None
    return _open(host_of(network), ip, port, tcp)


@asynccontextmanager
async def _open(
    host: Host, ip: IpAddress | None, port: int | range, tcp: bool
) -> AsyncIterator[UdpMux]:
    def build(scope: trio.CancelScope) -> tuple[MuxSockets, Background]:
        sockets = MuxSockets(host, ip, port, tcp, scope)
        return sockets, sockets.run

    async with Lifetime(build, host) as sockets:
        yield UdpMux._create(sockets)
