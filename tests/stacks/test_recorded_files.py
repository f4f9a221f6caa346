"""Recordings of eventful calls, finished or not, as FFmpeg, GStreamer and Chromium play them."""

import base64
import json
import os
import shutil
import subprocess
from functools import partial
from pathlib import Path

import attrs
import pytest
import trio
import trio.testing

from tests.lab.peers import open_pair
from tests.lab.requirements import require_program, unavailable
from tests.media import samples
from tests.media.conftest import Link, run_in_line
from trio_rtc import media
from trio_rtc.testing import open_virtual_network


@attrs.frozen
class Call:
    """Video is runs of ``(codec, first picture, count, size)``, at 25 pictures a second."""

    suffixes: str
    video: list
    sound: tuple = ((0, 3),)  # from and until, in seconds
    b_frames: int = 0
    lost: range = range(0)  # pictures from one that never comes, up to the next keyframe

    @property
    def pictures(self):
        """The time and width of each. Video that is late opens with a black one."""
        runs = [(range(first, first + count), size[0]) for _, first, count, size in self.video]
        sent = [(n / 25, width) for run, width in runs for n in run if n not in self.lost]
        return [(0, sent[0][1])] * (sent[0][0] > 3) + sent


def growing(name):
    return [(name, 0, 20, SMALL), (name, 20, 30, LARGE), (name, 50, 25, LARGE[::-1])]


SMALL, LARGE = (160, 120), (320, 240)
CALLS = {
    **{f"sizes of {name}": Call("webm mp4", growing(name)) for name in samples.VIDEO},
    "B-frames of H264": Call("webm mp4", [("H264", 0, 75, SMALL)], b_frames=3),
    "B-frames of H265": Call("mp4", [("H265", 0, 75, SMALL)], b_frames=3),
    "B-frames that begin later": Call("mp4", [("H264", 15, 60, SMALL)], b_frames=2),
    "codecs": Call(
        "webm mp4", [(n, 25 * i, 25, SMALL) for i, n in enumerate(["VP9", "VP8", "VP9"])]
    ),
    "late video": Call("webm mp4", [("VP9", 300, 50, LARGE)], ((0, 14),)),
    "late sound": Call("webm mp4", [("VP9", 0, 175, SMALL)], ((6, 7),)),
    "pauses": Call(
        "webm mp4", [("H264", 0, 25, SMALL), ("H264", 975, 50, SMALL)], ((0, 2), (40, 41))
    ),
    "video ends": Call("webm mp4", [("VP9", 0, 25, SMALL)], ((0, 6),)),
    "loss": Call("webm mp4", [("H264", 0, 75, SMALL)], ((0, 1), (1.2, 3)), lost=range(24, 30)),
    "no sound": Call("webm mp4", [("VP9", 0, 100, SMALL)], ()),
}
CASES = [(name, suffix) for name, call in CALLS.items() for suffix in call.suffixes.split()]


async def send_video(call, link, start):
    for name, first, count, size in call.video:
        for index, frame in enumerate(
            samples.coded_frames(name, first, count, size, call.b_frames)
        ):
            await trio.sleep_until(start + (first + index) / 25)
            if first + index not in call.lost:
                link.video.send_frame(
                    attrs.evolve(frame, captured_at=start + frame.timestamp / 90000)
                )


async def send_sound(call, link, start):
    for since, until in call.sound:
        for index in range(round(50 * since), round(50 * until)):
            await trio.sleep_until(start + index / 50)
            frame = samples.opus_frames()[index % 100]
            link.audio.send_frame(attrs.evolve(frame, timestamp=960 * index))


async def record(call, path, unfinished):
    async with open_virtual_network() as net, open_pair(net) as pair, trio.open_nursery() as tasks:
        link = Link(net, pair, pair.a.add_track("audio"), pair.a.add_track("video"))
        await link.connect()
        tracks = {"audio": link.audio_track, "video": link.video_track}
        tasks.start_soon(partial(media.record_file, path, **tracks))
        async with trio.open_nursery() as senders:
            for send in (send_sound, send_video):
                senders.start_soon(send, call, link, trio.current_time())
        shutil.copy(path, unfinished)  # what a kill would leave
        await link.hang_up()


@attrs.frozen
class Recorded:
    call: Call
    path: Path
    is_finished: bool

    def check(self, pictures, sound_end, tolerance=0.01):
        wanted, slack = self.call.pictures, 0 if self.is_finished else 2
        assert len(wanted) - 25 * slack <= len(pictures) <= len(wanted)
        wanted = wanted[: len(pictures)]
        assert [width for _, width in pictures] == [width for _, width in wanted]
        assert [time for time, _ in pictures] == pytest.approx(
            [t for t, _ in wanted], abs=tolerance
        )
        assert self.end - slack - 0.03 <= sound_end <= self.end + 0.03

    @property
    def end(self):
        return self.call.sound[-1][1] if self.call.sound else self.call.pictures[-1][0] + 0.04


@pytest.fixture(scope="module", params=CASES, ids=" in ".join)
def files(request, tmp_path_factory):
    name, suffix = request.param
    folder, call = tmp_path_factory.mktemp("call"), CALLS[name]
    paths = folder / f"finished.{suffix}", folder / f"unfinished.{suffix}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trio.to_thread, "run_sync", run_in_line)
        trio.run(record, call, *paths, clock=trio.testing.MockClock(autojump_threshold=0))
    return Recorded(call, paths[0], True), Recorded(call, paths[1], False)


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_ffmpeg_plays_it_without_a_warning(files):
    ffmpeg = require_program(os.environ.get("TRIO_RTC_FFMPEG8", "ffmpeg8"))
    strictly = "-nostdin -v warning -xerror -err_detect explode -i"
    exactly = "-fps_mode passthrough -enc_time_base:v demux -f null -"
    entries = "frame=media_type,pts_time,width,nb_samples"
    for file in files:
        run(ffmpeg, *strictly.split(), file.path, *exactly.split())
        probe = "-v", "warning", "-show_entries", entries, "-of", "json", file.path
        frames = json.loads(run(require_program("ffprobe"), *probe))["frames"]
        pictures = [(float(each["pts_time"]), each["width"]) for each in frames if "width" in each]
        file.check(pictures, sum(each.get("nb_samples", 0) for each in frames) / 48000)


@pytest.fixture(scope="module")
def gstreamer():
    command = (
        require_program("/usr/bin/python3"),
        "-I",
        Path(__file__).with_name("gstreamer_player.py"),
    )
    if subprocess.run(command, capture_output=True).returncode:
        unavailable(
            "python3-gi, or GStreamer with its good, bad and libav plugins, is not installed"
        )
    return command


def test_gstreamer_plays_it(files, gstreamer):
    for file in files:
        found = json.loads(run(*gstreamer, file.path))
        assert found["complaint"] is None
        # It guesses a frame rate from each fragment. A new guess drains its decoder, which then
        # gives a B-frame its neighbour's time.
        tolerance = 0.05 if file.call.b_frames and not file.is_finished else 0.01
        file.check(found["pictures"], found["sound_end"], tolerance)


WATCH = """async (data, seekTo) => {
  const video = document.body.appendChild(document.createElement("video"));
  const wait = name => new Promise((resolve, reject) => {
    video.addEventListener(name, resolve, {once: true});
    video.onerror = () => reject(new Error(video.error.message));
  });
  const look = () => {
    const frame = new VideoFrame(video);
    const shown = {time: frame.timestamp / 1e6, width: frame.displayWidth};
    frame.close();
    return shown;
  };
  video.src = URL.createObjectURL(new Blob([Uint8Array.from(atob(data), c => c.charCodeAt(0))]));
  await wait("loadeddata");
  const duration = video.duration;
  Object.assign(video, {muted: true, playbackRate: 16});
  await Promise.all([video.play(), wait("ended")]);
  const decoded = video.getVideoPlaybackQuality().totalVideoFrames;
  video.currentTime = seekTo;
  await wait("seeked");
  // The event can come before the compositor's thread has put up the new picture.
  let shown = look();
  for (let tries = 0; Math.abs(shown.time - seekTo) > 0.04 && tries < 250; tries++) {
    await new Promise(resolve => setTimeout(resolve, 20));
    shown = look();
  }
  video.remove();
  return {duration, decoded, ...shown};
}"""


async def test_chromium_plays_it_and_seeks_in_it(files, open_browser):
    browser = await open_browser("chromium")
    for file in files:
        if file.call.video[0][0] == "H265" and file.path.suffix == ".mp4":
            continue  # It has no decoder without a graphics card.
        pictures = file.call.pictures
        time, width = pictures[len(pictures) * 2 // 5]
        data = base64.b64encode(file.path.read_bytes()).decode()
        seen = await browser.call(WATCH, data, time + 0.02)
        assert (seen["time"], seen["width"]) == (pytest.approx(time, abs=0.01), width)
        assert seen["duration"] == pytest.approx(file.end, abs=0.05 if file.is_finished else 2)
        assert seen["decoded"] == len(pictures) or not file.is_finished
