"""When the connection is up and data can't flow, the log says why, once."""

import re

import pytest
import trio

import trio_rtc
from tests.lab.logs import warnings
from tests.lab.media_kit import packet
from tests.lab.peers import (
    DELAY,
    assert_echoes,
    exchange,
    open_connected_pair,
    open_pair,
    with_sctp_port,
)
from trio_rtc.testing import connect

SMALL = trio_rtc.Limits(max_message_size=5000, receive_buffer_size=20_000, max_data_channels=3)


async def assert_said_once(caplog, pattern):
    await trio.sleep(100)
    (warning,) = warnings(caplog)
    assert re.search(pattern, warning)


async def connect_without_sctp(pair, *, answered_port=5000):
    """``b`` is told that SCTP is not wanted, so it runs none."""
    pair.a.set_local_description()
    pair.b.set_remote_description(with_sctp_port(await pair.a.wait_gathering_complete(), 0))
    pair.b.set_local_description()
    pair.a.set_remote_description(
        with_sctp_port(await pair.b.wait_gathering_complete(), answered_port)
    )
    await pair.a.wait_connected()


async def test_a_peer_that_runs_no_sctp_is_named_and_the_session_fails_in_the_end(net, caplog):
    async with open_pair(net) as pair:
        channel = pair.a.create_data_channel("never")
        await connect_without_sctp(pair)
        await assert_said_once(caplog, "handshake has not ended: .* has sent no SCTP; check")
        with pytest.raises(trio_rtc.ConnectionFailedError, match="has sent no SCTP"):
            await channel.wait_open()


async def test_a_call_goes_on_although_its_sctp_handshake_never_ends(net, caplog):
    async with open_pair(net) as pair:
        sender = pair.a.add_track("audio")
        pair.a.create_data_channel("never")
        await connect_without_sctp(pair)
        track = await pair.b.accept_track()
        await trio.sleep(200)
        await assert_said_once(caplog, "handshake has not ended")
        sender.send_rtp(packet(0))
        assert (await track.packets.receive()).payload == packet(0).payload


async def test_a_rejected_data_section_is_named(net, caplog):
    async with open_pair(net) as pair:
        pair.a.create_data_channel("never")
        await connect_without_sctp(pair, answered_port=0)
        await assert_said_once(caplog, "rejected the data section; enable")


@pytest.mark.parametrize("by_answerer_at_first", [False, True])
async def test_a_channel_that_waits_for_an_offer_is_named(net, caplog, by_answerer_at_first):
    async with open_pair(net) as pair:
        pair.a.add_track("audio")
        if by_answerer_at_first:
            channel = pair.b.create_data_channel("late")
        await connect(pair.a, pair.b)
        if not by_answerer_at_first:
            await trio.sleep(30)
            channel = pair.b.create_data_channel("late")
        await trio.sleep(9)
        assert not warnings(caplog)
        await assert_said_once(caplog, "no data section has been negotiated; make another offer")
        await exchange(pair.b, pair.a)
        await channel.wait_open()


async def test_messages_for_a_negotiated_channel_that_nobody_creates_are_named(net, caplog):
    async with open_connected_pair(net) as pair:
        await pair.a.create_data_channel("lonely", negotiated_id=7).send("anyone?")
        await assert_said_once(caplog, "create_data_channel with negotiated_id=7")


async def test_a_channel_that_is_refused_is_named(net, caplog):
    async with open_connected_pair(net, limits=SMALL) as pair:
        for stream in (10, 12):
            pair.b.create_data_channel("taken", negotiated_id=stream)
        for _ in range(2):
            pair.a.create_data_channel("one too many")
        await assert_said_once(caplog, "closed a channel that the peer opened.*max_data_channels")


async def test_a_path_that_drops_full_packets_is_named(net, caplog):
    async with open_connected_pair(net) as pair:
        net.set_link(pair.host_a, delay=DELAY, mtu=1000)
        await pair.channel_a.send(bytes(5000))
        await assert_said_once(caplog, "acknowledges none of our data.*packets of 1280 bytes")


@pytest.mark.parametrize("seconds", [4, 9, 11, 25])
async def test_an_outage_is_left_to_ice(net, caplog, seconds):
    async with open_connected_pair(net) as pair:
        net.set_link(pair.host_a, loss=1)
        await pair.channel_a.send("held up")
        await trio.sleep(seconds)
        net.set_link(pair.host_a, delay=DELAY)
        assert await pair.channel_b.receive() == "held up"
        await trio.sleep(30)
        assert not [record for record in caplog.records if record.name == "trio_rtc.sctp"]


async def fill(channel, count=40):
    for _ in range(count):
        await channel.send(bytes(1000))


async def test_a_channel_that_is_never_accepted_and_fills_the_buffer_is_named(net, caplog):
    async with open_pair(net, limits=SMALL) as pair:
        channel = pair.a.create_data_channel("ignored")
        await connect(pair.a, pair.b)
        await fill(channel)
        await assert_said_once(caplog, f"on channel {channel.id} fill .*accept_data_channel")


async def test_an_unread_channel_is_named_only_if_it_holds_up_another(net, caplog):
    async with open_connected_pair(net, limits=SMALL) as pair:
        await fill(pair.channel_a)
        await trio.sleep(60)
        assert not warnings(caplog)
        pair.b.create_data_channel("starved", negotiated_id=8)
        await assert_said_once(caplog, f"on channel {pair.channel_b.id} fill .*; read or close")


async def test_a_slow_reader_is_no_cause_for_a_warning(net, caplog):
    async with open_connected_pair(net, limits=SMALL) as pair:
        await assert_echoes(pair.a, pair.b)
        await fill(pair.channel_a, 60)
        for _ in range(60):
            await pair.channel_b.receive()
            await trio.sleep(2)
        assert not warnings(caplog)
