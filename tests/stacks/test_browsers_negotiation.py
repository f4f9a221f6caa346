"""What browsers make of our streams, and we of their older form of simulcast."""

import re

import httpx
import pytest
import trio

import trio_rtc
from tests.interop.media_tools import only, wait_for_stats
from tests.interop.web import EXAMPLES, open_server
from tests.lab.signalling import connect, negotiate
from tests.media import samples
from trio_rtc import SessionDescription, media

from .sample_media import encoding

WATCH = """(pc, ask) => {
  pc.streams = [];
  pc.ontrack = ({streams}) => pc.streams.push(streams);
  if (ask) for (const kind of ["audio", "video"]) pc.addTransceiver(kind, {direction: "recvonly"});
}"""
STREAMS = "pc => pc.streams.map(all => all.map(one => one.getTracks().map(t => t.kind).sort()))"
IN_ONE_STREAM = [[["audio", "video"]]] * 2
VIEWED = {"whep": ["broadcast.py"], "watch": ["play_file.py", "film.webm"]}

# As pages did before rids: the camera's SSRC and its RTX are followed by two more such pairs.
MUNGED_OFFER = """async pc => {
  const video = {width: 960, height: 540, frameRate: 10};
  const stream = await navigator.mediaDevices.getUserMedia({video});
  const {sender} = pc.addTransceiver(stream.getTracks()[0], {direction: "sendonly"});
  let {sdp} = await pc.createOffer();
  const [, first, repair] = sdp.match(/a=ssrc-group:FID (\\d+) (\\d+)/);
  const lines = sdp.match(/a=ssrc.*\\r\\n/g).join("");
  for (const n of [1, 2]) sdp += lines.replaceAll(first, 10 + n).replaceAll(repair, 20 + n);
  sender.track.contentHint = "motion";
  await pc.setLocalDescription({type: "offer", sdp: `${sdp}a=ssrc-group:SIM ${first} 11 12\\r\\n`});
  const parameters = sender.getParameters();
  parameters.encodings.forEach((each, n) => (each.scaleResolutionDownBy = 4 >> n));
  await sender.setParameters({...parameters, degradationPreference: "maintain-resolution"});
  await until(() => pc.iceGatheringState == "complete");
  return pc.localDescription.toJSON();
}"""


@pytest.mark.parametrize("kind", ["chromium", "firefox"])
async def test_our_tracks_come_in_one_stream(open_peer, kind, we_offer):
    peer = await open_peer(kind)
    await peer.call(WATCH, not we_offer)
    async with trio_rtc.open_peer_connection() as pc:
        pc.add_track("audio")
        pc.add_track("video")
        await connect(pc, peer, we_offer=we_offer)
    assert await peer.call(STREAMS) == IN_ONE_STREAM


@pytest.mark.parametrize("kind", ["chromium", "firefox"])
@pytest.mark.parametrize("path", VIEWED)
async def test_a_viewer_of_an_example_gets_one_stream(open_peer, tmp_path, kind, path):
    example, *arguments = VIEWED[path]
    samples.write_file(str(tmp_path / "film.webm"), video="VP8", audio="libopus", seconds=1)
    peer = await open_peer(kind)
    await peer.call(WATCH, True)
    async with (
        open_server(tmp_path, EXAMPLES / example, *arguments) as server,
        httpx.AsyncClient(trust_env=False, headers={"Content-Type": "application/sdp"}) as client,
    ):
        response = await client.post(server.url + path, content=(await peer.offer()).sdp)
        await peer.accept(SessionDescription("answer", response.raise_for_status().text))
        assert await peer.call(STREAMS) == IN_ONE_STREAM


async def test_chromiums_ssrc_group_gives_three_layers(open_peer):
    peer = await open_peer("chromium")
    async with trio_rtc.open_peer_connection(codecs=only("VP8")) as pc:
        offer = SessionDescription.from_dict(await peer.call(MUNGED_OFFER))
        assert not re.search("a=rid|a=simulcast", offer.sdp)
        pc.set_remote_description(offer)
        pc.set_local_description()
        await peer.accept(await pc.wait_gathering_complete())
        track = await pc.accept_track()
        assert track.rids == ("0", "1", "2")
        for rid, width in zip(track.rids, (240, 480, 960), strict=True):
            with trio.fail_after(60):
                async with media.open_video_decoder(track.clone(), rid=rid) as camera:
                    assert [(await camera.receive()).width for _ in range(5)] == [width] * 5


@pytest.mark.parametrize("kind", ["chromium", "firefox"])
async def test_a_browser_declines_our_simulcast_and_shows_the_full_size(open_peer, kind):
    peer = await open_peer(kind)
    async with trio_rtc.open_peer_connection() as pc:
        sender = pc.add_transceiver("video", direction="sendonly", rids=["q", "h", "f"]).sender
        await connect(pc, peer, we_offer=True)
        async with encoding(sender):
            decoded = 0
            for we_offer in (True, False, True):
                shown = await wait_for_stats(
                    peer,
                    "inbound-rtp",
                    "video",
                    lambda s, n=decoded: s.get("framesDecoded", 0) > n + 10,
                )
                assert (sender.rids, shown["frameWidth"]) == (("q",), 320)
                await negotiate(pc, peer, we_offer=we_offer)
                decoded = shown["framesDecoded"]
