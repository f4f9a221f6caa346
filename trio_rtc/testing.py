"""Test an application on a simulated network, in virtual time.

It uses no sockets, threads or DNS, so it runs under `trio.testing.MockClock`.
"""

from typing import TYPE_CHECKING

import trio

from ._virtual.network import VirtualNetwork, open_virtual_network

if TYPE_CHECKING:
    from ._api.peer_connection import PeerConnection

__all__ = ["VirtualNetwork", "connect", "open_virtual_network"]


async def connect(offerer: "PeerConnection", answerer: "PeerConnection", /) -> None:
    """Do one round of offer and answer, first or later, and wait until both sides are connected.

    Each description is passed on with all its candidates. The network may also be the real one.
    """
    await trio.lowlevel.checkpoint_if_cancelled()
    offerer.set_local_description(offerer.create_offer())
    answerer.set_remote_description(await offerer.wait_gathering_complete())
    answerer.set_local_description()
    offerer.set_remote_description(await answerer.wait_gathering_complete())
    await offerer.wait_connected()
    await answerer.wait_connected()
