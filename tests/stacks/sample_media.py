"""Send a tone and numbered pictures to another stack, and judge what comes back from it."""

import contextlib
import itertools

import attrs
import pytest
import trio

import trio_rtc
from tests.media import samples
from trio_rtc import media


def codecs_for(video):
    return [c for c in trio_rtc.DEFAULT_CODECS if c.mime_type in ("audio/opus", f"video/{video}")]


def _name(codec):
    return codec.mime_type.removeprefix("video/")


async def _repeat(sender, frames, seconds):
    async def looped():
        for turn, frame in itertools.product(range(120 // seconds), frames):
            shift = turn * seconds * frame.codec.clock_rate
            yield attrs.evolve(frame, timestamp=frame.timestamp + shift)

    await media.play_frames(looped(), sender)


@contextlib.asynccontextmanager
async def sending(audio, video=None):
    """Plays to the senders, in the codecs that they negotiated."""
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_repeat, audio, samples.opus_frames()[:150], 3)
        if video:
            pictures = samples.video_frames(_name(video.codec))
            pictures = [attrs.evolve(frame, codec=video.codec) for frame in pictures]
            nursery.start_soon(_repeat, video, pictures, 1)
        yield
        nursery.cancel_scope.cancel()


async def assert_heard(track):
    with trio.fail_after(30):
        sound = [await track.frames.receive() for _ in range(50)]
    assert samples.pitch(samples.decode_audio(sound)) == pytest.approx(440, abs=5)


async def assert_shown(track, count=40):
    """From the next keyframe on, the pictures are those that were sent, and none is missing."""
    frames = []
    with trio.fail_after(30):
        while len(frames) < count:
            frame = await track.frames.receive()
            if frames or frame.keyframe:
                frames.append(frame)
    pictures = samples.decode_video(_name(frames[0].codec), frames)
    shown = list(map(samples.index_of, pictures))
    assert shown == [(shown[0] + step) % samples.RATE for step in range(count)]


async def assert_plays(audio, video):
    await assert_shown(video)
    await assert_heard(audio)
