"""What an agent drops or refuses to carry."""

import pytest
import trio
import trio.testing

from trio_rtc import (
    IceAgent,
    IceCandidate,
    IceCredentials,
    MessageTooLargeError,
    NegotiationError,
    open_ice_agent,
)
from trio_rtc._api.ice_agent import MAX_UNREAD
from trio_rtc._proto.stun import Message, MessageClass, Method

from ...lab import hooks
from ...lab.ice_agents import add_host, assert_talk, open_agent, open_connected


async def test_datagrams_that_nobody_reads_are_dropped_and_counted(net):
    async with open_connected(add_host(net), add_host(net)) as (a, b):
        for number in range(MAX_UNREAD + 10):
            await a.send(b"%d" % number)
        await trio.sleep(1)
        assert b.get_stats().packets_dropped == 10
        assert await b.receive() == b"0"


async def test_a_stranger_is_not_heard(net):
    stranger = add_host(net)
    async with open_connected(add_host(net), add_host(net)) as (a, b):
        local = b.get_stats().local_candidates[0]
        broken = Message(Method.BINDING, MessageClass.REQUEST).serialize()[:-1] + b"!!"
        for data in b"data", b"\0", broken:
            hooks.inject(net, (hooks.addresses(stranger)[0], 9), (local.address, local.port), data)
        await trio.sleep(1)
        await assert_talk(a, b)
        assert b.get_stats().packets_dropped == 3


async def test_bad_arguments_are_refused(net):
    with pytest.raises(TypeError, match="no public constructor"):
        IceAgent()
    with pytest.raises(ValueError, match="role"):
        open_ice_agent(role="boss")
    with pytest.raises(TypeError, match="ice_servers"):
        open_ice_agent(role="controlled", ice_servers=["stun:example.org"])
    async with open_agent(add_host(net)) as agent:
        for credentials in IceCredentials("a:b", "password"), IceCredentials("ufrag", ""):
            with pytest.raises(NegotiationError, match="an ICE"):
                agent.set_remote_credentials(credentials)
        with pytest.raises(NegotiationError, match="bad candidate"):
            agent.add_remote_candidate(IceCandidate("candidate:1 1 udp"))
        assert (agent.ice_state, agent.gathering_state) == ("new", "new")
        with pytest.raises(TypeError):
            await agent.send("text")
        with pytest.raises(MessageTooLargeError):
            await agent.send(bytes(1401))
        for data in b"", Message(Method.BINDING, MessageClass.REQUEST).serialize():
            with pytest.raises(ValueError, match="empty, or begin with a STUN header"):
                await agent.send(data)
