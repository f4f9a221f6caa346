"""Video that gives no picture is explained, once."""

import attrs
import pytest
import trio

from trio_rtc import Codec, EncodedFrame, RtpPacket, media

from ..lab import logs
from ..lab.cameras import Camera
from ..lab.media_kit import open_flow, packet, play, vp8_frame
from . import samples
from .conftest import collect, each

H264 = Codec("video/H264", 90000)


@pytest.fixture
def warnings(caplog):
    return lambda: logs.warnings(caplog)


async def watch(net, packets, unit="frames", **options):
    """Send two packets a second to a reader."""
    async with open_flow(net, **options) as flow, trio.open_nursery() as nursery:
        collect(nursery, getattr(flow.track, unit))
        for number, each_packet in enumerate(packets):
            flow.sender.send_rtp(attrs.evolve(each_packet, sequence_number=number))
            await trio.sleep(0.5)
        await flow.a.aclose()


def vp8(keyframes=(), count=40):
    return [
        packet(n, payload=b"\x10" + vp8_frame(n, 50, keyframe=n in keyframes).data, marker=True)
        for n in range(count)
    ]


@pytest.mark.parametrize(
    ("unit", "options", "words"),
    [
        ("frames", {}, "though we have asked: set the sender's keyframe interval"),
        ("frames", {"feedback": ["nack"]}, "the peer takes no requests"),
        ("packets", {}, "call track.request_keyframe()"),
    ],
)
async def test_no_keyframe(net, warnings, unit, options, words):
    await watch(net, vp8(), unit, **options)
    [said] = [text for text in warnings() if text.startswith("video on mid '0' gives no picture")]
    assert words in said


async def test_the_sender_is_told_of_requests_that_it_leaves_unanswered(net, warnings):
    await watch(net, vp8())
    [said] = [text for text in warnings() if text.startswith("the peer keeps asking")]
    assert "sender.wait_keyframe_request()" in said


@pytest.mark.parametrize("unit", ["frames", "packets"])
async def test_a_keyframe_that_is_only_late_is_not_mentioned(net, warnings, unit):
    await watch(net, vp8(keyframes=[8]), unit)
    assert warnings() == []


async def test_the_sender_is_told_that_b_frames_may_be_the_cause(net, warnings):
    async with open_flow(net, codecs=[H264]) as flow:
        for burst in Camera(settings="bframes=3").bursts():
            for each_packet in burst:
                flow.sender.send_rtp(each_packet)
            flow.track.request_keyframe()  # as Chromium does
            await trio.sleep(0.3)
    [said] = warnings()
    assert "B-frames, which browsers can't decode" in said


async def test_the_sender_is_told_of_keyframes_that_lack_their_sets(net, warnings):
    async with open_flow(net, codecs=[H264]) as flow:
        for burst in Camera(sets="once").bursts()[5:]:
            for each_packet in burst:
                flow.sender.send_rtp(each_packet)
            flow.track.request_keyframe()
            await trio.sleep(0.3)
    [said] = warnings()
    assert "those that are sent lack parameter sets" in said


async def test_requests_that_are_answered_are_not_mentioned(net, warnings):
    async with open_flow(net) as flow:
        for number in range(20):
            flow.track.request_keyframe()
            await trio.sleep(0.6)
            await play(flow.sender, [vp8_frame(number, keyframe=True)])
    assert warnings() == []


@pytest.mark.parametrize(
    ("codec", "payload", "words"),
    [
        (H264, b"\x65\x88x", "without parameter sets (SPS and PPS), and the SDP names none"),
        (H264, b"\x7c\x85\x88x", "the end of a NAL unit is missing"),
        (Codec("video/H266", 90000), b"x", "read it as packets"),
    ],
)
async def test_keyframes_that_are_of_no_use(net, warnings, codec, payload, words):
    packets = [packet(n, payload=payload, marker=True) for n in range(40)]
    await watch(net, packets, codecs=[codec])
    [said] = [text for text in warnings() if text.startswith("video on mid")]
    assert words in said


async def test_keyframes_that_never_arrive_whole(net, warnings):
    async with open_flow(net) as flow, trio.open_nursery() as nursery:
        flow.track.set_latency(0.1)
        collect(nursery, flow.track.frames)
        for n in range(40):
            start = b"\x10" + vp8_frame(0, 50).data
            flow.sender.send_rtp(RtpPacket(payload=start, sequence_number=2 * n, timestamp=n))
            await trio.sleep(0.5)
        await flow.a.aclose()
    [said] = warnings()
    assert "every keyframe loses packets" in said


async def test_frames_that_the_decoder_refuses(open_link, warnings, caplog):
    async with open_link("opus", "VP8") as link, media.open_video_decoder(link.video_track):
        key = samples.video_frames("VP8")[0].data
        frames = [EncodedFrame(data=key[:12], timestamp=n * 9000) for n in range(20)]
        await media.play_frames(each(frames), link.video)
    [said] = warnings()
    assert said.startswith("vp8 video can't be decoded, because FFmpeg refuses its frames")
    assert caplog.records[0].connection is not None  # though it was made in a thread


async def test_a_stream_that_decodes_is_not_mentioned(net, no_threads, warnings):
    camera = Camera(settings="bframes=3:open-gop=1")
    async with open_flow(net, codecs=[H264]) as flow, media.open_video_decoder(flow.track):
        for burst in camera.bursts()[3:]:
            for each_packet in burst:
                flow.sender.send_rtp(each_packet)
            await trio.sleep(0.4)
    assert warnings() == []
