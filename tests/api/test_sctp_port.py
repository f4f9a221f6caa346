"""A description that changes ``a=sctp-port`` ends the association (RFC 8841 9.3 and 10.3)."""

import re

import pytest
import trio

import trio_rtc
from tests.lab.peers import add_host, assert_echoes, exchange, open_connected_pair, with_sctp_port


def port_of(description):
    return int(re.search(r"a=sctp-port:(\d+)", description.sdp)[1])


async def offer_port(offerer, answerer, port):
    """Only the answerer takes part. Returns the port of its answer."""
    answerer.set_remote_description(with_sctp_port(offerer.create_offer(), port))
    return port_of(answerer.set_local_description())


async def test_a_new_port_ends_the_channels_and_begins_another_association(net):
    async with open_connected_pair(net) as pair:
        # We never change our own port unasked, so each peer is told that the other has.
        offers = [with_sctp_port(each.create_offer(), 5001) for each in (pair.a, pair.b)]
        for answerer, offer in zip((pair.b, pair.a), offers, strict=True):
            answerer.set_remote_description(offer)
            assert port_of(answerer.set_local_description()) == 5001
        for channel in (pair.channel_a, pair.channel_b):
            with pytest.raises(trio_rtc.PeerClosedError, match="sctp-port"):
                await channel.send("too late")
        await assert_echoes(pair.a, pair.b)

        near, far = (each.create_data_channel("kept", negotiated_id=9) for each in (pair.a, pair.b))
        await exchange(pair.a, pair.b)
        assert port_of(pair.a.local_description) == port_of(pair.b.local_description) == 5001
        await near.send("the same association")
        assert await far.receive() == "the same association"


async def test_an_offer_that_is_rolled_back_changes_nothing(net):
    async with open_connected_pair(net) as pair:
        pair.b.set_remote_description(with_sctp_port(pair.a.create_offer(), 5001))
        pair.b.set_remote_description(trio_rtc.SessionDescription("rollback", ""))
        await pair.channel_a.send("still here")
        assert await pair.channel_b.receive() == "still here"


async def test_port_zero_ends_the_channels_until_a_port_is_named_again(net):
    async with open_connected_pair(net) as pair:
        for offerer, answerer in ((pair.a, pair.b), (pair.b, pair.a)):
            assert await offer_port(offerer, answerer, 0) == 0
        with pytest.raises(trio_rtc.PeerClosedError):
            await pair.channel_b.send("too late")
        await trio.sleep(200)
        assert pair.b.connection_state == "connected"
        await exchange(pair.a, pair.b)
        await assert_echoes(pair.b, pair.a)


async def test_another_peer_is_answered_with_the_usual_port(net):
    async with (
        open_connected_pair(net) as pair,
        trio_rtc.open_peer_connection(network=add_host(net)) as other,
    ):
        assert await offer_port(other, pair.b, 6000) == 5000
