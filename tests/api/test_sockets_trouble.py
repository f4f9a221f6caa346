"""What an application sees when the machine's network lets it down."""

import errno

import pytest
import trio.testing

from trio_rtc import IceOptions, SessionDescription, open_ice_agent, open_peer_connection

from ..lab import hooks
from ..lab.descriptors import no_descriptors_left
from ..lab.peers import open_connected_pair, wait_for_state


async def test_with_no_descriptors_gathering_raises_and_can_be_tried_again():
    options = IceOptions(local_address_filter=lambda ip: ip.is_loopback)
    async with open_peer_connection(ice_options=options) as a:
        a.create_data_channel("first")
        with no_descriptors_left(), pytest.raises(OSError) as caught:
            a.set_local_description()
        assert (caught.value.errno, a.signaling_state) == (errno.EMFILE, "stable")
        a.set_local_description()
        assert "typ host" in (await a.wait_gathering_complete()).sdp


async def test_a_rollback_may_close_a_real_socket_before_its_reader_has_started():
    options = IceOptions(local_address_filter=lambda ip: ip.is_loopback)
    async with open_peer_connection(ice_options=options) as a:
        a.create_data_channel("first")
        a.set_local_description()
        a.set_local_description(SessionDescription("rollback"))
        await trio.testing.wait_all_tasks_blocked()
        a.set_local_description()
        assert "typ host" in (await a.wait_gathering_complete()).sdp


async def test_with_no_descriptor_for_a_relay_the_server_error_says_so(net):
    host, server = net.add_host(), net.add_ice_server(relay=True)
    hooks.machine(host).max_sockets = 1
    async with open_ice_agent(role="controlling", ice_servers=[server], network=host) as agent:
        agent.start_gathering()
        assert len([found async for found in agent.local_candidates() if found.candidate]) == 1
        assert "Too many open files" in agent.get_stats().server_errors[server.urls]


async def test_an_interface_that_goes_away_is_a_counter_and_then_a_state(net):
    async with open_connected_pair(net) as pair:
        hooks.remove_address(pair.host_a, hooks.addresses(pair.host_a)[0])
        await pair.channel_a.send("into the void")
        await wait_for_state(pair.a, connection_state="disconnected")
        assert pair.a.get_stats().ice.packets_dropped > 0
        assert await pair.a.wait_ended() == "failed"
