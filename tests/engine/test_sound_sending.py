"""What the engine's sender offers an audio encoder."""

import attrs
import pytest
import trio

from tests.lab.media_kit import PCMU, drain, open_flow
from tests.lab.peers import DELAY, add_host, open_pair
from trio_rtc import Codec, EncodedFrame, SessionDescription, open_peer_connection
from trio_rtc._model.plan import AUDIO_LEVEL_URI
from trio_rtc.testing import connect

SPEECH = b"\x78" + bytes(60)  # RFC 6716 3.1: one frame of 20 ms


def send_sound(sender, timestamp, level=0, data=SPEECH):
    driver = sender._driver
    sender._open().send_sound(data, timestamp, sender.codec, level, driver.now())
    driver.flush()


async def speak(sender, numbers):
    for number in numbers:
        send_sound(sender, number * 960)
        await trio.sleep(0.02)


async def test_sounds_and_frames_make_one_stream(net):
    async with open_flow(net, "audio") as flow:
        send_sound(flow.sender, 0, level=0x80 | 30)
        flow.sender.send_frame(EncodedFrame(data=SPEECH, timestamp=960))
        send_sound(flow.sender, 1920, level=127)
        first, *_ = packets = await drain(flow.track.packets)
    assert [each.sequence_number - first.sequence_number for each in packets] == [0, 1, 2]
    assert [each.timestamp - first.timestamp for each in packets] == [0, 960, 1920]
    assert [each.extensions.get(AUDIO_LEVEL_URI) for each in packets] == [b"\x9e", None, b"\x7f"]
    assert {each.payload for each in packets} == {SPEECH}


async def test_a_sound_that_fits_no_packet_is_dropped_and_counted(net):
    async with open_flow(net, "audio") as flow:
        send_sound(flow.sender, 0, data=bytes(1490))
        assert (flow.outbound.packets, flow.outbound.packets_dropped) == (0, 1)


@pytest.mark.parametrize("as_frames", [False, True])
async def test_the_first_packet_after_a_pause_is_marked(net, as_frames):
    long = b"\x7b\x03" + bytes(60)  # three frames of 20 ms
    sounds = [(0, SPEECH), (1, long), (4, SPEECH), (6, SPEECH), (7, SPEECH), (27, SPEECH)]
    async with open_flow(net, "audio") as flow:
        for number, data in sounds:
            if as_frames:
                flow.sender.send_frame(EncodedFrame(data=data, timestamp=number * 960))
            else:
                send_sound(flow.sender, number * 960, data=data)
        packets = await drain(flow.track.packets)
    assert [each.marker for each in packets] == [False, False, False, True, False, True]


async def test_a_pause_in_g711_is_marked(net):
    async with open_flow(net, "audio", codecs=[PCMU]) as flow:
        for timestamp in (0, 161, 320, 640):
            send_sound(flow.sender, timestamp, data=bytes(160))
        packets = await drain(flow.track.packets)
    assert [each.marker for each in packets] == [False, False, False, True]


@pytest.mark.parametrize(("feedback", "packets"), [(["twcc"], 35), ([], 100)])
async def test_reported_loss_follows_the_path(net, feedback, packets):
    async with open_flow(net, "audio", feedback=feedback) as flow:
        engine = flow.sender._open()
        await speak(flow.sender, range(100))
        assert engine.reported_loss == 0.0
        net.set_link(flow.host_a, delay=DELAY, loss=0.25)
        await speak(flow.sender, range(100, 100 + packets))
        assert engine.reported_loss > 0.08
        await speak(flow.sender, range(100 + packets, 600))
        assert engine.reported_loss == pytest.approx(0.25, abs=0.07)
        async with open_peer_connection(network=add_host(net)) as other:
            other.add_track("audio")
            await connect(other, flow.a)
            assert engine.reported_loss == 0.0


@pytest.mark.parametrize(
    ("lines", "times"),
    [
        ("", (None, None)),
        ("a=ptime:40\r\na=maxptime:120\r\n", (0.04, 0.12)),
        ("a=ptime:2.5\r\n", (0.0025, None)),
        ("a=ptime:soon\r\na=maxptime:0\r\n", (None, None)),
    ],
)
async def test_the_peers_packet_times_are_known(net, lines, times):
    async with open_pair(net) as pair:
        pair.a.add_track("audio")
        pair.a.set_local_description()
        offer = await pair.a.wait_gathering_complete()
        text = offer.sdp.replace("a=maxptime:120\r\n", lines)
        pair.b.set_remote_description(SessionDescription("offer", text))
        sender = pair.b.add_track("audio")
        pair.b.set_local_description()
        assert sender._open().packet_times == times


async def test_each_sender_has_the_other_sides_opus_parameters(net):
    opus = Codec("audio/opus", 48000, channels=2)
    asked = [{"stereo": "1", "usedtx": "1"}, {"maxaveragebitrate": "16000", "cbr": "1"}]
    codecs = [[attrs.evolve(opus, parameters=each)] for each in asked]
    async with (
        open_peer_connection(network=add_host(net), codecs=codecs[0]) as a,
        open_peer_connection(network=add_host(net), codecs=codecs[1]) as b,
    ):
        senders = [a.add_track("audio"), b.add_track("audio")]
        for offerer, answerer in [(a, b), (b, a), (a, b)]:
            await connect(offerer, answerer)
            assert [sender.codec.parameters for sender in senders] == asked[::-1]
