"""Opus through loss with RED, and the audio level."""

import re
import statistics
from contextlib import asynccontextmanager

import attrs
import pytest
import trio

from tests.lab import hooks
from tests.lab.media_kit import FRAME_TIME, PCMU, Flow, drain, open_flow, packet, vp8_frame
from tests.lab.peers import DELAY, add_host, open_pair
from trio_rtc import DEFAULT_CODECS, Codec, EncodedFrame, SessionDescription, open_peer_connection
from trio_rtc.testing import connect

OPUS = DEFAULT_CODECS[0]
RED = Codec("audio/red", 48000, channels=2)
ASKING = [RED, *DEFAULT_CODECS]
LEVEL = "urn:ietf:params:rtp-hdrext:ssrc-audio-level"
SIZE = 80  # 32 kb/s, which is about 60 kb/s on the wire


def sound(number):
    return b"\x78" + number.to_bytes(SIZE - 1)  # RFC 6716 3.1: 20 ms


def number_of(data):
    return int.from_bytes(data[1:])


async def speak(flow, numbers, unit="frames"):
    """Returns how many earlier frames the packets had, on average."""
    before = flow.outbound.payload_bytes
    for n in numbers:
        if unit == "frames":
            flow.sender.send_frame(EncodedFrame(data=sound(n), timestamp=n * 960))
        else:
            flow.sender.send_rtp(packet(n, payload=sound(n)))
        await trio.sleep(0.02)
    return ((flow.outbound.payload_bytes - before) / len(numbers) - SIZE) / (SIZE + 5)


def losing(net, flow, places):
    """Drop the stream's packets at these places, counted from now."""
    ssrc, count = flow.outbound.ssrc.to_bytes(4), iter(range(10_000))
    return hooks.tap(
        net, lambda p: p.data[8:12] == ssrc and p.data[0] > 143 and next(count) in places
    )


@pytest.mark.parametrize("unit", ["frames", "packets"])
async def test_a_lost_packet_is_recovered_and_still_counts_as_lost(net, unit):
    numbers = [*range(10), *range(15, 25)]  # with a pause
    async with open_flow(net, "audio", codecs=ASKING) as flow:
        assert flow.sender.codec.mime_type == "audio/opus"
        with losing(net, flow, {3, 9}):
            await speak(flow, range(10), unit)
            for sequence, n in enumerate(numbers[10:], 10):
                if unit == "packets":
                    flow.sender.send_rtp(packet(sequence, payload=sound(n), timestamp=n * 960))
                else:
                    await speak(flow, [n])
        first, *_ = packets = await drain(flow.track.packets, 2)
        assert flow.inbound.packets_lost == flow.outbound.packets_lost == 2
    assert [each.payload for each in packets] == [sound(n) for n in numbers]
    assert [each.timestamp - first.timestamp for each in packets] == [n * 960 for n in numbers]
    assert [each.sequence_number - first.sequence_number for each in packets] == [*range(20)]
    assert {each.codec.mime_type for each in packets} == {"audio/opus"}
    assert packets[3].received_at == packets[4].received_at > packets[2].received_at


async def test_frames_have_no_gap_and_no_repeat_on_a_path_that_reorders(net):
    async with open_flow(net, "audio", codecs=ASKING) as flow:
        await speak(flow, range(5))
        net.set_link(flow.host_a, delay=DELAY, jitter=0.06, duplication=0.1)
        with losing(net, flow, {10, 30, 50}):
            await speak(flow, range(5, 100))
        frames = await drain(flow.track.frames)
        assert flow.inbound.packets_lost == 3
    assert [number_of(each.data) for each in frames] == [*range(100)]
    assert not any(each.follows_gap for each in frames)


async def test_tones_keep_their_numbers_among_recovered_sound(net):
    async with open_flow(net, "audio", codecs=ASKING) as flow:
        await speak(flow, range(5))
        flow.sender.send_dtmf("12")
        with losing(net, flow, range(2, 60, 5)):
            await speak(flow, range(5, 60))
        packets = await drain(flow.track.packets)
        assert [each.tone for each in await drain(flow.track.dtmf)] == ["1", "2"]
        assert len(packets) > flow.outbound.packets - flow.inbound.packets_lost
    packets.sort(key=lambda each: each.sequence_number)
    heard = [number_of(each.payload) for each in packets if each.codec.mime_type == "audio/opus"]
    assert heard == sorted(set(heard))


@pytest.mark.parametrize(
    ("link", "depth", "left"),
    [
        ({"loss": 0.03}, 1, 0.01),
        ({"loss": 0.15}, 2, 0.03),
        ({"loss": 0.05, "loss_burst": 2}, 2, 0.025),
    ],
    ids=["light", "heavy", "bursts"],
)
@pytest.mark.slow
async def test_redundancy_follows_the_loss(net, link, depth, left):
    async with open_flow(net, "audio") as flow:
        assert RED.mime_type not in [codec.mime_type for codec in flow.sender.codecs]
        assert await speak(flow, range(100)) == 0
        net.set_link(flow.host_a, delay=DELAY, **link)
        assert await speak(flow, range(100, 1000)) == pytest.approx(depth, abs=0.5)
        assert len(await drain(flow.track.packets)) > 1000 * (1 - left)
        net.set_link(flow.host_a, delay=DELAY)
        await speak(flow, range(1000, 1950))
        assert await speak(flow, range(1950, 2000)) == 0


async def test_a_lull_in_the_loss_is_not_taken_to_show_that_we_cause_it(net):
    async with open_flow(net, "audio") as flow:
        await speak(flow, range(100))
        before = flow.a.estimated_bitrate
        with losing(net, flow, range(0, 1000, 4)):
            for number in range(100, 300):  # until the estimator tries a lower rate
                await speak(flow, [number])
                if flow.a.estimated_bitrate < before / 2:
                    break
        await speak(flow, range(number + 1, number + 130))
        with losing(net, flow, range(0, 1000, 3)):
            await speak(flow, range(number + 130, number + 180))
        assert flow.a.estimated_bitrate >= before


@pytest.mark.parametrize(("rate", "loss", "most"), [(80_000, 0.05, 0.6), (55_000, 0, 0.1)])
async def test_redundancy_does_not_overfill_a_slow_link(net, rate, loss, most):
    async with open_flow(net, "audio") as flow:
        await speak(flow, range(50))
        net.set_link(flow.host_a, delay=DELAY, loss=loss, bits_per_second=rate, queue_time=0.3)
        assert await speak(flow, range(50, 1400)) < most
        assert flow.inbound.packets_lost < 0.09 * 1400


async def test_a_senders_share_leaves_room_for_its_redundancy(net):
    shares = []
    for codecs in (DEFAULT_CODECS, ASKING):
        async with open_flow(net, "audio", codecs=codecs) as flow:
            await speak(flow, range(100))
            shares.append(flow.sender.estimated_bitrate)
    assert shares[1] == pytest.approx(shares[0] / 2, rel=0.05)


async def test_redundancy_keeps_within_the_peers_bandwidth_line(net):
    async with open_pair(net, codecs=ASKING) as pair:
        sender = pair.a.add_track("audio")
        await connect(pair.a, pair.b)
        pair.b.set_local_description()
        offer = pair.b.local_description.sdp.replace("a=mid:", "b=AS:48\r\na=mid:")
        pair.a.set_remote_description(SessionDescription("offer", offer))
        pair.a.set_local_description()
        flow = Flow(pair.a, pair.b, pair.host_a, pair.host_b, sender, None)
        await speak(flow, range(100))
        assert await speak(flow, range(100, 200)) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("codecs", [DEFAULT_CODECS, ASKING], ids=["implied", "first"])
async def test_a_peer_that_only_copies_our_offer_gets_plain_opus_through_loss(net, codecs):
    async with open_pair(net, codecs=codecs) as pair:
        sender = pair.a.add_track("audio")
        pair.a.set_local_description()
        pair.b.set_remote_description(offer := await pair.a.wait_gathering_complete())
        pair.b.set_local_description()
        answer = await pair.b.wait_gathering_complete()
        tls_id = re.compile(r"a=tls-id:\S+")
        copy = tls_id.sub(tls_id.search(offer.sdp)[0], answer.sdp)
        assert "red/48000" in copy
        pair.a.set_remote_description(SessionDescription("answer", copy))
        await sender.wait_ready()
        flow = Flow(pair.a, pair.b, pair.host_a, pair.host_b, sender, None)
        net.set_link(flow.host_a, delay=DELAY, loss=0.15)
        assert await speak(flow, range(200)) == 0
        assert flow.outbound.packets_lost > 0


async def test_large_frames_and_other_codecs_go_without_redundancy(net):
    async with open_flow(net, "audio", codecs=ASKING) as flow:
        for n in range(3):
            flow.sender.send_frame(EncodedFrame(data=sound(n) * 8, timestamp=n * 960))
        for n in range(3):
            flow.sender.send_frame(EncodedFrame(data=bytes(160), timestamp=n * 160, codec=PCMU))
        assert flow.outbound.payload_bytes == 3 * (8 * SIZE + 160)


@asynccontextmanager
async def open_raw_flow(net, theirs):
    """``a`` writes RED itself, and ``b`` has the codecs ``theirs``. Opus has payload type 96."""
    host_a, host_b = add_host(net), add_host(net)
    raw = attrs.evolve(RED, parameters={"96/96": ""})
    async with (
        open_peer_connection(network=host_a, codecs=[OPUS, raw]) as a,
        open_peer_connection(network=host_b, codecs=theirs) as b,
    ):
        sender = a.add_track("audio")
        await connect(a, b)
        await sender.wait_ready()
        yield Flow(a, b, host_a, host_b, sender, await b.accept_track())


@pytest.mark.parametrize(
    ("theirs", "heard"),
    [
        (DEFAULT_CODECS, [("opus", b"good"), ("opus", b"")]),
        (ASKING, [("opus", b"good"), ("red", b"\xe0\0"), ("red", b"\x6fodd"), ("opus", b"")]),
        (
            [OPUS, attrs.evolve(RED, parameters={"96/96": ""})],
            [("red", b"\x60good"), ("red", b"\xe0\0"), ("red", b"\x6fodd"), ("red", b"")],
        ),
    ],
    ids=["by default", "listed", "listed with parameters"],
)
async def test_red_is_unwrapped_dropped_or_left_to_the_application(net, theirs, heard):
    async with open_raw_flow(net, theirs) as flow:
        before = flow.b.get_stats().ice.packets_dropped
        for n, payload in enumerate([b"\x60good", b"\xe0\0", b"\x6fodd", b""]):
            flow.sender.send_rtp(packet(n, payload=payload, codec=RED))
        packets = await drain(flow.track.packets)
        assert flow.b.get_stats().ice.packets_dropped - before == 4 - len(heard)
    assert [(each.codec.mime_type[6:], each.payload) for each in packets] == heard


async def test_an_application_that_lists_red_can_forward_another_peers(net):
    async with open_flow(net, "audio", codecs=ASKING) as flow:
        flow.sender.set_codec(RED)
        flow.sender.send_rtp(packet(0, payload=b"\x6fsound"))
        received = await flow.track.packets.receive()
    assert (received.codec.mime_type, received.payload) == ("audio/red", b"\x6fsound")


async def test_the_audio_level_is_forwarded_and_shown_in_the_stats(net):
    async with open_flow(net, "audio") as first, open_flow(net, "audio") as second:
        shown = []
        for n, level in enumerate([None, b"\x00", b"\x94", None, b"\x7f"]):
            extensions = {LEVEL: level} if level else {}
            first.sender.send_rtp(packet(n, extensions=extensions))
            second.sender.send_rtp(await first.track.packets.receive())
            assert (await second.track.packets.receive()).extensions == extensions
            shown.append(second.inbound.audio_level)
        assert second.outbound.audio_level is None
    assert shown == [None, 1.0, pytest.approx(0.1), pytest.approx(0.1), 0.0]


@pytest.mark.slow
async def test_video_makes_way_for_redundancy(net):
    async def film():
        for n in range(30 * 25):
            shares.append(camera.estimated_bitrate or 100_000)
            camera.send_frame(vp8_frame(n, max(20, shares[-1] // 240)))
            await trio.sleep(FRAME_TIME)

    shares = []
    async with open_flow(net, "audio") as flow, trio.open_nursery() as nursery:
        camera = flow.a.add_track("video")
        await connect(flow.a, flow.b)
        net.set_link(flow.host_a, delay=DELAY, bits_per_second=500_000)
        nursery.start_soon(film)
        assert await speak(flow, range(250)) < 0.5
        net.set_link(flow.host_a, delay=DELAY, bits_per_second=500_000, loss=0.05)
        await speak(flow, range(250, 500))
        queue = hooks.watch_queue(flow.host_a)
        assert await speak(flow, range(500, 1200)) > 0.9
    assert statistics.median(queue.waits()) < 0.03
    assert statistics.median(shares[-300:]) > 200_000
