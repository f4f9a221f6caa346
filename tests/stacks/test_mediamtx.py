"""MediaMTX, a WHIP and WHEP server on a current Pion, between our publisher and our player."""

import contextlib
import json
import os

import pytest
import trio

import trio_rtc
from tests.lab.firewall import packet_loss
from tests.lab.program import Program
from tests.lab.requirements import require_program
from tests.lab.waiting import eventually
from tests.media import samples
from trio_rtc import whip

from .sample_media import assert_decodes, assert_plays, assert_shown, codecs_for, encoding, sending

HTTP_PORT, MEDIA_PORT = 8889, 8189
SETTINGS = {
    **dict.fromkeys(("rtsp", "rtmp", "hls", "srt"), False),
    "webrtcAddress": f"127.0.0.1:{HTTP_PORT}",
    "webrtcICEServers2": [],
    "paths": {"all_others": {}},
}
URL = f"http://127.0.0.1:{HTTP_PORT}/camera"


@contextlib.asynccontextmanager
async def open_server(folder, protocol="udp"):
    ports = {
        f"webrtcLocal{name.upper()}Address": f":{MEDIA_PORT}" if name == protocol else ""
        for name in ("udp", "tcp")
    }
    (settings := folder / "mediamtx.yml").write_text(json.dumps(SETTINGS | ports))
    command = [require_program(os.environ.get("TRIO_RTC_MEDIAMTX", "mediamtx")), settings]
    with contextlib.closing(Program(command, folder / "log", cwd=folder)) as server:
        await eventually(lambda: "[WebRTC] listener opened" in server.output())
        yield server


@contextlib.asynccontextmanager
async def publishing(server, codec, **options):
    async with trio_rtc.open_peer_connection(codecs=codecs_for(codec), **options) as pc:
        audio, video = (pc.add_transceiver(k, direction="sendonly") for k in ("audio", "video"))
        async with whip.open_session(pc, f"{URL}/whip"), sending(audio.sender, video.sender):
            await eventually(lambda: "is publishing" in server.output())
            yield


@contextlib.asynccontextmanager
async def playing(**options):
    async with trio_rtc.open_peer_connection(**options) as pc:
        audio, video = (pc.add_transceiver(k, direction="recvonly") for k in ("audio", "video"))
        async with whip.open_session(pc, f"{URL}/whep"):
            yield audio.remote_track, video.remote_track


@pytest.mark.shows("We offer", "WHIP", "Audio to them", "Audio from them")
@pytest.mark.shows("Video to them", "Video from them", "Clean close")
@pytest.mark.parametrize("codec", samples.VIDEO)
async def test_what_we_publish_by_whip_plays_by_whep(tmp_path, caplog, codec):
    async with open_server(tmp_path) as server:
        async with publishing(server, codec), playing() as tracks:
            await assert_plays(*tracks)
        await eventually(lambda: server.output().count("closed: terminated") == 2)
    assert [record for record in caplog.records if record.name.startswith("trio_rtc")] == []


@pytest.mark.shows("Simulcast to them")
async def test_it_makes_a_track_of_each_layer_of_our_simulcast(tmp_path):
    async with (
        open_server(tmp_path) as server,
        trio_rtc.open_peer_connection(codecs=codecs_for("VP8")) as pc,
    ):
        sender = pc.add_transceiver("video", direction="sendonly", rids=["q", "h", "f"]).sender
        async with whip.open_session(pc, f"{URL}/whip"), encoding(sender):
            await eventually(lambda: "is publishing" in server.output())
            assert "3 tracks (VP8, VP8, VP8)" in server.output()
            async with playing() as (_, video):
                # It plays its first track, which is the layer that it happened to read first.
                await assert_decodes(video, 80, 160, 320)


@pytest.mark.shows("Packet loss")
async def test_no_picture_is_missing_under_loss(tmp_path):
    async with (
        open_server(tmp_path) as server,
        publishing(server, "VP8"),
        playing() as (_, video),
    ):
        await assert_shown(video)
        with packet_loss(0.03) as dropped:
            await assert_shown(video, 100)
            assert dropped() > 0


async def test_a_server_with_only_tcp_needs_protocols_and_the_log_says_so(tmp_path, caplog):
    both = trio_rtc.IceOptions(protocols=("udp", "tcp"))
    async with open_server(tmp_path, "tcp") as server, publishing(server, "VP8", ice_options=both):

        async def play_with_defaults():
            async with playing():
                pytest.fail("it connected with no protocol in common")

        async with trio.open_nursery() as nursery:
            nursery.start_soon(play_with_defaults)
            await eventually(lambda: "protocols=('udp', 'tcp')" in caplog.text)
            nursery.cancel_scope.cancel()
        async with playing(ice_options=both) as tracks:
            await assert_plays(*tracks)
