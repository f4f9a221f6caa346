"""How the video encoder spends its bitrate, with scripted targets and no network."""

import os
import sys
from functools import partial

import av
import numpy
import pytest

from trio_rtc.media._ffmpeg.decoding import VideoDecoding
from trio_rtc.media._ffmpeg.video_encoding import VideoEncoding
from trio_rtc.media._picture_clock import Moment
from trio_rtc.media._quality_scaler import QualityScaler

from ..lab.requirements import unavailable
from . import samples

pytestmark = pytest.mark.slow  # real video codecs

each_retuned_codec = pytest.mark.parametrize("name", ["VP8", "VP9", "H264"])


class Camera:
    def __init__(self, name, **options):
        self.name, self.encoding = name, VideoEncoding(2_500_000, **options)
        self.frames, self.index, self.time = [], 0, 0.0

    def film(self, count, bitrate, pictures=samples.scene, *, rate=30, keyframe=False):
        """Each picture's bits, in frames' worth."""
        shares = []
        for _ in range(count):
            self.index, self.time = self.index + 1, self.time + 1 / rate
            moment, codec = Moment(self.time, self.time), samples.VIDEO[self.name]
            frames = self.encoding.encode(pictures(self.index), moment, codec, bitrate, keyframe)
            self.frames += frames or ()
            shares.append(8 * sum(len(frame.data) for frame in frames or ()) * rate / bitrate)
        return numpy.array(shares)

    @property
    def keyframes(self):
        return sum(frame.keyframe for frame in self.frames)

    def pictures(self):
        return samples.decode_video(self.name, self.frames)


@pytest.fixture
def open_camera():
    cameras = []
    yield lambda name, **options: cameras.append(Camera(name, **options)) or cameras[-1]
    for camera in cameras:
        camera.encoding.close()


@each_retuned_codec
def test_the_next_frames_follow_the_bitrate_with_no_keyframe(open_camera, name):
    camera = open_camera(name)
    camera.film(30, 600_000)
    for bitrate in (100_000, 600_000):
        shares = camera.film(45, bitrate)
        assert shares[:6].mean() == pytest.approx(1, abs=0.4)
        assert shares[15:].mean() == pytest.approx(1, abs=0.03)
        assert 0.6 < shares[15:].min() < shares[15:].max() < 1.4
    assert camera.keyframes == 1
    assert len(camera.pictures()) == 120


@each_retuned_codec
def test_a_change_of_frame_rate_keeps_the_bitrate_with_no_keyframe(open_camera, name):
    camera = open_camera(name)
    camera.film(20, 200_000)
    for rate in (10, 30):
        assert camera.film(40, 200_000, rate=rate)[20:].mean() == pytest.approx(1, abs=0.05)
    assert camera.keyframes == 1


@pytest.mark.parametrize("rate", [10, 30])
def test_av1_is_opened_again_to_follow_the_bitrate(open_camera, rate):
    camera = open_camera("AV1")

    def noise(index):
        return samples.picture(index * 40, (128, 96))

    for bits, seconds in ((15_000, 5), (5000, 4)):
        shares = camera.film(seconds * rate, bits * rate, noise, rate=rate)
        assert shares[-2 * rate :].mean() == pytest.approx(1, rel=0.4)


@each_retuned_codec
def test_a_keyframe_is_bounded_and_paid_back(open_camera, name):
    camera = open_camera(name)
    camera.film(30, 200_000)
    [keyframe] = camera.film(1, 200_000, keyframe=True)
    assert camera.frames[-1].keyframe
    assert 2.5 < keyframe < 4.2
    assert (keyframe + camera.film(29, 200_000).sum()) / 30 == pytest.approx(1, abs=0.04)


@each_retuned_codec
def test_a_still_picture_sharpens_then_rests_and_saves_up_no_burst(open_camera, name):
    camera, still = open_camera(name), samples.scene(0)
    assert camera.film(90, 200_000, lambda _: still)[-20:].max() < 0.1
    shown = numpy.array([picture.to_ndarray() for picture in camera.pictures()], int)
    errors = numpy.abs(shown - still.to_ndarray()).mean(axis=(1, 2))
    assert errors[-1] < 0.6 * errors[0]
    assert errors[-1] == pytest.approx(errors[-20], abs=0.01)  # resting does not blur it
    shares = camera.film(30, 200_000, partial(samples.scene, seed=5))  # a cut, and then motion
    assert shares[0] < 4  # what the coarsest quantizer makes of it
    assert shares[1:].max() < 2
    assert shares.mean() < 1.1
    assert camera.keyframes == 1


@pytest.mark.parametrize("name", samples.VIDEO)
def test_the_size_falls_soon_after_the_bitrate_and_comes_back(open_camera, name):
    camera, pictures = open_camera(name), partial(samples.blocks, size=(480, 272))
    camera.film(3, 2_500_000, pictures, rate=10)
    camera.film(25, 110_000, pictures, rate=10)
    assert camera.film(8, 110_000, pictures, rate=10).min() > 0  # none is dropped
    small = len(camera.frames)
    camera.film(36, 2_500_000, pictures, rate=10)
    heights = [picture.height for picture in camera.pictures()]
    assert heights[0] == heights[-1] == 272
    assert max(heights[small - 8 : small]) <= 204


def test_a_stream_starts_small_if_its_keyframe_would_take_too_long(open_camera):
    camera = open_camera("VP8")
    [share] = camera.film(1, 100_000, partial(samples.blocks, size=(640, 480)))
    assert share < 30
    assert camera.pictures()[0].height < 480


def test_pictures_that_cannot_shrink_are_dropped_to_keep_the_bitrate(open_camera):
    camera = open_camera("VP8")
    shares = camera.film(150, 60_000, samples.blocks)[30:]
    assert 0 < numpy.count_nonzero(shares) < 60
    assert shares.mean() == pytest.approx(1, abs=0.06)


def test_a_size_that_keeps_failing_is_tried_ever_more_rarely():
    scaler, rises = QualityScaler(640 * 360), []
    for index in range(30 * 60):
        scale = scaler.scale
        # The larger size needs far more than the smaller one suggests.
        scaler.observe(index / 30, 110_000 if scale == 1 else 30_000, 100_000)
        if scaler.scale > scale:
            rises.append(index / 30)
    assert 3 <= len(rises) <= 5
    assert (numpy.diff(rises, 2) > 0).all()


def test_one_large_frame_does_not_change_the_size():
    scaler = QualityScaler(640 * 360)
    for index in range(300):
        scaler.observe(index / 30, 2_000_000 if index % 30 == 0 else 80_000, 100_000)
        assert scaler.scale == 1


def test_another_encoder_gets_its_pixel_format_and_time_to_make_a_keyframe(open_camera):
    # This one takes only RGB, and with these options it holds pictures back.
    camera = open_camera("H264", encoder="libx264rgb", options={"rc-lookahead": "4"})
    while not camera.frames and camera.index < 20:
        camera.film(1, 300_000, samples.picture, keyframe=True)
    assert camera.index > 1
    assert camera.frames[0].timestamp == 3000
    shown = camera.pictures()[0]
    assert shown.format.is_rgb
    expected = samples.picture(1).to_ndarray(format="rgb24").mean()
    assert shown.to_ndarray(format="rgb24").mean() == pytest.approx(expected, abs=2)


@pytest.mark.parametrize("name", ["VP8", "VP9", "H264", "AV1"])  # x265 always has one of its own
def test_scaling_encoding_and_decoding_start_no_threads(open_camera, name):
    # libvpx's threads spin while they wait for each other, which is ruinous on busy cores.
    if sys.platform != "linux":
        unavailable("threads are counted in Linux's /proc")
    picture = av.VideoFrame.from_ndarray(numpy.zeros((721, 1281, 3), numpy.uint8), "rgb24")
    before = set(os.listdir("/proc/self/task"))
    camera, decoding = open_camera(name), VideoDecoding()
    camera.film(2, 1_000_000, lambda _: picture)
    assert decoding.decode_newest(camera.frames).height == 720
    assert set(os.listdir("/proc/self/task")) <= before
