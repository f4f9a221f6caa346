import itertools
import subprocess
import sys
import threading

import av
import numpy
import pytest
import trio

from trio_rtc import ClosedError, media
from trio_rtc.media._support import Worker

from ..lab.peers import start_blocked
from . import samples
from .conftest import collect, each

CODECS = {
    "opus": ("libopus", 48000),
    "G722": ("g722", 16000),
    "PCMU": ("pcm_mulaw", 8000),
    "PCMA": ("pcm_alaw", 8000),
}


@pytest.mark.parametrize("name", CODECS)
async def test_sound_of_any_shape_is_sent_in_paced_packets(open_link, name):
    async with open_link(name, "VP8") as link, trio.open_nursery() as nursery:
        frames = collect(nursery, link.audio_track.frames)
        async with media.open_audio_encoder(link.audio) as encoder:
            await encoder.send(samples.tone(440, 0.513, 44100, "stereo"))
            for _ in range(50):
                await encoder.send(samples.tone(1000, 0.011, 16000))
        await link.hang_up()
    pairs = list(itertools.pairwise(frames))
    assert {b.timestamp - a.timestamp for a, b in pairs} == {frames[0].codec.clock_rate // 50}
    assert {round(b.received_at - a.received_at, 4) for a, b in pairs} == {0.02}
    sound = samples.decode_audio(frames, *CODECS[name])
    start, end = samples.loud_span(sound)
    assert end - start == pytest.approx(0.513 + 0.55, abs=0.025)
    assert samples.pitch(sound[:24000]) == pytest.approx(440, abs=3)
    assert samples.pitch(sound[-20000:]) == pytest.approx(1000, abs=3)


@pytest.mark.parametrize("name", CODECS)
async def test_a_track_is_decoded_to_the_rate_asked_for(open_link, name):
    async with (
        open_link(name, "VP8") as link,
        media.open_audio_decoder(link.audio_track, sample_rate=16000, channels=2) as decoder,
        trio.open_nursery() as nursery,
    ):
        frames = collect(nursery, decoder)
        async with media.open_audio_encoder(link.audio, channels=2, bitrate=64000) as encoder:
            await encoder.send(samples.tone(440, 1))
        await link.hang_up()
    shapes = {(f.sample_rate, f.layout.name, f.format.name) for f in frames}
    assert shapes == {(16000, "stereo", "s16")}
    assert all(a.pts + a.samples == b.pts for a, b in itertools.pairwise(frames))
    assert {f.samples for f in frames} == {320}
    sound = samples.mono(frames)
    assert len(sound) / 48000 == pytest.approx(1.5, abs=0.045)
    assert samples.loud_span(sound) == pytest.approx((0, 1.05), abs=0.06)
    assert samples.pitch(sound[:48000]) == pytest.approx(440, abs=2)


async def test_the_codec_can_change_while_sound_plays(open_link):
    async with (
        open_link() as link,
        media.open_audio_decoder(link.audio_track) as decoder,
        trio.open_nursery() as nursery,
    ):
        frames = collect(nursery, decoder)
        async with media.open_audio_encoder(link.audio) as encoder:
            await encoder.send(samples.tone(440, 1))
            await trio.sleep(0.5)
            link.audio.set_codec(link.audio.codecs[2])
        await link.hang_up()
    sound = samples.mono(frames)
    assert samples.loud_span(sound) == pytest.approx((0, 1.05), abs=0.06)
    assert samples.pitch(sound[28000:48000]) == pytest.approx(440, abs=3)


async def test_clear_silences_the_queue_and_a_waiting_send(open_link):
    async with open_link() as link, trio.open_nursery() as nursery:
        frames = collect(nursery, link.audio_track.frames)
        async with media.open_audio_encoder(link.audio) as encoder:
            await encoder.send(samples.tone(440, 5))
            waiting = await start_blocked(nursery, encoder.send, samples.tone(440, 5))
            await trio.sleep(0.5)
            assert encoder.queued_time == pytest.approx(4.5, abs=0.021)
            encoder.clear()
            await waiting.result()
            assert encoder.queued_time == 0
            await trio.sleep(1)
        await link.hang_up()
    sound = samples.decode_audio(frames)
    assert len(sound) / 48000 == pytest.approx(1.5, abs=0.021)
    assert samples.loud_span(sound)[1] == pytest.approx(0.5, abs=0.03)


async def test_a_source_in_real_time_is_not_chopped(open_link):
    async with open_link() as link, trio.open_nursery() as nursery:
        frames = collect(nursery, link.audio_track.frames)
        async with media.open_audio_encoder(link.audio) as encoder:
            for _ in range(70):
                await encoder.send(samples.tone(1000, 0.015))
                await trio.sleep(0.015)
        await link.hang_up()
    loudness = numpy.abs(samples.decode_audio(frames)).reshape(-1, 96).max(axis=1)
    assert loudness[100:500].min() > 4000


async def test_a_greeting_waits_for_the_connection(open_link):
    async with (
        open_link(connected=False) as link,
        media.open_audio_encoder(link.audio) as encoder,
    ):
        await encoder.send(samples.tone(440, 0.5))
        await trio.sleep(3)
        assert encoder.queued_time == 0.5
        await link.connect()
        start = trio.current_time()
        await encoder.wait_played()
        assert trio.current_time() - start == pytest.approx(0.5, abs=0.05)


async def test_leaving_never_waits_for_a_peer_that_is_not_there(open_link):
    async with open_link(connected=False) as link:
        with trio.fail_after(0.1):
            async with media.open_audio_encoder(link.audio) as encoder:
                await encoder.send(samples.tone(440, 0.5))
        await link.connect()
        with trio.fail_after(1):
            async with media.open_audio_encoder(link.audio) as encoder:
                await encoder.send(samples.tone(440, 0.5))
                link.pair.b.close()


async def test_closing_the_connection_wakes_the_waiters(open_link):
    async with (
        open_link() as link,
        media.open_audio_encoder(link.audio) as encoder,
        trio.open_nursery() as nursery,
    ):
        await encoder.send(samples.tone(440, 5))
        sending = await start_blocked(nursery, encoder.send, samples.tone(440, 1))
        waiting = await start_blocked(nursery, encoder.wait_played)
        link.pair.a.close()
        for call in (sending, waiting):
            with pytest.raises(ClosedError, match="connection"):
                await call.result()


async def test_closing_a_decoder_wakes_its_reader(open_link):
    async with open_link() as link, trio.open_nursery() as nursery:
        async with media.open_audio_decoder(link.audio_track) as decoder:
            reading = await start_blocked(nursery, decoder.receive)
        with pytest.raises(ClosedError):
            await reading.result()


async def test_a_receive_cancelled_at_any_checkpoint_loses_nothing(open_link):
    async def cancel_after(steps, scope):
        for _ in range(steps):
            await trio.lowlevel.checkpoint()
        scope.cancel()

    async with open_link() as link, media.open_audio_decoder(link.audio_track) as decoder:
        await media.play_frames(each(samples.opus_frames()[:20]), link.audio)
        await link.hang_up()
        await trio.sleep(0.1)
        frames = []
        for steps in range(18):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(cancel_after, steps % 3, nursery.cancel_scope)
                if steps % 6 == 0:
                    nursery.cancel_scope.cancel()
                frames.append(await decoder.receive())
        assert 0 < len(frames) < 18
        frames += [frame async for frame in decoder]
    assert [frame.samples for frame in frames] == [960] * 20


async def test_mistakes_are_named_and_raised_ungrouped(open_link):
    async with open_link() as link:
        for opener, message in [
            (media.open_audio_encoder(link.video), "kind 'audio'"),
            (media.open_audio_decoder(link.video_track), "kind 'audio'"),
            (media.open_audio_encoder(link.audio, channels=6), "channels"),
            (media.open_audio_encoder(link.audio, bitrate=64), "bitrate"),
            (media.open_audio_decoder(link.audio_track, sample_rate=16), "sample_rate"),
            (media.open_video_encoder(link.video, max_bitrate=0), "max_bitrate"),
            (media.open_video_decoder(link.video_track, rid="h"), "no layer 'h'"),
        ]:
            with pytest.raises(ValueError, match=message):
                async with opener:
                    pass
        with pytest.raises(ValueError, match="sample_rate"):
            async with media.open_audio_encoder(link.audio) as encoder:
                await encoder.send(av.AudioFrame("s16", "mono", 10))
        for opener in (media.open_audio_encoder(link.audio), media.open_video_encoder(link.video)):
            with pytest.raises(TypeError, match="not bytes"):
                async with opener as encoder:
                    await encoder.send(b"samples")


async def test_codec_work_gets_a_thread_when_the_application_has_used_up_trios():
    limiter = trio.to_thread.current_default_thread_limiter()
    limiter.total_tokens = 1
    async with limiter:
        assert await Worker().run(threading.get_ident) != threading.get_ident()


@pytest.mark.slow
def test_without_the_extra_the_error_names_it():
    program = """
import sys, types, trio
sys.modules["av"] = sys.modules["numpy"] = None
from trio_rtc.media import *
async def main():
    async with open_audio_decoder(types.SimpleNamespace(kind="audio")):
        pass
trio.run(main)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stderr.splitlines()[-1].endswith('pip install "trio-rtc[av]"')
