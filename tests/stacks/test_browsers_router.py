"""Chromium decodes what the router makes of a stream."""

from contextlib import asynccontextmanager

import pytest
import trio

import trio_rtc
from tests.interop.media_tools import only, stream_stats, wait_for_stats
from tests.interop.test_media_simulcast import PUBLISH, WIDTHS
from tests.lab.signalling import connect
from tests.media.samples import RATE
from tests.sfu.test_real_video import encode, play
from trio_rtc import sfu

PUBLISH_LAYERED = """async pc => {
  const video = {width: 320, height: 240, frameRate: 20};
  const [track] = (await navigator.mediaDevices.getUserMedia({video})).getTracks();
  pc.addTransceiver(track, {direction: "sendonly", sendEncodings: [{scalabilityMode: "L1T3"}]});
}"""
SHOW = """pc => pc.addEventListener("track", ({track}) => {
  const player = document.createElement("video");
  Object.assign(player, {srcObject: new MediaStream([track]), autoplay: true, muted: true});
  document.body.append(player);
})"""


@asynccontextmanager
async def open_viewer(peer, router, publication):
    await peer.call(SHOW)
    async with trio_rtc.open_peer_connection() as pc:
        sender = pc.add_track("video")
        subscription = router.subscribe(publication, sender)
        await connect(pc, peer, we_offer=True)
        yield subscription, sender, pc


@asynccontextmanager
async def open_publication(peer, script, codec):
    await peer.call(script)
    async with sfu.open_router() as router, trio_rtc.open_peer_connection(codecs=only(codec)) as pc:
        await connect(pc, peer, we_offer=False)
        yield router, router.publish(await pc.accept_track()), pc


def sees(viewer, accept):
    return wait_for_stats(viewer, "inbound-rtp", "video", accept)


async def decodes(viewer, count):
    first = await sees(viewer, lambda stats: stats.get("framesDecoded"))
    return await sees(viewer, lambda s: s["framesDecoded"] >= first["framesDecoded"] + count)


async def test_layers_are_switched(open_peer):
    publisher, viewer = await open_peer("chromium"), await open_peer("chromium")
    async with (
        open_publication(publisher, PUBLISH, "VP8") as (router, video, _),
        open_viewer(viewer, router, video) as (subscription, *_),
    ):
        for rid in "fqh":
            subscription.set_max_size(width=WIDTHS[rid])
            await sees(viewer, lambda stats, rid=rid: stats.get("frameWidth") == WIDTHS[rid])
            last = await decodes(viewer, 5)
        assert subscription.rid == "h" and last["packetsLost"] == 0


@pytest.mark.parametrize("codec", ["VP8", "VP9", "AV1"])
async def test_temporal_layers_are_dropped_and_regained(open_peer, codec):
    async def counts():
        sent = await stream_stats(publisher, "outbound-rtp", "video")
        return sent["framesEncoded"], await stream_stats(viewer, "inbound-rtp", "video")

    async def share_decoded():
        sent, before = await counts()
        await decodes(viewer, 12)
        more, after = await counts()
        return (after["framesDecoded"] - before["framesDecoded"]) / (more - sent)

    publisher, viewer = await open_peer("chromium"), await open_peer("chromium")
    async with (
        open_publication(publisher, PUBLISH_LAYERED, codec) as (router, video, up),
        open_viewer(viewer, router, video) as (_, sender, _),
    ):
        await decodes(viewer, 25)
        size = up.get_stats().inbound_rtp[0].payload_bytes
        await trio.sleep(1)
        bitrate = 8 * (up.get_stats().inbound_rtp[0].payload_bytes - size)
        _, first = await counts()
        with trio.fail_after(30):
            sender.set_bitrate_range(maximum=int(bitrate * 0.7))
            while await share_decoded() > 0.65:
                sender.set_bitrate_range(maximum=(bitrate := int(bitrate * 0.7)))
            sender.set_bitrate_range()
            while await share_decoded() < 0.85:
                pass
        _, last = await counts()
        assert last["packetsLost"] == 0 and last["pliCount"] == first["pliCount"]
        assert last["keyFramesDecoded"] == first["keyFramesDecoded"]


@pytest.mark.parametrize("codec", ["VP8", "H264"])
async def test_a_late_viewer_starts_from_the_cached_keyframe(open_peer, codec):
    frames, viewer = encode(codec, 6 * RATE), await open_peer("chromium")
    async with sfu.open_router() as router, trio.open_nursery() as nursery:
        source, video = router.add_source("video")
        nursery.start_soon(play, source, frames)
        await trio.sleep(4)
        async with open_viewer(viewer, router, video):
            last = await sees(viewer, lambda stats: stats.get("framesDecoded", 0) >= len(frames))
        assert (last["keyFramesDecoded"], last["pliCount"], last["packetsLost"]) == (1, 0, 0)
