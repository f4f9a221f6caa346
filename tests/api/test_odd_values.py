"""Values of nearly the right type come to the same in the pure build and in the compiled one."""

import enum
import math
from contextlib import asynccontextmanager
from decimal import Decimal
from fractions import Fraction

import attrs
import numpy as np
import pytest
import trio

from trio_rtc import Codec, EncodedFrame, Limits, RtpPacket, media, sfu
from trio_rtc.testing import connect

from ..lab.media_kit import VP8, drain, open_flow, vp8_frame
from ..lab.peers import assert_echoes, open_connected_pair, open_pair
from ..media.conftest import run_in_line

HUGE = 10**400  # more than a float holds
LEVEL = "urn:ietf:params:rtp-hdrext:ssrc-audio-level"
PICTURE = vp8_frame(0, 40).data

# Each has a field, a value for it, and what a peer gets if that is carried.
ORIGINS = [
    ("rid", 1, None),
    ("received_at", np.float32(0.5), None),
    ("received_at", HUGE, None),
    ("captured_at", Fraction(1, 2), None),
    ("codec", Codec("video/VP8", 9e4), VP8),
    ("codec", Codec("video/VP8", np.int64(90000)), VP8),
]
PACKETS = [
    *ORIGINS,
    ("marker", 0x80, True),
    ("marker", np.True_, True),
    ("marker", None, False),
    ("ssrc", np.uint32(7), None),
    ("ssrc", "camera", None),
    ("ssrc", bytearray(b"abcd"), None),
    ("csrcs", [1, np.uint32(2)], (1, 2)),
    ("csrcs", (np.uint32(2),), (2,)),
    ("csrcs", None, ()),
    ("extensions", {1: b"a"}, {}),
]
FRAMES = [*ORIGINS, ("keyframe", 1, True)]


def packet(number, **fields):
    usual = {"payload": b"\x10" + PICTURE, "timestamp": 3000 * number, "marker": True, "codec": VP8}
    return RtpPacket(**{"sequence_number": number, **usual, **fields})


def frame(number, **fields):
    return EncodedFrame(**{"data": PICTURE, "timestamp": 3000 * number, "codec": VP8, **fields})


@asynccontextmanager
async def open_inlet(net, way):
    """What to send into, which is a sender or a local source, and the track that gets it."""
    async with open_flow(net) as flow, sfu.open_router() as router:
        inlet = flow.sender
        if way == "source":
            inlet, publication = router.add_source("video", codecs=[Codec("video/VP8", 9e4)])
            router.subscribe(publication, flow.sender)
        inlet.send_frame(frame(0, codec=None))
        await flow.track.packets.receive()
        yield inlet, flow.track


@pytest.mark.parametrize("way", ["sender", "source"])
@pytest.mark.parametrize(
    ("method", "make", "cases"), [("send_rtp", packet, PACKETS), ("send_frame", frame, FRAMES)]
)
async def test_media_with_an_odd_field_arrives(net, way, method, make, cases):
    async with open_inlet(net, way) as (inlet, track):
        for number, (field, value, carried) in enumerate(cases, 1):
            getattr(inlet, method)(make(number, **{field: value}))
            (got,) = await drain(track.packets, 0.3)
            assert got.payload.endswith(PICTURE), (field, value)
            if carried is not None and hasattr(got, field):
                assert getattr(got, field) == carried, (field, value)


@pytest.mark.parametrize("way", ["sender", "source"])
async def test_media_with_a_wrong_field_is_refused_in_our_words(net, way):
    async with open_inlet(net, way) as (inlet, track):
        for field, value, message in [
            ("payload", bytearray(1), "must be bytes, not bytearray"),
            ("timestamp", np.int64(1), "must be int"),
            ("csrcs", [1.0], r"csrcs must be a sequence of ints, not \[1.0\]"),
            ("extensions", {LEVEL: 1}, f"extension '{LEVEL}' must be bytes, not int"),
            ("captured_at", "now", "captured_at must be a number, not str"),
        ]:
            with pytest.raises(TypeError, match=message):
                inlet.send_rtp(packet(1, **{field: value}))
        with pytest.raises(TypeError, match="received_at must be a number, not str"):
            inlet.send_frame(frame(1, received_at="now"))
        inlet.send_frame(frame(1))
        assert len(await drain(track.packets)) == 1


async def test_a_rid_that_is_no_string_names_no_layer(net):
    async with open_pair(net) as pair:
        sender = pair.a.add_transceiver("video", rids=["1", "2"]).sender
        message = r"no layer '1 \(int\)'"
        with pytest.raises(ValueError, match=message):
            sender.send_rtp(packet(0, rid=1))
        with pytest.raises(ValueError, match=message):
            sender.send_frame(frame(0, rid=1))
        with pytest.raises(ValueError, match=message):
            await sender.wait_keyframe_request(rid=1)


async def test_odd_arguments_of_a_track_and_a_subscription_take_effect(net):
    async with open_flow(net) as flow, sfu.open_router() as router:
        source, publication = router.add_source("video")
        router.subscribe(publication, flow.sender).set_max_size(width=HUGE)
        flow.track.set_max_bitrate(HUGE)
        flow.track.set_latency(Fraction(1, 4))
        assert repr(flow.track.latency) == "0.25"
        for number in range(3):
            source.send_frame(frame(number))
            assert len(await drain(flow.track.frames)) == 1
        times = {flow.track.wall_clock_time(each) for each in (3000, np.uint32(3000), 3e3)}
        assert times != {None} and len(times) == 1
        with pytest.raises(TypeError, match="timestamp must be a number, not str"):
            flow.track.wall_clock_time("3000")


async def test_tones_take_any_number_of_seconds(net):
    async with open_flow(net, "audio") as flow:
        flow.sender.send_dtmf("12", duration=Decimal("0.25"), gap=np.float32(0.1))
        tones = await drain(flow.track.dtmf)
        assert [(each.tone, each.duration) for each in tones] == [("1", 0.25), ("2", 0.25)]


@pytest.mark.parametrize("bitrate", [2e6, np.int64(2_000_000), math.inf])
async def test_an_encoder_takes_any_number_as_its_bitrate(net, monkeypatch, bitrate):
    monkeypatch.setattr(trio.to_thread, "run_sync", run_in_line)  # or virtual time would race on
    async with open_flow(net) as flow:
        async with media.open_video_encoder(flow.sender, max_bitrate=bitrate) as encoder:
            await encoder.send(np.zeros((48, 64), np.uint8))
        assert (await flow.track.frames.receive()).keyframe


async def test_a_connection_takes_odd_limits_and_arguments(net):
    limits = Limits(send_buffer_size=HUGE, recovery_time=HUGE, linger_time=np.float64(1))
    async with open_connected_pair(net, limits=limits) as pair:
        number = enum.IntEnum("Ids", {"CHAT": 8}).CHAT
        assert repr(pair.a.create_data_channel("chat", negotiated_id=number).id) == "8"
        pair.a.restart_ice(new_peer=0)
        await connect(pair.a, pair.b)
        await assert_echoes(pair.a, pair.b)


async def test_a_connection_works_on_a_clock_that_gives_numpy_floats(net, autojump_clock):
    autojump_clock.jump(np.float64(1))
    assert type(trio.current_time()) is np.float64
    async with open_connected_pair(net) as pair:
        await trio.sleep(10)
        await assert_echoes(pair.a, pair.b)


TOOL_FIELDS = [
    *ORIGINS,
    ("payload", bytearray(b"\x10" + PICTURE), None),
    ("payload", memoryview(b"\x10" + PICTURE), None),
    ("sequence_number", np.uint16(1), None),
    ("timestamp", np.uint32(3000), None),
    ("marker", 1, None),
    ("ssrc", np.uint32(7), None),
    ("extensions", {"note": "of the application's"}, None),
    ("extensions", [(1, b"a")], None),
    ("codec", Codec("video/VP8", "90000"), None),
]


@pytest.mark.parametrize("case", TOOL_FIELDS, ids=lambda case: case[0])
def test_the_packet_tools_take_an_odd_field(case):
    field, value, _ = case
    odd, now = packet(1, **{field: value}), np.float32(1)
    assert media.starts_keyframe(odd)
    assert media.depacketize([odd]).data == PICTURE
    buffer = media.JitterBuffer.create(latency=Decimal(1), max_packets=math.inf)
    frames = buffer.push(odd, now=now) + buffer.expire(now=HUGE)
    assert [(each.data, each.timestamp) for each in frames] == [(PICTURE, 3000)]
    rewriter = media.StreamRewriter.create()
    rewriter.rewrite(packet(50, ssrc=1), now=0)
    rewritten = rewriter.rewrite(odd, now=now)
    assert (rewritten.sequence_number, rewritten.timestamp) == (51, 150_000 + 90_000)


def test_a_packetizer_takes_an_odd_frame():
    packetizer = media.Packetizer.create(max_payload_size=np.int64(100))
    odd = frame(1, data=bytearray(PICTURE), timestamp=np.uint32(3000), rid=1)
    (made,) = packetizer.packetize(attrs.evolve(odd, codec=Codec("video/VP8", 9e4)))
    assert (made.payload[-40:], made.timestamp, made.rid) == (PICTURE, 3000, 1)
    with pytest.raises(TypeError, match="data must be bytes-like, not str"):
        packetizer.packetize(frame(2, data="picture"))


def test_parameter_sets_that_are_no_text_are_refused_in_our_words():
    codec = Codec("video/H264", 90000, parameters={"sprop-parameter-sets": b"Z0I="})
    with pytest.raises(TypeError, match="'sprop-parameter-sets' must be str, not bytes"):
        media.Packetizer.create().packetize(frame(0, codec=codec))


async def test_a_file_takes_a_frame_in_a_buffer(tmp_path):
    async with media.open_ivf_writer(tmp_path / "a.ivf") as writer:
        await writer.send(frame(0, data=bytearray(PICTURE)))
    async with media.open_ivf_reader(tmp_path / "a.ivf") as reader:
        assert [each.data async for each in reader] == [PICTURE]
