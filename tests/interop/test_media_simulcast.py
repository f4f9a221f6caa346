"""One of a browser's three layers at a time goes to a viewer, and aiortc declines ours."""

import pytest
import trio

import trio_rtc
from tests.lab.signalling import connect
from tests.stacks.sample_media import encoding
from trio_rtc._proto.payload import starts_keyframe

from .media_tools import only, wait_for_stats

PUBLISH = """async pc => {
  const video = {width: 960, height: 540, frameRate: 10};
  const [track] = (await navigator.mediaDevices.getUserMedia({video})).getTracks();
  track.contentHint = "motion";
  const sendEncodings = [["q", 4], ["h", 2], ["f", 1]].map(
    ([rid, scaleResolutionDownBy]) => ({rid, scaleResolutionDownBy}));
  const {sender} = pc.addTransceiver(track, {direction: "sendonly", sendEncodings});
  await sender.setParameters(
    {...sender.getParameters(), degradationPreference: "maintain-resolution"});
}"""
WIDTHS = {"q": 240, "h": 480, "f": 960}


@pytest.mark.parametrize(
    ("kind", "unit"), [("chromium", "packets"), ("chromium", "frames"), ("firefox", "packets")]
)
async def test_the_viewer_keeps_decoding_as_layers_are_switched(open_peer, kind, unit):
    wanted = None

    async def forward():
        current = None
        async for item in getattr(track, unit):
            whole = unit == "frames"
            if item.rid == wanted and (
                item.keyframe if whole else starts_keyframe(item.codec, item.payload)
            ):
                current = wanted
            if item.rid == current:
                (sender.send_frame if whole else sender.send_rtp)(item)

    def viewer_sees(accept):
        return wait_for_stats(viewer, "inbound-rtp", "video", accept)

    publisher, viewer = await open_peer(kind), await open_peer("chromium")
    await publisher.call(PUBLISH)
    async with (
        trio_rtc.open_peer_connection(codecs=only("VP8")) as up,
        trio_rtc.open_peer_connection() as down,
        trio.open_nursery() as nursery,
    ):
        sender = down.add_track("video")
        await connect(down, viewer, we_offer=True)
        await connect(up, publisher, we_offer=False)
        track = await up.accept_track()
        assert track.rids == tuple(WIDTHS)
        nursery.start_soon(forward)
        for wanted in "qhfq":
            track.request_keyframe(rid=wanted)
            first = await viewer_sees(lambda s, rid=wanted: s.get("frameWidth") == WIDTHS[rid])
            last = await viewer_sees(
                lambda s, f=first: s["framesDecoded"] >= f["framesDecoded"] + 5
            )
        assert last["packetsLost"] == 0
        assert {stream.rid for stream in up.get_stats().inbound_rtp} == set(WIDTHS)
        nursery.cancel_scope.cancel()


async def test_aiortc_declines_our_simulcast_and_shows_the_full_size(open_peer):
    peer = await open_peer("aiortc")
    async with trio_rtc.open_peer_connection() as pc:
        # With two sections, aiortc can find the stream only by the SSRC that we announce.
        senders = [pc.add_transceiver("video", rids=list(WIDTHS)).sender for _ in range(2)]
        await connect(pc, peer, we_offer=True)
        async with encoding(senders[1]):
            with trio.fail_after(20):
                picture = await peer.call(lambda _: peer.tracks[1].recv())
        assert (senders[1].rids, picture.width) == (("q",), 320)
