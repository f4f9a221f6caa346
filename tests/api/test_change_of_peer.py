"""A different peer takes over a connection."""

import re

import pytest
import trio

from trio_rtc import (
    Certificate,
    ClosedError,
    NegotiationError,
    PeerClosedError,
    SessionDescription,
    open_peer_connection,
)
from trio_rtc.testing import connect

from ..lab.peers import (
    DELAY,
    add_host,
    assert_echoes,
    exchange,
    open_connected_pair,
    open_pair,
    start_blocked,
)


def attribute(description, name):
    return re.search(rf"a={name}:(.*)\r\n", description.sdp)[1]


@pytest.mark.parametrize("same_certificate", [False, True])
@pytest.mark.parametrize("we_offer", [True, False], ids=["offerer", "answerer"])
@pytest.mark.parametrize(
    "goodbye", ["early", "after the offer", "after the answer", "late", "lost"]
)
async def test_the_new_peer_connects_whenever_close_notify_comes(
    net, nursery, goodbye, we_offer, same_certificate
):
    certificate = Certificate.generate() if same_certificate else None
    async with (
        open_connected_pair(net, certificate=certificate) as pair,
        open_peer_connection(network=add_host(net), certificate=certificate) as new,
    ):

        async def say_goodbye(moment):
            if goodbye == moment:
                pair.b.close()
                await trio.sleep(3 * DELAY)

        ended = await start_blocked(nursery, pair.a.wait_ended)
        if goodbye == "lost":
            net.set_link(pair.host_b, loss=1)
        await say_goodbye("early")
        offerer, answerer = (pair.a, new) if we_offer else (new, pair.a)
        if we_offer:
            pair.a.restart_ice()
        else:
            new.create_data_channel("offered", negotiated_id=100)
        offerer.set_local_description()
        answerer.set_remote_description(await offerer.wait_gathering_complete())
        await say_goodbye("after the offer")
        answerer.set_local_description()
        offerer.set_remote_description(await answerer.wait_gathering_complete())
        await say_goodbye("after the answer")
        await pair.a.wait_connected()
        await say_goodbye("late")

        assert await ended.result() == "peer-closed"
        await assert_echoes(pair.a, new)
        await assert_echoes(new, pair.a)
        assert pair.channel_a.state == "closed"
        state = await anext(pair.a.watch_state())
        assert (state.session, state.ice_generation, state.dtls_state) == (2, 1, "connected")
        assert pair.a.get_stats().dtls.remote_fingerprint == attribute(
            new.local_description, "fingerprint"
        )


async def test_new_peer_ends_a_live_session_and_calls_refer_to_the_next(net, nursery):
    async with (
        open_connected_pair(net) as pair,
        open_peer_connection(network=add_host(net)) as new,
    ):
        first = pair.a.local_description
        ended = await start_blocked(nursery, pair.a.wait_ended)
        pair.a.restart_ice(new_peer=True)
        channel = pair.a.create_data_channel("for the next peer")
        nursery.start_soon(channel.send, "hello")
        assert await ended.result() == await pair.b.wait_ended() == "peer-closed"
        next_ended = await start_blocked(nursery, pair.a.wait_ended)
        accepting = await start_blocked(nursery, pair.a.accept_data_channel)
        await pair.a.wait_negotiation_needed()

        await connect(pair.a, new)
        offer = pair.a.local_description
        assert attribute(offer, "setup") == "actpass"
        assert attribute(offer, "tls-id") != attribute(first, "tls-id")
        assert attribute(offer, "fingerprint") == attribute(first, "fingerprint")
        assert await (await new.accept_data_channel()).receive() == "hello"
        new.create_data_channel("from the next peer")
        assert (await accepting.result()).label == "from the next peer"
        assert next_ended.blocked


async def test_old_channels_stay_closed_and_their_data_never_reaches_the_new_peer(net):
    async with (
        open_connected_pair(net) as pair,
        open_peer_connection(network=add_host(net)) as new,
    ):
        net.set_link(pair.host_b, loss=1)
        await pair.channel_a.send("for the old peer only")
        sent_before = pair.a.get_stats().ice.packets_sent
        listener = new.create_data_channel("same id", negotiated_id=pair.channel_a.id)
        pair.a.restart_ice(new_peer=True)
        await connect(pair.a, new)
        await trio.sleep(10)
        with pytest.raises(trio.WouldBlock):
            listener.receive_nowait()
        with pytest.raises(PeerClosedError):
            await pair.channel_a.send("more")
        stats = pair.a.get_stats()
        assert stats.ice.packets_sent > sent_before
        assert [(each.label, each.state) for each in stats.data_channels] == [("test", "closed")]
    with pytest.raises(ClosedError):
        await pair.channel_a.receive()


async def test_a_client_hello_that_comes_before_the_answer_is_kept(net):
    async with (
        open_connected_pair(net) as pair,
        open_peer_connection(network=add_host(net)) as new,
    ):
        pair.a.restart_ice()
        pair.a.set_local_description()
        new.set_remote_description(await pair.a.wait_gathering_complete())
        new.set_local_description()
        await trio.sleep(10)  # its retransmissions are seconds apart by now
        assert new.dtls_state == "connecting"
        await pair.channel_a.send("the old session is still live")
        assert await pair.channel_b.receive() == "the old session is still live"
        pair.a.set_remote_description(await new.wait_gathering_complete())
        with trio.fail_after(12 * DELAY):
            await pair.a.wait_connected()


async def test_a_peer_takes_over_after_a_failure(net):
    async with (
        open_connected_pair(net) as pair,
        open_peer_connection(network=add_host(net)) as new,
    ):
        net.set_link(pair.host_b, loss=1)
        assert await pair.a.wait_ended() == "failed"
        pair.a.restart_ice()
        await connect(pair.a, new)
        assert (pair.a.connection_state, pair.a.failure_reason) == ("connected", None)
        await assert_echoes(new, pair.a)


async def test_the_same_peer_comes_back_to_a_new_session(net):
    async with open_connected_pair(net) as pair:
        pair.a.restart_ice(new_peer=True)
        await connect(pair.a, pair.b)
        await assert_echoes(pair.b, pair.a)
        assert pair.channel_a.state == pair.channel_b.state == "closed"


@pytest.mark.parametrize("side", ["a", "b"])
async def test_an_ice_restart_alone_keeps_the_session_and_the_data_flowing(net, nursery, side):
    async with open_connected_pair(net) as pair:

        async def send():
            for index in range(100):
                await pair.channel_a.send(str(index))
                await trio.sleep(DELAY)

        nursery.start_soon(send)
        offerer, answerer = (pair.a, pair.b) if side == "a" else (pair.b, pair.a)
        offerer.restart_ice()
        await connect(offerer, answerer)
        assert [await pair.channel_b.receive() for _ in range(100)] == list(map(str, range(100)))
        state = await anext(pair.a.watch_state())
        assert (state.session, state.ice_generation) == (1, 1)
        assert pair.a.get_stats().sctp.retransmissions == 0


async def test_a_rolled_back_restart_is_needed_again(net):
    async with open_connected_pair(net) as pair:
        pair.a.restart_ice()
        pair.a.set_local_description()
        pair.a.set_local_description(SessionDescription("rollback"))
        await assert_echoes(pair.a, pair.b)
        await pair.a.wait_negotiation_needed()
        await connect(pair.a, pair.b)
        await assert_echoes(pair.b, pair.a)


async def test_a_changed_fingerprint_without_a_restart_is_refused(net):
    async with open_connected_pair(net) as pair:
        offer = pair.b.create_offer()
        forged = offer.sdp.replace(
            attribute(offer, "fingerprint"), Certificate.generate().fingerprint
        )
        with pytest.raises(NegotiationError, match="fingerprint"):
            pair.a.set_remote_description(SessionDescription("offer", forged))
        assert pair.a.signaling_state == "stable"
        await assert_echoes(pair.a, pair.b)


async def test_a_new_peers_offer_must_keep_mids_and_kinds(net):
    async with (
        open_connected_pair(net) as pair,
        open_peer_connection(network=add_host(net)) as new,
    ):
        new.add_transceiver("video")
        with pytest.raises(NegotiationError):
            await exchange(new, pair.a)
        await assert_echoes(pair.a, pair.b)


async def test_a_transceiver_stops_while_the_connection_is_between_peers(net, nursery):
    async with open_connected_pair(net) as pair:
        sender = pair.a.add_track("audio")
        await connect(pair.a, pair.b)
        pair.a.restart_ice()
        pair.b.close()
        await pair.a.wait_ended()
        ready = await start_blocked(nursery, sender.wait_ready)
        sender.transceiver.stop()
        with trio.fail_after(1), pytest.raises(ClosedError):
            await ready.result()


async def test_the_same_peer_comes_back_after_an_offer_that_crossed_our_goodbye(net):
    async with open_connected_pair(net) as pair:
        net.set_link(pair.host_a, loss=1)
        pair.a.restart_ice(new_peer=True)
        await trio.sleep(1)
        net.set_link(pair.host_a, delay=DELAY)
        await exchange(pair.b, pair.a)
        await connect(pair.a, pair.b)
        await assert_echoes(pair.a, pair.b)


@pytest.mark.parametrize("takeover", [False, True])
@pytest.mark.parametrize("rival_gives_up", [False, True])
async def test_of_two_peers_that_answer_one_offer_the_chosen_one_connects(
    net, takeover, rival_gives_up
):
    async with (
        open_pair(net) as pair,
        open_peer_connection(network=add_host(net)) as rival,
        open_peer_connection(network=add_host(net)) as chosen,
    ):
        pair.a.create_data_channel("test", negotiated_id=100)
        if takeover:
            await connect(pair.a, pair.b)
            pair.a.restart_ice(new_peer=True)
        offer = pair.a.set_local_description()
        for peer in (rival, chosen):
            peer.set_remote_description(offer)
            answer = peer.set_local_description()
            await trio.sleep(1)
        if rival_gives_up:
            rival.close()
            await trio.sleep(1)
        pair.a.set_remote_description(answer)
        with trio.fail_after(5):
            await assert_echoes(pair.a, chosen)
