"""Loss, silence, failover, restarts, and what a failure says for itself."""

import itertools

import attrs
import pytest
import trio

from trio_rtc import ConnectionFailedError, IceCredentials, IceServer
from trio_rtc.testing import open_virtual_network

from ..lab import hooks
from ..lab.hooks import requests
from ..lab.ice_agents import (
    WORKING,
    add_host,
    assert_talk,
    connect,
    gather,
    host_candidate,
    open_agent,
    open_agents,
    open_connected,
    record_states,
    signal,
    trickle,
    wait_state,
)
from ..lab.peers import start_blocked


async def test_every_connection_comes_up_within_seconds_under_heavy_loss(autojump_clock):
    times = []
    for seed in range(100):
        async with open_virtual_network(seed=seed) as net:
            start = trio.current_time()
            async with open_connected(add_host(net, loss=0.3), add_host(net)):
                times.append(trio.current_time() - start)
    assert max(times) < 3


async def test_consent_survives_heavy_loss(net, nursery):
    async with open_connected(add_host(net, loss=0.3), add_host(net, loss=0.3)) as (a, _):
        states = []
        nursery.start_soon(record_states, a, states)
        await trio.sleep(600)
        assert "failed" not in states


async def test_an_idle_agent_sends_one_check_every_four_to_six_seconds(net):
    host = add_host(net)
    hooks.add_address(host)
    async with open_connected(host, add_host(net)) as (a, _):
        await trio.sleep(10)
        local, times = a.get_stats().selected_pair.local, []

        def note(packet):
            if requests([packet]) and packet.source[0] in hooks.addresses(host):
                assert packet.source == (local.address, local.port)
                times.append(trio.current_time())

        with hooks.tap(net, note):
            await trio.sleep(100)
    gaps = {round(later - earlier, 3) for earlier, later in itertools.pairwise(times)}
    assert len(gaps) > 10 and min(gaps) >= 4 and max(gaps) <= 6


@pytest.mark.parametrize("lite", [False, True])
async def test_a_vanished_peer_means_disconnected_then_failed_then_errors(net, nursery, lite):
    host = add_host(net)
    async with open_connected(host, add_host(net), b={"lite": lite}) as (a, b):
        await trio.sleep(20)
        await assert_talk(a, b)
        net.set_link(host, loss=1)
        silence = await wait_state(b, "disconnected")
        assert silence <= 8
        assert 24 <= silence + await wait_state(b, "failed") <= 30
        assert "stopped answering" in b.failure_reason
        with pytest.raises(ConnectionFailedError, match="stopped answering"):
            await b.wait_connected()
        calls = [
            await start_blocked(nursery, b.receive),
            await start_blocked(nursery, b.send, b"late"),
        ]
        with hooks.capture(net) as packets:
            await trio.sleep(29)
        assert not [p for p in packets if p.source[0] not in hooks.addresses(host)]
        assert all(call.blocked for call in calls)
        for call in calls:
            with trio.fail_after(1.1), pytest.raises(ConnectionFailedError, match="stopped"):
                await call.result()

        net.set_link(host)
        a.restart()
        b.restart()
        receiving = await start_blocked(nursery, b.receive)
        await connect(a, b)
        await a.send(b"again")
        assert (await receiving.result(), b.failure_reason) == (b"again", None)


@pytest.mark.parametrize("lite", [False, True])
async def test_an_outage_shorter_than_consent_needs_no_restart(net, lite):
    host = add_host(net)
    async with open_connected(host, add_host(net), b={"lite": lite}) as (a, b):
        net.set_link(host, loss=1)
        await trio.sleep(20)
        assert (a.ice_state, b.ice_state) == ("disconnected", "disconnected")
        net.set_link(host)
        assert await wait_state(a, *WORKING) + await wait_state(b, *WORKING) < 1
        await assert_talk(a, b)


@pytest.mark.parametrize("lite", [False, True])
@pytest.mark.parametrize("side", [0, 1])
async def test_data_moves_to_another_pair_when_an_interface_goes(net, side, lite):
    hosts = add_host(net), add_host(net)
    hooks.add_address(hosts[side])
    async with open_connected(*hosts, b={"lite": lite}) as agents:
        await trio.sleep(300)
        lost = agents[side].get_stats().selected_pair.local.address
        hooks.remove_address(hosts[side], lost)
        await trio.sleep(8.5)
        await assert_talk(*agents)
        pair = agents[side].get_stats().selected_pair
        assert pair.local.address != lost and pair.nominated


@pytest.mark.parametrize("old_path_dies", [True, False])
@pytest.mark.parametrize("start", [20, 22, 24])
async def test_a_controlled_agent_tests_its_path_when_the_peer_leaves_it(net, start, old_path_dies):
    host = add_host(net)
    hooks.add_address(host)
    async with open_connected(host, add_host(net)) as (a, b):
        await trio.sleep(start)
        old = a.get_stats().selected_pair.local.address
        # Only the controlling side sees trouble at first, so it is the first to move.
        with hooks.tap(net, lambda packet: packet.source[0] == old and requests([packet])):
            await wait_state(a, "disconnected")
            await wait_state(a, *WORKING)
        if old_path_dies:
            hooks.remove_address(host, old)
        await trio.sleep(2)
        await assert_talk(a, b)
        assert (b.get_stats().selected_pair.remote.address != old) == old_path_dies
        assert b.ice_state in WORKING


async def test_data_moves_to_the_relay_when_the_direct_path_dies(net):
    hosts = add_host(net, "port-restricted"), add_host(net)
    ips = {*hooks.addresses(hosts[0]), hooks.machine(hosts[0]).nat.ip, *hooks.addresses(hosts[1])}
    async with open_connected(*hosts, [net.add_ice_server(relay=True)]) as (a, b):
        await trio.sleep(1000)
        with hooks.tap(net, lambda packet: {packet.source[0], packet.destination[0]} <= ips):
            await trio.sleep(9)
            await assert_talk(a, b)


async def test_a_broken_tcp_connection_is_made_again(net):
    hosts, options = (add_host(net, "symmetric"), add_host(net)), {"protocols": ["tcp"]}
    async with open_connected(*hosts, a=options, b=options) as (a, b):
        await trio.sleep(10)
        for stream in list(hooks.machine(hosts[1]).streams):
            stream.close()
        await trio.sleep(1)
        await assert_talk(a, b)


async def test_a_new_nat_mapping_is_followed(net):
    host = add_host(net, "symmetric")
    async with open_connected(host, add_host(net)) as (a, b):
        before = b.get_stats().selected_pair.remote
        nat = hooks.machine(host).nat
        hooks.machine(host).nat = type(nat)("symmetric", nat.ip)
        hooks.machine(host).nat.new_outside_address()
        await trio.sleep(8.5)
        await assert_talk(a, b)
        assert b.get_stats().selected_pair.remote != before


@pytest.mark.parametrize("relay", [False, True])
async def test_a_restart_loses_no_datagram_and_frees_the_old_sockets(net, nursery, relay):
    host, servers = add_host(net), [net.add_ice_server(relay=True)] * relay
    options = {"transport_policy": "relay" if relay else "all"}
    async with open_connected(host, add_host(net), servers, a=options, b=options) as (a, b):
        sockets, old, states = hooks.count_sockets(host), a.local_credentials, []
        nursery.start_soon(record_states, a, states)

        async def restart():
            await trio.sleep(0.2)
            a.restart()
            await trio.sleep(0.2)
            b.restart()
            await connect(a, b)

        async with trio.open_nursery() as both:
            both.start_soon(restart)
            for number in range(150):
                await a.send(b"%d" % number)
                await trio.sleep(0.01)
        assert {await b.receive() for _ in range(150)} == {b"%d" % n for n in range(150)}
        assert set(states) <= set(WORKING) and a.local_credentials != old
        await trio.sleep(60)
        await assert_talk(a, b)
        assert hooks.count_sockets(host) == sockets
        assert (await anext(a.watch_state())).generation == 1


async def test_a_restart_finds_the_new_address(net):
    host = add_host(net)
    async with open_connected(host, add_host(net)) as (a, b):
        new = hooks.change_address(host)
        await wait_state(a, "disconnected")
        a.restart()
        b.restart()
        await connect(a, b)
        await assert_talk(a, b)
        assert b.get_stats().selected_pair.remote.address == new
        await trio.sleep(20)
        assert hooks.count_sockets(host) == 1


async def test_one_side_may_restart_alone_and_bring_new_servers(net):
    async with open_connected(add_host(net, "full-cone"), add_host(net)) as (a, b):
        a.restart(ice_servers=[net.add_ice_server()])
        await connect(a, b)
        await trio.sleep(60)
        await assert_talk(a, b)
        assert [c.type for c in a.get_stats().local_candidates] == ["host", "srflx"]


async def test_restarts_that_come_to_nothing_leave_the_old_path_working(net):
    host = add_host(net)
    async with open_connected(host, add_host(net), [net.add_ice_server(relay=True)]) as (a, b):
        for number in range(20):
            a.restart()
            a.set_remote_credentials(IceCredentials(f"nobody{number}", "a" * 22))
            await gather(a)
        with pytest.raises(ConnectionFailedError, match="no remote candidates"):
            await a.wait_connected()
        await assert_talk(a, b)
        assert a.ice_state == "connected" and hooks.count_sockets(host) <= 5


async def test_following_candidates_runs_through_restarts(net):
    async with open_agent(add_host(net)) as agent:
        candidates = agent.local_candidates(follow=True)
        for step in agent.start_gathering, agent.restart, agent.restart:
            step()
            first, marker = await anext(candidates), await anext(candidates)
            assert first.username_fragment == agent.local_credentials.username_fragment
            assert first.candidate and not marker.candidate


async def failure_of(agent):
    with pytest.raises(ConnectionFailedError) as caught:
        await agent.wait_connected()
    assert (agent.ice_state, agent.failure_reason) == ("failed", str(caught.value))
    return agent.failure_reason


async def test_an_agent_with_no_remote_credentials_waits_for_ever(net):
    async with open_agent(add_host(net)) as agent:
        await gather(agent)
        await trio.sleep(3600)
        assert agent.ice_state == "new"


async def test_no_remote_candidates_is_said_after_a_wait_and_late_ones_still_connect(net):
    async with open_agents(add_host(net), add_host(net)) as (a, b):
        start = trio.current_time()
        a.set_remote_credentials(b.local_credentials)
        a.add_remote_candidate(None)
        assert "no remote candidates" in await failure_of(a)
        assert trio.current_time() - start == pytest.approx(39.5)
        await connect(a, b)
        await assert_talk(a, b)
        assert a.failure_reason is None


@pytest.mark.parametrize(
    ("stun", "advice"), [(False, "add a STUN or TURN server"), (True, "add a TURN server")]
)
async def test_no_answer_says_which_server_to_add(net, stun, advice):
    hosts = add_host(net, "symmetric"), add_host(net, "symmetric")
    async with open_agents(*hosts, [net.add_ice_server()] * stun) as (a, b):
        await signal(a, b)
        reason = await failure_of(a)
        assert "no answer on any candidate pair" in reason and advice in reason
        assert {pair.state for pair in a.get_stats().pairs} == {"failed"}


async def test_a_wrong_ice_password_is_named_on_both_sides(net):
    async with open_agents(add_host(net), add_host(net)) as (a, b):
        await trickle(a, b)
        a.set_remote_credentials(attrs.evolve(b.local_credentials, password="wrong" * 5))
        assert "refused the ICE credentials" in await failure_of(a)
        assert "stopped answering" not in a.failure_reason and b.ice_state == "connected"
    async with open_agents(add_host(net), add_host(net)) as (a, b):
        a.set_remote_credentials(attrs.evolve(b.local_credentials, password="wrong" * 5))
        b.set_remote_credentials(a.local_credentials)
        b.start_gathering()
        async for candidate in b.local_candidates():
            a.add_remote_candidate(candidate)
        assert "wrong ICE password" in await failure_of(b)


async def test_stale_credentials_are_named(net):
    async with open_agents(add_host(net), add_host(net)) as (a, b):
        b.set_remote_credentials(a.local_credentials)
        a.restart()
        await trickle(b, a)
        assert "username fragment that we were not given" in await failure_of(b)


async def test_a_name_that_will_not_resolve_is_named(net):
    servers = [IceServer(["stun:typo.example", "stuns:typo.example", "stun:[2001:db8::1]"])]
    async with open_agents(add_host(net), add_host(net), servers) as (a, b):
        a.set_remote_credentials(b.local_credentials)
        a.add_remote_candidate(host_candidate("gone.local", 9))
        a.add_remote_candidate(host_candidate("fe80::1%eth0", 9))
        reason = await failure_of(a)
        assert "fe80::1 is link-local" in reason
        assert "could not resolve 'gone.local'" in reason
        assert "stun:typo.example: could not resolve 'typo.example'" in reason
        assert "UDP only" in reason and "no local address can reach 2001:db8::1" in reason


async def test_wrong_turn_credentials_fail_a_relay_only_agent_at_once(net):
    server = attrs.evolve(net.add_ice_server(relay=True), credential="wrong")
    options = {"transport_policy": "relay", "servers": [server]}
    async with open_agents(add_host(net), add_host(net), a=options) as (a, b):
        with trio.fail_after(1):
            await signal(a, b)
            reason = await failure_of(a)
        assert "no local candidates" in reason
        for url, error in a.get_stats().server_errors.items():
            assert "credential" in error and f"{url}: {error}" in reason
        assert a.get_stats().server_errors


async def test_an_unreachable_lite_agent_says_what_to_open(net):
    options = {"lite": True, "servers": [net.add_ice_server()]}
    async with open_agents(add_host(net), add_host(net, "symmetric"), b=options) as (a, b):
        await signal(a, b)
        reason = await failure_of(b)
        assert "address_map" in reason and "ICE-lite uses no servers" in reason
