"""Sound, pictures and files from asyncio, judged by what the far end gets."""

import asyncio
from contextlib import asynccontextmanager

import numpy as np
import pytest

from trio_rtc import aio
from trio_rtc.aio import media

from ..lab.media_kit import vp8_frame
from .loops import in_real_time
from .pairs import open_local

pytestmark = pytest.mark.slow


@asynccontextmanager
async def open_flow(kind):
    async with asyncio.timeout(60), open_local() as a, open_local() as b:
        sender = a.add_track(kind)
        await aio.testing.connect(a, b)
        yield sender, await b.accept_track()


@in_real_time
async def test_a_tone_is_heard_and_an_encoder_can_be_closed_by_another_task():
    tone = 0.3 * np.sin(2 * np.pi * 1000 * np.arange(6400) / 16_000)
    async with open_flow("audio") as (sender, track):
        encoder = await media.open_audio_encoder(sender)
        await encoder.send_pcm(tone, sample_rate=16_000)
        await asyncio.create_task(encoder.aclose())  # which plays what is queued
        async with media.open_audio_decoder(track, sample_rate=16_000) as decoder:
            heard = np.concatenate([(await anext(decoder)).to_ndarray()[0] for _ in range(20)])
    assert np.abs(np.fft.rfft(heard)).argmax() * 16_000 / len(heard) == pytest.approx(1000, abs=5)


@in_real_time
async def test_a_picture_is_seen():
    async with (
        open_flow("video") as (sender, track),
        media.open_video_encoder(sender) as encoder,
        media.open_video_decoder(track) as decoder,
    ):
        await encoder.send(np.full((120, 160, 3), (200, 40, 90), np.uint8))
        seen = (await decoder.receive()).to_ndarray(format="rgb24")
    assert seen[60, 80].tolist() == pytest.approx([200, 40, 90], abs=8)


@pytest.mark.parametrize("source", ["generator", "file"])
@in_real_time
async def test_frames_are_played_from_asyncios_generators_and_from_files(source, tmp_path):
    codec = aio.Codec("video/VP8", 90_000)
    frames = [
        aio.EncodedFrame(data=vp8_frame(n).data, timestamp=900 * n, codec=codec, keyframe=not n)
        for n in range(5)
    ]

    async def generate():
        for frame in frames:
            await asyncio.sleep(0.001)
            yield frame

    async with media.open_ivf_writer(tmp_path / "clip.ivf") as writer:
        for frame in frames:
            await writer.send(frame)
    async with (
        open_flow("video") as (sender, track),
        media.open_ivf_reader(tmp_path / "clip.ivf") as reader,
    ):
        await media.play_frames(generate() if source == "generator" else reader, sender)
        assert [(await anext(track.frames)).data for _ in frames] == [each.data for each in frames]


@in_real_time
async def test_a_cancelled_recording_is_finished(tmp_path):
    async with open_flow("audio") as (sender, track), media.open_audio_encoder(sender) as encoder:
        recording = asyncio.create_task(media.record_file(tmp_path / "call.webm", audio=track))
        while not (tmp_path / "call.webm").exists() or not (tmp_path / "call.webm").stat().st_size:
            await encoder.send_pcm(np.ones(4800, np.int16), sample_rate=48_000)
            await encoder.wait_played()
        recording.cancel()
        with pytest.raises(asyncio.CancelledError):
            await recording
    async with open_flow("audio") as (sender, track):
        await media.play_file(tmp_path / "call.webm", audio=sender)
        assert (await track.frames.receive()).codec.mime_type == "audio/opus"


@in_real_time
async def test_a_router_forwards_a_local_source():
    async with (
        asyncio.timeout(60),
        aio.sfu.open_router() as router,
        open_local() as server,
        open_local() as viewer,
    ):
        source, publication = router.add_source("audio")
        subscription = router.subscribe(publication, server.add_track("audio"))
        assert subscription.publication is publication
        await aio.testing.connect(server, viewer)
        async with (
            media.open_audio_encoder(source) as voice,
            media.open_audio_decoder(await viewer.accept_track()) as ear,
        ):
            await voice.send_pcm(0.5 * np.sin(np.arange(480_000) / 10), sample_rate=48_000)
            assert await anext(router.watch_speaker()) is publication
            assert max([(await ear.receive()).to_ndarray().std() for _ in range(20)]) > 5000
            voice.clear()
        router.close()
        await publication.wait_ended()
