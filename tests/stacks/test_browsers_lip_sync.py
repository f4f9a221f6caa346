"""Chromium holds its sound back to match pictures that were delayed on their way through us."""

import pytest
import trio

import trio_rtc
from tests.interop.media_tools import add_capture, only, stream_stats
from tests.lab.signalling import connect

DELAY = 0.5


async def forward(track, sender):
    await sender.wait_ready()
    async for packet in track.packets:
        if track.kind == "video":
            await trio.sleep_until(packet.received_at + DELAY)
        sender.send_rtp(packet)


async def sound_delay(peer):
    """How long sound waits in the browser, over the next two seconds."""
    before = await stream_stats(peer, "inbound-rtp", "audio")
    await trio.sleep(2)
    after = await stream_stats(peer, "inbound-rtp", "audio")
    waited, samples = (
        after.get(name, 0) - before.get(name, 0)
        for name in ("jitterBufferDelay", "jitterBufferEmittedCount")
    )
    return waited / max(samples, 1)


async def test_late_pictures_are_played_with_their_sound(open_peer):
    peer = await open_peer("chromium")
    await add_capture(peer)
    async with trio_rtc.open_peer_connection(codecs=only("VP8")) as pc:
        senders = {kind: pc.add_track(kind) for kind in ("audio", "video")}
        await connect(pc, peer, we_offer=True)
        async with trio.open_nursery() as nursery:
            for _ in senders:
                track = await pc.accept_track()
                nursery.start_soon(forward, track, senders[track.kind])
            with trio.fail_after(90):
                while await sound_delay(peer) != pytest.approx(DELAY, abs=0.15):
                    pass
            nursery.cancel_scope.cancel()
