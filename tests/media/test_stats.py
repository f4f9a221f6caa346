"""The stats of real video and of decoded sound."""

import functools

import attrs
import pytest
import trio

from trio_rtc import RtpPacket, media, sfu
from trio_rtc.testing import connect

from ..lab.media_kit import open_flow
from ..lab.peers import open_pair
from . import samples
from .conftest import collect, send_in_decoding_order


@pytest.mark.parametrize("name", samples.VIDEO)
async def test_each_hop_knows_the_frames_and_the_size_of_each_codec(net, name):
    frames = [
        *samples.coded_frames(name, 0, 12, (160, 120)),
        *samples.coded_frames(name, 12, 12, (200, 136)),
    ]
    codecs = [samples.VIDEO[name]]
    async with (
        open_flow(net, codecs=codecs) as first,
        open_flow(net, codecs=codecs) as second,
        sfu.open_router() as router,
    ):
        router.subscribe(router.publish(first.track), second.sender)
        await send_in_decoding_order(frames[:12], first.sender)
        assert (first.inbound.width, first.inbound.height) == (160, 120)
        await send_in_decoding_order(frames[12:], first.sender)
        await trio.sleep(0.5)
    for stats in (first.outbound, first.inbound, second.outbound, second.inbound):
        assert stats.codec.mime_type == f"video/{name}"
        assert (stats.frames, stats.keyframes, stats.width, stats.height) == (24, 4, 200, 136)


@functools.cache
def speech(**options):
    return samples.encode_audio(samples.voice(2), **options)[:100]


async def hear(net, payloads, change, decoders=1):
    """``change`` gives each packet's number its sequence number and its delay, or None for lost."""
    async with open_pair(net, codecs=[samples.OPUS], feedback=()) as pair:
        sender = pair.a.add_track("audio")
        await connect(pair.a, pair.b)
        track = await pair.b.accept_track()
        async with (
            media.open_audio_decoder(track) as one,
            media.open_audio_decoder(track.clone()) as other,
            trio.open_nursery() as nursery,
        ):
            heard = [collect(nursery, each) for each in (other, one)[:decoders]]
            start = trio.current_time()
            for number, data in enumerate(payloads):
                if (changed := change(number)) is not None:
                    await trio.sleep_until(start + 0.02 * number + changed[1])
                    packet = RtpPacket(payload=data, sequence_number=0, timestamp=960 * number)
                    sender.send_rtp(attrs.evolve(packet, sequence_number=changed[0]))
            await trio.sleep(0.5)
            nursery.cancel_scope.cancel()
    (stats,) = pair.b.get_stats().inbound_rtp
    assert stats.played_time == pytest.approx(0.02 * len(heard[0]))
    return stats


CASES = {
    "nothing": (lambda n: (n, 0), 0, 0),
    "two losses": (lambda n: None if n in (30, 31, 32, 70) else (n, 0), 2, 0.08),
    "a long loss": (lambda n: None if 30 <= n < 60 else (n, 0), 1, 0.6),
    "a pause": (lambda n: None if 30 <= n < 60 else (n - 30 * (n > 30), 0), 0, 0),
    "a loss at a pause": (lambda n: None if 30 <= n < 60 else (n - 29 * (n > 30), 0), 1, 0.02),
    "a stall": (lambda n: (n, 0.2 * (n == 50)), 1, 0.19),
}


@pytest.mark.parametrize("decoders", [1, 2])
@pytest.mark.parametrize("case", CASES)
async def test_losses_and_stalls_are_concealment_and_pauses_are_not(net, case, decoders):
    change, events, seconds = CASES[case]
    stats = await hear(net, speech(), change, decoders)
    assert (stats.concealments, stats.recovered_time) == (events, 0)
    assert stats.concealed_time == pytest.approx(seconds, abs=0.011)


async def test_sound_from_opus_s_own_fec_is_recovered_and_not_concealed(net):
    payloads = speech(application="voip", fec="1", packet_loss="20")
    stats = await hear(net, payloads, lambda n: None if n % 10 == 5 else (n, 0))
    assert stats.recovered_time >= 0.1
    assert stats.concealed_time <= 0.2 - stats.recovered_time + 0.04  # while the delay adapts
