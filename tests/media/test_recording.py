import random
from functools import partial

import attrs
import av
import pytest
import trio

from trio_rtc import ClosedError, media
from trio_rtc.media._ffmpeg import muxing
from trio_rtc.media._ffmpeg.muxing import Recording
from trio_rtc.media._recording import _Clock

from . import samples
from .conftest import each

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


def test_a_keyframe_that_decodes_but_makes_no_header_is_passed_over(tmp_path):
    good = samples.video_frames("AV1")[0]
    end = 4 + good.data[3]  # of the sequence header, whose trailing bits are spoiled
    bad = attrs.evolve(
        good, data=good.data[: end - 1] + bytes((good.data[end - 1] | 1,)) + good.data[end:]
    )
    assert len(samples.decode_video("AV1", [bad])) == 1
    recording = Recording(tmp_path / "call.webm", "webm", False, True)
    recording.add_video(bad, 0)
    assert recording.needs_keyframe
    recording.add_video(good, 1)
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
        recording.add_video(pictures[index], index / 25)
    for index in range(3000):
        recording.add_audio(sound[index % 100], index / 50)
    written = path.stat().st_size
    recording.add_video(pictures[5], 60.0)
    recording.close()
    assert written > 0.7 * path.stat().st_size
    decoded = samples.decode_file(path, "video")
    assert list(map(samples.index_of, decoded)) == list(range(6))
    assert decoded[-1].time == pytest.approx(60, abs=0.02)


def test_video_whose_clock_stands_still_is_not_kept_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(muxing, "MAX_BYTE_RATE", 10_000)
    path = tmp_path / "call.webm"
    recording = Recording(path, "webm", True, True)
    keyframe = samples.video_frames("VP8")[0]
    for _ in range(1_000_000 // len(keyframe.data)):
        recording.add_video(keyframe, 0.0)
    written = path.stat().st_size
    recording.close()
    assert written > 700_000
