"""What the audio encoder sends, judged by FFmpeg's decoders and by the packets themselves."""

import itertools
import re
from contextlib import asynccontextmanager

import attrs
import av
import numpy
import pytest
import trio

from trio_rtc import SessionDescription, media
from trio_rtc.media._sound import opus

from ..lab.peers import open_pair
from . import samples
from .conftest import collect

pytestmark = pytest.mark.usefixtures("no_threads")

LEVEL = "urn:ietf:params:rtp-hdrext:ssrc-audio-level"
TONE = samples.tone(440, 0.5, 24000).to_ndarray()[0]


@attrs.frozen
class Call:
    pair: object
    encoder: media.AudioEncoder
    packets: list

    def decoded(self, layout="mono"):
        context = av.CodecContext.create("libopus", "r")
        context.sample_rate, context.layout = 48000, layout
        frames = [f for packet in self.packets for f in context.decode(av.Packet(packet.payload))]
        sound = numpy.concatenate([frame.to_ndarray()[0] for frame in frames]).astype(float)
        return sound if layout == "mono" else sound.reshape(-1, 2).T


@asynccontextmanager
async def open_call(net, fmtp="", lines="", **options):
    """An encoder whose peer answers with these Opus parameters and further lines, without RED."""
    async with open_pair(net) as pair, trio.open_nursery() as nursery:
        sender = pair.a.add_track("audio")
        pair.a.set_local_description()
        pair.b.set_remote_description(await pair.a.wait_gathering_complete())
        pair.b.set_local_description()
        sdp = (await pair.b.wait_gathering_complete()).sdp
        sdp = re.sub(r"minptime=10.*\n", f"minptime=10;{fmtp}\r\n{lines}", sdp)
        pair.a.set_remote_description(SessionDescription("answer", sdp.replace(" red/", " x/")))
        await sender.wait_ready()
        packets = collect(nursery, (await pair.b.accept_track()).packets)
        async with media.open_audio_encoder(sender, **options) as encoder:
            yield Call(pair, encoder, packets)
        await trio.sleep(0.1)
        await pair.a.aclose()


def pieces(data, *sizes):
    edges = itertools.accumulate(itertools.cycle(sizes), initial=0)
    for start, end in itertools.pairwise(edges):
        if start >= len(data):
            return
        yield data[start:end]


@pytest.mark.parametrize(
    "given",
    [
        list(pieces(TONE.tobytes(), 1, 0, 333, 4001)),
        [bytearray(TONE.tobytes())],
        [memoryview(TONE)],
        list(pieces(TONE, 7, 0, 1000)),
        [TONE[None]],
        [TONE[:, None]],
        [TONE.astype(">i2")],
        [TONE.repeat(2)[::2]],
        [(TONE / 32767).astype(numpy.float32)],
        [TONE / 32767],
    ],
)
async def test_raw_samples_of_any_kind_and_length_make_the_same_packets(net, given):
    async with open_call(net) as reference:
        await reference.encoder.send(samples.tone(440, 0.5, 24000))
    async with open_call(net) as call:
        for piece in given:
            await call.encoder.send_pcm(piece, sample_rate=24000)
        assert call.encoder.queued_time == 0.5
    assert [p.payload for p in call.packets] == [p.payload for p in reference.packets]
    assert samples.pitch(call.decoded()) == pytest.approx(440, abs=2)


def two_tones():
    return numpy.concatenate([samples.tone(hertz, 0.5, 44100).to_ndarray() for hertz in (440, 900)])


@pytest.mark.parametrize(
    "arrange", [lambda a: a, lambda a: a.T, lambda a: a.T.ravel(), lambda a: a.T.tobytes()]
)
async def test_stereo_keeps_its_sides(net, arrange):
    async with open_call(net, "stereo=1", channels=2) as call:
        await call.encoder.send_pcm(arrange(two_tones()), sample_rate=44100, channels=2)
    assert [*map(samples.pitch, call.decoded("stereo"))] == pytest.approx([440, 900], abs=2)


@pytest.mark.parametrize(("fmtp", "channels"), [("stereo=0", 2), ("stereo=1", 1)])
async def test_sound_is_mono_if_either_side_asks_for_that(net, fmtp, channels):
    async with open_call(net, fmtp, channels=channels) as call:
        await call.encoder.send_pcm(two_tones(), sample_rate=44100, channels=2)
    assert not any(packet.payload[0] & 4 for packet in call.packets)


async def test_floats_out_of_range_are_clipped(net):
    wave = numpy.sign(TONE) * 1e9
    wave[100] = numpy.nan
    async with open_call(net) as call:
        await call.encoder.send_pcm(wave, sample_rate=24000)
    assert samples.pitch(call.decoded()) == pytest.approx(440, abs=2)
    assert call.decoded().std() > 20000


async def test_mistakes_in_raw_samples_are_named_and_change_nothing(net):
    async with open_call(net) as call:
        for given, options, error, message in [
            ("text", {}, TypeError, "not str"),
            (TONE.astype(numpy.int32), {}, TypeError, "int32"),
            (numpy.zeros((2, 100), numpy.int16), {}, ValueError, "shape"),
            (numpy.zeros((1, 1, 1), numpy.int16), {}, ValueError, "shape"),
            (TONE[:3], {"channels": 2}, ValueError, "3 samples"),
            (b"", {"channels": 0}, ValueError, "channels"),
            (b"", {"sample_rate": 16}, ValueError, "sample_rate"),
        ]:
            with pytest.raises(error, match=message):
                await call.encoder.send_pcm(given, **{"sample_rate": 16000} | options)
        assert call.encoder.queued_time == 0


async def test_clear_forgets_half_a_sample(net):
    async with open_call(net) as call:
        await call.encoder.send_pcm(TONE.tobytes()[:101], sample_rate=24000)
        call.encoder.clear()
        await call.encoder.send_pcm(TONE.tobytes(), sample_rate=24000)
    assert call.decoded().std() == pytest.approx(TONE.std(), rel=0.1)


async def test_sound_at_a_higher_rate_keeps_its_treble_after_sound_at_a_lower(net):
    async with open_call(net) as call:
        await call.encoder.send(samples.tone(440, 0.3, 8000))
        await call.encoder.send(samples.tone(9000, 0.3, 48000))
    sound = call.decoded()
    assert samples.loud_span(sound) == pytest.approx((0, 0.6), abs=0.01)
    assert samples.pitch(sound[:14000]) == pytest.approx(440, abs=4)
    assert samples.pitch(sound[15000:]) == pytest.approx(9000, abs=4)


async def test_silence_is_exact_and_is_not_encoded(net, monkeypatch):
    encode, calls = opus.Encoder.encode, []
    monkeypatch.setattr(opus.Encoder, "encode", lambda *args: calls.append(1) or encode(*args))
    async with open_call(net) as call:
        await call.encoder.send_pcm(TONE, sample_rate=24000)
        await trio.sleep(3)
        assert 25 < len(calls) < 40
        await call.encoder.send_pcm(TONE, sample_rate=24000)
    sound = call.decoded()
    assert not sound[38400:140000].any()
    assert sound[-23520:] == pytest.approx(sound[480:24000], abs=50)


@pytest.mark.parametrize("noise", [0, 30])
@pytest.mark.parametrize(
    ("fmtp", "dtx", "used"),
    [("", None, False), ("", True, True), ("usedtx=1", None, True), ("usedtx=1", False, False)],
)
async def test_dtx_sends_little_in_a_pause(net, noise, fmtp, dtx, used):
    speech = samples.voice(0.5)
    pause = numpy.random.default_rng(1).normal(0, noise, 64000).astype(numpy.int16)
    async with open_call(net, fmtp, dtx=dtx) as call:
        await call.encoder.send_pcm(numpy.concatenate([speech, pause, speech]), sample_rate=16000)
    first = call.packets[0]
    times = [(packet.timestamp - first.timestamp) % 2**32 / 48000 for packet in call.packets]
    assert sum(2.5 <= time < 4.5 for time in times) in (range(4, 13) if used else [100])
    assert sum(time >= 4.5 for time in times) == 25
    assert call.packets[-1].sequence_number == (first.sequence_number + len(times) - 1) % 2**16
    gaps = [False] + [after - before > 0.03 for before, after in itertools.pairwise(times)]
    assert [packet.marker for packet in call.packets[1:]] == gaps[1:]


async def test_each_packet_tells_its_level(net):
    async with open_call(net) as call:
        for gain in 1, 0.001, 0:
            await call.encoder.send_pcm(gain * TONE[:2400] / 8000, sample_rate=24000)
    # A sine of full scale is 3 dB below a square wave, which is RFC 6464's 0 dBov.
    levels = [packet.extensions[LEVEL][0] for packet in call.packets]
    assert levels == [0x80 | 3] * 5 + [63] * 5 + [127] * 5


def syllables(seconds, rate):
    """Opus gives no FEC to sound so steady that it takes it for noise."""
    sound = samples.voice(seconds, rate)
    return sound * numpy.sin(numpy.arange(len(sound)) * 12 / rate) ** 4 / 16384


def has_fec(packet):
    return opus.library().opus_packet_has_lbrr(packet.payload, len(packet.payload)) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("asked", "rate"), [(1, 16000), (1, 48000), (0, 16000)])
async def test_fec_comes_and_goes_with_the_loss_if_the_peer_asks_for_it(net, asked, rate):
    shares = []
    async with open_call(net, f"useinbandfec={asked}") as call:
        for loss, seconds, speaks in (0, 2, True), (0.1, 3, True), (0, 40, False), (0, 2, True):
            net.set_link(call.pair.host_a, delay=0.01, loss=loss)
            sound = syllables(seconds, rate) if speaks else bytes(2 * seconds * rate)
            await call.encoder.send_pcm(sound, sample_rate=rate)
            await call.encoder.wait_played()
            shares.append(sum(map(has_fec, call.packets[-70:])) / 70)
    assert shares[1] > 0.6 if asked else shares[1] == 0
    assert shares[0] == shares[3] == 0


async def test_the_peers_limits_are_kept(net):
    noise = numpy.random.default_rng(1).normal(0, 3000, 48000).astype(numpy.int16)
    calls = {}
    for fmtp in "", "maxaveragebitrate=20000", "maxplaybackrate=8000", "cbr=1", "cbr=x;stereo=²":
        async with open_call(net, fmtp) as calls[fmtp]:
            await calls[fmtp].encoder.send_pcm(noise, sample_rate=48000)
            await trio.sleep(1.5)
    sizes = {fmtp: [len(p.payload) for p in call.packets] for fmtp, call in calls.items()}
    assert 8 * sum(sizes["maxaveragebitrate=20000"][:50]) < 21000 < 30000 < 8 * sum(sizes[""][:50])
    assert set(sizes["cbr=1"]) == {100}
    assert sizes["cbr=x;stereo=²"][:50] == sizes[""][:50]
    treble = [
        abs(numpy.fft.rfft(calls[fmtp].decoded()[:48000]))[5000:].mean()
        for fmtp in ("", "maxplaybackrate=8000")
    ]
    assert treble[1] < treble[0] / 20


@pytest.mark.parametrize(
    ("lines", "ticks"),
    [
        ("a=maxptime:10\r\n", 480),
        ("a=maxptime:60\r\n", 960),
        ("a=ptime:40\r\n", 1920),
        ("a=ptime:120\r\n", 2880),
        ("a=ptime:60\r\na=maxptime:50\r\n", 1920),
    ],
)
async def test_packets_are_as_long_as_the_peer_wants(net, lines, ticks):
    async with open_call(net, lines=lines) as call:
        await call.encoder.send_pcm(TONE, sample_rate=24000)
        await trio.sleep(1.21)
        await call.encoder.send_pcm(TONE, sample_rate=24000)
    assert {b.timestamp - a.timestamp for a, b in itertools.pairwise(call.packets)} == {ticks}
    assert samples.loud_span(call.decoded()) == pytest.approx((0, 1.71), abs=0.021)


@pytest.mark.parametrize("name", ["PCMU", "G722"])
async def test_the_telephone_codecs_fall_silent_too(open_link, name):
    async with open_link(name, "VP8") as link, trio.open_nursery() as nursery:
        frames = collect(nursery, link.audio_track.frames)
        async with media.open_audio_encoder(link.audio) as encoder:
            for _ in range(2):
                await encoder.send_pcm(TONE, sample_rate=24000)
                await trio.sleep(3)
        await link.hang_up()
    codec = ("g722", 16000) if name == "G722" else ("pcm_mulaw", 8000)
    loudness = samples.loudness(samples.decode_audio(frames, *codec), 960)
    assert loudness[30:148].max() < 16  # 66 dB below full scale
    assert loudness[152:174] == pytest.approx(TONE.std(), rel=0.05)


@pytest.mark.parametrize("stall", [0.03, 0.1, 0.17])
async def test_a_stall_of_the_loop_puts_no_gap_in_live_sound(net, autojump_clock, stall):
    async with open_call(net) as call:
        start = trio.current_time() // 0.02 * 0.02 + 0.03
        for number, piece in enumerate(pieces(TONE, 480)):
            await trio.sleep_until(start + number * 0.02)
            if number == 10:
                autojump_clock.jump(stall)
                await trio.lowlevel.checkpoint()
            await call.encoder.send_pcm(piece, sample_rate=24000)
        assert call.encoder.queued_time <= 0.02
    loud = [number for number, p in enumerate(call.packets) if p.extensions[LEVEL][0] & 0x80]
    assert loud == list(range(loud[0], loud[0] + 25))
    assert set(numpy.diff([packet.timestamp for packet in call.packets]) % 2**32) == {960}
