# Written by `python -m tests.aio.stubs`. Do not edit it.
"""`trio_rtc.testing` for asyncio programs."""

from contextlib import AbstractAsyncContextManager
from typing import Literal, final

from trio_rtc.aio import IceServer, Network, PeerConnection

__all__ = ["VirtualNetwork", "connect", "open_virtual_network"]

@final
class VirtualNetwork:
    """A simulated internet, in which each host has one access link. See `open_virtual_network`."""

    def add_host(
        self, *, nat: Literal["full-cone", "port-restricted", "symmetric"] | None = None
    ) -> Network:
        """A new machine, with a public address or behind a NAT of its own, on a perfect link."""

    def add_ice_server(self, *, relay: bool = False) -> IceServer:
        """A new STUN server on a public address. With ``relay`` it is a TURN server as well."""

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

async def connect(offerer: PeerConnection, answerer: PeerConnection, /) -> None:
    """Do one round of offer and answer, first or later, and wait until both sides are connected.

    Each description is passed on with all its candidates. The network may also be the real one.
    """

def open_virtual_network(*, seed: int = 0) -> AbstractAsyncContextManager[VirtualNetwork]:
    """Open a simulated network, which uses no sockets, threads or DNS and so suits `MockClock`.

    The seed decides which packets a link loses, delays and duplicates. It never affects keys.
    """
