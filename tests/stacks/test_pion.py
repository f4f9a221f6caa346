"""Pion 3.1, whose SCTP drops an INIT with a parameter that it doesn't know, as the peer."""

import random
from contextlib import asynccontextmanager

import pytest
import trio

import trio_rtc
from tests.lab.logs import warnings
from tests.lab.signalling import connect, negotiate
from tests.lab.waiting import eventually

from . import pion_peer
from .sample_media import assert_plays, codecs_for, sending

LARGEST = 65_535  # Pion closes a channel on a longer message.


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return pion_peer.build(tmp_path_factory.mktemp("pion"))


@pytest.fixture
def open_ends(program):
    @asynccontextmanager
    async def open_ends(*flags, **options):
        async with (
            pion_peer.open_pion(program, *flags) as pion,
            trio_rtc.open_peer_connection(**options) as pc,
        ):
            yield pc, pion

    return open_ends


async def open_chat(pc, pion, *, we_offer=True):
    """Connect, with one channel that the offerer made."""
    if we_offer:
        channel = pc.create_data_channel("chat")
    else:
        await pion.create_channel("chat")
    await connect(pc, pion, we_offer=we_offer)
    return channel if we_offer else await pc.accept_data_channel()


async def assert_echoed(channel, messages=("ping",)):
    async def send_all():
        for message in messages:
            await channel.send(message)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(send_all)
        for message in messages:
            assert await channel.receive() == message


def blocks(count, size):
    return [random.Random(number).randbytes(size) for number in range(count)]


async def wait_for_channels(pion, labels, state):
    wanted = dict.fromkeys(labels, state).items()
    await eventually(pion.channel_states, lambda states: wanted <= states.items(), seconds=90)


@pytest.mark.shows("We offer", "They offer", "DTLS client", "DTLS server", "Data channels")
@pytest.mark.parametrize(
    ("we_offer", "flags", "role"),
    [(True, (), "server"), (True, ("-dtls-server",), "client"), (False, (), "client")],
)
async def test_messages_of_every_kind_come_back(open_ends, we_offer, flags, role, caplog):
    async with open_ends(*flags) as (pc, pion):
        channel = await open_chat(pc, pion, we_offer=we_offer)
        await assert_echoed(channel, ["héllo", b"\0\1", "", b"", *blocks(20, LARGEST)])
        assert pc.get_stats().dtls.role == role
    assert not warnings(caplog)


@pytest.mark.shows("Data channels")
async def test_each_side_learns_the_options_of_the_others_channel(open_ends):
    async with open_ends() as (pc, pion):
        await open_chat(pc, pion)
        options = {"ordered": False, "protocol": "game", "maxRetransmits": 3}
        await pion.create_channel("theirs", **options)
        theirs = await pc.accept_data_channel()
        assert (theirs.ordered, theirs.protocol, theirs.max_retransmits) == (False, "game", 3)
        ours = pc.create_data_channel("ours", ordered=False, protocol="game", max_retransmits=3)
        await pion.create_channel("agreed", negotiated=True, id=40)
        for channel in (theirs, ours, pc.create_data_channel("agreed", negotiated_id=40)):
            await assert_echoed(channel)
        assert (await pion.call("channels"))["ours"] == {"state": "open", **options}


@pytest.mark.shows("Data channels")
async def test_a_window_of_a_few_packets_carries_everything(open_ends):
    async with open_ends("-window=3000") as (pc, pion):
        await assert_echoed(await open_chat(pc, pion), blocks(100, 900))


async def close_many(pc, pion, count):
    """Pion closes the even channels, each without waiting for the last, and we close the odd."""
    labels = [str(number) for number in range(count)]
    channels = [pc.create_data_channel(label) for label in labels]
    async with trio.open_nursery() as nursery:
        for channel in channels:
            nursery.start_soon(assert_echoed, channel)
    for theirs, ours in zip(labels[::2], channels[1::2], strict=True):
        await pion.call("send", label=theirs, text="last")
        await pion.call("close_channel", label=theirs)
        ours.close()
        await trio.sleep(0.005)  # or Pion may put several streams in one request
    for channel in channels[::2]:
        assert ([message async for message in channel], channel.closed_cleanly) == (["last"], True)
    await wait_for_channels(pion, labels, "closed")
    await eventually(lambda: {each.state for each in channels} == {"closed"}, seconds=90)
    return [channel.id for channel in channels]


@pytest.mark.shows("Closing channels")
async def test_channels_close_from_either_side_and_their_ids_are_used_again(open_ends):
    async with open_ends() as (pc, pion):
        await open_chat(pc, pion)
        assert await close_many(pc, pion, 10) == await close_many(pc, pion, 10)


@pytest.mark.shows("Packet loss", "Closing channels")
async def test_overlapping_resets_all_complete_through_loss(open_ends, packet_loss):
    async with open_ends() as (pc, pion):
        chat = await open_chat(pc, pion)
        with packet_loss(0.1) as dropped:
            await close_many(pc, pion, 60)
            assert dropped()
        await assert_echoed(chat)


@pytest.mark.shows("Packet loss")
async def test_data_comes_back_whole_and_in_order_through_loss(open_ends, packet_loss):
    async with open_ends() as (pc, pion):
        channel = await open_chat(pc, pion)
        with packet_loss(0.03) as dropped:
            await assert_echoed(channel, blocks(60, 5000))
            assert dropped()


@asynccontextmanager
async def open_call(open_ends, video, *, we_offer):
    """Pion sends back the sound and the pictures that we send. Gives its tracks, too."""
    async with open_ends(codecs=codecs_for(video)) as (pc, pion):
        senders = [pc.add_track(kind) for kind in ("audio", "video")]
        for mime in ("audio/opus", f"video/{video}"):
            await pion.call("add_track", mime=mime)
        await connect(pc, pion, we_offer=we_offer)
        tracks = [await pc.accept_track() for _ in senders]
        async with sending(*senders):
            yield pc, pion, tracks


@pytest.mark.shows("Audio to them", "Audio from them", "Video to them", "Video from them")
@pytest.mark.parametrize("video", ["VP8", "H264"])
async def test_sound_and_pictures_come_back(open_ends, video, we_offer):
    async with open_call(open_ends, video, we_offer=we_offer) as (_, _, tracks):
        await assert_plays(*tracks)


@pytest.mark.shows("ICE restart")
async def test_a_channel_outlives_an_ice_restart(open_ends, we_offer):
    async with open_ends() as (pc, pion):
        channel = await open_chat(pc, pion)
        await assert_echoed(channel)
        before = pc.get_stats().ice.selected_pair.remote.port
        if we_offer:
            pc.restart_ice()
            await negotiate(pc, pion, we_offer=True)
        else:
            pc.set_remote_description(await pion.offer(restart=True))
            pc.set_local_description()
            await pion.accept(await pc.wait_gathering_complete())
        await assert_echoed(channel)  # Pion has closed its old socket.
        assert pc.get_stats().ice.selected_pair.remote.port != before


@pytest.mark.shows("Clean close")
async def test_pion_sees_our_close(open_ends):
    async with open_ends() as (pc, pion):
        await assert_echoed(await open_chat(pc, pion))
        await pc.aclose()
        await wait_for_channels(pion, ["chat"], "closed")


@pytest.mark.shows("Clean close")
async def test_we_see_pions_close(open_ends):
    async with open_ends() as (pc, pion):
        channel = await open_chat(pc, pion)
        await assert_echoed(channel)
        await pion.call("close")
        assert await pc.wait_ended() == "peer-closed"
        assert [message async for message in channel] == []
