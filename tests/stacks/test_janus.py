"""Janus's echo test, video room, audio bridge and text room."""

import contextlib
import json
import re
import time

import pytest
import trio

import trio_rtc
from tests.lab.firewall import packet_loss
from tests.lab.waiting import eventually
from tests.media import samples
from trio_rtc._engine.media.rtcp_sender import RtcpSender

from .janus_server import open_janus
from .sample_media import (
    assert_decodes,
    assert_heard,
    assert_plays,
    assert_shown,
    codecs_for,
    encoding,
    sending,
)

KINDS = ("audio", "video")


@pytest.fixture
async def attach(tmp_path):
    async with open_janus(tmp_path) as attach:
        yield attach


@contextlib.asynccontextmanager
async def echoing(attach, codec="VP8"):
    handle = await attach("echotest")
    async with trio_rtc.open_peer_connection(codecs=codecs_for(codec)) as pc:
        audio, video = map(pc.add_transceiver, KINDS)
        channel = pc.create_data_channel("chat")
        await handle.offer(pc, videocodec=codec.lower())
        await pc.wait_connected()
        async with sending(audio.sender, video.sender):
            yield handle, pc, channel, (audio.remote_track, video.remote_track)


@contextlib.asynccontextmanager
async def in_a_simulcast_room(attach, codec):
    """Our three layers, and a function that picks one for the subscriber and returns its track."""

    async def choose(substream):
        stream = {"mid": track.transceiver.mid, "substream": substream}
        await subscriber.ask({"request": "configure", "streams": [stream]})
        return track

    publisher, subscriber = await attach("videoroom"), await attach("videoroom")
    await publisher.ask({"request": "create", "room": 1, "videocodec": codec.lower()})
    await publisher.ask({"request": "join", "room": 1, "ptype": "publisher", "id": 1})
    async with trio_rtc.open_peer_connection() as up, trio_rtc.open_peer_connection() as down:
        sender = up.add_transceiver("video", direction="sendonly", rids=["q", "h", "f"]).sender
        await publisher.offer(up, jsep={"rid_order": "lmh"}, request="publish")
        await publisher.event("webrtcup")
        async with encoding(sender):
            await publisher.event("media")
            join = {"request": "join", "room": 1, "ptype": "subscriber", "streams": [{"feed": 1}]}
            await subscriber.answer(down, join, request="start")
            track = await down.accept_track()
            yield up, down, choose


@contextlib.asynccontextmanager
async def in_a_room(attach):
    """A publisher's media, as a subscriber gets it."""
    publisher, subscriber = await attach("videoroom"), await attach("videoroom")
    await publisher.ask({"request": "create", "room": 1})
    await publisher.ask({"request": "join", "room": 1, "ptype": "publisher", "id": 1})
    async with trio_rtc.open_peer_connection() as up, trio_rtc.open_peer_connection() as down:
        senders = [up.add_transceiver(kind, direction="sendonly").sender for kind in KINDS]
        await publisher.offer(up, request="publish")
        await publisher.event("webrtcup")
        async with sending(*senders):
            await publisher.event("media")
            join = {"request": "join", "room": 1, "ptype": "subscriber", "streams": [{"feed": 1}]}
            await subscriber.answer(down, join, request="start")
            yield subscriber, up, down, [await down.accept_track() for _ in KINDS]


def ufrag(description):
    return description.sdp.split("a=ice-ufrag:")[1].split()[0]


@pytest.mark.shows("We offer", "DTLS server", "Audio to them", "Audio from them")
@pytest.mark.shows("Video to them", "Video from them")
@pytest.mark.parametrize("codec", samples.VIDEO)
async def test_media_comes_back_from_the_echo_test(attach, caplog, codec):
    async with echoing(attach, codec) as (_, pc, _, tracks):
        await assert_plays(*tracks)
        assert "a=setup:active" in pc.remote_description.sdp
    assert [record for record in caplog.records if record.name.startswith("trio_rtc")] == []


async def test_it_connects_as_a_lite_agent(tmp_path):
    async with open_janus(tmp_path, ice_lite=True) as attach, echoing(attach) as (_, pc, _, tracks):
        assert "a=ice-lite" in pc.remote_description.sdp
        await assert_plays(*tracks)


@pytest.mark.shows("They offer", "DTLS client")
async def test_a_subscriber_plays_what_is_published_in_a_room(attach):
    async with in_a_room(attach) as (_, _, pc, tracks):
        await assert_plays(*tracks)
        assert "a=setup:active" in pc.local_description.sdp


@pytest.mark.shows("Simulcast to them")
@pytest.mark.parametrize("codec", ["VP8", "H264"])
async def test_a_subscriber_decodes_each_layer_of_our_simulcast(attach, caplog, codec):
    async with in_a_simulcast_room(attach, codec) as (up, _, choose):
        for substream in (2, 0, 1, 2):
            await assert_decodes(await choose(substream), 80 << substream)
        assert all(layer.pli_count for layer in up.get_stats().outbound_rtp)
    assert [record for record in caplog.records if record.name.startswith("trio_rtc")] == []


async def test_it_takes_our_repairs_of_a_simulcast_layer(attach):
    async with in_a_simulcast_room(attach, "VP8") as (up, down, choose):
        await assert_decodes(await choose(1), 160)
        before, ssrc = down.get_stats().inbound_rtp[0], up.get_stats().outbound_rtp[1].ssrc
        with packet_loss(0.1, match=f"meta l4proto udp @th,128,32 {ssrc}") as dropped:
            await eventually(lambda: dropped() >= 5, seconds=30)
        await eventually(
            lambda: down.get_stats().inbound_rtp[0].packets_lost <= before.packets_lost
        )
        await assert_decodes(await choose(1), 160)


@pytest.mark.shows("Audio to them", "Audio from them")
async def test_the_audio_bridge_decodes_and_mixes_our_sound(attach):
    async def join(pc, **first):
        handle = await attach("audiobridge")
        if first:
            await handle.ask({"request": "create", "room": 1, **first})
        await handle.ask({"request": "join", "room": 1})
        audio = pc.add_transceiver("audio")
        await handle.offer(pc, request="configure")
        await handle.event("webrtcup")
        return audio

    async with (
        trio_rtc.open_peer_connection() as speaker,
        trio_rtc.open_peer_connection() as listener,
        sending((await join(speaker, sampling_rate=48000)).sender),
    ):
        await assert_heard((await join(listener)).remote_track)


@pytest.mark.shows("Data channels")
async def test_messages_come_back_from_the_echo_test(attach):
    async with echoing(attach) as (_, _, channel, _):
        with trio.fail_after(30):
            await channel.send("h\N{LATIN SMALL LETTER E WITH ACUTE}llo")
            assert (await channel.receive()).endswith("h\N{LATIN SMALL LETTER E WITH ACUTE}llo")
            await channel.send(bytes(range(256)) * 40)
            assert (await channel.receive()).endswith(bytes(range(256)) * 40)


@pytest.mark.shows("They offer", "Data channels", "Closing channels")
async def test_the_text_room_answers_on_one_channel_and_another_closes(attach):
    handle = await attach("textroom")
    request = json.dumps({"textroom": "list", "transaction": "rooms"})
    async with trio_rtc.open_peer_connection() as pc:
        await handle.answer(pc, {"request": "setup"}, request="ack")
        with trio.fail_after(30):
            channel = pc.create_data_channel("JanusDataChannel")
            await channel.send(request)
            assert json.loads(await channel.receive())["transaction"] == "rooms"
            second = pc.create_data_channel("second")  # It never resets its side of stream 0.
            await second.send(request)  # Until a message comes, it takes a channel for unopened.
            assert json.loads(await channel.receive())["transaction"] == "rooms"
            second.close()
            await eventually(lambda: second.state == "closed")
        assert pc.connection_state == "connected"


@pytest.mark.shows("Packet loss")
@pytest.mark.interpreted
async def test_no_picture_is_missing_under_loss(attach, monkeypatch):
    def send_late(*args, send=RtcpSender.send):
        time.sleep(0.002)
        send(*args)

    # It keeps packets only once it has timed a round trip of 1 ms or more, and loopback's is less.
    monkeypatch.setattr(RtcpSender, "send", send_late)
    async with echoing(attach) as (_, pc, _, (_, video)):
        video.set_latency(1)  # It is slow to ask, and by default a keyframe would end our wait.
        await assert_shown(video, 100)
        # It does not soon repeat a retransmission, so only first transmissions are lost.
        payload_type = re.search(r"a=rtpmap:(\d+) VP8", pc.remote_description.sdp)[1]
        with packet_loss(0.05, match=f"meta l4proto udp @th,73,7 {payload_type}") as dropped:
            await assert_shown(video, 100)
            assert dropped() > 0


async def test_our_keyframe_request_reaches_the_publisher(attach):
    async with in_a_room(attach) as (_, up, _, tracks):
        await assert_plays(*tracks)
        before = up.get_stats().outbound_rtp[1].pli_count
        tracks[1].request_keyframe()
        await eventually(lambda: up.get_stats().outbound_rtp[1].pli_count > before, seconds=10)


@pytest.mark.shows("ICE restart")
async def test_media_goes_on_after_our_restart(attach):
    async with echoing(attach) as (handle, pc, _, (_, video)):
        await assert_shown(video)
        before = ufrag(pc.remote_description)
        pc.restart_ice()
        await handle.offer(pc)
        assert ufrag(pc.remote_description) != before
        await assert_shown(video, 75)
        assert pc.connection_state == "connected"


@pytest.mark.shows("ICE restart")
async def test_media_goes_on_after_its_restart(attach):
    async with in_a_room(attach) as (handle, _, pc, (_, video)):
        await assert_shown(video)
        before = ufrag(pc.local_description)
        await handle.answer(pc, {"request": "configure", "restart": True}, request="start")
        assert ufrag(pc.local_description) != before
        await assert_shown(video, 75)
        assert pc.connection_state == "connected"


@pytest.mark.shows("Clean close")
async def test_it_hangs_up_on_our_close_notify(attach):
    async with echoing(attach) as (handle, _, _, tracks):
        await assert_plays(*tracks)
    assert (await handle.event("hangup"))["reason"] == "DTLS alert"


@pytest.mark.shows("Clean close")
async def test_its_hangup_closes_dtls(attach):
    async with echoing(attach) as (handle, pc, _, tracks):
        await assert_plays(*tracks)
        await handle.hang_up()
        await eventually(lambda: pc.dtls_state == "closed")
