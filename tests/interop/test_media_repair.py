"""Chromium's video comes back to it over a lossy path."""

from contextlib import AsyncExitStack

import trio_rtc
from tests.lab.signalling import connect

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
