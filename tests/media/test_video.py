import itertools
import re
import subprocess
import sys
from fractions import Fraction

import attrs
import av
import numpy
import pytest
import trio

from trio_rtc import ClosedError, SessionDescription, media
from trio_rtc.media._ffmpeg.decoding import VideoDecoding

from ..lab.peers import start_blocked
from . import samples
from .conftest import collect, each

pytestmark = pytest.mark.slow  # real video codecs

each_codec = pytest.mark.parametrize("name", samples.VIDEO)


async def film(encoder, indexes, **options):
    for index in indexes:
        await encoder.send(samples.picture(index, **options))
        await trio.sleep(0.04)


def keyframe_requests(link):
    return sum(stream.pli_count for stream in link.pair.a.get_stats().outbound_rtp)


@each_codec
async def test_pictures_arrive_with_a_keyframe_only_when_asked(open_link, name):
    async with open_link("opus", name) as link, trio.open_nursery() as nursery:
        frames = collect(nursery, link.video_track.frames)
        async with media.open_video_encoder(link.video, max_bitrate=300_000) as encoder:
            await film(encoder, range(10))
            link.video_track.request_keyframe()
            await film(encoder, range(10, 20))
        await link.hang_up()
    assert [index for index, frame in enumerate(frames) if frame.keyframe] == [0, 11]
    assert {b.timestamp - a.timestamp for a, b in itertools.pairwise(frames)} == {3600}
    assert list(map(samples.index_of, samples.decode_video(name, frames))) == list(range(20))


@each_codec
async def test_a_track_is_decoded_with_its_times(open_link, name):
    async with (
        open_link("opus", name) as link,
        media.open_video_decoder(link.video_track) as decoder,
        trio.open_nursery() as nursery,
    ):
        pictures = collect(nursery, decoder)
        await media.play_frames(each(samples.video_frames(name)), link.video)
        await link.hang_up()
    assert [(samples.index_of(p), p.time) for p in pictures] == [(n, n / 25) for n in range(25)]


async def test_a_slow_reader_gets_the_newest_picture(open_link):
    async with (
        open_link() as link,
        media.open_video_decoder(link.video_track) as decoder,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(media.play_frames, each(samples.video_frames("VP8")), link.video)
        seen = []
        for _ in range(3):
            seen.append(samples.index_of(await decoder.receive()))
            await trio.sleep(0.31)
    assert seen == [0, 7, 15]


async def test_a_decoder_that_falls_behind_starts_again_at_a_keyframe(open_link, monkeypatch):
    run_in_line = trio.to_thread.run_sync

    async def run_slowly(function, *args, **options):
        if function.__name__ == "decode_newest":
            await trio.sleep(3)
        return await run_in_line(function, *args, **options)

    monkeypatch.setattr(trio.to_thread, "run_sync", run_slowly)
    async with open_link() as link, media.open_video_decoder(link.video_track) as decoder:
        async with media.open_video_encoder(link.video, max_bitrate=50_000) as encoder:
            await film(encoder, range(70), noise=0)
        assert keyframe_requests(link) > 0
        await link.hang_up()
        assert [samples.index_of(picture) async for picture in decoder] == [0, 69 % 40]


async def test_an_undecodable_frame_asks_for_a_keyframe_and_shows_nothing_until_then(open_link):
    frames = list(samples.video_frames("VP8")[:13])
    frames[3] = attrs.evolve(frames[3], data=b"\xff" * 20)
    async with (
        open_link() as link,
        media.open_video_decoder(link.video_track) as decoder,
        trio.open_nursery() as nursery,
    ):
        pictures = collect(nursery, decoder)
        await media.play_frames(each(frames), link.video)
        assert keyframe_requests(link) == 1
        await link.hang_up()
    assert list(map(samples.index_of, pictures)) == [0, 1, 2, 10, 11, 12]


def test_a_picture_too_large_to_hold_is_not_decoded():
    keyframe = samples.video_frames("VP8")[0]
    huge = attrs.evolve(keyframe, data=keyframe.data[:6] + b"\xff\x3f" * 2 + keyframe.data[10:])
    decoding = VideoDecoding()
    assert decoding.decode_newest([huge]) is None
    assert decoding.needs_keyframe
    assert samples.index_of(decoding.decode_newest([keyframe])) == 0


async def test_a_still_picture_reaches_a_late_peer_and_answers_requests(open_link):
    async with (
        open_link(connected=False) as link,
        media.open_video_encoder(link.video) as encoder,
    ):
        await encoder.send(samples.picture(7))
        await link.connect()
        for _ in range(2):
            frame = await link.video_track.frames.receive()
            assert samples.index_of(*samples.decode_video("VP8", [frame])) == 7
            link.video_track.request_keyframe()


async def test_frames_of_any_size_and_format_keep_their_own_times(open_link):
    async with open_link() as link, trio.open_nursery() as nursery:
        frames = collect(nursery, link.video_track.frames)
        async with media.open_video_encoder(link.video) as encoder:
            for pts, shape in ((100, (75, 101, 3)), (101, (75, 101, 3)), (103, (48, 64, 3))):
                frame = av.VideoFrame.from_ndarray(numpy.zeros(shape, numpy.uint8), "bgr24")
                frame.pts, frame.time_base = pts, Fraction(1, 10)
                await encoder.send(frame)
                assert frame.pts == pts
        await link.hang_up()
    assert [frame.timestamp - frames[0].timestamp for frame in frames] == [0, 9000, 27000]
    sizes = [(p.width, p.height) for p in samples.decode_video("VP8", frames)]
    assert sizes == [(100, 74), (100, 74), (64, 48)]


async def test_video_slows_down_to_fit_a_narrow_link(open_link):
    async with open_link("opus", "H264") as link, trio.open_nursery() as nursery:
        link.net.set_link(link.pair.host_a, delay=0.01, bits_per_second=300_000)
        frames = collect(nursery, link.video_track.frames)
        async with media.open_video_encoder(link.video) as encoder:
            await film(encoder, range(500))
        await link.hang_up()
    last_five_seconds = [f for f in frames if f.received_at > frames[-1].received_at - 5]
    assert len(last_five_seconds) >= 115
    assert 100_000 < 8 * sum(len(frame.data) for frame in last_five_seconds) / 5 < 300_000


async def test_closing_ends_both_directions(open_link):
    async with (
        open_link() as link,
        media.open_video_encoder(link.video) as encoder,
        media.open_video_decoder(link.video_track) as decoder,
        trio.open_nursery() as nursery,
    ):
        reading = await start_blocked(nursery, decoder.receive)
        link.pair.b.close()
        link.pair.a.close()
        with pytest.raises(ClosedError):
            await reading.result()
        with pytest.raises(ClosedError):
            await encoder.send(samples.picture(0))
        await encoder.aclose()
        await decoder.aclose()
        with pytest.raises(ClosedError, match="decoder"):
            await decoder.receive()


@pytest.mark.parametrize("name", samples.VIDEO)
async def test_a_picture_of_any_size_is_encoded(open_link, name):
    # A filter passes on whatever size the peer chose.
    async with (
        open_link(name, "opus") as link,
        media.open_video_encoder(link.video) as encoder,
        media.open_video_decoder(link.video_track) as decoder,
    ):
        for size in [(2, 2), (20000, 16), (16, 20000)]:
            await encoder.send(samples.picture(7, size, noise=0))
            assert samples.index_of(await decoder.receive()) == 7


def test_the_av1_encoder_prints_nothing(monkeypatch):
    monkeypatch.delenv("SVT_LOG", raising=False)
    script = """
import av, trio_rtc
from trio_rtc.media._ffmpeg.video_encoding import FileEncoding
encoding = FileEncoding(trio_rtc.Codec("video/AV1", 90000), (64, 64), 100_000)
print(len(encoding.encode(av.VideoFrame(64, 64), 0.0, True)))
encoding.close()
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert (result.stdout.strip(), result.stderr) == (b"1", b"")


@pytest.mark.parametrize("name", ["VP8", "H264"])
async def test_it_keeps_to_the_peers_bandwidth_line_from_the_first_picture(open_link, name):
    async with open_link("opus", name, connected=False) as link:
        ours, theirs = link.pair.a, link.pair.b
        ours.set_local_description()
        theirs.set_remote_description(await ours.wait_gathering_complete())
        theirs.set_local_description()
        answer = (await theirs.wait_gathering_complete()).sdp
        answer = re.sub(r"(m=video.*\nc=.*\n)", r"\1b=AS:100\r\n", answer)
        ours.set_remote_description(SessionDescription("answer", answer))
        await link.video.wait_ready()
        random = numpy.random.default_rng(1)
        async with media.open_video_encoder(link.video) as encoder:
            for _ in range(100):
                noise = random.integers(96, 160, (30, 40, 3), numpy.uint8)
                await encoder.send(noise.repeat(4, 0).repeat(4, 1))
                await trio.sleep(0.04)
        sent = sum(stream.payload_bytes for stream in ours.get_stats().outbound_rtp)
        assert 60_000 < 8 * sent / 4 < 115_000
        assert link.video.estimated_bitrate == 100_000
