"""Peers that don't follow an ICE restart, or that begin one in an answer."""

import re

import pytest
import trio

from trio_rtc import ConnectionFailedError, SessionDescription, open_peer_connection
from trio_rtc.testing import connect

from ..lab import hooks
from ..lab.ice_agents import WORKING, add_host, assert_talk, open_connected, record_states
from ..lab.peers import assert_echoes, open_connected_pair


async def restart_unheard(pair):
    """As with GStreamer: the peer never takes our new credentials, and repeats its answer."""
    answer = pair.b.local_description
    pair.a.restart_ice()
    pair.a.set_local_description()
    await pair.a.wait_gathering_complete()
    pair.a.set_remote_description(answer)


@pytest.mark.parametrize("restarts", [1, 6])
async def test_a_call_goes_on_when_the_peer_ignores_our_restart(net, nursery, restarts):
    async with open_connected_pair(net) as pair:
        states = []
        for pc in (pair.a, pair.b):
            nursery.start_soon(record_states, pc, states)
        for _ in range(restarts):
            await restart_unheard(pair)
            with trio.fail_after(1):
                await pair.a.wait_connected()
            await trio.sleep(20)
        await trio.sleep(120)
        await pair.a.wait_connected()
        assert pair.a.failure_reason is None and set(states) <= set(WORKING)
        await assert_echoes(pair.a, pair.b)


async def test_a_real_restart_may_follow_an_ignored_one(net):
    async with open_connected_pair(net) as pair:
        sockets = hooks.count_sockets(pair.host_a)
        await restart_unheard(pair)
        await trio.sleep(60)
        hooks.change_address(pair.host_a)
        pair.a.restart_ice()
        await connect(pair.a, pair.b)
        await trio.sleep(60)
        await assert_echoes(pair.a, pair.b)
        assert hooks.count_sockets(pair.host_a) == sockets


@pytest.mark.parametrize("we_offer", [True, False])
@pytest.mark.parametrize("close_notify", [True, False])
async def test_another_peer_may_follow_one_that_ignored_our_restart(net, we_offer, close_notify):
    async with open_connected_pair(net) as pair, open_peer_connection(network=add_host(net)) as new:
        await restart_unheard(pair)
        await trio.sleep(20)
        if close_notify:
            pair.b.close()
            assert await pair.a.wait_ended() == "peer-closed"
        pair.a.restart_ice()
        new.create_data_channel("for the offer", negotiated_id=9)
        await (connect(pair.a, new) if we_offer else connect(new, pair.a))
        await trio.sleep(60)
        await assert_echoes(pair.a, new)


async def test_a_peer_that_ignored_our_restart_is_still_missed_when_it_goes(net):
    async with open_connected_pair(net) as pair:
        await restart_unheard(pair)
        await trio.sleep(60)
        net.set_link(pair.host_b, loss=1)
        await trio.sleep(35)
        with pytest.raises(ConnectionFailedError):
            await pair.a.wait_connected()


async def test_a_peer_that_takes_our_credentials_and_keeps_its_own_need_not_signal_again(net):
    host = add_host(net)
    async with open_connected(host, add_host(net)) as (a, b):
        hooks.change_address(host)
        a.restart()
        a.set_remote_credentials(b.local_credentials)
        b.set_remote_credentials(a.local_credentials)
        await trio.sleep(60)
        await assert_talk(a, b)


async def test_the_peer_may_restart_in_its_answer(net):
    async with open_connected_pair(net) as pair:
        ours = pair.a.local_description.sdp
        offer = pair.a.set_local_description()
        # The peer is shown a restart, and then our true credentials again.
        pair.b.set_remote_description(
            SessionDescription("offer", re.sub("a=ice-ufrag:", "a=ice-ufrag:x", offer.sdp))
        )
        pair.b.set_local_description()
        pair.b.set_remote_description(offer)
        pair.b.set_local_description()
        pair.a.set_remote_description(await pair.b.wait_gathering_complete())
        await trio.sleep(60)
        await assert_echoes(pair.a, pair.b)
        assert re.search("a=ice-ufrag:.*", ours)[0] in pair.a.local_description.sdp
