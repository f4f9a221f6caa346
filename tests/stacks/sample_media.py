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


@contextlib.asynccontextmanager
async def encoding(sender, size=(320, 192)):
    """Encodes numbered pictures for the sender, in as many layers as it has."""

    async def feed():
        start = trio.current_time()
        for number in range(60 * samples.RATE):
            await trio.sleep_until(start + number / samples.RATE)
            await encoder.send(samples.picture(number % samples.RATE, size, noise=4))

    async with media.open_video_encoder(sender) as encoder, trio.open_nursery() as nursery:
        nursery.start_soon(feed)
        yield
        nursery.cancel_scope.cancel()


async def assert_decodes(track, *widths, count=15):
    """Soon there is a run of pictures of these widths, which are those of `encoding` in order.

    The encoder and the decoder skip pictures on a busy machine. A long skip begins a new run.
    """
    shown = []
    with trio.fail_after(20):
        async with media.open_video_decoder(track.clone()) as pictures:
            while len(shown) < count:
                picture = await pictures.receive()
                index = samples.index_of(picture)
                follows = shown and 0 < (index - shown[-1]) % samples.RATE <= 5
                shown = [*shown, index] if follows and picture.width in widths else [index]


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
