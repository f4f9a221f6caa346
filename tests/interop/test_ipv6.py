"""Real sockets and real peers over IPv6.

The machine has IPv4 too, which the browsers' own gathering may need. Filters keep us off it.
"""

import contextlib
import re
from ipaddress import ip_address
from pathlib import Path

import attrs
import pytest

from trio_rtc import IceOptions, open_peer_connection, open_udp_mux

from ..lab.host import Host
from ..lab.namespace import sysctl
from ..lab.signalling import connect
from ..lab.waiting import eventually
from .ice_tools import assert_echo, open_channel

ADDRESS = "fd77:0:0:1::2"


def ipv6(address):
    return address.version == 6 and not address.is_loopback


@pytest.fixture
async def host(namespace):
    with contextlib.closing(Host(ADDRESS)) as host:
        with host.entered():
            sysctl("ipv6/conf/default/disable_ipv6", 0)
            sysctl("ipv6/conf/default/accept_dad", 0)
            host.ip(
                "link add eth0 type veth peer name void0",
                f"address add {ADDRESS}/64 dev eth0 nodad",
                "link set void0 up",
                "link set eth0 up",
                "address add 10.78.0.2/24 dev eth0",
                "route add default via 10.78.0.1",
                "route add default via fd77:0:0:1::1",
            )
            # The kernel adds the multicast route a moment after the link comes up.
            routes = Path("/proc/thread-self/net/ipv6_route")
            await eventually(lambda: re.search("(?m)^ff00.*eth0", routes.read_text()))
        yield host


@pytest.mark.parametrize("kind", ["chromium", "firefox"])
async def test_a_browser_connects_over_udp_tcp_and_a_mux(host, open_peer, kind):
    async with host.open(open_udp_mux(0, host="::")) as mux:
        for options, we_offer in (
            (IceOptions(local_address_filter=ipv6), True),
            (IceOptions(protocols=["tcp"], local_address_filter=ipv6), False),
            (IceOptions(mux=mux, lite=True, local_address_filter=ipv6), False),
        ):
            peer = await open_peer(kind, host=host)
            with host.entered():
                async with open_peer_connection(ice_options=options) as pc:
                    channel = await open_channel(pc, peer)
                    await connect(pc, peer, we_offer=we_offer)
                    await assert_echo(channel, peer)
                    await channel.send(large := bytes(range(256)) * 400)
                    assert await peer.receive(channel.label) == large
                    pair = pc.get_stats().ice.selected_pair
            assert (pair.local.address, pair.local.protocol) == (ADDRESS, *options.protocols)
            assert ip_address(pair.remote.address).version == 6
            await peer.close()


async def test_chromiums_mdns_name_is_resolved(host, open_peer):
    """It is told no candidate of ours, so only the look-up can connect us.

    The query goes over IPv4, since Chromium listens for none over IPv6 here.
    """
    peer = await open_peer("chromium", host=host, mdns=True)
    options = IceOptions(remote_address_filter=ipv6)
    with host.entered():
        async with open_peer_connection(ice_options=options) as pc:
            channel = await open_channel(pc, peer)
            offer = await peer.offer()
            assert ADDRESS not in offer.sdp
            pc.set_remote_description(offer)
            answer = pc.set_local_description()
            bare = re.sub("(?m)^a=(candidate|end-of-candidates).*\n", "", answer.sdp)
            await peer.accept(attrs.evolve(answer, sdp=bare))
            await pc.wait_connected()
            await assert_echo(channel, peer)
            assert pc.get_stats().ice.selected_pair.remote.address == ADDRESS
