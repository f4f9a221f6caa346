"""Our ICE against the agents of Chromium, Firefox and aiortc."""

import contextlib

import pytest

from trio_rtc import IceOptions, SessionDescription, open_peer_connection, open_udp_mux

from ..lab.firewall import dropping
from ..lab.namespace import ADDRESS, ip
from ..lab.requirements import require_program
from ..lab.signalling import connect
from ..lab.waiting import eventually
from .ice_tools import assert_echo, open_channel

MUX_PORT = 5000
SPARE_ADDRESS = "10.77.0.3"


async def test_chromium_behind_a_nat_reaches_a_mux_behind_a_one_to_one_nat(open_nat_lab, open_peer):
    """Full and lite, as offerer and answerer, over UDP and then with UDP blocked."""
    lab = await open_nat_lab("random", "cone")
    public = lab.router_b.address

    async def visit(mux, protocol, *, lite, we_offer):
        options = IceOptions(
            mux=mux, lite=lite, protocols=["udp", "tcp"], address_map={lab.b.address: public}
        )
        peer = await open_peer("chromium", host=lab.a)
        async with lab.b.open(open_peer_connection(ice_options=options)) as pc:
            channel = await open_channel(pc, peer)
            await connect(pc, peer, we_offer=we_offer)
            await assert_echo(channel, peer)
            assert lab.b.address not in pc.local_description.sdp
            pair = pc.get_stats().ice.selected_pair
            assert (pair.local.address, pair.local.port) == (public, MUX_PORT)
            assert (pair.remote.type, pair.remote.address) == ("prflx", lab.router_a.address)
            await eventually(lambda: pc.get_stats().ice.selected_pair.local.protocol == protocol)
        await peer.close()

    async with lab.b.open(open_udp_mux(MUX_PORT, tcp=True)) as mux:
        for protocol in "udp", "tcp":
            with contextlib.ExitStack() as stack:
                if protocol == "tcp":
                    enter_on(lab.router_a, stack, dropping("meta l4proto udp", hook="forward"))
                for lite in False, True:
                    for we_offer in False, True:
                        await visit(mux, protocol, lite=lite, we_offer=we_offer)


def enter_on(host, stack, manager):
    """Enter ``manager`` on that host, and have ``stack`` leave it there too."""

    def leave(*details):
        with host.entered():
            manager.__exit__(*details)

    with host.entered():
        manager.__enter__()
    stack.push(leave)


@pytest.mark.parametrize("kind", ["firefox", "aiortc"])
async def test_other_peers_nominate_a_lite_agent(open_peer, kind, we_offer):
    peer = await open_peer(kind)
    async with open_peer_connection(ice_options=IceOptions(lite=True)) as pc:
        channel = await open_channel(pc, peer)
        await connect(pc, peer, we_offer=we_offer)
        await assert_echo(channel, peer)


async def test_firefox_connects_over_tcp_alone(open_peer, we_offer):
    peer = await open_peer("firefox")
    async with open_peer_connection(ice_options=IceOptions(protocols=["tcp"])) as pc:
        channel = await open_channel(pc, peer)
        await connect(pc, peer, we_offer=we_offer)
        await assert_echo(channel, peer)
        assert pc.get_stats().ice.selected_pair.local.protocol == "tcp"


@pytest.mark.parametrize("kind", ["chromium", "firefox", "aiortc"])
async def test_a_role_conflict_is_settled(open_peer, kind):
    """Told falsely that the offerer is lite, we take control as well."""
    peer = await open_peer(kind)
    async with open_peer_connection() as pc:
        channel = await open_channel(pc, peer)
        offer = (await peer.offer()).sdp.replace("t=0 0\r\n", "t=0 0\r\na=ice-lite\r\n")
        pc.set_remote_description(SessionDescription("offer", offer))
        pc.set_local_description()
        assert pc.get_stats().ice.role == "controlling"
        await peer.accept(await pc.wait_gathering_complete())
        await assert_echo(channel, peer)
        await eventually(lambda: pc.get_stats().ice.selected_pair.nominated)


async def test_chromium_and_we_move_to_another_pair_when_the_selected_one_dies(open_peer):
    """Once with each side controlling. The two run at once, as silence takes seconds to notice."""
    require_program("nft")
    options = IceOptions(local_address_filter=lambda own: str(own) in (ADDRESS, SPARE_ADDRESS))
    async with contextlib.AsyncExitStack() as stack:
        ip(f"address add {SPARE_ADDRESS}/24 dev eth0")
        stack.callback(ip, f"address del {SPARE_ADDRESS}/24 dev eth0")
        links = []
        for we_offer in False, True:
            peer = await open_peer("chromium")
            pc = await stack.enter_async_context(open_peer_connection(ice_options=options))
            channel = await open_channel(pc, peer)
            await connect(pc, peer, we_offer=we_offer)
            await assert_echo(channel, peer)
            links.append((pc, channel, peer, pc.get_stats().ice.selected_pair.local))
        for *_, dead in links:
            for match in "daddr {} udp dport {}", "saddr {} udp sport {}":
                stack.enter_context(dropping("ip " + match.format(dead.address, dead.port)))
        for pc, channel, peer, dead in links:
            await assert_echo(channel, peer)
            assert pc.get_stats().ice.selected_pair.local != dead
