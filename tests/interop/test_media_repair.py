"""Chromium's video comes back to it over a lossy path, and ours goes to it with parity."""

import re
from contextlib import AsyncExitStack

import av
import numpy as np
import pytest
import trio

import trio_rtc
import trio_rtc.media
from tests.lab.signalling import connect
from trio_rtc._engine.media.send_stream import SendStream
from trio_rtc._proto.rtp import protection

from .media_tools import UNITS, add_capture, echo, only, side_by_side, stream_stats, wait_for_stats


async def wait_for(peer, stats_type, field, count):
    return await wait_for_stats(peer, stats_type, "video", lambda s: s.get(field, 0) >= count)


async def test_chromium_decodes_nine_frames_in_ten_at_five_percent_loss(open_peer, packet_loss):
    async def check(unit):
        peer = peers[unit]
        await wait_for(peer, "outbound-rtp", "framesSent", 150)
        await peer.call("pc => pc.getSenders()[1].replaceTrack(null)")
        sent = await stream_stats(peer, "outbound-rtp", "video")
        received = await wait_for(peer, "inbound-rtp", "framesDecoded", 0.9 * sent["framesSent"])
        assert sent["retransmittedPacketsSent"] > 0
        assert received["retransmittedPacketsReceived"] > 0

    async def start(unit):
        await add_capture(peers[unit])
        await connect(connections[unit], peers[unit], we_offer=False)
        await wait_for(peers[unit], "inbound-rtp", "framesDecoded", 1)

    peers, connections = {}, {}
    async with AsyncExitStack() as stack:
        for unit in UNITS:
            peers[unit] = await open_peer("chromium")
            opening = trio_rtc.open_peer_connection(codecs=only("VP8"))
            connections[unit] = await stack.enter_async_context(opening)
            await stack.enter_async_context(echo(connections[unit], unit))
        await side_by_side(start, zip(UNITS))
        with packet_loss(0.05):
            await side_by_side(check, zip(UNITS))


@pytest.mark.interpreted
async def test_chromium_recovers_lost_packets_from_parity_alone(
    open_peer, packet_loss, monkeypatch
):
    async def film(sender):
        noise = np.random.default_rng(1)
        async with trio_rtc.media.open_video_encoder(sender) as encoder:
            for _ in range(30 * 60):
                picture = noise.integers(100, 140, (144, 128), np.uint8)
                await encoder.send(av.VideoFrame.from_ndarray(picture, "yuv420p"))
                await trio.sleep(1 / 30)

    async def decoded_through_losses():
        """The peer's figures at the start and end of a stretch of losses."""
        before = await stream_stats(peer, "inbound-rtp", "video")
        await wait_for(peer, "inbound-rtp", "packetsLost", before["packetsLost"] + 5)
        return before, await wait_for(
            peer, "inbound-rtp", "framesDecoded", before["framesDecoded"] + 60
        )

    # This path counts as long, and nothing is ever sent twice.
    monkeypatch.setattr(protection, "_PARITY_DELAY", (0, 0))
    monkeypatch.setattr(SendStream, "_repair", lambda *arguments: None)
    monkeypatch.setattr(SendStream, "can_fill", False)
    peer = await open_peer("chromium")
    await peer.call("pc => { pc.addTransceiver('video', {direction: 'recvonly'}) }")
    async with (
        trio_rtc.open_peer_connection(codecs=only("VP8")) as pc,
        trio.open_nursery() as nursery,
    ):
        sender = pc.add_track("video")
        await connect(pc, peer, we_offer=False)
        number = re.search(r"(\d+) VP8", pc.local_description.sdp)[1]
        nursery.start_soon(film, sender)
        with packet_loss(0.9, match=f"meta l4proto udp @th,73,7 {number} numgen inc mod 12 == 11"):
            await wait_for(peer, "inbound-rtp", "fecPacketsReceived", 20)
            decoded = (await stream_stats(peer, "inbound-rtp", "video")).get("framesDecoded", 0)
            await wait_for(peer, "inbound-rtp", "framesDecoded", decoded + 15)
            before, after = await decoded_through_losses()
        nursery.cancel_scope.cancel()
    assert after["keyFramesDecoded"] == before["keyFramesDecoded"]
    assert after["pliCount"] == before["pliCount"]
    assert after.get("retransmittedPacketsReceived", 0) == 0
