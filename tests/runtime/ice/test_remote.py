"""The peer's candidates: names that are slow to resolve, and floods."""

import pytest
import trio

from trio_rtc._model.candidate import Candidate
from trio_rtc._proto.ice.checklist import MAX_PAIRS, MAX_REMOTE_CANDIDATES
from trio_rtc._proto.ice.checks import PACING
from trio_rtc._proto.stun import Attribute
from trio_rtc._runtime.ice.remote import MAX_NAMES

from ...lab import hooks
from ...lab.hooks import requests
from ...lab.ice_agents import (
    NOBODY,
    add_host,
    assert_talk,
    gather,
    host_candidate,
    open_agent,
    open_agents,
    trickle,
)
from ...lab.peers import task_names


@pytest.mark.parametrize("delay", [0, 2, 60])
async def test_an_mdns_name_holds_up_only_its_own_candidate(net, delay):
    host = add_host(net)
    hooks.set_name(net, "b.local", hooks.addresses(host), delay=delay)
    async with open_agents(add_host(net), host) as (a, b):
        port = Candidate.parse((await gather(b))[0]).port
        a.set_remote_credentials(b.local_credentials)
        b.set_remote_credentials(a.local_credentials)
        a.add_remote_candidate(host_candidate("B.local", port))
        a.add_remote_candidate(None)
        await trio.sleep(3)
        assert (a.ice_state == "checking") == (delay == 60)
        await trickle(a, b)
        await assert_talk(a, b)
        assert a.get_stats().selected_pair.remote.type == ("prflx" if delay == 60 else "host")


async def test_a_flood_of_candidates_is_bounded_and_paced_best_first(net):
    (target,) = hooks.addresses(add_host(net))
    host = add_host(net)
    hooks.add_address(host)
    async with open_agent(host) as agent:
        agent.set_remote_credentials(NOBODY)
        with hooks.capture(net) as packets:
            for port in range(1, 2 * MAX_REMOTE_CANDIDATES):
                agent.add_remote_candidate(host_candidate(target, port, priority=port))
                agent.add_remote_candidate(host_candidate(f"{port}.local", port))
            await trio.sleep(2)
        stats = agent.get_stats()
        assert (len(stats.remote_candidates), len(stats.pairs)) == (
            MAX_REMOTE_CANDIDATES,
            MAX_PAIRS,
        )
        assert task_names().count("mDNS look-up") == MAX_NAMES
        assert len(packets) == pytest.approx(2 / PACING, abs=1)
        ports = [packet.destination[1] for packet in packets]
        assert ports == sorted(ports, reverse=True) and ports[0] == MAX_REMOTE_CANDIDATES
        assert not any(m.get(Attribute.USE_CANDIDATE) is not None for m, _ in requests(packets))
