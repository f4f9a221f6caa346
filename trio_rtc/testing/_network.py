"""The public interface of the virtual network. ``_fabric`` explains how the simulation works."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Literal, final, get_args

import trio

from .. import PeerConnection
from .._home import Home, at_home, require_trio
from .._model.ice_server import IceServer
from .._runtime.errors import ClosedError
from .._runtime.lifetime import Background, Lifetime
from .._runtime.net.abc import Network
from .._util import NoPublicConstructor
from ._fabric import Fabric
from ._host import VirtualHost
from ._ice_server import VirtualIceServer
from ._link import LinkSettings
from ._nat import NatKind


@final
@at_home()
class VirtualNetwork(metaclass=NoPublicConstructor):
    """A simulated internet, in which each host has one access link. See `open_virtual_network`."""

    def __init__(self, fabric: Fabric) -> None:
        self._home = Home()
        self._fabric = fabric

    def add_host(
        self, *, nat: Literal["full-cone", "port-restricted", "symmetric"] | None = None
    ) -> Network:
        """A new machine, with a public address or behind a NAT of its own, on a perfect link."""
        if nat is not None and nat not in get_args(NatKind):
            raise ValueError(f"nat must be None or one of {get_args(NatKind)}, not {nat!r}")
        return Network._create(self._new_host(nat))

    def add_ice_server(self, *, relay: bool = False) -> IceServer:
        """A new STUN server on a public address. With ``relay`` it is a TURN server as well."""
        return VirtualIceServer(self._new_host(None), relay=relay).describe()

    def set_link(
        self,
        host: Network,
        /,
        *,
        delay: float = 0.0,
        jitter: float = 0.0,
        loss: float = 0.0,
        duplication: float = 0.0,
        bits_per_second: float | None = None,
        mtu: int = 1500,
        direction: Literal["both", "up", "down"] = "both",
        queue_time: float | None = None,
        loss_burst: float = 1,
        competing_flows: int = 0,
    ) -> None:
        """Replace a host's access link. The settings apply to each direction separately.

        Packets that wait in the link's queue stay there, and are served at the new rate.

        Args:
            host: From this network's `add_host`.
            delay: Seconds, one way.
            jitter: Each packet is delayed by up to this much more, which reorders packets.
            loss: The chance that a packet is lost. 1 unplugs the host.
            duplication: The chance that a packet arrives twice.
            bits_per_second: A bottleneck, with a queue that drops what doesn't fit.
            mtu: Larger IP packets are dropped.
            direction: ``"up"`` replaces only the way out of the host, ``"down"`` only the way in.
            queue_time: The depth of the bottleneck's queue, in seconds at its rate. It holds at
                least two packets. By default it holds 100 ms or 48 kB, whichever is more.
            loss_burst: The mean length of a run of lost packets. ``loss`` stays their share of
                all packets. With 1, each is lost independently.
            competing_flows: This many bulk flows, up to 100, share the bottleneck and behave like
                TCP Reno. Their round trip is twice ``delay`` plus the wait in the queue.
        """
        if not isinstance(host, Network):
            raise TypeError(f"host must come from add_host(), not be a {type(host).__name__}")
        machine = host._host
        if not isinstance(machine, VirtualHost) or machine.fabric is not self._fabric:
            raise ValueError("the host belongs to another network")
        if direction not in ("both", "up", "down"):
            raise ValueError(f"direction must be 'both', 'up' or 'down', not {direction!r}")
        settings = LinkSettings(
            delay=delay,
            jitter=jitter,
            loss=loss,
            duplication=duplication,
            bits_per_second=bits_per_second,
            mtu=mtu,
            queue_time=queue_time,
            loss_burst=loss_burst,
            competing_flows=competing_flows,
        )
        if direction != "down":
            machine.uplink.replace(settings)
        if direction != "up":
            machine.downlink.replace(settings)

    def _new_host(self, nat: NatKind | None) -> VirtualHost:
        if self._fabric.closed:
            raise ClosedError("the virtual network is closed")
        return VirtualHost(self._fabric, nat)


def open_virtual_network(*, seed: int = 0) -> AbstractAsyncContextManager[VirtualNetwork]:
    """Open a simulated network, which uses no sockets, threads or DNS and so suits `MockClock`.

    The seed decides which packets a link loses, delays and duplicates. It never affects keys.
    """
    if not isinstance(seed, int):
        raise TypeError(f"seed must be an int, not {type(seed).__name__}")
    return _open(seed)


@asynccontextmanager
async def _open(seed: int) -> AsyncIterator[VirtualNetwork]:
    def build(scope: trio.CancelScope) -> tuple[Fabric, Background]:
        fabric = Fabric(seed, scope)
        return fabric, fabric.run

    async with Lifetime(build) as fabric:
        yield VirtualNetwork._create(fabric)


async def connect(offerer: PeerConnection, answerer: PeerConnection, /) -> None:
    """Do one round of offer and answer, first or later, and wait until both sides are connected.

    Each description is passed on with all its candidates. The network may also be the real one.
    """
    require_trio()
    await trio.lowlevel.checkpoint_if_cancelled()
    offerer.set_local_description(offerer.create_offer())
    answerer.set_remote_description(await offerer.wait_gathering_complete())
    answerer.set_local_description()
    offerer.set_remote_description(await answerer.wait_gathering_complete())
    await offerer.wait_connected()
    await answerer.wait_connected()
