"""Which path two agents find: NATs, relays, TCP, lite, roles, filters and names."""

import itertools

import pytest
import trio

from trio_rtc import IceCandidate, IceServer, open_udp_mux

from ..lab import hooks
from ..lab.hooks import requests
from ..lab.ice_agents import (
    NOBODY,
    ROUND_TRIP,
    add_host,
    assert_talk,
    connect,
    gather,
    host_candidate,
    open_agent,
    open_agents,
    open_connected,
    signal,
    wait_state,
)

NATS = [None, "full-cone", "port-restricted", "symmetric"]


def is_relayed(agent):
    pair = agent.get_stats().selected_pair
    return "relay" in (pair.local.type, pair.remote.type)


@pytest.mark.parametrize(("nat_a", "nat_b"), list(itertools.product(NATS, NATS)))
async def test_a_relay_is_used_only_between_nats_that_need_one(net, nat_a, nat_b):
    needed = {nat_a, nat_b} in ({"symmetric"}, {"symmetric", "port-restricted"})
    servers = [net.add_ice_server(relay=True)]
    async with open_connected(add_host(net, nat_a), add_host(net, nat_b), servers) as (a, b):
        await assert_talk(a, b)
        await wait_state(a, "completed")
        await wait_state(b, "completed")
        assert (is_relayed(a), is_relayed(b)) == (needed, needed)


async def test_stun_alone_gets_through_port_restricted_nats(net):
    hosts = add_host(net, "port-restricted"), add_host(net, "port-restricted")
    async with open_connected(*hosts, [net.add_ice_server()]) as (a, b):
        await assert_talk(a, b)
        pair = a.get_stats().selected_pair
        assert (pair.local.type, pair.remote.type) == ("srflx", "srflx")


async def test_a_reflexive_address_outlives_slow_signalling(net):
    hosts = add_host(net, "port-restricted"), add_host(net, "port-restricted")
    async with open_agents(*hosts, [net.add_ice_server()]) as (a, b):
        await gather(a)
        await gather(b)
        await trio.sleep(400)
        await connect(a, b)
        await assert_talk(a, b)


async def test_a_host_with_no_nat_offers_no_reflexive_candidate(net):
    async with open_agent(add_host(net), servers=[net.add_ice_server()]) as agent:
        assert len(await gather(agent)) == 1
        assert agent.get_stats().server_errors == {}


async def test_a_direct_path_that_opens_late_replaces_the_relay(net):
    hosts = add_host(net), add_host(net)
    ips = {hooks.addresses(host)[0] for host in hosts}
    async with open_agents(*hosts, [net.add_ice_server(relay=True)]) as (a, b):
        with hooks.tap(net, lambda p: {p.source[0], p.destination[0]} == ips):
            await connect(a, b)
            await trio.sleep(3)
            assert is_relayed(a) and is_relayed(b)
        await trio.sleep(3)
        assert not is_relayed(a) and not is_relayed(b)
        await assert_talk(a, b)


async def test_a_dead_server_delays_only_the_end_of_gathering(net, nursery):
    dead = hooks.addresses(add_host(net, loss=1))[0]
    hooks.set_name(net, "slow.example", [dead], delay=60)
    urls = [f"stun:{dead}", "stun:slow.example", f"turn:{dead}", f"turn:{dead}?transport=tcp"]
    servers = [IceServer(urls, username="user", credential="secret")]
    async with open_agents(add_host(net), add_host(net), servers) as (a, b):
        start = trio.current_time()
        async with trio.open_nursery() as signalling:
            signalling.start_soon(signal, a, b)
            await a.wait_connected()
            assert trio.current_time() - start == pytest.approx(ROUND_TRIP)
        assert 4 < trio.current_time() - start <= 5
        errors = a.get_stats().server_errors
        assert set(errors) == set(urls)
        assert "no answer" in errors[urls[0]]
        assert "could not resolve 'slow.example'" in errors[urls[1]]


async def test_the_relay_policy_reveals_no_local_address(net):
    host, host_b = add_host(net, "full-cone"), add_host(net)
    secrets = [*hooks.addresses(host), hooks.machine(host).nat.ip]
    hooks.set_name(net, "peer.local", hooks.addresses(host_b))
    options = {"transport_policy": "relay", "servers": [net.add_ice_server(relay=True)]}
    with hooks.capture(net) as packets:
        async with open_connected(host, host_b, a=options) as (a, b):
            a.add_remote_candidate(host_candidate("peer.local", 9))
            await assert_talk(a, b)
            (text,) = await gather(a)
            assert not set(secrets) & set(text.split())
            assert [c.type for c in b.get_stats().remote_candidates] == ["relay"]
            assert len(a.get_stats().remote_candidates) == 1
    assert len({p.destination for p in packets if p.source[0] in secrets}) == 1


async def test_ipv6_is_preferred_and_ipv4_works_when_it_is_broken(net):
    hosts = add_host(net), add_host(net)
    for host in hosts:
        hooks.add_address(host, ipv6=True)
    async with open_connected(*hosts) as (a, b):
        await wait_state(b, "completed")
        assert ":" in a.get_stats().selected_pair.remote.address
        assert len(a.get_stats().pairs) == 2
    with hooks.tap(net, lambda packet: ":" in packet.source[0]), trio.fail_after(0.5):
        async with open_connected(*hosts) as (a, b):
            await assert_talk(a, b)
            await trio.sleep(0.2)
            assert b.get_stats().selected_pair.nominated


async def test_running_out_of_descriptors_leaves_no_socket_open(net):
    host = add_host(net)
    hooks.add_address(host)
    hooks.machine(host).max_sockets = 1
    async with open_agent(host) as agent:
        with pytest.raises(OSError, match="Too many open files"):
            agent.start_gathering()
        assert hooks.count_sockets(host) == 0


@pytest.mark.parametrize("nat", [None, "symmetric"])
async def test_tcp_connects_when_udp_is_blocked_and_is_passed_over_when_not(net, nat):
    options = {"protocols": ["udp", "tcp"]}
    hosts = add_host(net, nat), add_host(net)
    for blocked in False, True:
        hooks.machine(hosts[0]).udp_blocked = blocked
        async with open_connected(*hosts, a=options, b=options) as (a, b):
            await assert_talk(a, b)
            await trio.sleep(2)
            for agent in a, b:
                assert agent.get_stats().selected_pair.local.protocol == (
                    "tcp" if blocked else "udp"
                )


@pytest.mark.parametrize("role", ["controlling", "controlled"])
async def test_a_role_conflict_is_settled(net, role):
    options = {"role": role}
    async with open_connected(add_host(net), add_host(net), a=options, b=options) as (a, b):
        await wait_state(a, "completed")
        await wait_state(b, "completed")
        assert {a.role, b.role} == {"controlling", "controlled"}
        await assert_talk(a, b)


@pytest.mark.parametrize("role", ["controlling", "controlled"])
@pytest.mark.parametrize("protocol", ["udp", "tcp"])
async def test_a_lite_agent_only_answers_and_is_always_controlled(net, role, protocol):
    server = add_host(net)
    full = {"role": role, "protocols": [protocol]}
    lite = {"role": "controlling", "protocols": [protocol], "lite": True}
    with hooks.capture(net) as packets:
        async with open_connected(add_host(net, "symmetric"), server, a=full, b=lite) as (a, b):
            await trio.sleep(100)
            await assert_talk(a, b)
            assert (a.role, b.role, b.ice_state) == ("controlling", "controlled", "completed")
    assert not [p for _, p in requests(packets) if p.source[0] in hooks.addresses(server)]


async def test_agents_share_a_mux_and_fail_when_it_closes(net):
    server = add_host(net)
    async with trio.open_nursery() as nursery:
        done = trio.Event()

        async def serve(task_status):
            async with open_udp_mux(5000, network=server) as mux:
                task_status.started(mux)
                await done.wait()

        options = {"mux": await nursery.start(serve)}
        with pytest.raises(ValueError, match="different network"):
            await open_agent(add_host(net), **options).__aenter__()
        async with (
            open_connected(add_host(net, "symmetric"), server, b=options) as first,
            open_connected(add_host(net, "symmetric"), server, b=options) as second,
        ):
            for agent in first:
                agent.restart()
            await connect(*first)
            await trio.sleep(60)
            await assert_talk(*first)
            await assert_talk(*second)
            assert hooks.count_sockets(server) == 1
            done.set()
            assert await wait_state(second[1], "failed") == 0
            assert "mux" in second[1].failure_reason


async def test_nomination_does_not_wait_for_the_end_of_candidates(net):
    async with open_agents(add_host(net), add_host(net)) as (a, b):
        b.set_remote_credentials(a.local_credentials)
        a.set_remote_credentials(b.local_credentials)
        a.add_remote_candidate(IceCandidate((await gather(b))[0]))
        await trio.sleep(2.1 * ROUND_TRIP)
        assert a.get_stats().selected_pair.nominated and b.get_stats().selected_pair.nominated
        assert a.ice_state == "connected"


async def test_the_remote_filter_covers_signalled_resolved_and_reflexive_addresses(net):
    host, host_b = add_host(net), add_host(net)
    (banned,) = hooks.addresses(host_b)
    hooks.set_name(net, "b.local", [banned])
    options = {"remote_address_filter": lambda ip: str(ip) != banned}
    with hooks.capture(net) as packets:
        async with open_agents(host, host_b, a=options) as (a, b):
            await signal(a, b)
            a.add_remote_candidate(host_candidate("b.local", 9))
            await wait_state(a, "failed")
            assert f"remote_address_filter refused {banned}" in a.failure_reason
            assert a.get_stats().remote_candidates == ()
    assert {packet.source[0] for packet in packets} == {banned}


async def test_no_check_goes_to_an_address_that_is_not_a_peer(net):
    async with open_agent(add_host(net)) as agent:
        agent.set_remote_credentials(NOBODY)
        with hooks.capture(net) as packets:
            for address in "0.0.0.0", "224.0.0.251", "255.255.255.255", "127.0.0.1", "example.org":
                agent.add_remote_candidate(host_candidate(address, 9))
            for text in (
                "1 2 udp 1 192.0.2.1 9",
                "1 1 ssltcp 1 192.0.2.1 9",
                "1 1 udp 1 192.0.2.1 0",
            ):
                agent.add_remote_candidate(IceCandidate(f"{text} typ host"))
            await trio.sleep(5)
        assert packets == []
