"""What `open_video_encoder` takes, and which pictures it drops."""

import re
from fractions import Fraction

import av
import numpy
import pytest
import trio

from trio_rtc import media
from trio_rtc._engine.media.sender import Sender
from trio_rtc.media import _video_encoder

from ..lab.peers import DELAY
from . import samples
from .conftest import collect

pytestmark = pytest.mark.slow  # real video codecs


def timed(index, **options):
    picture = samples.picture(index, **options)
    picture.pts, picture.time_base = index, Fraction(1, 25)
    return picture


def indexes(frames):
    return list(map(samples.index_of, samples.decode_video("VP8", frames)))


async def test_arrays_are_sent_in_their_colours(open_link):
    red = numpy.full((48, 64, 4), (200, 30, 60, 0), numpy.uint8)
    grey = numpy.full((64, 48), 30, numpy.uint8)
    cases = [(red, red), (red[..., :3], red), (red[::-1, :, 2::-1], red[..., 2::-1])]
    cases += [(grey.T, grey.T[..., None]), (grey[..., None], grey[..., None])]
    async with (
        open_link() as link,
        media.open_video_encoder(link.video) as encoder,
        media.open_video_decoder(link.video_track) as decoder,
    ):
        for array, expected in cases:
            await encoder.send(array)
            shown = (await decoder.receive()).to_ndarray(format="rgb24").astype(int)
            assert numpy.abs(shown - expected[..., :3]).max() <= 5


async def test_the_time_spent_encoding_does_not_spoil_lip_sync(open_link, monkeypatch):
    async def run_slowly(function, *args, **_):
        await trio.sleep(0.3)
        return function(*args)

    async with open_link() as link, media.open_video_encoder(link.video) as encoder:
        monkeypatch.setattr(trio.to_thread, "run_sync", run_slowly)
        for index in range(5):
            given_at = trio.current_time()
            await encoder.send(samples.picture(index))
            frame = await link.video_track.frames.receive()
    assert frame.received_at > given_at + 0.3
    assert frame.captured_at == pytest.approx(given_at + DELAY * 2, abs=0.005)


async def test_an_array_may_be_reused_once_it_is_sent(open_link):
    async with open_link(connected=False) as link, media.open_video_encoder(link.video) as encoder:
        array = numpy.full((48, 64, 3), 200, numpy.uint8)
        await encoder.send(array)
        array[:] = 0
        await link.connect()
        [shown] = samples.decode_video("VP8", [await link.video_track.frames.receive()])
    assert shown.to_ndarray(format="rgb24").mean() == pytest.approx(200, abs=3)


async def test_a_bad_picture_is_refused_and_the_encoder_goes_on(open_link):
    async with open_link() as link, media.open_video_encoder(link.video) as encoder:
        with pytest.raises(TypeError, match="not bytes"):
            await encoder.send(b"picture")
        with pytest.raises(TypeError, match="uint8, not float64"):
            await encoder.send(numpy.zeros((48, 64, 3)))
        for shape in [(), (48,), (48, 64, 2), (3, 48, 64), (1, 48, 64, 3), (0, 64, 3)]:
            with pytest.raises(ValueError, match=re.escape(f"not {shape}")):
                await encoder.send(numpy.zeros(shape, numpy.uint8))
        await encoder.send(samples.picture(3))
        assert indexes([await link.video_track.frames.receive()]) == [3]


async def test_a_named_encoder_chooses_among_the_codecs_and_gets_its_options(open_link):
    async with (
        open_link("opus", "VP8", "H264") as link,
        media.open_video_encoder(
            link.video, encoder="libx264", options={"profile": "main"}
        ) as encoder,
    ):
        await encoder.send(samples.picture(3))
        frame = await link.video_track.frames.receive()
    assert frame.codec.mime_type == "video/H264"
    decoder = av.CodecContext.create("h264", "r")
    assert samples.index_of(*decoder.decode(av.Packet(frame.data))) == 3
    assert decoder.profile == "Main"


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"encoder": "h265_dream"}, ValueError, "no encoder named 'h265_dream'"),
        ({"encoder": "libopus"}, ValueError, "makes opus, not VP8"),
        ({"encoder": "libx264"}, ValueError, "makes h264, but the peer accepts video/VP8"),
        ({"encoder": 264}, TypeError, "must be a string"),
        ({"options": {"cpu-used": 4}}, TypeError, "strings to strings"),
        ({"options": {"cpu-usde": "4"}}, ValueError, "'libvpx' has no option 'cpu-usde'"),
        ({"options": {"cpu-used": "many"}}, ValueError, "'libvpx' could not be opened"),
    ],
)
async def test_an_encoder_that_cannot_be_used_says_why(open_link, arguments, error, message):
    async def send():
        async with media.open_video_encoder(link.video, **arguments) as encoder:
            await encoder.send(samples.picture(0))

    async with open_link("opus", "VP8") as link:
        with pytest.raises(error, match=message):
            await send()


@pytest.mark.interpreted
async def test_the_sender_knows_the_maximum_while_the_encoder_is_open(open_link, monkeypatch):
    limits = []
    monkeypatch.setattr(Sender, "set_source_limit", lambda _, bitrate: limits.append(bitrate))
    async with open_link() as link:
        async with media.open_video_encoder(link.video, max_bitrate=400_000):
            assert limits == [400_000]
        assert limits == [400_000, None]


@pytest.mark.interpreted
async def test_a_backlog_drops_live_pictures_but_the_last_is_sent_later(open_link, monkeypatch):
    async with open_link() as link, trio.open_nursery() as nursery:
        frames, start = collect(nursery, link.video_track.frames), trio.current_time()
        backlog = property(lambda _: 0.3 if 0.1 < trio.current_time() - start < 1 else 0)
        monkeypatch.setattr(Sender, "backlog_time", backlog)
        async with media.open_video_encoder(link.video) as encoder:
            for index in range(10):
                await trio.sleep_until(start + index / 25)
                await encoder.send(timed(index))
                assert trio.current_time() == pytest.approx(start + index / 25)
            await trio.sleep(2)
        await link.hang_up()
    assert indexes(frames) == [0, 1, 2, 9]


@pytest.mark.parametrize("make", [timed, samples.picture])
async def test_a_program_that_outruns_real_time_loses_no_picture(open_link, make):
    async with open_link() as link, trio.open_nursery() as nursery:
        frames = collect(nursery, link.video_track.frames)
        async with media.open_video_encoder(link.video) as encoder:
            for index in range(100):
                await encoder.send(make(index))
        await link.hang_up()
    assert len(indexes(frames)) == 100


async def test_a_slow_encoder_drops_pictures_and_keeps_up(open_link, monkeypatch):
    run_in_line = trio.to_thread.run_sync

    async def run_slowly(function, *args, **options):
        if function.__name__ == "encode":
            await trio.sleep(0.08)
        return await run_in_line(function, *args, **options)

    monkeypatch.setattr(trio.to_thread, "run_sync", run_slowly)
    monkeypatch.setattr(_video_encoder, "perf_counter", trio.current_time)
    async with open_link() as link, trio.open_nursery() as nursery:
        frames = collect(nursery, link.video_track.frames)
        async with media.open_video_encoder(link.video) as encoder:
            start = trio.current_time()
            for index in range(60):
                await trio.sleep_until(start + index / 25)
                await encoder.send(timed(index))
                assert trio.current_time() - (start + index / 25) < 0.25
        await link.hang_up()
    assert 28 <= len(indexes(frames)) <= 33
    assert sum(frame.keyframe for frame in frames) == 2  # the second is of a faster setting
