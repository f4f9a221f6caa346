"""The audio decoder's playout buffer, fed with FFmpeg's packets at times that a test chooses."""

import functools
import itertools
import logging
import random
from contextlib import asynccontextmanager

import attrs
import numpy
import pytest
import trio

from trio_rtc import ClosedError, EncodedFrame, Limits, RtpPacket, media
from trio_rtc.testing import connect

from ..lab.media_kit import drain
from ..lab.peers import DELAY, open_pair
from . import samples
from .conftest import collect

RATE, FRAME = 16000, 320
CODECS = {
    "opus": ("libopus", 16000, 960),
    "G722": ("g722", 16000, 160),
    "PCMU": ("pcm_mulaw", 8000, 160),
    "PCMA": ("pcm_alaw", 8000, 160),
}
FEC = {"application": "voip", "fec": "1", "packet_loss": "20"}


def tone(seconds, frequency=440, rate=RATE):
    return samples.tone(frequency, seconds, rate).to_ndarray()[0]


@functools.cache
def tone_packets(seconds, frequency=440, name="opus"):
    encoder, rate, _ = CODECS[name]
    return samples.encode_audio(tone(seconds, frequency, rate), encoder, rate)


def on_time(payloads, *, first=0, ticks=960, step=0.02, **fields):
    """A schedule: pairs of a time and a packet."""
    return [
        (n * step, RtpPacket(payload=data, sequence_number=n, timestamp=n * ticks, **fields))
        for n, data in enumerate(payloads, first)
    ]


async def send(sender, schedule):
    start = trio.current_time()
    for time, packet in sorted(schedule, key=lambda entry: entry[0]):
        await trio.sleep_until(start + time)
        sender.send_rtp(packet)


@attrs.frozen
class Heard:
    sound: numpy.ndarray
    times: numpy.ndarray  # when each frame was read, since a packet sent at time 0 would arrive

    def time_of(self, frequency):
        """When the first frame with that pitch was read."""
        blocks = self.sound.reshape(-1, FRAME)
        found = (abs(samples.pitch(block, RATE) - frequency) <= 50 for block in blocks)
        return next(itertools.compress(self.times, found))

    @property
    def loudness(self):
        return samples.loudness(self.sound, FRAME)


async def hear(link, schedule, tail=0.3):
    frames, times, start = [], [], trio.current_time() + 2 * DELAY

    async def listen():
        async with media.open_audio_decoder(link.audio_track, sample_rate=RATE) as decoder:
            async for frame in decoder:
                frames.append(frame.to_ndarray()[0])
                times.append(trio.current_time() - start)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(listen)
        await send(link.audio, schedule)
        await trio.sleep(tail + 2 * DELAY)
        nursery.cancel_scope.cancel()
    return Heard(numpy.concatenate(frames).astype(float), numpy.array(times))


def with_a_mark(seconds):
    """A low tone, and then a high one by which to measure the delay."""
    return tone_packets(seconds) + tone_packets(0.3, 2000)


def dropped(link):
    return sum(stream.packets_dropped for stream in link.pair.b.get_stats().inbound_rtp)


@pytest.mark.parametrize("phase", [0, 0.005, 0.0061, 0.013, 0.019])
async def test_a_clean_link_is_delayed_by_about_a_frame_and_left_as_it_is(open_link, phase):
    packets = samples.encode_audio(samples.voice(1, 8000), "pcm_mulaw", 8000)
    async with open_link("PCMU", "VP8") as link:
        await trio.sleep(phase)
        heard = await hear(link, on_time(packets, ticks=160), tail=0.03)
    assert 0 < heard.times[0] <= 0.0241
    assert numpy.diff(heard.times) == pytest.approx(0.02)
    frames = [EncodedFrame(data=data, timestamp=0) for data in packets]
    wanted = samples.decode_audio(frames, "pcm_mulaw", 8000)[::3]
    likeness = numpy.correlate(heard.sound[:15100], wanted[:15000], "valid").max()
    assert likeness / wanted[:15000].dot(wanted[:15000]) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("name", CODECS)
async def test_silence_keeps_coming_when_the_packets_stop(open_link, name):
    packets, ticks = tone_packets(0.5, name=name), CODECS[name][2]
    schedule = on_time(packets, ticks=ticks)
    schedule += [
        (time + 2, attrs.evolve(packet, timestamp=packet.timestamp + 100 * ticks))
        for time, packet in on_time(packets, ticks=ticks, first=25)
    ]
    async with open_link(name, "VP8") as link:
        heard = await hear(link, schedule)
    assert numpy.diff(heard.times) == pytest.approx(0.02)
    assert heard.loudness[1:25].min() > 4000
    assert not heard.sound[32 * FRAME : 124 * FRAME].any()
    assert heard.loudness[126:150].min() > 4000
    assert abs(numpy.diff(heard.sound[FRAME : 124 * FRAME])).max() < 2000  # it fades, with no click


@pytest.mark.parametrize("name", CODECS)
@pytest.mark.parametrize("late", [False, True])
async def test_a_lost_packet_leaves_no_hole(open_link, name, late):
    schedule = on_time(tone_packets(1, name=name), ticks=CODECS[name][2])
    del schedule[5::10]
    async with open_link(name, "VP8") as link:
        if late:
            await send(link.audio, schedule)
            await link.hang_up()
            await trio.sleep(0.1)
            async with media.open_audio_decoder(link.audio_track, sample_rate=RATE) as decoder:
                sound = numpy.concatenate([frame.to_ndarray()[0] async for frame in decoder])
        else:
            sound = (await hear(link, schedule)).sound[: 50 * FRAME]
    assert len(sound) == 50 * FRAME
    assert samples.loudness(sound, FRAME).min() > 2500
    assert samples.pitch(sound, RATE) == pytest.approx(440, abs=1)
    if name.startswith("PCM"):  # The others' own state takes a while to recover.
        assert abs(numpy.diff(sound[FRAME:].astype(float))).max() < 1600


@pytest.mark.parametrize("milliseconds", [20, 40])
async def test_in_band_fec_brings_back_what_concealment_can_only_guess(open_link, milliseconds):
    # Each lost packet holds the start of a burst, which can't be guessed from the quiet before it.
    size = 16 * milliseconds
    gains = numpy.tile(numpy.repeat([0.05] * 5 + [1] * 3, size), 12)
    sound = (samples.voice(len(gains) / RATE) * gains).astype(numpy.int16)
    energy = {}
    for name, options in ("fec", FEC), ("plain", {"application": "voip"}):
        packets = samples.encode_audio(sound, milliseconds=milliseconds, **options)
        schedule = on_time(packets, ticks=48 * milliseconds, step=milliseconds / 1000)
        async with open_link("opus", "VP8") as link:
            whole = await hear(link, schedule)
        del schedule[5::8]
        async with open_link("opus", "VP8") as link:
            heard = await hear(link, schedule)
        energy[name] = heard.sound.dot(heard.sound) / whole.sound.dot(whole.sound)
    assert energy["fec"] > 0.85 > 0.7 > energy["plain"]


async def test_malformed_sound_is_concealed_and_counted(open_link):
    packets = list(tone_packets(1))
    packets[10], packets[20] = b"\xfb\x3f\xff", b"\xf9\x00\x00\x00"
    async with open_link() as link:
        heard = await hear(link, on_time(packets))
        assert dropped(link) == 2
    assert heard.loudness[1:50].min() > 2500


@pytest.mark.slow
@pytest.mark.parametrize("jitter", [0.03, 0.06, 0.2])
async def test_the_delay_follows_the_jitter_up_and_down(open_link, jitter):
    chance = random.Random(1)
    packets = with_a_mark(4) + tone_packets(13) + tone_packets(0.3, 3000)
    schedule = [
        (time + (chance.uniform(0, jitter) if 0 < time < 4.3 else 0), packet)
        for time, packet in on_time(packets)
    ]
    async with open_link() as link:
        heard = await hear(link, schedule)
        assert dropped(link) <= 2 + 40 * jitter  # while it adapts
    assert numpy.diff(heard.times) == pytest.approx(0.02)
    assert 0.8 * jitter < heard.time_of(2000) - 4 < jitter + 0.045
    assert heard.time_of(3000) - 17.3 < 0.045
    assert heard.loudness[50:190].min() > 4000


async def test_the_latency_of_the_track_limits_the_delay(open_link):
    chance = random.Random(1)
    schedule = [(time + chance.uniform(0, 0.3), p) for time, p in on_time(with_a_mark(4))]
    delays = []
    for latency in 0.05, 0.15, 0.5, 0:
        async with open_link() as link:
            link.audio_track.set_latency(latency)
            delays.append((await hear(link, schedule)).time_of(2000) - 4)
    # A packet that was waited for is still played, so the delay swings above the limit.
    assert delays[0] < delays[1] < 0.2 and delays[0] < 0.15 and 0.28 < delays[2] < 0.35
    assert delays[3] + 0.05 < delays[2]


@pytest.mark.parametrize("seed", range(8))
async def test_any_packets_at_any_times_give_steady_frames_that_end(open_link, seed):
    chance, schedule, time, number, timestamp = random.Random(seed), [], 0, 0, 0
    async with open_link() as link, trio.open_nursery() as nursery:
        codecs = {codec.mime_type[6:]: codec for codec in link.audio.codecs}
        link.audio_track.set_latency(chance.choice([0, 0.05, 1]))
        for _ in range(12):
            name, jitter = chance.choice(list(CODECS)), chance.choice([0, 0.05, 0.4])
            time += chance.choice([0, 0, 0.3])
            timestamp += chance.choice([0, 0, 7, -9600, 40_000, 2**31])
            for payload in tone_packets(0.5, name=name)[: chance.randrange(26)]:
                time, number, timestamp = time + 0.02, number + 1, timestamp + CODECS[name][2]
                packet = RtpPacket(
                    payload=payload if chance.random() < 0.8 else chance.randbytes(number % 9 + 1),
                    sequence_number=number,
                    timestamp=timestamp % 2**32,
                    codec=codecs[name],
                )
                schedule += [(time + chance.uniform(0, jitter), packet)] * chance.randrange(3)
        async with media.open_audio_decoder(link.audio_track, sample_rate=RATE) as decoder:
            nursery.start_soon(send, link.audio, schedule)
            frames = [await decoder.receive() for _ in range(round(time * 50))]
            await trio.sleep(1)
            await link.hang_up()
            with trio.fail_after(5):
                frames += [frame async for frame in decoder]
    assert [frame.pts for frame in frames] == list(range(0, len(frames) * FRAME, FRAME))
    assert {frame.samples for frame in frames} == {FRAME}


@pytest.mark.parametrize(("stall", "after"), [(0.3, 5), (1, 6), (4, 6)])
async def test_a_stall_loses_nothing_and_its_delay_is_shed(open_link, stall, after):
    packets = tone_packets(1) + tone_packets(stall, 1000) + with_a_mark(after)
    schedule = [(max(time, 1 + stall) if time >= 1 else time, p) for time, p in on_time(packets)]
    async with open_link() as link:
        heard = await hear(link, schedule)
        assert dropped(link) == 0
    assert heard.time_of(2000) - (1 + stall + after) < 0.065
    blocks = heard.sound.reshape(-1, FRAME)
    held_up = [block for block in blocks if samples.pitch(block, RATE) == 1000]
    assert len(held_up) * 0.02 > max(0.55 * stall, stall - 0.6)
    resumed = heard.times > 1.1 + stall
    assert heard.loudness[resumed][: 50 * after - 50].min() > 4000


async def test_delay_is_shed_in_the_pauses_if_there_are_any(open_link):
    word = numpy.concatenate([samples.voice(0.3, 8000), numpy.zeros(2400, numpy.int16)])
    packets = samples.encode_audio(numpy.tile(word, 6), "pcm_mulaw", 8000)
    schedule = [(0.66 if 0.55 < t < 0.66 else t, p) for t, p in on_time(packets, ticks=160)]
    async with open_link("PCMU", "VP8") as link:
        heard = await hear(link, schedule)
    loud = samples.loudness(heard.sound, 80) > 500
    edges = numpy.flatnonzero(numpy.diff(loud, prepend=False)).reshape(-1, 2) * 0.005
    assert edges[:, 1] - edges[:, 0] == pytest.approx(0.3, abs=0.011)
    assert edges[1, 0] > 0.64
    assert edges[-1, 0] == pytest.approx(3, abs=0.021)


@pytest.mark.slow
@pytest.mark.parametrize("speed", [0.99, 1.01])
async def test_a_clock_that_drifts_builds_no_delay(open_link, speed):
    async with open_link() as link:
        heard = await hear(link, on_time(with_a_mark(30), step=0.02 / speed))
        assert dropped(link) == 0
    assert heard.time_of(2000) - 30 / speed < 0.15
    assert heard.loudness[1:1450].min() > 2500


@pytest.mark.parametrize("jump", [2**30, 5 * 48000, -5 * 48000, -10 * 960])
async def test_a_jump_in_the_timestamps_is_neither_a_pause_nor_a_loss(open_link, jump):
    schedule = [
        (time, attrs.evolve(packet, timestamp=(packet.timestamp + jump * (time > 0.49)) % 2**32))
        for time, packet in on_time(with_a_mark(1))
    ]
    async with open_link() as link:
        heard = await hear(link, schedule)
    assert heard.time_of(2000) - 1 < 0.045
    assert heard.loudness[1:64].min() > 4000


async def test_a_pause_in_which_the_timestamps_stand_still_loses_nothing(open_link):
    schedule = [(time + 3 * (time > 0.49), packet) for time, packet in on_time(with_a_mark(2))]
    async with open_link() as link:
        heard = await hear(link, schedule)
    assert heard.time_of(2000) - 5 == pytest.approx(0.02, abs=0.025)
    assert (heard.loudness[170:] > 4000).sum() >= 89


async def test_sound_that_is_sent_all_at_once_is_played_whole(open_link):
    async with open_link() as link:
        heard = await hear(link, on_time(with_a_mark(8), step=0), tail=8.5)
    assert heard.time_of(2000) == pytest.approx(8.02, abs=0.025)


@pytest.mark.parametrize("milliseconds", [10, 60, 120])
@pytest.mark.parametrize("rate", [8000, 11025, 44100])
async def test_frames_last_20_ms_whatever_the_packets_and_the_rate(open_link, milliseconds, rate):
    packets = samples.encode_audio(tone(1.2), milliseconds=milliseconds)
    async with (
        open_link() as link,
        media.open_audio_decoder(link.audio_track, sample_rate=rate) as decoder,
        trio.open_nursery() as nursery,
    ):
        frames = collect(nursery, decoder)
        await send(link.audio, on_time(packets, ticks=48 * milliseconds, step=milliseconds / 1000))
        await link.hang_up()
    assert [frame.pts for frame in frames] == [n * rate // 50 for n in range(len(frames))]
    assert all(a.pts + a.samples == b.pts for a, b in itertools.pairwise(frames))
    sound = numpy.concatenate([frame.to_ndarray()[0] for frame in frames]).astype(float)
    steady = sound[rate // 10 : rate]
    assert samples.pitch(steady, rate) == pytest.approx(440, abs=1.2)
    assert abs(numpy.diff(steady)).max() < 1.3 * 8000 * 2 * numpy.pi * 440 / rate


async def test_a_reader_that_is_behind_is_told_and_catches_up(open_link, caplog):
    async with (
        open_link() as link,
        media.open_audio_decoder(link.audio_track) as decoder,
        trio.open_nursery() as nursery,
    ):
        assert decoder.queued_time == 0
        nursery.start_soon(send, link.audio, on_time(tone_packets(4)))
        frames = [await decoder.receive()]
        await trio.sleep(3)
        assert decoder.queued_time == pytest.approx(3, abs=0.021)
        start = trio.current_time()
        while decoder.queued_time:
            frames.append(await decoder.receive())
        assert trio.current_time() == start
    assert [frame.pts for frame in frames] == list(range(0, 960 * len(frames), 960))
    assert samples.loudness(samples.mono(frames), 960)[1:].min() > 4000
    assert len(frames) == pytest.approx(151, abs=1)
    [record] = caplog.records
    assert (record.levelno, "3.0 s behind" in record.message) == (logging.WARNING, True)


@asynccontextmanager
async def open_sound(net, **options):
    async with open_pair(net, **options) as pair:
        sender = pair.a.add_track("audio")
        await connect(pair.a, pair.b)
        yield pair, sender, await pair.b.accept_track()


async def test_what_a_reader_has_missed_shows_as_a_jump_in_pts(open_link, caplog):
    async with (
        open_link() as link,
        open_sound(link.net, limits=Limits(track_buffer_packets=25)) as (pair, sender, track),
        media.open_audio_decoder(track) as decoder,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(send, sender, on_time(tone_packets(6)))
        frames = [await decoder.receive()]
        await trio.sleep(5)
        while decoder.queued_time:
            frames.append(await decoder.receive())
        assert pair.b.get_stats().inbound_rtp[0].packets_dropped == pytest.approx(225, abs=2)
    assert len(frames) < 40
    assert frames[-1].pts / 48000 == pytest.approx(5, abs=0.041)
    assert samples.loudness(samples.mono(frames[-20:]), 960).min() > 4000
    assert "dropped" in caplog.text


async def test_a_reader_that_comes_back_after_a_long_pause_is_spared_it(open_link):
    async with open_link() as link, media.open_audio_decoder(link.audio_track) as decoder:
        await send(link.audio, on_time(tone_packets(0.2)))
        await trio.sleep(100)
        frames = []
        while decoder.queued_time:
            frames.append(await decoder.receive())
    assert len(frames) < 25
    assert frames[-1].pts / 48000 == pytest.approx(100.2, abs=0.1)


async def test_readers_that_follow_each_other_share_the_track_without_loss(open_link):
    packets = tone_packets(1)
    async with open_link() as link:
        await send(link.audio, on_time(packets))
        await trio.sleep(0.1)
        first = [await link.audio_track.frames.receive() for _ in range(10)]
        for _ in range(2):
            async with media.open_audio_decoder(link.audio_track) as decoder:
                assert samples.mono([await decoder.receive() for _ in range(10)]).std() > 3000
        rest = await drain(link.audio_track.frames)
    assert [frame.data for frame in first + rest] == packets[:10] + packets[30:]


async def test_readers_beside_a_decoder_each_get_everything(open_link):
    packets = tone_packets(1)
    async with (
        open_link() as link,
        media.open_audio_decoder(link.audio_track) as one,
        media.open_audio_decoder(link.audio_track, sample_rate=8000) as other,
        trio.open_nursery() as nursery,
    ):
        lists = [collect(nursery, each) for each in (one, other, link.audio_track.frames)]
        await send(link.audio, on_time(packets))
        await link.hang_up()
    for frames in lists[:2]:
        assert samples.loudness(samples.mono(frames), 960)[1:50].min() > 4000
    assert [frame.data for frame in lists[2]] == packets


@pytest.mark.parametrize("name", ["opus", "PCMU"])
@pytest.mark.parametrize("stall", [0.11, 0.2, 0.33])
async def test_the_sound_ends_with_the_track_after_delay_has_been_shed(open_link, name, stall):
    encoder, rate, ticks = CODECS[name]
    packets = samples.encode_audio(samples.voice(2, rate), encoder, rate)
    schedule = [
        (max(t, 0.5 + stall) if t > 0.5 else t, p) for t, p in on_time(packets, ticks=ticks)
    ]
    async with open_link(name, "VP8") as link, trio.open_nursery() as nursery:
        nursery.start_soon(send, link.audio, schedule)
        async with media.open_audio_decoder(link.audio_track) as decoder:
            for _ in range(150):
                await decoder.receive()
            await link.hang_up()
            await trio.sleep(0.1)
            with pytest.raises(trio.EndOfChannel):
                for _ in range(50):
                    await decoder.receive()


@pytest.mark.parametrize("change", range(70, 78))
async def test_the_codec_may_change_while_delay_is_being_shed(open_link, change):
    async with (
        open_link() as link,
        media.open_audio_decoder(link.audio_track) as decoder,
        trio.open_nursery() as nursery,
    ):
        frames = collect(nursery, decoder)
        schedule = on_time(tone_packets(2, name="PCMU"), ticks=160, codec=link.audio.codecs[2])
        schedule[change:] = on_time(tone_packets(0.5), first=change)
        await send(link.audio, [(max(t, 0.9) if t > 0.5 else t, p) for t, p in schedule])
        await link.hang_up()
    assert samples.loudness(samples.mono(frames), 960)[50:100].min() > 2500


async def test_a_late_copy_of_the_start_of_a_pause_adds_no_delay(open_link):
    """RED delivers it with the first packet after the pause."""
    schedule, number = [], itertools.count()
    for start in range(0, 200, 25):
        word = [*tone_packets(0.2, 2000 if start == 175 else 440), b"\xf8"]
        for time, packet in on_time(word, first=start):
            arrival = (start + 25) * 0.02 if packet.payload == b"\xf8" else time
            schedule.append((arrival, attrs.evolve(packet, sequence_number=next(number))))
    async with open_link() as link:
        heard = await hear(link, schedule)
    assert heard.time_of(2000) - 3.5 < 0.045


async def test_closing_our_connection_ends_the_sound_at_once(open_link):
    async with open_link() as link, media.open_audio_decoder(link.audio_track) as decoder:
        await send(link.audio, on_time(tone_packets(0.5)))
        await decoder.receive()
        link.pair.b.close()
        with pytest.raises(ClosedError, match="connection"):
            await decoder.receive()


@pytest.mark.parametrize("seed", range(6))
async def test_no_stream_of_packets_stops_the_clock(open_link, seed):
    chance, schedule, time, timestamp, number = random.Random(seed), [], 0.0, 0, 0
    good = samples.encode_audio(samples.voice(1), **FEC)
    async with open_link() as link:
        for _ in range(400):
            time += chance.choice([0, 0, 0.001, 0.02, 0.02, 0.1])
            timestamp += chance.choice([960] * 6 + [0, 1, 77, -960, 4800, chance.getrandbits(32)])
            number += chance.choice([1] * 6 + [2, 5, -3])
            noise = chance.randbytes(chance.choice([0, 1, 2, 3, 40, 160, 1000]))
            packet = RtpPacket(
                payload=chance.choice([noise, chance.choice(good)]),
                sequence_number=number % 2**16,
                timestamp=timestamp % 2**32,
                codec=chance.choice([*link.audio.codecs, *[None] * 20]),
            )
            schedule.append((time, packet))
        heard = await hear(link, schedule, tail=3)
    assert numpy.diff(heard.times).max() < 0.0201
    assert len(heard.sound) == len(heard.times) * FRAME < 4 * (time + 3) * RATE
