import itertools
import os
import socket
import struct
from fractions import Fraction

import av
import numpy
import pytest
import trio

from trio_rtc import ClosedError, media
from trio_rtc.media._ffmpeg import source
from trio_rtc.media._ffmpeg.source import MediaInput
from trio_rtc.testing import connect, open_virtual_network

from ..lab.peers import open_pair
from . import samples
from .conftest import collect, each

pytestmark = pytest.mark.slow  # real video codecs


def packets_of(path, kind):
    with av.open(str(path)) as container:
        return [bytes(packet) for packet in container.demux(**{kind: 0}) if packet.size]


async def play(link, path, **options):
    """The audio and video frames that the peer gets, and how long playing took."""
    async with trio.open_nursery() as nursery:
        audio = collect(nursery, link.audio_track.frames)
        video = collect(nursery, link.video_track.frames)
        start = trio.current_time()
        await media.play_file(path, audio=link.audio, video=link.video, **options)
        took = trio.current_time() - start
        await link.hang_up()
    return audio, video, took


def steps(frames):
    return {b.timestamp - a.timestamp for a, b in itertools.pairwise(frames)}


async def test_files_follow_each_other_at_their_own_pace(open_link, tmp_path):
    path = tmp_path / "video.ivf"
    path.write_bytes(samples.video_file("VP9"))
    async with open_link() as link, trio.open_nursery() as nursery:
        frames = collect(nursery, link.video_track.frames)
        for _ in range(2):
            async with media.open_ivf_reader(path) as reader:
                await media.play_frames(reader, link.video)
        await link.hang_up()
    assert [f.data for f in frames] == [f.data for f in samples.video_frames("VP9")] * 2
    assert steps(frames) == {3600}
    assert frames[-1].received_at - frames[0].received_at == pytest.approx(49 / 25)


async def test_frames_in_a_codec_that_was_not_negotiated_are_refused(open_link):
    async with open_link("opus", "VP8") as link:
        with pytest.raises(ValueError, match="video/AV1: the peer accepts video/VP8"):
            await media.play_frames(each(samples.video_frames("AV1")), link.video)


@pytest.mark.parametrize(
    ("name", "suffix"),
    [("VP8", "webm"), ("VP9", "webm"), ("AV1", "mp4"), ("H264", "ts"), ("H265", "mp4")],
)
async def test_negotiated_codecs_are_sent_as_they_are(open_link, tmp_path, name, suffix):
    path = tmp_path / f"film.{suffix}"
    samples.write_file(str(path), video=name, audio="libopus")
    async with open_link() as link:
        audio, video, took = await play(link, path)
    assert [frame.data for frame in audio] == packets_of(path, "audio")
    assert (steps(audio), steps(video)) == ({960}, {3600})
    assert took == pytest.approx(1, abs=0.05)
    assert audio[0].received_at == pytest.approx(video[0].received_at, abs=0.01)
    received, original = samples.decode_video(name, video), samples.decode_file(path, "video")
    for ours, theirs in zip(received, original, strict=True):
        assert (ours.to_ndarray() == theirs.to_ndarray()).all()


async def test_h264_in_mp4_is_sent_under_its_own_profile_beside_transcoded_aac(open_link, tmp_path):
    path = tmp_path / "film.mp4"
    samples.write_file(str(path), video="H264", audio="aac", rate=44100, profile="main")
    async with open_link() as link:
        audio, video, _ = await play(link, path)
    assert video[0].codec.parameters["profile-level-id"].startswith("4d")
    assert list(map(samples.index_of, samples.decode_video("H264", video[10:]))) == [*range(10, 25)]
    sound = samples.decode_audio(audio)
    start, end = samples.loud_span(sound)
    assert samples.pitch(sound) == pytest.approx(440, abs=2)
    assert end - start == pytest.approx(1, abs=0.03)
    assert audio[0].received_at + start == pytest.approx(video[0].received_at, abs=0.06)


@pytest.mark.parametrize(
    ("codecs", "encoding", "options"),
    [
        (("opus", "VP8"), {}, {}),
        ((), {"bf": "2"}, {}),
        ((), {"pix_fmt": "yuv444p"}, {}),
        ((), {}, {"transcode": True}),
    ],
)
async def test_other_video_is_transcoded(open_link, tmp_path, codecs, encoding, options):
    path = tmp_path / "film.mp4"
    samples.write_file(str(path), video="H264", **encoding)
    async with open_link(*codecs) as link:
        audio, video, _ = await play(link, path, **options)
    assert (audio, steps(video)) == ([], {3600})
    assert list(map(samples.index_of, samples.decode_video("VP8", video))) == list(range(25))


async def test_a_portrait_clip_with_wide_pixels_arrives_as_it_is_shown(open_link, tmp_path):
    path = tmp_path / "phone.mp4"
    grey = numpy.zeros((120, 160), numpy.uint8)
    grey[:60, :80] = 255
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 25, {"bf": "0"}, width=160, height=120)
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(grey, "gray")) + stream.encode(None))
    data = bytearray(path.read_bytes())
    clockwise = 0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30
    struct.pack_into(">9i", data, data.rindex(b"tkhd") + 44, *clockwise)
    path.write_bytes(data)
    async with open_link() as link:
        _, video, _ = await play(link, path)
    seen = samples.decode_video("VP8", video)[0].to_ndarray(format="gray")
    assert seen.shape == (160, 90)
    assert (seen[40::80, 22::45] > 128).tolist() == [[False, True], [False, False]]


async def test_g711_is_cut_into_packets_of_20_ms(open_link, tmp_path):
    path = tmp_path / "prompt.wav"
    samples.write_file(str(path), audio="pcm_alaw", rate=8000)
    async with open_link() as link:
        audio, _, _ = await play(link, path)
    assert b"".join(frame.data for frame in audio) == b"".join(packets_of(path, "audio"))
    assert (steps(audio), audio[0].codec.mime_type) == ({160}, "audio/PCMA")


@pytest.mark.parametrize(
    "encoding", [{"layout": "5.1"}, {"layout": "stereo", "audio_bitrate": 510_000}]
)
async def test_opus_that_rtp_cannot_carry_is_transcoded(open_link, tmp_path, encoding):
    path = tmp_path / "music.ogg"
    samples.write_file(str(path), audio="libopus", **encoding)
    async with open_link() as link:
        audio, _, _ = await play(link, path)
    assert max(len(frame.data) for frame in audio) < 500
    assert len(audio) == pytest.approx(50, abs=3)
    assert samples.pitch(samples.decode_audio(audio)) == pytest.approx(440, abs=2)


async def test_a_raw_stream_is_paced_unless_it_is_live(open_link, tmp_path):
    path = tmp_path / "camera"
    path.write_bytes(samples.video_file("H264"))
    for live, seconds, step in ((False, 1, 3600), (True, 0.04, 90)):
        async with open_link() as link:
            _, video, took = await play(link, path, format="h264", live=live)
        assert (len(video), steps(video)) == (25, {step})
        assert took == pytest.approx(seconds, abs=0.001)


@pytest.mark.parametrize(("suffix", "seconds"), [("mp4", 60), ("ts", 0)])
async def test_a_long_step_is_a_pause_unless_the_format_splices(
    open_link, tmp_path, suffix, seconds
):
    path = tmp_path / f"slides.{suffix}"
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 25, {"bf": "0"}, width=160, height=120)
        for pts in (0, 1, 1500, 1501):
            picture = samples.picture(0)
            picture.pts = pts
            container.mux(stream.encode(picture))
        container.mux(stream.encode(None))
    async with open_link() as link:
        _, video, took = await play(link, path)
    assert (len(video), took) == (4, pytest.approx(seconds, abs=0.2))


async def test_h264_parameter_sets_that_are_out_of_band_go_with_each_keyframe(open_link, tmp_path):
    path = tmp_path / "camera.nut"
    samples.write_file(str(path), video="H264")
    assert b"\0\0\1\x67" not in packets_of(path, "video")[10]
    async with open_link() as link:
        _, video, _ = await play(link, path)
    assert list(map(samples.index_of, samples.decode_video("H264", video[10:]))) == [*range(10, 25)]


async def test_bad_sources_get_clear_errors(open_link, tmp_path):
    (tmp_path / "text.mp4").write_text("not a film")
    (tmp_path / "sound.ogg").write_bytes(samples.ogg_file())
    async with open_link() as link:
        for name, error, message in [
            ("absent.mp4", FileNotFoundError, "absent.mp4"),
            ("text.mp4", media.MediaFileError, "text.mp4.*Invalid data"),
            ("sound.ogg", media.MediaFileError, "no video to play"),
        ]:
            with pytest.raises(error, match=message):
                await media.play_file(tmp_path / name, video=link.video)
        with pytest.raises(ValueError, match="needs an audio sender"):
            await media.play_file(tmp_path / "sound.ogg")


def test_errors_do_not_show_a_urls_password(namespace):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{refusing.getsockname()[1]}/film"
        with pytest.raises(ConnectionRefusedError) as caught:
            MediaInput(f"http://user:secret@{address}?token=secret").open(None, {}, {"video": ()})
    assert caught.value.filename == f"http://{address}"


def test_a_server_that_says_nothing_is_given_up(namespace, monkeypatch):
    monkeypatch.setattr(source, "TIMEOUT", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        opened = MediaInput(f"tcp://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(media.MediaFileError, match=r"nothing came for 0\.1 s"):
            opened.open(None, {}, {"video": ()})


async def test_a_damaged_file_plays_what_is_good_first(open_link, tmp_path):
    path = tmp_path / "film.y4m"
    frame = b"FRAME\n" + bytes(64 * 48 * 3 // 2)
    path.write_bytes(b"YUV4MPEG2 W64 H48 F25:1 Ip A1:1 C420\n" + frame * 10 + b"JUNK!" * 2000)
    async with open_link() as link:
        with pytest.raises(media.MediaFileError, match="can't read on"):
            await media.play_file(path, video=link.video)
        await link.hang_up()
        assert len([frame async for frame in link.video_track.frames]) == 10


async def test_closing_the_connection_ends_playing(open_link, tmp_path):
    path = tmp_path / "film.mp4"
    samples.write_file(str(path), video="H264", audio="aac")

    async def close_soon():
        await trio.sleep(0.3)
        link.pair.a.close()

    async with open_link() as link, trio.open_nursery() as nursery:
        nursery.start_soon(close_soon)
        with pytest.raises(ClosedError):
            await media.play_file(path, audio=link.audio, video=link.video)


async def test_a_source_that_never_answers_can_be_cancelled(tmp_path):
    path = tmp_path / "camera"
    os.mkfifo(path)
    async with open_virtual_network() as net, open_pair(net) as pair:
        video = pair.a.add_track("video")
        await connect(pair.a, pair.b)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: media.play_file(path, video=video))
            silent_camera = await trio.open_file(path, "wb")  # returns once FFmpeg has opened it
            nursery.cancel_scope.cancel()
        await silent_camera.aclose()
        assert pair.a.get_stats().outbound_rtp[0].packets == 0


def arrive_at(monkeypatch, arrival):
    """Have a file's packets come as a live source's would. ``arrival`` maps their times."""
    run_sync, start = trio.to_thread.run_sync, trio.current_time()

    async def run(function, *args, **options):
        result = await run_sync(function, *args, **options)
        if getattr(function, "__func__", None) is MediaInput.read and result:
            await trio.sleep_until(start + arrival(float(result[1].pts * result[1].time_base)))
        return result

    monkeypatch.setattr(trio.to_thread, "run_sync", run)


@pytest.mark.parametrize(
    ("arrival", "lag"),
    [
        (lambda time: max(time, 1.5), 0),  # as FFmpeg's probing holds a camera back
        (lambda time: max(time, 4), 0),
        (lambda time: max(time, 3) if time > 2 else time, 0),  # a stall
        (lambda time: time * 0.95, 0),  # a fast clock
        (lambda time: (time // 2 + 1) * 2, 2),  # bursts, of which nothing may be lost
        (lambda time: time / 2, 0.001),  # faster than the clock, so nothing may be lost either
        (lambda time: 0, 0),  # a file that is not live at all
    ],
)
async def test_the_sound_of_a_live_source_catches_up(
    open_link, tmp_path, monkeypatch, arrival, lag
):
    path, event = tmp_path / "camera.aac", 11
    sound = numpy.concatenate(
        [samples.tone(440, event, 16000).to_ndarray(), samples.tone(2000, 1, 16000).to_ndarray()], 1
    )
    with av.open(path, "w") as container:
        stream = container.add_stream("aac", 16000, layout="mono")
        frame = av.AudioFrame.from_ndarray(sound, "s16", "mono")
        frame.sample_rate, frame.pts = 16000, 0
        container.mux(stream.encode(frame) + stream.encode(None))
    async with open_link() as link:
        arrive_at(monkeypatch, arrival)
        start = trio.current_time()
        audio, _, _ = await play(link, path, live=True)
    blocks = samples.decode_audio(audio).reshape(-1, 960)
    beep = next(f for f, block in zip(audio, blocks, strict=True) if samples.pitch(block) == 2000)
    is_live = arrival(event) and not lag
    wanted = arrival(event) if is_live else event + lag
    assert beep.received_at - start == pytest.approx(wanted + 0.15, abs=0.15)
    if not is_live:
        assert (blocks.std(axis=1) > 2000).sum() == pytest.approx(50 * (event + 1), abs=2)
