"""Chromium's video comes back to it over a lossy path."""

import pytest

import trio_rtc
from tests.lab.signalling import connect
from tests.lab.waiting import eventually

from .media_tools import add_capture, echo, only, stream_stats


@pytest.mark.parametrize("unit", ["packets", "frames"])
async def test_chromium_decodes_nine_frames_in_ten_at_five_percent_loss(
    open_peer, packet_loss, unit
):
    def wait_for(stats_type, field, count):
        return eventually(
            lambda: stream_stats(peer, stats_type, "video"), lambda s: s.get(field, 0) >= count
        )

    peer = await open_peer("chromium")
    await add_capture(peer)
    async with trio_rtc.open_peer_connection(codecs=only("VP8")) as pc, echo(pc, unit):
        await connect(pc, peer, we_offer=False)
        await wait_for("inbound-rtp", "framesDecoded", 1)
        with packet_loss(0.05):
            await wait_for("outbound-rtp", "framesSent", 150)
            await peer.call("pc => pc.getSenders()[1].replaceTrack(null)")
            sent = await stream_stats(peer, "outbound-rtp", "video")
            received = await wait_for("inbound-rtp", "framesDecoded", 0.9 * sent["framesSent"])
        assert sent["retransmittedPacketsSent"] > 0
        assert received["retransmittedPacketsReceived"] > 0
