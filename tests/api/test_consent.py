"""A peer that goes on sending, but answers none of our checks (RFC 7675)."""

import contextlib
import itertools

import attrs
import pytest
import trio

import trio_rtc
from tests.lab import hooks
from tests.lab.media_kit import drain, open_flow, packet
from tests.lab.peers import (
    assert_echoes,
    open_connected_pair,
    open_pair,
    wait_for_state,
    with_sctp_port,
)
from trio_rtc.testing import connect

UP = ("connected", "completed")
WARNING = "has not answered our ICE checks"


def is_stun(datagram):
    return datagram.data[0] < 4


def unanswering(net, host):
    """The host's answers to checks are lost. It still gets answers to its own."""
    ips = hooks.addresses(host)
    return hooks.tap(net, lambda sent: sent.source[0] in ips and sent.data[:2] == b"\1\1")


def sent_by(host, datagrams):
    return [sent for sent in datagrams if sent.source[0] in hooks.addresses(host)]


async def speak(sender):
    for number in itertools.count():
        sender.send_rtp(packet(number))
        await trio.sleep(0.5)


@contextlib.asynccontextmanager
async def open_publication(net):
    async with open_flow(net, "audio") as flow, trio.open_nursery() as nursery:
        nursery.start_soon(speak, flow.sender)
        yield flow
        nursery.cancel_scope.cancel()


async def test_a_publisher_is_heard_for_minutes_and_is_sent_only_stun(net, caplog):
    async with open_publication(net) as flow:
        numbers = []

        async def listen(seconds):
            with trio.move_on_after(seconds):
                async for received in flow.track.packets:
                    numbers.append(int.from_bytes(received.payload[1:]))
                    assert flow.b.ice_state in UP

        with unanswering(net, flow.host_a):
            await listen(30)
            with hooks.capture(net) as datagrams:
                await listen(150)
        assert numbers == list(range(360))
        ours = sent_by(flow.host_b, datagrams)
        assert all(map(is_stun, ours))
        assert len(ours) < 150 / 4 * 2  # our checks, and our answers to its
        assert (flow.b.connection_state, flow.b.failure_reason) == ("connected", None)
    assert caplog.text == ""


@pytest.mark.parametrize("replayed", [False, True])
async def test_a_publisher_that_stops_too_is_given_up(net, replayed):
    async with open_publication(net) as flow:
        with unanswering(net, flow.host_a), hooks.capture(net) as datagrams:
            await trio.sleep(70)
        *_, last = (sent for sent in sent_by(flow.host_a, datagrams) if not is_stun(sent))
        forged = last.data[:-1] + bytes([last.data[-1] ^ 1])
        ips, states = hooks.addresses(flow.host_a), []
        copies = (last.data, forged) if replayed else ()
        with hooks.tap(net, lambda sent: sent.source[0] in ips and sent.data not in copies):
            for _ in range(65):
                for data in copies:
                    hooks.inject(net, last.source, last.destination, data)
                await trio.sleep(1)
                states.append(flow.b.ice_state)
        assert states[5] in UP
        assert (states[8], states[28], states[31]) == ("disconnected", "disconnected", "failed")
        assert flow.b.dtls_state == "failed"


async def test_a_call_warns_once_and_sends_again_when_an_answer_comes(net, caplog):
    async with open_pair(net) as pair, trio.open_nursery() as nursery:
        senders = [pc.add_track("audio") for pc in (pair.a, pair.b)]
        await connect(pair.a, pair.b)
        for sender in senders:
            await sender.wait_ready()
            nursery.start_soon(speak, sender)
        at_a, at_b = await pair.a.accept_track(), await pair.b.accept_track()

        async def heard():
            for track in (at_a, at_b):
                await drain(track.packets, 0.1)
            await trio.sleep(2)
            return [bool(await drain(track.packets, 0.1)) for track in (at_a, at_b)]

        with unanswering(net, pair.host_a):
            await trio.sleep(100)
            assert await heard() == [False, True]
            assert pair.b.ice_state == "disconnected"
        await trio.sleep(5)
        assert await heard() == [True, True]
        assert pair.b.ice_state in UP
        nursery.cancel_scope.cancel()
    assert caplog.text.count(WARNING) == 1


async def chatter(channel):
    with contextlib.suppress(trio_rtc.RtcError):
        while True:
            await channel.send("news")
            await trio.sleep(0.5)


async def test_data_channels_outlast_a_short_lapse(net):
    async with open_connected_pair(net) as pair, trio.open_nursery() as nursery:
        nursery.start_soon(chatter, pair.channel_a)
        with unanswering(net, pair.host_a):
            await trio.sleep(45)
            await pair.channel_b.send("held back")
        assert await pair.channel_a.receive() == "held back"
        await assert_echoes(pair.b, pair.a)
        nursery.cancel_scope.cancel()


@pytest.mark.parametrize("with_media", [True, False])
async def test_data_channels_fail_in_a_long_lapse_and_media_goes_on(net, with_media):
    async with open_pair(net) as pair, trio.open_nursery() as nursery:
        near, far = (pc.create_data_channel("test", negotiated_id=0) for pc in (pair.a, pair.b))
        sender = pair.a.add_track("audio") if with_media else None
        await connect(pair.a, pair.b)
        nursery.start_soon(chatter, near)
        if sender:
            await sender.wait_ready()
            nursery.start_soon(speak, sender)
        with unanswering(net, pair.host_a):
            await trio.sleep(65)
            with pytest.raises(trio_rtc.ConnectionFailedError, match="stopped answering"):
                await far.send("too late")
            assert pair.b.dtls_state == ("connected" if with_media else "failed")
            if sender:
                track = await pair.b.accept_track()
                await drain(track.packets, 0.1)
                await track.packets.receive()
        nursery.cancel_scope.cancel()


async def test_a_new_sctp_port_brings_data_channels_back_after_a_long_lapse(net):
    async with open_connected_pair(net) as pair, trio.open_nursery() as nursery:
        sender = pair.a.add_track("audio")
        await connect(pair.a, pair.b)
        nursery.start_soon(speak, sender)
        with unanswering(net, pair.host_a):
            await trio.sleep(65)
        await trio.sleep(10)
        offers = [with_sctp_port(each.create_offer(), 5001) for each in (pair.a, pair.b)]
        for answerer, offer in zip((pair.b, pair.a), offers, strict=True):
            answerer.set_remote_description(offer)
            answerer.set_local_description()
        with trio.fail_after(5):
            await assert_echoes(pair.b, pair.a)
        nursery.cancel_scope.cancel()


async def test_a_path_that_fails_one_way_is_failed_in_time_for_a_restart(net):
    async with open_pair(net) as pair, trio.open_nursery() as nursery:
        near, far = (pc.create_data_channel("test", negotiated_id=0) for pc in (pair.a, pair.b))
        senders = [pc.add_track("audio") for pc in (pair.a, pair.b)]
        await connect(pair.a, pair.b)
        await senders[0].wait_ready()
        nursery.start_soon(speak, senders[0])
        ips = hooks.addresses(pair.host_b)
        with hooks.tap(net, lambda sent: sent.source[0] in ips):
            with trio.fail_after(40):
                await wait_for_state(pair.b, ice_state="failed")
            await trio.sleep(10)
        pair.b.restart_ice()
        await connect(pair.b, pair.a)
        await far.send("still here")
        assert await near.receive() == "still here"
        nursery.cancel_scope.cancel()


# FFmpeg, and peers that act like it without its name


async def connect_as(origin, pair, setup="actpass"):
    pair.a.set_local_description()
    offer = await pair.a.wait_gathering_complete()
    sdp = offer.sdp.replace("o=- ", f"o={origin} ").replace("actpass", setup)
    pair.b.set_remote_description(attrs.evolve(offer, sdp=sdp))
    pair.b.set_local_description()
    pair.a.set_remote_description(await pair.b.wait_gathering_complete())


async def test_a_dtls_client_that_never_answers_a_check_can_publish(net):
    async with open_pair(net) as pair, trio.open_nursery() as nursery:
        sender = pair.a.add_track("audio")
        with unanswering(net, pair.host_a):
            await connect_as("-", pair, setup="active")
            with trio.fail_after(1):
                await sender.wait_ready()
            nursery.start_soon(speak, sender)
            track = await pair.b.accept_track()
            await trio.sleep(100)
            assert len(await drain(track.packets, 0.1)) >= 200
            assert pair.b.connection_state == "connected"
        nursery.cancel_scope.cancel()


async def test_a_peer_that_we_would_send_to_must_answer_a_check(net):
    async with open_pair(net) as pair:
        for pc in (pair.a, pair.b):
            pc.add_track("audio")
        with unanswering(net, pair.host_a), hooks.capture(net) as datagrams:
            await connect_as("FFmpeg", pair, setup="active")
            await trio.sleep(45)
        assert all(map(is_stun, sent_by(pair.host_b, datagrams)))


@pytest.mark.parametrize("origin", ["FFmpeg", "-"])
@pytest.mark.parametrize("loss", [0, 0.05])
async def test_a_publisher_that_sends_a_frame_for_each_datagram_keeps_its_pace(net, loss, origin):
    async with open_pair(net) as pair:
        sender = pair.a.add_track("audio")
        await connect_as(origin, pair)
        await sender.wait_ready()
        net.set_link(pair.host_a, delay=0.04, loss=loss)
        buffer, unread = trio.open_memory_channel(100)

        def fill_buffer(sent):
            if sent.source[0] in hooks.addresses(pair.host_b):
                with contextlib.suppress(trio.WouldBlock):
                    buffer.send_nowait(sent)

        with unanswering(net, pair.host_a), hooks.tap(net, fill_buffer):
            start = trio.current_time()
            for number in range(700):
                await trio.sleep_until(start + number / 10)
                await unread.receive()
                sender.send_rtp(packet(number, marker=True))
        assert trio.current_time() - start < 70
        assert pair.b.connection_state == "connected"


@pytest.mark.parametrize("origin", ["FFmpeg", "-"])
async def test_a_publisher_that_needs_no_prompts_gets_none(net, origin):
    async with open_pair(net) as pair:
        sender = pair.a.add_track("audio")
        await connect_as(origin, pair)
        await sender.wait_ready()
        await trio.sleep(1.5)  # Its encoder is slow to start.
        sender.send_rtp(packet(0, marker=True))
        await trio.sleep(0.1)
        with hooks.capture(net) as datagrams:
            for number in range(1, 100):
                sender.send_rtp(packet(number, marker=True))
                await trio.sleep(0.1 if origin == "FFmpeg" else 0.3)
        answers = [sent.data for sent in datagrams if sent.data[:2] == b"\1\1"]
        assert len(answers) == len(set(answers))


async def test_a_slow_publisher_that_answers_no_checks_is_soon_left_in_peace(net):
    async with open_flow(net, "audio") as flow:
        with unanswering(net, flow.host_a), hooks.capture(net) as datagrams:
            for number in range(120):
                flow.sender.send_rtp(packet(number, marker=True))
                await trio.sleep(0.5)
        answers = [sent.data for sent in datagrams if sent.data[:2] == b"\1\1"]
        assert len(answers) - len(set(answers)) <= 6 * 16
