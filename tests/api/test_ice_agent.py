"""Two bare agents: connecting, datagrams, and closing in each state."""

import attrs
import pytest
import trio
import trio.testing

from trio_rtc import ClosedError, IceCandidate, IceOptions

from ..lab import hooks
from ..lab.ice_agents import (
    ROUND_TRIP,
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
from ..lab.peers import start_blocked, task_names


async def test_agents_connect_in_one_round_trip_and_count_only_data(net, nursery):
    async with open_agents(add_host(net), add_host(net)) as (a, b):
        states = []
        nursery.start_soon(record_states, a, states)
        await trio.testing.wait_all_tasks_blocked()
        start = trio.current_time()
        await connect(a, b)
        assert trio.current_time() - start == pytest.approx(ROUND_TRIP)
        await assert_talk(a, b)
        await wait_state(a, "completed")
        await wait_state(b, "completed")
        stats = a.get_stats()
        assert (stats.packets_sent, stats.packets_received, stats.packets_dropped) == (1, 1, 0)
        assert (stats.bytes_sent, stats.bytes_received) == (4, 4)
        assert stats.pairs == (stats.selected_pair,)
        assert stats.selected_pair.nominated
        assert stats.selected_pair.round_trip_time == pytest.approx(ROUND_TRIP)
        assert stats.remote_candidates == b.get_stats().local_candidates
    await trio.testing.wait_all_tasks_blocked()
    assert states == ["new", "checking", "connected", "completed", "closed"]


@pytest.mark.parametrize("protocol", ["udp", "tcp"])
async def test_agents_talk_over_real_loopback(protocol):
    options = {"local_address_filter": lambda ip: ip.is_loopback, "protocols": [protocol]}
    async with open_connected(None, None, a=options, b=options) as (a, b):
        await assert_talk(a, b)
        assert a.get_stats().selected_pair.local.protocol == protocol


def test_getters_work_after_trio_has_returned():
    async def main():
        options = {"local_address_filter": lambda ip: ip.is_loopback}
        async with open_connected(None, None, a=options, b=options) as (a, b):
            await assert_talk(a, b)
        return a

    agent = trio.run(main)
    agent.close()
    assert (agent.ice_state, agent.role, agent.failure_reason) == ("closed", "controlling", None)
    assert agent.get_stats().selected_pair.state == "succeeded"


async def test_host_candidates_exist_as_soon_as_gathering_starts(net):
    async with open_agent(add_host(net)) as agent:
        assert agent.gathering_state == "new"
        agent.start_gathering()
        agent.start_gathering()
        assert agent.gathering_state == "complete"
        assert len(agent.get_stats().local_candidates) == 1
        first, marker = [candidate async for candidate in agent.local_candidates()]
        assert first.username_fragment == agent.local_credentials.username_fragment
        assert marker.candidate == ""
        assert await gather(agent) == [first.candidate]


async def test_candidates_may_come_before_credentials(net):
    async with open_agents(add_host(net), add_host(net)) as (a, b):
        for source, target in (a, b), (b, a):
            for text in await gather(source):
                target.add_remote_candidate(IceCandidate(text))
            target.add_remote_candidate(None)
            target.set_remote_credentials(source.local_credentials)
        await assert_talk(a, b)
        await wait_state(a, "completed")


async def test_checks_and_data_that_outrun_signalling_are_kept(net):
    async with open_agents(add_host(net), add_host(net)) as (a, b):
        await trickle(b, a)
        await a.send(b"early")
        assert await b.receive() == b"early"
        assert b.ice_state == "new"
        assert b.get_stats().remote_candidates[0].type == "prflx"
        await trickle(a, b)
        await assert_talk(a, b)
        assert b.get_stats().selected_pair.remote.type == "host"


async def test_send_waits_for_a_path_and_a_cancelled_one_sends_nothing(net, nursery):
    async with open_agents(add_host(net), add_host(net)) as (a, b):
        with trio.move_on_after(1):
            await a.send(b"cancelled")
        calls = [await start_blocked(nursery, a.send, data) for data in (b"\0first", b"second")]
        await signal(a, b)
        assert [await b.receive(), await b.receive()] == [b"\0first", b"second"]
        assert not any(call.blocked for call in calls)


@pytest.mark.parametrize(
    ("error", "options"),
    [
        (ValueError, {"transport_policy": "none"}),
        (ValueError, {"transport_policy": "relay", "lite": True}),
        (TypeError, {"protocols": "udp"}),
        (ValueError, {"protocols": []}),
        (ValueError, {"protocols": ["sctp"]}),
        (TypeError, {"lite": None}),
        (TypeError, {"port_range": (5000, 5010)}),
        (ValueError, {"port_range": range(5000, 5000)}),
        (ValueError, {"port_range": range(10)}),
        (ValueError, {"port_range": range(65530, 65537)}),
        (TypeError, {"address_map": {"10.0.0.1": 5}}),
        (ValueError, {"address_map": {"10.0.0.1": "example.org"}}),
        (ValueError, {"address_map": {"10.0.0.1": "2001:db8::1"}}),
        (ValueError, {"address_map": {"0.0.0.0": "192.0.2.1"}}),
        (TypeError, {"local_address_filter": "10.0.0.0/8"}),
        (TypeError, {"mux": 5000}),
    ],
)
def test_bad_options_are_refused(error, options):
    with pytest.raises(error):
        IceOptions(**options)


async def reach(state, net, a, b, host_b):
    """Bring ``a`` into the state."""
    if state == "gathering":
        a.start_gathering()
        assert a.gathering_state == "gathering"
    elif state == "checking":
        a.set_remote_credentials(b.local_credentials)
        a.add_remote_candidate(host_candidate(hooks.addresses(host_b)[0], 9))
        await trio.sleep(1)
    elif state != "new":
        await connect(a, b)
        await assert_talk(a, b)
        if state in ("disconnected", "failed"):
            net.set_link(host_b, loss=1)
        await wait_state(a, "completed" if state == "restarting" else state)
        if state == "restarting":
            a.restart()
    assert a.ice_state == {"gathering": "new", "restarting": "connected"}.get(state, state)


@pytest.mark.parametrize(
    "state", ["new", "gathering", "checking", "completed", "restarting", "disconnected", "failed"]
)
async def test_closed_in_any_state_an_agent_keeps_its_stats_and_refuses_reuse(net, nursery, state):
    host, host_b = add_host(net), add_host(net)
    async with open_agents(host, host_b, [net.add_ice_server(relay=True)]) as (a, b):
        await reach(state, net, a, b, host_b)
        receiving = await start_blocked(nursery, a.receive)
        following = await start_blocked(nursery, drain, a.local_candidates(follow=True))
        before = a.get_stats()
        a.close()
        assert hooks.count_sockets(host) == 0
        with hooks.capture(net) as packets:
            await trio.sleep(60)
        assert [p for p in packets if p.source[0] in hooks.addresses(host)] == []
        with pytest.raises(ClosedError):
            await receiving.result()
        await following.result()
        after = a.get_stats()
        assert after == attrs.evolve(before, state="closed", selected_pair=after.selected_pair)
        assert (after.selected_pair is None) == (before.packets_sent == 0)
        assert (a.ice_state, a.gathering_state) == ("closed", "complete")
        assert (a.failure_reason is not None) == (state == "failed")
        assert [s.ice_state async for s in a.watch_state()] == ["closed"]
        await assert_refuses_reuse(a, b.local_credentials)


async def drain(iterator):
    return [item async for item in iterator]


async def assert_refuses_reuse(agent, credentials):
    for call in (
        agent.start_gathering,
        agent.restart,
        agent.local_candidates,
        lambda: agent.set_remote_credentials(credentials),
        lambda: agent.add_remote_candidate(None),
    ):
        with pytest.raises(ClosedError):
            call()
    for call in agent.wait_connected, agent.receive, lambda: agent.send(b"late"):
        with pytest.raises(ClosedError):
            await call()
    agent.close()
    with trio.testing.assert_checkpoints():
        await agent.aclose()


async def test_closing_ends_a_wait_for_candidates(net, nursery):
    async with open_agent(add_host(net)) as agent:
        call = await start_blocked(nursery, drain, agent.local_candidates())
    with pytest.raises(ClosedError):
        await call.result()


async def test_the_check_scheduler_is_a_task_that_ends_with_close(net):
    async with open_agent(add_host(net)) as agent:
        await gather(agent)
        await trio.testing.wait_all_tasks_blocked()
        assert "ICE check scheduler" in task_names()
        agent.close()
        await trio.testing.wait_all_tasks_blocked()
        assert not [name for name in task_names() if name.startswith("ICE")]


async def test_an_agent_closed_before_its_tasks_have_run_leaves_no_socket(net):
    host = add_host(net)
    with pytest.raises(KeyError):
        async with open_agent(host, servers=[net.add_ice_server(relay=True)]) as agent:
            agent.start_gathering()
            raise KeyError
    assert hooks.count_sockets(host) == 0
