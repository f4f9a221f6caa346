"""What holds for every call: checkpoints, order of service, plain argument errors, quiet logs."""

import logging
import re

import pytest
import trio
import trio.testing

import trio_rtc
from trio_rtc import IceCandidate, Limits, NegotiationError, SessionDescription
from trio_rtc.testing import connect

from ..lab import hooks
from ..lab.peers import (
    assert_echoes,
    exchange,
    open_connected_pair,
    open_pair,
    start_blocked,
    task_names,
)


async def test_async_calls_are_checkpoints_even_when_they_need_not_wait(net):
    async with open_connected_pair(net) as pair:
        pair.b.create_data_channel("queued")
        pair.a.add_transceiver("audio")
        await pair.channel_b.send("queued")
        await trio.sleep(1)
        for call in (
            pair.a.wait_connected,
            pair.a.wait_gathering_complete,
            pair.a.wait_negotiation_needed,
            pair.a.accept_data_channel,
            pair.a.watch_state().__anext__,
            pair.a.local_candidates().__anext__,
            pair.channel_a.wait_open,
            pair.channel_a.wait_flushed,
            pair.channel_a.receive,
            lambda: pair.channel_a.send(b""),
            pair.a.aclose,
            pair.a.aclose,
            pair.a.wait_ended,
            pair.channel_a.aclose,
        ):
            with trio.testing.assert_checkpoints():
                await call()


async def test_a_cancelled_accept_consumes_nothing(net):
    async with open_connected_pair(net) as pair:
        pair.b.create_data_channel("queued")
        await trio.sleep(1)
        with trio.move_on_after(0) as scope:
            await pair.a.accept_data_channel()
        assert scope.cancelled_caught
        assert (await pair.a.accept_data_channel()).label == "queued"


async def test_waiting_tasks_are_served_in_order(net, nursery):
    async with open_connected_pair(net) as pair:
        accepts = [await start_blocked(nursery, pair.a.accept_data_channel) for _ in range(8)]
        receives = [await start_blocked(nursery, pair.channel_a.receive) for _ in range(8)]
        for name in "01234567":
            await pair.b.create_data_channel(name).send("")
            await pair.channel_b.send(name)
        assert "".join([(await call.result()).label for call in accepts]) == "01234567"
        assert "".join([await call.result() for call in receives]) == "01234567"


async def test_of_two_tasks_that_wait_for_the_need_only_one_negotiates(net, nursery):
    async with open_connected_pair(net) as pair:
        offers = []

        async def negotiate():
            await pair.a.wait_negotiation_needed()
            offers.append(pair.a.set_local_description())

        nursery.start_soon(negotiate)
        nursery.start_soon(negotiate)
        await trio.testing.wait_all_tasks_blocked()
        pair.a.add_transceiver("audio")
        await trio.sleep(1)
        assert len(offers) == 1
        nursery.cancel_scope.cancel()


async def test_a_connection_outlives_its_opener_through_nursery_start(net, nursery):
    async def hold(task_status):
        async with trio_rtc.open_peer_connection(network=net.add_host()) as connection:
            task_status.started(connection)
            await connection.wait_ended()

    held = await nursery.start(hold)
    async with trio_rtc.open_peer_connection(network=net.add_host()) as visitor:
        await connect(visitor, held)
        await assert_echoes(held, visitor)
    await trio.sleep(1)
    assert held.connection_state == "closed"


async def test_junk_from_the_peers_address_is_only_counted(net):
    async with open_connected_pair(net) as pair:
        await trio.sleep(1)
        before = pair.a.get_stats().ice
        path = before.selected_pair
        junk = [bytes([first]) * 40 for first in (4, 21, 22, 23, 47, 64, 128, 200, 255)]
        for datagram in junk:
            source, ours = (
                (path.remote.address, path.remote.port),
                (path.local.address, path.local.port),
            )
            hooks.inject(net, source, ours, datagram)
        await assert_echoes(pair.a, pair.b)
        assert pair.a.get_stats().ice.packets_dropped - before.packets_dropped == len(junk)


async def test_channels_end_if_the_answer_rejects_them(net):
    async with open_pair(net) as pair:
        pair.a.add_transceiver("audio")
        channel = pair.a.create_data_channel("unwanted")
        pair.a.set_local_description()
        offer = await pair.a.wait_gathering_complete()
        pair.b.set_remote_description(
            SessionDescription("offer", offer.sdp.replace("webrtc-datachannel", "other"))
        )
        pair.b.set_local_description()
        pair.a.set_remote_description(await pair.b.wait_gathering_complete())
        await pair.a.wait_connected()
        with pytest.raises(trio_rtc.PeerClosedError, match="data channels"):
            await channel.wait_open()


async def test_logs_are_quiet_by_default_and_hold_no_secrets(net, caplog):
    keys = []
    with caplog.at_level(logging.DEBUG):
        async with open_connected_pair(net, key_log=keys.append) as pair:
            await pair.channel_a.send("a private message")
            await pair.channel_b.receive()
    secrets = [line.split()[-1] for line in keys] + ["a private message"]
    for connection in (pair.a, pair.b):
        secrets += re.findall(r"a=ice-pwd:(\S+)", connection.local_description.sdp)
    assert len(secrets) > 4 and not [each for each in secrets if each in caplog.text]
    assert caplog.records
    assert all(record.name.startswith("trio_rtc.") for record in caplog.records)
    assert all(record.levelno < logging.WARNING for record in caplog.records)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"ice_servers": "stun:example.org"}, TypeError),
        ({"ice_servers": ["stun:example.org"]}, TypeError),
        ({"ice_options": {}}, TypeError),
        ({"certificate": b"pem"}, TypeError),
        ({"codecs": ["video/VP8"]}, TypeError),
        ({"header_extensions": "urn:x"}, TypeError),
        ({"feedback": ["nak"]}, ValueError),
        ({"limits": None}, TypeError),
        ({"key_log": "keys.txt"}, TypeError),
        ({"network": "eth0"}, TypeError),
    ],
)
def test_a_bad_argument_is_named(arguments, error):
    with pytest.raises(error, match=next(iter(arguments))):
        trio_rtc.open_peer_connection(**arguments)


async def test_json_is_not_mistaken_for_a_description_or_a_candidate(net):
    async with open_pair(net) as pair:
        with pytest.raises(TypeError, match="must be SessionDescription, not dict"):
            pair.b.set_remote_description(pair.a.create_offer().to_dict())
        with pytest.raises(TypeError, match="must be IceCandidate, not str"):
            pair.b.add_ice_candidate("candidate:1 1 udp 1 192.0.2.1 9 typ host")


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"max_message_size": 0}, ValueError),
        ({"send_buffer_size": 1e6}, TypeError),
        ({"receive_buffer_size": 500_000}, ValueError),
        ({"receive_buffer_size": 2**32}, ValueError),
        ({"max_data_channels": 65536}, ValueError),
        ({"linger_time": float("nan")}, ValueError),
        ({"recovery_time": "30"}, TypeError),
    ],
)
def test_limits_refuse_what_cannot_work(arguments, error):
    with pytest.raises(error, match=next(iter(arguments))):
        Limits(**arguments)


def test_signalling_values_round_trip_through_the_browsers_json():
    candidate = {
        "candidate": "candidate:1 1 udp 1 192.0.2.1 9 typ host",
        "sdpMid": "0",
        "sdpMLineIndex": 0,
        "usernameFragment": "abcd",
    }
    assert IceCandidate.from_dict({**candidate, "extra": 1}).to_dict() == candidate
    assert IceCandidate.from_dict({"candidate": None}) == IceCandidate("")
    description = SessionDescription.from_dict({"Type": "Offer", "SDP": "v=0", "extra": None})
    assert description.to_dict() == {"type": "offer", "sdp": "v=0"}
    assert SessionDescription.from_dict({"type": "rollback"}) == SessionDescription("rollback")


@pytest.mark.parametrize(
    ("kind", "value", "cause"),
    [
        (SessionDescription, [], "JSON object"),
        (SessionDescription, {"sdp": "v=0"}, "no 'type'"),
        (SessionDescription, {"type": "offer", "sdp": None}, "no 'sdp'"),
        (SessionDescription, {"type": "hello", "sdp": "v=0"}, "'hello'"),
        (SessionDescription, {"type": "offer", "sdp": {}}, "must be a string"),
        (IceCandidate, {"candidate": "", "sdpMLineIndex": True}, "must be an integer"),
        (IceCandidate, {"candidate": "", "sdpMLineIndex": -1}, "-1"),
    ],
)
def test_bad_json_is_a_negotiation_error_that_names_the_cause(kind, value, cause):
    with pytest.raises(NegotiationError, match=cause):
        kind.from_dict(value)


async def test_a_connection_with_no_section_left_can_be_used_again(net):
    async with open_pair(net) as pair:
        transceiver = pair.a.add_transceiver("audio")
        await connect(pair.a, pair.b)
        transceiver.stop()
        await connect(pair.a, pair.b)
        await trio.sleep(60)
        channel = pair.a.create_data_channel("later")
        await connect(pair.a, pair.b)
        await channel.send("hello")
        assert await (await pair.b.accept_data_channel()).receive() == "hello"


async def test_wait_connected_says_so_if_the_first_answer_rejects_everything(net):
    opus, pcmu = trio_rtc.Codec("audio/opus", 48000, channels=2), trio_rtc.Codec("audio/PCMU", 8000)
    async with (
        trio_rtc.open_peer_connection(network=net.add_host(), codecs=[opus]) as a,
        trio_rtc.open_peer_connection(network=net.add_host(), codecs=[pcmu]) as b,
    ):
        a.add_track("audio")
        with pytest.raises(trio_rtc.ConnectionFailedError, match="codec in common"):
            await connect(a, b)


async def test_a_restart_that_is_due_does_not_hold_up_an_answer(net):
    async with open_connected_pair(net) as pair:
        pair.a.restart_ice()
        pair.b.add_transceiver("audio")
        with trio.fail_after(1):
            await exchange(pair.b, pair.a)
        await pair.a.wait_negotiation_needed()
        await connect(pair.a, pair.b)
        assert (await anext(pair.a.watch_state())).ice_generation == 1


@pytest.mark.parametrize("generation", ["first", "restarted"])
async def test_a_later_restart_does_not_hold_up_an_offer_that_is_gathering(
    net, nursery, generation
):
    async def trickle():
        return [candidate async for candidate in pair.a.local_candidates()]

    async with open_pair(net, ice_servers=[net.add_ice_server()]) as pair:
        pair.a.create_data_channel("test")
        if generation == "restarted":
            await connect(pair.a, pair.b)
            pair.a.restart_ice()
        whole = await start_blocked(nursery, pair.a.wait_gathering_complete)
        trickled = await start_blocked(nursery, trickle)
        pair.a.set_local_description()
        pair.a.restart_ice()
        with trio.fail_after(1):
            assert await whole.result() == pair.a.local_description
            assert (await trickled.result())[-1].candidate == ""


async def test_an_offer_created_before_a_restart_can_still_be_completed(net):
    async with open_connected_pair(net) as pair:
        offer = pair.a.create_offer()
        pair.a.restart_ice()
        pair.a.set_local_description(offer)
        with trio.fail_after(1):
            pair.b.set_remote_description(await pair.a.wait_gathering_complete())
            pair.a.set_remote_description(pair.b.set_local_description())
            await pair.a.wait_negotiation_needed()


async def test_a_provisional_answer_connects_and_the_final_one_keeps_the_session(net):
    async with open_pair(net) as pair:
        near = pair.a.create_data_channel("early")
        pair.b.set_remote_description(pair.a.set_local_description())
        pranswer = SessionDescription("pranswer", pair.b.create_answer().sdp)
        pair.a.set_remote_description(pair.b.set_local_description(pranswer))
        await pair.a.wait_connected()
        far = await pair.b.accept_data_channel()
        pair.a.set_remote_description(pair.b.set_local_description())
        await near.send("still here")
        assert await far.receive() == "still here"


async def test_an_error_in_key_log_ends_the_block_and_leaves_nothing(net):
    def key_log(line):
        raise OSError("the disk is full")

    await trio.testing.wait_all_tasks_blocked()
    tasks = task_names()
    with pytest.RaisesGroup(OSError, flatten_subgroups=True):
        async with open_pair(net, key_log=key_log) as pair:
            pair.a.create_data_channel("test")
            await connect(pair.a, pair.b)
    assert pair.a.connection_state == pair.b.connection_state == "closed"
    assert hooks.count_sockets(pair.host_a) == hooks.count_sockets(pair.host_b) == 0
    assert task_names() == tasks
