"""GStreamer's webrtcbin, which encodes and decodes for real."""

import re
from contextlib import asynccontextmanager, suppress
from functools import partial

import numpy as np
import pytest
import trio

import trio_rtc
from tests.interop.media_tools import only
from tests.lab.ice_agents import WORKING, record_states
from tests.lab.signalling import connect
from tests.lab.waiting import eventually
from trio_rtc import media

from .gstreamer_peer import open_gstreamer

OUR_PITCH, THEIR_PITCH = 500, 700
OUR_COLOUR, THEIR_COLOUR = (200, 60, 40), (30, 60, 210)
MEDIA_ROWS = ("Audio from them", "Audio to them", "Video from them", "Video to them")
LONGEST_ICE_WAIT = 39.5  # for the checks of a restart; consent lasts 30 s
RATE = 48000
MESSAGE = bytes(range(256)) * 200


async def hum(sender):
    tone = (8000 * np.sin(2 * np.pi * OUR_PITCH * np.arange(RATE) / RATE)).astype(np.int16)
    with suppress(trio_rtc.ClosedError):
        async with media.open_audio_encoder(sender) as speaker:
            for _ in range(120):
                await speaker.send_pcm(tone, sample_rate=RATE)


async def film(sender):
    picture = np.full((180, 320, 3), OUR_COLOUR, np.uint8)
    with suppress(trio_rtc.ClosedError):
        async with media.open_video_encoder(sender) as screen:
            for _ in range(1200):
                await screen.send(picture)
                await trio.sleep(0.1)


async def add_tracks(pc, peer, codec, *, we_offer):
    audio, video = pc.add_track("audio"), pc.add_track("video")
    # As an answerer, webrtcbin needs its payloaders to have the offer's numbers.
    types = re.findall(r"SAVPF (\d+)", pc.create_offer().sdp) if we_offer else (109, 120)
    await peer.call("add_track", "OPUS", types[0], THEIR_PITCH)
    await peer.call("add_track", codec, types[1], int.from_bytes([255, *THEIR_COLOUR]))
    return audio, video


@asynccontextmanager
async def open_call(codec="VP8", *, we_offer):
    """Each side sends a tone and a colour, and the offerer opens the channel "chat"."""
    async with (
        open_gstreamer() as peer,
        trio_rtc.open_peer_connection(codecs=only(codec)) as pc,
        trio.open_nursery() as nursery,
    ):
        audio, video = await add_tracks(pc, peer, codec, we_offer=we_offer)
        if we_offer:
            channel = pc.create_data_channel("chat")
        else:
            await peer.call("create_channel", "chat")
        await connect(pc, peer, we_offer=we_offer)
        if not we_offer:
            channel = await pc.accept_data_channel()
        await channel_is(peer, "chat", "open")
        nursery.start_soon(hum, audio)
        nursery.start_soon(film, video)
        tracks = [await pc.accept_track() for _ in range(2)]
        yield pc, peer, channel, {track.kind: track for track in tracks}
        nursery.cancel_scope.cancel()


async def channel_is(peer, label, state):
    await eventually(partial(peer.call, "channel_states"), lambda s: s.get(label) == state)


async def assert_they_play(peer):
    """GStreamer goes on to decode our tone and our colour."""
    heard, seen = await peer.call("heard"), await peer.call("seen")
    await eventually(
        partial(peer.call, "heard"),
        lambda now: now["seconds"] > heard["seconds"] + 1 and abs(now["pitch"] - OUR_PITCH) < 15,
    )
    seen = await eventually(partial(peer.call, "seen"), lambda s: s["frames"] > seen["frames"] + 10)
    assert seen["size"] == [320, 180] and seen["colour"] == pytest.approx(OUR_COLOUR, abs=15)


async def from_now(track):
    """A clone of the track, without what has already arrived."""
    began = trio.current_time()
    while (await track.packets.receive()).received_at < began:
        pass
    return track.clone()


async def assert_we_play(tracks):
    with trio.fail_after(30):
        async with media.open_video_decoder(await from_now(tracks["video"])) as camera:
            pictures = [await camera.receive() for _ in range(10)]
        async with media.open_audio_decoder(await from_now(tracks["audio"])) as microphone:
            sound = [(await microphone.receive()).to_ndarray()[0] for _ in range(50)]
    pixels = pictures[-1].to_ndarray(format="rgb24")
    assert pixels.shape == (240, 320, 3)
    assert np.median(pixels, axis=(0, 1)) == pytest.approx(THEIR_COLOUR, abs=15)
    sound = np.concatenate(sound)
    assert abs(np.fft.rfft(sound)).argmax() * RATE / len(sound) == pytest.approx(THEIR_PITCH, abs=5)


async def assert_talk(peer, channel, rounds=1):
    with trio.fail_after(60):
        for message in ("héllo", MESSAGE) * rounds:
            written = message if isinstance(message, str) else list(message)
            await channel.send(message)
            assert await eventually(partial(peer.call, "received", channel.label)) == written
            await peer.call("send", channel.label, written)
            assert await channel.receive() == message


@pytest.mark.shows("We offer", "They offer", "DTLS client", "DTLS server", "Data channels")
@pytest.mark.shows(*MEDIA_ROWS)
@pytest.mark.parametrize("codec", ["VP8", "H264", "H265"])
async def test_a_call_carries_sound_pictures_and_data(we_offer, codec, caplog):
    async with open_call(codec, we_offer=we_offer) as (pc, peer, channel, tracks):
        answer = pc.remote_description if we_offer else pc.local_description
        assert "a=setup:active" in answer.sdp  # So the DTLS client is whoever answers.
        await assert_they_play(peer)
        await assert_we_play(tracks)
        await assert_talk(peer, channel)
    assert [each.message for each in caplog.records if each.name == "trio_rtc.sdp"] == []


@pytest.mark.shows("Closing channels")
async def test_either_side_opens_and_closes_channels(we_offer):
    async with open_call(we_offer=we_offer) as (pc, peer, chat, _):
        ours = pc.create_data_channel("ours")
        await peer.call("create_channel", "theirs")
        theirs = await pc.accept_data_channel()
        for channel in (ours, theirs):
            await channel_is(peer, channel.label, "open")
            await assert_talk(peer, channel)
        with trio.fail_after(30):
            await ours.aclose()
            await peer.call("close_channel", "theirs")
            assert [message async for message in theirs] == []
        for channel in (ours, theirs):
            await channel_is(peer, channel.label, "closed")
        await assert_talk(peer, chat)


async def wait_for_repair(track):
    """Nothing reorders packets here, so one that comes late was sent again."""
    previous = await track.packets.receive()
    async for packet in track.packets:
        if (packet.sequence_number - previous.sequence_number) % 2**16 > 2**15:
            return
        previous = packet
    raise AssertionError("the track ended")


@pytest.mark.shows("Packet loss")
async def test_a_call_survives_loss(packet_loss):
    with packet_loss(0.05) as dropped:
        async with open_call(we_offer=False) as (_, peer, channel, tracks):
            await assert_talk(peer, channel, rounds=2)
            await assert_they_play(peer)
            await assert_we_play(tracks)
            with trio.fail_after(60):
                await wait_for_repair(tracks["video"])
        assert dropped() > 0


@pytest.mark.shows("Simulcast from them")
async def test_simulcast_layers_are_told_apart():
    widths = {"low": 160, "high": 320}
    async with open_gstreamer() as peer, trio_rtc.open_peer_connection() as pc:
        await peer.call("add_layers", widths)
        await connect(pc, peer, we_offer=False)
        track = await pc.accept_track()
        assert track.rids == tuple(widths)
        for rid, width in widths.items():
            with trio.fail_after(30):
                async with media.open_video_decoder(track.clone(), rid=rid) as camera:
                    assert [(await camera.receive()).width for _ in range(10)] == [width] * 10


async def test_our_close_delivers_what_was_sent(we_offer):
    """That is all that can be seen: webrtcbin's states don't change when its peer closes."""
    async with open_call(we_offer=we_offer) as (pc, peer, channel, _):
        await channel.send("goodbye")
        await pc.aclose()
        assert await eventually(partial(peer.call, "received", "chat")) == "goodbye"


async def test_a_call_outlasts_consent_after_a_restart_that_gstreamer_ignores(nursery):
    def ufrag(description):
        return re.search("a=ice-ufrag:.*", description.sdp)[0]

    async with open_call(we_offer=True) as (pc, peer, channel, tracks):
        states, ours, theirs = [], ufrag(pc.local_description), ufrag(pc.remote_description)
        nursery.start_soon(record_states, pc, states)
        pc.restart_ice()
        await connect(pc, peer, we_offer=True)
        assert ufrag(pc.local_description) != ours and ufrag(pc.remote_description) == theirs
        await trio.sleep(LONGEST_ICE_WAIT + 2)
        await pc.wait_connected()
        await assert_they_play(peer)
        await assert_we_play(tracks)
        await assert_talk(peer, channel)
        assert pc.failure_reason is None and set(states) <= set(WORKING)


async def test_the_default_bundle_policy_is_named(we_offer, caplog):
    async with open_gstreamer("none") as peer, trio_rtc.open_peer_connection() as pc:
        await add_tracks(pc, peer, "VP8", we_offer=we_offer)
        await connect(pc, peer, we_offer=we_offer)
        track = await pc.accept_track()
        with trio.fail_after(30):
            assert (await track.packets.receive()).codec.mime_type == "audio/opus"
    (warning,) = caplog.messages
    assert "the video section" in warning and "bundle-policy=max-bundle" in warning
