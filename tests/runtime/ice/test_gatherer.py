"""Which local candidates an agent offers."""

import pytest
import trio

from trio_rtc import IceServer
from trio_rtc._model.candidate import Candidate

from ...lab import hooks
from ...lab.ice_agents import add_host, gather, open_agent


async def test_an_interface_with_no_route_to_the_server_does_not_hold_up_gathering(net):
    host = add_host(net, "full-cone")
    bridge = hooks.add_address(host)
    async with open_agent(host, servers=[net.add_ice_server()]) as agent:
        with hooks.tap(net, lambda packet: packet.source[0] == bridge), trio.fail_after(1):
            assert [Candidate.parse(text).type for text in await gather(agent)].count("srflx") == 1


async def test_loopback_is_used_only_when_asked_for_or_alone(net):
    host = add_host(net)
    (public,) = hooks.addresses(host)
    hooks.add_address(host, "127.0.0.1")

    async def addresses(**options):
        async with open_agent(host, **options) as agent:
            return [Candidate.parse(text).address for text in await gather(agent)]

    assert await addresses() == [public]
    assert await addresses(local_address_filter=lambda ip: True) == [public, "127.0.0.1"]
    hooks.remove_address(host, public)
    assert await addresses() == ["127.0.0.1"]


@pytest.mark.parametrize("lite", [False, True])
async def test_address_map_makes_a_host_behind_a_nat_reachable(net, lite):
    host = add_host(net)
    private, public = hooks.addresses(host)[0], "192.0.2.7"
    async with open_agent(host, lite=lite, address_map={private: public}) as agent:
        (text,) = await gather(agent)
        assert (Candidate.parse(text).type, Candidate.parse(text).address) == ("host", public)
        assert private not in text


async def test_a_port_range_is_kept_to_and_a_used_up_one_is_a_clear_error(net):
    host, ports = add_host(net), range(5000, 5001)
    async with open_agent(host, port_range=ports) as a, open_agent(host, port_range=ports) as b:
        assert Candidate.parse((await gather(a))[0]).port == 5000
        with pytest.raises(OSError, match="port_range"):
            b.start_gathering()
        assert b.gathering_state == "new"
        a.restart()
        assert Candidate.parse((await gather(a))[0]).port == 5000
        a.close()
        assert len(await gather(b)) == 1


async def test_a_url_that_we_cannot_use_is_named_and_the_others_work(net):
    relay = net.add_ice_server(relay=True)
    over_dtls = "turns:relay.example:443?transport=udp"
    value = {"Uris": [over_dtls, relay.urls], "Username": relay.username}
    value["Password"] = relay.credential
    async with open_agent(add_host(net), servers=[IceServer.from_dict(value)]) as agent:
        assert "relay" in [Candidate.parse(text).type for text in await gather(agent)]
        ((url, reason),) = agent.get_stats().server_errors.items()
    assert url == over_dtls and "DTLS" in reason
    with pytest.raises(TypeError, match=r"use IceServer\.from_dict"):
        async with open_agent(add_host(net), servers=[value]):
            pass
