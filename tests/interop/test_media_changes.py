"""Media goes on through changes during a call with a browser."""

import pytest

import trio_rtc
from tests.lab.signalling import connect

from .media_tools import add_capture, echo, poll, stream_stats

SWITCH_CODEC = """(pc, mimeType) => {
  const sender = pc.getSenders()[1], parameters = sender.getParameters();
  parameters.encodings[0].codec = parameters.codecs.find(codec => codec.mimeType == mimeType);
  return sender.setParameters(parameters);
}"""


async def decodes_more(peer, mid):
    async def count():
        streams = await peer.stats("inbound-rtp")
        return sum(stream.get("framesDecoded", 0) for stream in streams if stream["mid"] == mid)

    before = await count()
    return await poll(count, lambda frames: frames >= before + 5)


async def test_chromium_changes_codec_and_its_echo_follows(open_peer):
    async def received_codec():
        video = await stream_stats(peer, "inbound-rtp", "video")
        return [c["mimeType"] for c in await peer.stats("codec") if c["id"] == video.get("codecId")]

    peer = await open_peer("chromium")
    await add_capture(peer)
    async with trio_rtc.open_peer_connection() as pc, echo(pc, "packets"):
        await connect(pc, peer, we_offer=False)
        for name in ("video/VP8", "video/H264", "video/VP9"):
            await peer.call(SWITCH_CODEC, name)
            await poll(received_codec, [name].__eq__)
            assert await decodes_more(peer, "1")


@pytest.mark.parametrize("kind", ["chromium", "firefox"])
async def test_video_is_stopped_and_added_again(open_peer, kind):
    peer = await open_peer(kind)
    await add_capture(peer)
    async with trio_rtc.open_peer_connection() as pc, echo(pc, "packets") as (_, video):
        await connect(pc, peer, we_offer=False)
        await decodes_more(peer, "1")
        track = video.transceiver.remote_track
        await peer.call(
            "pc => { pc.camera = pc.getSenders()[1].track; pc.getTransceivers()[1].stop(); }"
        )
        await connect(pc, peer, we_offer=False)
        assert track.ended
        await peer.call("pc => { pc.addTrack(pc.camera); }")
        again = pc.add_track("video")
        await connect(pc, peer, we_offer=False)
        assert await decodes_more(peer, again.transceiver.mid)


async def test_the_same_senders_serve_the_browser_that_takes_over(open_peer):
    async with trio_rtc.open_peer_connection() as pc:
        for kind in ("chromium", "firefox"):
            peer = await open_peer(kind)
            await add_capture(peer)
            async with echo(pc, "frames") as (_, video):
                await connect(pc, peer, we_offer=True)
                assert await decodes_more(peer, video.transceiver.mid)
            pc.restart_ice(new_peer=True)
        assert len(pc.transceivers) == 2
