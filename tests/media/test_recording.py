import errno
import io
import itertools
import os
import random
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import attrs
import av
import pytest
import trio
from av.bitstream import BitStreamFilterContext

from trio_rtc import ClosedError, media
from trio_rtc.media._containers import mp4, writer
from trio_rtc.media._ffmpeg.recording import Recording
from trio_rtc.media._recording import _Clock

from . import samples
from .conftest import each, send_in_decoding_order

pytestmark = pytest.mark.slow  # real video codecs


def record(nursery, link, path):
    nursery.start_soon(
        partial(media.record_file, path, audio=link.audio_track, video=link.video_track)
    )


def codecs_in(path):
    with av.open(str(path)) as container:
        return [stream.codec_context.codec.canonical_name for stream in container.streams]


@pytest.mark.parametrize(
    ("name", "suffix", "stored"),
    [
        ("VP8", "webm", "vp8"),
        ("VP9", "webm", "vp9"),
        ("AV1", "webm", "av1"),
        ("H264", "webm", "vp8"),
        ("H264", "mp4", "h264"),
        ("VP9", "mp4", "vp9"),
        ("AV1", "mp4", "av1"),
        ("VP8", "mp4", "h264"),
        ("H265", "mp4", "hevc"),
        ("H265", "webm", "vp8"),
    ],
)
async def test_video_that_starts_later_stays_in_step(open_link, tmp_path, name, suffix, stored):
    path = tmp_path / f"call.{suffix}"
    async with open_link() as link, trio.open_nursery() as nursery:
        record(nursery, link, path)
        nursery.start_soon(media.play_frames, each(samples.opus_frames()[:100]), link.audio)
        await trio.sleep(0.6)
        await media.play_frames(each(samples.video_frames(name)), link.video)
        await link.hang_up()
    assert codecs_in(path) == ["opus", stored]
    pictures, sound = samples.decode_file(path, "video"), samples.decode_file(path, "audio")
    assert list(map(samples.index_of, pictures)) == list(range(25))
    times = [picture.time - sound[0].time for picture in pictures]
    assert times == pytest.approx([0.6 + n / 25 for n in range(25)], abs=0.01)
    assert len(samples.mono(sound)) / 48000 == pytest.approx(2, abs=0.01)
    assert samples.pitch(samples.mono(sound)) == pytest.approx(440, abs=1)


@pytest.mark.parametrize("name", ["opus", "PCMU", "G722"])
async def test_sound_that_starts_later_stays_in_step(open_link, tmp_path, name):
    path = tmp_path / "call.mp4"
    async with open_link(name, "VP9") as link, trio.open_nursery() as nursery:
        record(nursery, link, path)
        nursery.start_soon(media.play_frames, each(samples.video_frames("VP9")), link.video)
        for _ in range(2):
            await trio.sleep(0.5)
            async with media.open_audio_encoder(link.audio) as encoder:
                await encoder.send(samples.tone(440, 0.5))
        await link.hang_up()
    sound = samples.mono(samples.decode_file(path, "audio"))
    assert samples.loud_span(sound) == pytest.approx((0.52, 2.03), abs=0.06)
    assert samples.pitch(sound[:48000]) == pytest.approx(440, abs=2)


async def test_sender_reports_correct_a_delay_in_one_track():
    @attrs.define
    class Track:
        clock_rate: int

        def wall_clock_time(self, timestamp, *, rid):
            return 1e9 + timestamp / self.clock_rate

    sound, video = _Clock(Track(48000)), _Clock(Track(90000))
    sound.place(samples.opus_frames()[0], 0.0, None)
    late = [video.place(f, 0.15 + f.timestamp / 90000, sound) for f in samples.video_frames("VP8")]
    assert late == sorted(late)
    assert (late[0], late[-1]) == pytest.approx((0.15, 24 / 25), abs=1e-4)

    video, frames = _Clock(Track(90000)), samples.coded_frames("H264", 0, 75, b_frames=8)
    late = [video.place(frame, 0.4, sound) for frame in frames]
    shown = [time for _, time in sorted(zip([f.timestamp for f in frames], late, strict=True))]
    assert shown == sorted(shown)
    assert (shown[0], shown[-1]) == pytest.approx((0.4, 74 / 25), abs=1e-4)


async def test_a_change_of_codec_is_transcoded(open_link, tmp_path):
    path = tmp_path / "call.webm"
    async with open_link() as link, trio.open_nursery() as nursery:
        nursery.start_soon(partial(media.record_file, path, video=link.video_track))
        for name in ("VP9", "H264", "VP9"):
            await media.play_frames(each(samples.video_frames(name)[:5]), link.video)
        await link.hang_up()
    assert list(map(samples.index_of, samples.decode_file(path, "video"))) == [*range(5)] * 3


@pytest.mark.parametrize("suffix", ["webm", "mp4"])
@pytest.mark.parametrize("seconds", [3, 12])
async def test_sound_is_kept_when_video_is_late_or_absent(open_link, tmp_path, suffix, seconds):
    path = tmp_path / f"call.{suffix}"
    async with open_link() as link, trio.open_nursery() as nursery:
        record(nursery, link, path)
        for _ in range(seconds // 3):
            await media.play_frames(each(samples.opus_frames()[:150]), link.audio)
        if seconds == 12:
            await media.play_frames(each(samples.video_frames("VP8")[:2]), link.video)
        await link.hang_up()
    assert len(samples.decode_file(path, "audio")) == seconds * 50
    times = [round(picture.time, 1) for picture in samples.decode_file(path, "video")]
    assert times == ([0] if seconds == 3 else [0, 12, 12])
    assert samples.decode_file(path, "video")[-1].width == (640 if seconds == 3 else 160)


@pytest.mark.parametrize("suffix", ["webm", "mp4"])
@pytest.mark.parametrize("how", ["cancel", "close"])
async def test_an_interrupted_recording_is_whole(open_link, tmp_path, suffix, how):
    path = tmp_path / f"call.{suffix}"

    async def run():
        try:
            await media.record_file(path, video=link.video_track)
        except ClosedError:
            assert how == "close"

    async with open_link() as link, trio.open_nursery() as nursery:
        nursery.start_soon(run)
        await media.play_frames(each(samples.video_frames("VP9")[:12]), link.video)
        nursery.cancel_scope.cancel() if how == "cancel" else link.pair.b.close()
    assert len(samples.decode_file(path, "video")) == 12


@pytest.mark.parametrize("suffix", ["webm", "mp4"])
@pytest.mark.parametrize("name", samples.VIDEO)
async def test_a_peers_junk_does_not_end_a_recording(open_link, tmp_path, name, suffix):
    rng = random.Random(0)

    def damaged(frame):
        data = bytearray(frame.data[: rng.choice([12, 40, None])])
        for _ in range(rng.randrange(3)):
            data[rng.choice([-1, 0, rng.randrange(min(len(data), 24))])] = rng.randrange(256)
        return attrs.evolve(frame, data=bytes(data))

    path, good = tmp_path / f"call.{suffix}", samples.video_frames(name)
    async with open_link() as link, trio.open_nursery() as nursery:
        record(nursery, link, path)
        sound = map(damaged, samples.opus_frames()[:100])
        nursery.start_soon(media.play_frames, each(sound), link.audio)
        for frames in (good[:1], map(damaged, good), map(damaged, good), good[20:]):
            await media.play_frames(each(frames), link.video)
        await link.hang_up()
    with av.open(str(path)) as container:
        last = max(p.pts * p.time_base for p in container.demux(video=0) if p.size)
    assert last > 2


def test_a_keyframe_that_does_not_decode_is_passed_over(tmp_path):
    good = samples.video_frames("AV1")[0]
    recording = Recording(tmp_path / "call.webm", "webm", False, True)
    recording.add_video(attrs.evolve(good, data=good.data[:40]), 0, 0)
    assert recording.needs_keyframe
    recording.add_video(good, 1, 1)
    recording.close()
    assert len(samples.decode_file(tmp_path / "call.webm", "video")) == 1


async def test_no_media_leaves_no_file(open_link, tmp_path):
    path = tmp_path / "call.webm"
    async with open_link() as link, trio.open_nursery() as nursery:
        record(nursery, link, path)
        await link.hang_up()
    assert not path.exists()


async def test_mistakes_are_raised_before_any_media(open_link, tmp_path):
    async with open_link() as link:
        with pytest.raises(ValueError, match=r"\.webm or \.mp4"):
            await media.record_file(tmp_path / "call.avi", audio=link.audio_track)
        with pytest.raises(ValueError, match="needs an audio track"):
            await media.record_file(tmp_path / "call.mp4")
        with pytest.raises(FileNotFoundError):
            await media.record_file(tmp_path / "absent" / "call.mp4", audio=link.audio_track)


@pytest.mark.parametrize(("name", "suffix"), [("VP8", "webm"), ("VP9", "webm"), ("VP9", "mp4")])
def test_sound_is_not_kept_in_memory_while_the_camera_is_off(tmp_path, name, suffix):
    path = tmp_path / f"call.{suffix}"
    recording = Recording(path, suffix, True, True)
    pictures, sound = samples.video_frames(name), samples.opus_frames()
    for index in range(5):
        recording.add_video(pictures[index], index / 25, index / 25)
    for index in range(3000):
        recording.add_audio(sound[index % 100], index / 50, index / 50)
    written = path.stat().st_size
    recording.add_video(pictures[5], 60.0, 60.0)
    recording.close()
    assert written > 0.7 * path.stat().st_size
    decoded = samples.decode_file(path, "video")
    assert list(map(samples.index_of, decoded)) == list(range(6))
    assert decoded[-1].time == pytest.approx(60, abs=0.02)


def test_video_whose_clock_stands_still_is_not_kept_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_MAX_HELD_SIZE", 100_000)
    path = tmp_path / "call.webm"
    recording = Recording(path, "webm", True, True)
    keyframe = samples.video_frames("VP8")[0]
    for _ in range(1_000_000 // len(keyframe.data)):
        recording.add_video(keyframe, 0.0, 0.0)
    written = path.stat().st_size
    recording.close()
    assert written > 700_000


async def record_video(open_link, path, frames):
    async with open_link() as link, trio.open_nursery() as nursery:
        nursery.start_soon(partial(media.record_file, path, video=link.video_track))
        await send_in_decoding_order(frames, link.video)
        await link.hang_up()
    return samples.decode_file(path, "video")


@pytest.mark.parametrize("suffix", ["webm", "mp4"])
@pytest.mark.parametrize("name", ["VP8", "H264"])
async def test_each_picture_keeps_its_size(open_link, tmp_path, name, suffix):
    sizes = [(160, 120), (320, 240), (120, 160)]
    frames = [f for n, size in enumerate(sizes) for f in samples.coded_frames(name, 5 * n, 5, size)]
    pictures = await record_video(open_link, tmp_path / f"call.{suffix}", frames)
    assert [(p.width, p.height) for p in pictures] == [size for size in sizes for _ in range(5)]
    assert list(map(samples.index_of, pictures)) == list(range(15))


@pytest.mark.parametrize(
    ("label", "size"),
    [
        ("sample_aspect_ratio=3/2", (240, 120)),
        ("display_orientation=insert:rotate=90", (120, 160)),
        ("matrix_coefficients=8", (160, 120)),  # YCgCo, which FFmpeg's scaler refuses
    ],
)
async def test_transcoding_heeds_how_video_is_labelled(open_link, tmp_path, label, size):
    with av.open(io.BytesIO(samples.video_file("H264"))) as source:
        labeller = BitStreamFilterContext(f"h264_metadata={label}", source.streams.video[0])
        labelled = [bytes(out) for packet in source.demux() for out in labeller.filter(packet)]
    pairs = zip(samples.video_frames("H264")[:10], labelled, strict=False)
    frames = [attrs.evolve(frame, data=data) for frame, data in pairs]
    pictures = await record_video(open_link, tmp_path / "call.webm", frames)
    assert [(p.width, p.height) for p in pictures] == [size] * 10
    assert list(map(samples.index_of, pictures)) == list(range(10))
    assert [p.time for p in pictures] == pytest.approx([n / 25 for n in range(10)])


@pytest.mark.parametrize("suffix", ["webm", "mp4"])
@pytest.mark.parametrize("name", ["H264", "H265"])
@pytest.mark.parametrize("first", [0, 10])
async def test_b_frames_are_shown_at_their_own_times(open_link, tmp_path, name, suffix, first):
    frames = samples.coded_frames(name, 0, 35, b_frames=3)
    start = next(at for at, frame in enumerate(frames) if frame.timestamp == 3600 * first)
    pictures = await record_video(open_link, tmp_path / f"call.{suffix}", frames[start:])
    assert list(map(samples.index_of, pictures)) == list(range(first, 35))
    assert [p.time for p in pictures] == pytest.approx([n / 25 for n in range(35 - first)])


@pytest.mark.parametrize("suffix", ["webm", "mp4"])
@pytest.mark.parametrize(("name", "b_frames"), [("VP9", 0), ("H264", 0), ("H264", 3), ("H265", 3)])
def test_after_a_loss_only_whole_pictures_are_stored(tmp_path, name, b_frames, suffix):
    recording = Recording(path := tmp_path / f"call.{suffix}", suffix, False, True)
    frames = samples.coded_frames(name, 0, 35, b_frames=b_frames)
    lost = next(at for at, frame in enumerate(frames) if frame.timestamp > 3600 * 10)
    for at, frame in enumerate(frames):
        if at != lost:
            frame = attrs.evolve(frame, follows_gap=at == lost + 1)
            recording.add_video(frame, frame.timestamp / 90000, at / 25)
    recording.close()
    pictures, kept = samples.decode_file(path, "video"), [*range(11), *range(20, 35)]
    assert [(samples.index_of(p), round(25 * p.time)) for p in pictures] == [(n, n) for n in kept]


@pytest.mark.parametrize("suffix", ["webm", "mp4"])
def test_a_pause_in_the_sound_is_stored_beside_its_pictures(tmp_path, suffix):
    path = tmp_path / f"call.{suffix}"
    recording = Recording(path, suffix, True, True)
    for index in range(1000):
        time = index / 25
        recording.add_video(samples.video_frames("VP9")[index % 10], time, time)
    for index, frame in enumerate(samples.opus_frames()[:50]):
        recording.add_audio(frame, 40 + index / 50, 40 + index / 50)
    recording.close()
    with av.open(str(path)) as container:
        places = sorted((p.pos, float(p.pts * p.time_base)) for p in container.demux() if p.size)
    assert max(before - after for (_, before), (_, after) in itertools.pairwise(places)) < 1.5
    sound = samples.mono(samples.decode_file(path, "audio"))
    assert samples.loud_span(sound) == pytest.approx((40, 41), abs=0.05)  # Opus fades in.


async def test_frames_that_came_before_the_recording_stay_in_step(open_link, tmp_path):
    path = tmp_path / "call.mp4"
    async with open_link() as link, trio.open_nursery() as nursery:
        nursery.start_soon(media.play_frames, each(samples.video_frames("VP9")), link.video)
        await trio.sleep(0.2)
        nursery.start_soon(media.play_frames, each(samples.opus_frames()[:50]), link.audio)
        await trio.sleep(0.1)
        record(nursery, link, path)
        await trio.sleep(1)
        await link.hang_up()
    times = [picture.time for picture in samples.decode_file(path, "video")]
    assert times == pytest.approx([n / 25 for n in range(25)])
    start, _ = samples.loud_span(samples.mono(samples.decode_file(path, "audio")))
    assert start == pytest.approx(0.22, abs=0.03)  # Opus fades in.


RECORD_AND_WAIT = """
import sys, trio, trio.testing
from tests.lab.peers import open_pair
from tests.media import conftest, samples
from trio_rtc import media, testing

async def main():
    async with testing.open_virtual_network() as net, open_pair(net) as pair:
        link = conftest.Link(net, pair, pair.a.add_track("audio"), pair.a.add_track("video"))
        await link.connect()
        async with trio.open_nursery() as nursery:
            tracks = {"audio": link.audio_track, "video": link.video_track}
            nursery.start_soon(lambda: media.record_file(sys.argv[1], **tracks))
            nursery.start_soon(media.play_frames, conftest.each(samples.opus_frames()), link.audio)
            await conftest.send_in_decoding_order(samples.coded_frames("H264", 0, 75), link.video)
            print("recorded", flush=True)
            sys.stdin.read()

trio.to_thread.run_sync = conftest.run_in_line
trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
"""


def check_start_of_call(path, least):
    pictures, sound = samples.decode_file(path, "video"), samples.decode_file(path, "audio")
    assert len(pictures) >= 25 * least
    assert list(map(samples.index_of, pictures)) == [n % 40 for n in range(len(pictures))]
    assert [p.time for p in pictures] == pytest.approx(
        [n / 25 for n in range(len(pictures))], abs=0.01
    )
    assert len(sound) / 50 == pytest.approx(len(pictures) / 25, abs=0.1)


@pytest.mark.parametrize("suffix", ["webm", "mp4"])
def test_a_recording_outlives_its_process(tmp_path, suffix):
    path = tmp_path / f"call.{suffix}"
    command, pipe = [sys.executable, "-c", RECORD_AND_WAIT, path], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd=Path(__file__).parents[2]) as child:
        try:
            assert child.stdout.readline() == b"recorded\n"
        finally:
            child.kill()
    assert child.returncode == -signal.SIGKILL
    check_start_of_call(path, 2.4)


@contextmanager
def files_of_at_most(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_disk_with_no_room_at_all_leaves_no_file(tmp_path):
    recording = Recording(path := tmp_path / "call.mp4", "mp4", True, False)
    recording.add_audio(samples.opus_frames()[0], 0, 0)
    with files_of_at_most(100), pytest.raises(OSError, match=r"call\.mp4"):
        recording.close()
    assert not path.exists()


@pytest.mark.parametrize(  # The first two lack room only for the index.
    ("suffix", "missing"), [("webm", 20), ("mp4", 1000), ("webm", 15_000), ("mp4", 15_000)]
)
async def test_a_full_disk_raises_and_leaves_what_fitted(open_link, tmp_path, suffix, missing):
    path = tmp_path / f"call.{suffix}"
    video, audio = samples.coded_frames("VP9", 0, 75), samples.opus_frames()

    async def call():
        async with open_link() as link, trio.open_nursery() as nursery:
            nursery.start_soon(media.play_frames, each(audio), link.audio)
            nursery.start_soon(send_in_decoding_order, video, link.video)
            try:
                with trio.move_on_after(4):
                    await media.record_file(path, audio=link.audio_track, video=link.video_track)
            except OSError as error:
                return error

    assert await call() is None
    with files_of_at_most(path.stat().st_size - missing):
        error = await call()
    assert (type(error), error.errno, error.filename) == (OSError, errno.EFBIG, str(path))
    check_start_of_call(path, 3 if missing <= 1000 else 0.9)


def test_a_very_long_mp4_stays_fragmented(tmp_path, monkeypatch):
    monkeypatch.setattr(mp4, "MAX_INDEXED_SAMPLES", 20)
    recording = Recording(path := tmp_path / "call.mp4", "mp4", False, True)
    for index, frame in enumerate(samples.coded_frames("H264", 0, 75)):
        recording.add_video(frame, index / 25, index / 25)
    recording.close()
    assert b"co64" not in path.read_bytes()
    assert len(samples.decode_file(path, "video")) == 75


@pytest.mark.parametrize("suffix", ["webm", "mp4"])
def test_a_pause_of_a_whole_night_keeps_its_length(tmp_path, suffix):
    recording = Recording(path := tmp_path / f"call.{suffix}", suffix, False, True)
    times = [start + index / 25 for start in (0, 14 * 3600) for index in range(10)]
    for frame, time in zip(samples.video_frames("VP9"), times, strict=False):
        recording.add_video(frame, time, time)
    recording.close()
    assert [p.time for p in samples.decode_file(path, "video")] == pytest.approx(times, abs=0.001)


def test_webm_can_be_written_to_a_pipe(tmp_path):
    os.mkfifo(path := tmp_path / "pipe.webm")
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(path.read_bytes)
        recording = Recording(path, "webm", True, True)
        for index, frame in enumerate(samples.opus_frames()):
            recording.add_audio(frame, index / 50, index / 50)
        recording.add_video(samples.video_frames("VP9")[0], 3, 3)
        recording.close()
    (copy := tmp_path / "copy.webm").write_bytes(reading.result())
    assert [p.time for p in samples.decode_file(copy, "video")] == [0, 3]
    assert len(samples.decode_file(copy, "audio")) == len(samples.opus_frames())
