"""ICE as a peer connection uses it."""

import pytest
import trio

from trio_rtc import (
    ConnectionFailedError,
    IceOptions,
    Limits,
    SessionDescription,
    open_peer_connection,
)
from trio_rtc.testing import connect

from ..lab import hooks
from ..lab.ice_agents import add_host
from ..lab.peers import assert_echoes, exchange, open_connected_pair, open_pair, wait_for_state


def open_connection(host, servers=(), **options):
    return open_peer_connection(
        network=host, ice_servers=servers, ice_options=IceOptions(**options)
    )


async def test_after_an_address_change_a_restart_loses_no_reliable_message(net):
    async with open_connected_pair(net) as pair:
        for number in range(200):
            await pair.channel_a.send(str(number))
            await trio.sleep(0.001)
            if number == 100:
                new = hooks.change_address(pair.host_a)
        await wait_for_state(pair.a, ice_state="disconnected")
        pair.a.restart_ice()
        await connect(pair.a, pair.b)
        with trio.fail_after(2):
            assert [int(await pair.channel_b.receive()) for _ in range(200)] == list(range(200))
        assert pair.b.get_stats().ice.selected_pair.remote.address == new


async def test_a_channel_carries_on_over_another_pair(net):
    async with open_pair(net) as pair:
        hooks.add_address(pair.host_a)
        channel = pair.a.create_data_channel("test")
        await connect(pair.a, pair.b)
        far = await pair.b.accept_data_channel()
        await trio.sleep(60)
        hooks.remove_address(pair.host_a, pair.a.get_stats().ice.selected_pair.local.address)
        await channel.send("still here")
        with trio.fail_after(10):
            assert await far.receive() == "still here"


async def test_a_rolled_back_restart_keeps_the_path_and_frees_its_relays(net):
    async with open_connected_pair(net, ice_servers=[net.add_ice_server(relay=True)]) as pair:
        sockets, before = hooks.count_sockets(pair.host_a), pair.a.get_stats().ice.local_candidates
        for _ in range(2):
            pair.a.restart_ice()
            pair.a.set_local_description()
            await pair.a.wait_gathering_complete()
        pair.a.set_local_description(SessionDescription("rollback"))
        assert hooks.count_sockets(pair.host_a) == sockets
        assert pair.a.get_stats().ice.local_candidates == before
        await trio.sleep(60)
        await assert_echoes(pair.a, pair.b)


async def test_a_rolled_back_first_offer_leaves_no_socket(net):
    host = add_host(net)
    async with open_connection(host) as pc:
        pc.create_data_channel("test")
        pc.set_local_description()
        pc.set_local_description(SessionDescription("rollback"))
        assert (pc.gathering_state, hooks.count_sockets(host)) == ("new", 0)


async def test_a_used_up_port_range_changes_nothing(net):
    host, ports = add_host(net), range(5000, 5001)
    async with open_connection(host, port_range=ports) as a:
        async with open_connection(host, port_range=ports) as b:
            for pc in a, b:
                pc.create_data_channel("test")
            b.set_local_description()
            with pytest.raises(OSError, match="port_range"):
                a.set_local_description()
            assert (a.signaling_state, a.gathering_state) == ("stable", "new")
        a.set_local_description()
        assert " 5000 typ host" in (await a.wait_gathering_complete()).sdp


async def test_a_relay_only_description_holds_no_local_address(net):
    host, servers = add_host(net, "symmetric"), [net.add_ice_server(relay=True)]
    async with (
        open_connection(host, servers, transport_policy="relay") as a,
        open_connection(add_host(net)) as b,
    ):
        a.create_data_channel("test", negotiated_id=9)
        await connect(a, b)
        await assert_echoes(a, b)
        words = set(a.local_description.sdp.split())
        assert not words & {*hooks.addresses(host), hooks.machine(host).nat.ip}


@pytest.mark.parametrize("lite_offers", [False, True])
async def test_the_full_side_controls_a_lite_one_whoever_offers(net, lite_offers):
    async with (
        open_connection(add_host(net), lite=True) as lite,
        open_connection(add_host(net, "symmetric")) as full,
    ):
        peers = (lite, full) if lite_offers else (full, lite)
        peers[0].create_data_channel("test", negotiated_id=9)
        for _ in range(2):
            await connect(*peers)
            await assert_echoes(*peers)
            assert [pc.get_stats().ice.role for pc in (lite, full)] == ["controlled", "controlling"]
            peers[0].restart_ice()


async def test_a_failure_reaches_the_application_with_its_advice(net):
    async with (
        open_connection(add_host(net, "symmetric")) as a,
        open_connection(add_host(net, "symmetric")) as b,
    ):
        a.create_data_channel("test")
        await exchange(a, b)
        with pytest.raises(ConnectionFailedError, match="add a STUN or TURN server"):
            await a.wait_connected()
        servers = [net.add_ice_server(relay=True)]
        a.restart_ice(ice_servers=servers)
        with pytest.raises(ConnectionFailedError, match="it needs a STUN or TURN server too"):
            await connect(a, b)
        b.restart_ice(ice_servers=servers)
        await connect(b, a)
        assert a.failure_reason is None


async def test_the_answer_to_an_outdated_restart_gives_no_more_time_to_recover(net):
    host = add_host(net)
    async with (
        open_peer_connection(network=host) as ours,
        open_peer_connection(network=add_host(net)) as theirs,
    ):
        ours.create_data_channel("chat")
        await connect(ours, theirs)
        net.set_link(host, loss=1.0)
        await wait_for_state(ours, ice_state="failed")
        ours.restart_ice()
        theirs.set_remote_description(ours.set_local_description())
        answer = theirs.set_local_description()
        ours.restart_ice()
        with trio.fail_after(Limits().recovery_time + 0.01):
            await trio.sleep(20)
            ours.set_remote_description(answer)
            assert await ours.wait_ended() == "failed"
