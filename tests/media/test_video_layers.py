"""The simulcast layers that `open_video_encoder` makes."""

import re
from contextlib import asynccontextmanager

import pytest
import trio

from trio_rtc import DEFAULT_CODECS, SessionDescription, media
from trio_rtc.media._ffmpeg.layers import Ladder

from ..lab.peers import open_pair
from . import samples
from .conftest import collect

RIDS = ("q", "h", "f")
SIZE = (256, 256)


@asynccontextmanager
async def open_layers(net, codec="VP8", pattern="^", replacement="", **options):
    """The pair, the encoder, the track and its frames. The pattern edits the offer."""
    codecs = [each for each in DEFAULT_CODECS if each.mime_type == f"video/{codec}"]
    async with open_pair(net, codecs=codecs) as pair, trio.open_nursery() as nursery:
        sender = pair.a.add_transceiver("video", rids=RIDS).sender
        pair.a.set_local_description()
        sdp = re.sub(pattern, replacement, (await pair.a.wait_gathering_complete()).sdp)
        pair.b.set_remote_description(SessionDescription("offer", sdp))
        pair.b.set_local_description()
        pair.a.set_remote_description(await pair.b.wait_gathering_complete())
        await sender.wait_ready()
        track = await pair.b.accept_track()
        async with media.open_video_encoder(sender, **options) as encoder:
            yield pair, encoder, track, collect(nursery, track.frames)
        nursery.cancel_scope.cancel()


def decode(frames, rid, codec="VP8"):
    return samples.decode_video(codec, [frame for frame in frames if frame.rid == rid])


@pytest.mark.slow
@pytest.mark.parametrize("codec", samples.VIDEO)
async def test_each_layer_has_every_picture_at_its_own_size(net, no_threads, codec):
    async with open_layers(net, codec) as (_, encoder, _, frames):
        for index in range(5):
            await encoder.send(samples.picture(index, SIZE, noise=2))
            await trio.sleep(0.1)
    for rid, side in zip(RIDS, (64, 128, 256), strict=True):
        shown = [(p.width, p.height, samples.index_of(p)) for p in decode(frames, rid, codec)]
        assert shown == [(side, side, index) for index in range(5)]


@pytest.mark.parametrize(
    ("pattern", "replacement", "widths"),
    [("a=simulcast.*\n", "", {None: 256}), ("send q;h;f", "send q;f", {"q": 64, "f": 256})],
)
async def test_only_what_the_peer_takes_is_made(net, no_threads, pattern, replacement, widths):
    async with open_layers(net, "VP8", pattern, replacement) as (pair, encoder, _, frames):
        await encoder.send(samples.picture(0, SIZE, noise=2))
        await trio.sleep(1)
        assert not any(each.packets_dropped for each in pair.a.get_stats().outbound_rtp)
    assert {frame.rid: decode(frames, frame.rid)[0].width for frame in frames} == widths


async def test_a_request_gets_a_keyframe_of_that_layer_even_from_a_still(net, no_threads):
    async with open_layers(net) as (_, encoder, track, frames):
        await encoder.send(samples.picture(0, SIZE, noise=2))
        await trio.sleep(1)
        frames.clear()
        track.request_keyframe(rid="h")
        await trio.sleep(2)
    assert sorted((f.rid, f.keyframe) for f in frames) == [("f", False), ("h", True), ("q", False)]


@pytest.mark.slow
async def test_the_largest_layer_is_off_while_the_link_is_narrow(net, no_threads):
    def times(rid):
        return [frame.received_at - start for frame in frames if frame.rid == rid]

    async with open_layers(net) as (pair, encoder, _, frames):
        start = trio.current_time()
        for index in range(220):
            await trio.sleep_until(start + index / 10)
            if bitrate := {0: 1_000_000, 20: 140_000, 120: 1_000_000}.get(index):
                net.set_link(pair.host_a, delay=0.01, bits_per_second=bitrate)
            await encoder.send(samples.scene(index, SIZE))
    assert not any(5 < time < 12 for time in times("f")) and times("f")[-1] > 21.5
    assert sum(6 < time < 12 for time in times("q")) > 55
    assert next(f for f in frames if f.rid == "f" and f.received_at > start + 12).keyframe
    assert decode(frames, "f")[-1].width == 256


def test_smaller_layers_get_their_bitrates_first():
    def split(bitrate, on):
        return [round(order.bitrate, -4) // 1000 for order in ladder.split(bitrate, on).values()]

    ladder = Ladder(RIDS, RIDS, 1280 * 720, 2_500_000)
    assert split(2_500_000, RIDS) == [180, 500, 1820]
    assert split(1_300_000, RIDS) == [180, 500, 620]
    assert split(620_000, RIDS) == [90, 250, 280]
    assert split(600_000, RIDS[:2]) == [180, 420]
    assert split(1_300_000, RIDS[:2]) == [180, 1000]


@pytest.mark.parametrize("pixels", [320 * 240, 1280 * 720, 3840 * 2160])
@pytest.mark.parametrize("max_bitrate", [300_000, 2_500_000])
def test_every_layer_can_start_within_the_maximum(pixels, max_bitrate):
    assert Ladder(RIDS, RIDS, pixels, max_bitrate).needs()["f"][1] < max_bitrate
