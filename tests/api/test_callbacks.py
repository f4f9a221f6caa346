"""What happens when a function that the application gave a connection raises."""

import pytest
import trio

import trio_rtc
from trio_rtc import IceCandidate, IceOptions
from trio_rtc.testing import connect

from ..lab.peers import add_host, assert_echoes

CANDIDATE = IceCandidate("candidate:1 1 udp 1 192.0.2.1 9 typ host")


class Filter:
    broken = True

    def __call__(self, address):
        if self.broken:
            raise KeyError(address)
        return True


def snapshot(pc):
    descriptions = pc.local_description, pc.remote_description
    mids = [(each.mid, each.current_direction) for each in pc.transceivers]
    ice = pc.get_stats().ice
    return pc.signaling_state, pc.gathering_state, descriptions, mids, ice.remote_candidates


def fails_then_works(pc, broken, call, *args):
    before, broken.broken = snapshot(pc), True
    with pytest.raises(KeyError):
        call(*args)
    assert snapshot(pc) == before
    broken.broken = False
    call(*args)


@pytest.mark.parametrize("trickled", [False, True])
@pytest.mark.parametrize("we_offer", [False, True])
async def test_a_setter_whose_remote_filter_raises_has_changed_nothing(net, we_offer, trickled):
    broken = Filter()
    options = IceOptions(remote_address_filter=broken)
    async with (
        trio_rtc.open_peer_connection(network=add_host(net), ice_options=options) as pc,
        trio_rtc.open_peer_connection(network=add_host(net)) as peer,
    ):
        offerer, answerer = (pc, peer) if we_offer else (peer, pc)
        offerer.add_track("audio")
        offerer.create_data_channel("", negotiated_id=9)
        if trickled:  # It is held, and comes up again with the description.
            fails_then_works(pc, broken, pc.add_ice_candidate, CANDIDATE)
        answerer.set_remote_description(offerer.set_local_description())
        if we_offer:
            fails_then_works(pc, broken, pc.set_remote_description, peer.set_local_description())
        else:
            fails_then_works(pc, broken, pc.set_local_description)
            peer.set_remote_description(pc.local_description)
        await assert_echoes(pc, peer)
        assert len(pc.get_stats().ice.remote_candidates) == 1 + trickled
        other = IceCandidate(CANDIDATE.candidate.replace(".1 ", ".2 "))
        fails_then_works(pc, broken, pc.add_ice_candidate, other)


async def test_a_setter_whose_local_filter_raises_has_changed_nothing(net):
    options = IceOptions(local_address_filter=(broken := Filter()))
    async with trio_rtc.open_peer_connection(network=add_host(net), ice_options=options) as pc:
        pc.add_track("audio")
        fails_then_works(pc, broken, pc.set_local_description)


async def test_an_agent_whose_filter_raises_keeps_its_held_candidates(net):
    options = IceOptions(remote_address_filter=(broken := Filter()))
    credentials = trio_rtc.IceCredentials("ufrag", "p" * 22)
    async with trio_rtc.open_ice_agent(
        role="controlling", network=add_host(net), ice_options=options
    ) as agent:
        for call, argument in (
            (agent.add_remote_candidate, CANDIDATE),
            (agent.set_remote_credentials, credentials),
        ):
            broken.broken = True
            with pytest.raises(KeyError):
                call(argument)
            assert agent.ice_state == "new"
            broken.broken = False
            call(argument)
        assert len(agent.get_stats().remote_candidates) == 1


async def test_a_key_log_that_raises_closes_the_connection(net):
    with pytest.RaisesGroup(KeyError, flatten_subgroups=True):
        async with (
            trio_rtc.open_peer_connection(network=add_host(net)) as peer,
            trio_rtc.open_peer_connection(network=add_host(net), key_log=Filter()) as pc,
        ):
            await connect(pc, peer)
            await trio.sleep(60)
    assert pc.connection_state == "closed"
