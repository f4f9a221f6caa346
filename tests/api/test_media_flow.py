"""Packets and frames from a sender to a remote track."""

import itertools
import logging

import attrs
import pytest
import trio

from trio_rtc import Codec, EncodedFrame, InvalidStateError, Limits
from trio_rtc.testing import connect

from ..lab.media_kit import PCMU, VP8, VP9, drain, open_flow, packet, play, returns, vp8_frame
from ..lab.peers import DELAY, exchange, open_pair

LEVEL = "urn:ietf:params:rtp-hdrext:ssrc-audio-level"
NOTE = "urn:example:note"


def steps(numbers, modulus=2**16):
    return [(b - a) % modulus for a, b in itertools.pairwise(numbers)]


async def test_frames_arrive_whole_and_with_no_added_delay(net):
    async with open_flow(net) as flow:
        assert (flow.track.kind, flow.track.stream_ids) == ("video", ("camera",))
        assert flow.track.transceiver.remote_track is flow.track
        timestamps = []
        for sent in map(vp8_frame, range(3)):
            flow.sender.send_frame(sent)
            start = trio.current_time()
            frame = await flow.track.frames.receive()
            assert trio.current_time() - start == pytest.approx(2 * DELAY, abs=0.001)
            assert (frame.data, frame.keyframe, frame.codec) == (sent.data, sent.keyframe, VP8)
            assert not frame.follows_gap
            timestamps.append(frame.timestamp)
        assert steps(timestamps) == [3000, 3000]
    assert (flow.outbound.packets, flow.inbound.packets) == (9, 9)
    assert flow.outbound.payload_bytes == flow.inbound.payload_bytes > 9000
    assert flow.outbound.ssrc == flow.inbound.ssrc


async def test_frames_fit_the_smallest_path(net):
    async with open_flow(net) as flow:
        net.set_link(flow.host_a, mtu=1280)
        flow.sender.send_frame(vp8_frame(0, 50_000))
        assert len((await flow.track.frames.receive()).data) == 50_000


async def test_a_packet_keeps_its_marker_csrcs_and_negotiated_extensions(net):
    async with open_flow(net, "audio", header_extensions=[LEVEL, NOTE]) as flow:
        for number, note in enumerate([b"short", b"long" * 20, b""]):
            extensions = {LEVEL: b"\x85", NOTE: note}
            flow.sender.send_rtp(
                packet(number, marker=True, csrcs=(1, 2), extensions=extensions | {"other": b"x"})
            )
            got = await flow.track.packets.receive()
            assert (got.marker, got.csrcs, got.extensions) == (True, (1, 2), extensions)
            assert (got.codec.mime_type, got.received_at) == ("audio/opus", trio.current_time())


async def test_sections_of_one_kind_are_told_apart(net):
    async with open_pair(net) as pair:
        senders = [pair.a.add_track("audio") for _ in range(3)]
        await connect(pair.a, pair.b)
        for number, sender in enumerate(senders):
            sender.send_rtp(packet(number))
        for number, sender in enumerate(senders):
            track = await pair.b.accept_track()
            assert track.transceiver.mid == sender.transceiver.mid
            assert [p.payload for p in await drain(track.packets)] == [packet(number).payload]


async def test_a_change_of_source_keeps_the_stream_continuous(net):
    async with open_flow(net, "audio") as flow:
        for ssrc, first in [(1, 65534), (2, 30000), (1, 7)]:
            for number in range(first, first + 3):
                flow.sender.send_rtp(packet(number, ssrc=ssrc))
                await trio.sleep(0.02)
        got = await drain(flow.track.packets)
        assert steps([p.sequence_number for p in got]) == [1] * 8
        assert steps([p.timestamp for p in got], 2**32) == [960] * 8


async def test_a_sequence_number_is_sent_once_whatever_the_caller_does(net):
    async with open_flow(net, "audio") as flow:
        for index, number in enumerate([5, 5, 7, 6, 6, 40000, 5, 7]):
            flow.sender.send_rtp(packet(number, payload=bytes([index])))
        got = await drain(flow.track.packets)
        assert [p.payload[0] for p in got] == [0, 2, 3, 5, 6, 7]
        assert len({p.sequence_number for p in got}) == 6
        assert flow.outbound.packets_dropped == 2


async def test_a_source_resumes_after_a_pause_of_almost_all_sequence_numbers(net):
    async with open_flow(net) as flow:
        flow.sender.send_rtp(packet(0))
        await trio.sleep(200)
        for number in range(65_000, 65_003):
            flow.sender.send_rtp(packet(number))
        assert steps([p.sequence_number for p in await drain(flow.track.packets)]) == [1] * 3


async def test_a_packet_of_padding_keeps_its_place(net):
    async with open_flow(net) as flow:
        for number, payload in enumerate([b"\x10a", b"", b"\0b"]):
            flow.sender.send_rtp(packet(number, payload=payload))
        assert [p.payload for p in await drain(flow.track.packets)] == [b"\x10a", b"", b"\0b"]
        assert flow.inbound.nack_count == 0


async def test_the_codec_changes_without_negotiation(net):
    async with open_flow(net, "audio") as flow:
        opus = flow.sender.codec
        flow.sender.send_rtp(packet(0, codec=Codec("AUDIO/pcmu", 8000)))
        flow.sender.send_rtp(packet(1))
        flow.sender.set_codec(PCMU)
        await connect(flow.a, flow.b)
        flow.sender.send_frame(EncodedFrame(data=bytes(160), timestamp=0))
        got = [frame.codec.mime_type for frame in await drain(flow.track.frames)]
        assert got == ["audio/PCMU", opus.mime_type, "audio/PCMU"]
        assert flow.sender.codec in flow.sender.codecs
        with pytest.raises(ValueError, match="not among the negotiated codecs"):
            flow.sender.set_codec(VP8)


async def test_what_cannot_go_is_dropped_counted_and_logged_once(net, caplog):
    async with open_flow(net, codecs=[VP8]) as flow:
        for number in range(3):
            flow.sender.send_rtp(packet(number, codec=VP9))
            flow.sender.send_rtp(packet(number, payload=bytes(1500)))
        assert await drain(flow.track.packets) == []
        assert flow.outbound.packets_dropped == 6
    warnings = [r.getMessage() for r in caplog.records if r.levelno == logging.WARNING]
    assert len(warnings) == 2
    assert "video/VP9" in warnings[0]


async def test_what_peers_send_or_refuse_is_no_warning(net, caplog):
    caplog.set_level(logging.INFO, "trio_rtc.media")
    async with (
        open_flow(net, codecs=[VP9]) as up,
        open_flow(net, codecs=[VP8, Codec("video/AV1", 90000)]) as down,
    ):
        up.sender.send_rtp(packet(0))
        forwarded = await up.track.packets.receive()
        down.sender.send_rtp(forwarded)
        down.sender.send_rtp(attrs.evolve(forwarded, codec=VP8, payload=bytes(1600)))
        junk = EncodedFrame(data=b"\x32\xff\xff", timestamp=0, codec=down.sender.codecs[1])
        down.sender.send_frame(attrs.evolve(junk, received_at=forwarded.received_at))
        down.sender.send_frame(junk)
        assert down.outbound.packets_dropped == 4
    levels = [r.levelname for r in caplog.records if "dropping media" in r.getMessage()]
    assert levels == ["INFO", "INFO", "INFO", "WARNING"]


async def test_a_caller_who_does_not_number_its_packets_is_told_once(net, caplog):
    async with open_flow(net) as flow:
        for number in range(5):
            flow.sender.send_rtp(attrs.evolve(packet(number), sequence_number=0))
        assert len(await drain(flow.track.packets)) == 1
    (warning,) = [r.getMessage() for r in caplog.records if r.levelno == logging.WARNING]
    assert "sequence number" in warning


async def test_forwarded_frames_stay_continuous_when_the_publisher_is_replaced(net):
    async with open_flow(net) as flow:
        for timestamp in (0, 3000, 90000 * 3600, 90000 * 3600 + 3000):
            now = trio.current_time()
            flow.sender.send_frame(attrs.evolve(vp8_frame(0), timestamp=timestamp, received_at=now))
            await trio.sleep(1 / 30)
        assert steps([f.timestamp for f in await drain(flow.track.frames)], 2**32) == [3000] * 3


async def test_a_malformed_frame_is_dropped_and_the_next_goes(net):
    async with open_flow(net, codecs=[Codec("video/AV1", 90000), VP8]) as flow:
        flow.sender.send_frame(EncodedFrame(data=b"\x32\xff\xff", timestamp=0))
        flow.sender.send_frame(attrs.evolve(vp8_frame(0), codec=VP8))
        assert [frame.codec for frame in await drain(flow.track.frames)] == [VP8]
        assert flow.outbound.packets_dropped == 1


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda f: f.sender.send_rtp(b"packet"), TypeError),
        (lambda f: f.sender.send_rtp(packet(0, payload="text")), TypeError),
        (lambda f: f.sender.send_rtp(packet(0, timestamp=0.5)), TypeError),
        (lambda f: f.sender.send_rtp(packet(0, codec="VP8")), TypeError),
        (lambda f: f.sender.send_rtp(packet(0, csrcs=tuple(range(16)))), ValueError),
        (lambda f: f.sender.send_rtp(packet(0, extensions={NOTE: "text"})), TypeError),
        (lambda f: f.sender.send_rtp(packet(0, extensions={NOTE: bytes(256)})), ValueError),
        (lambda f: f.sender.send_frame(packet(0)), TypeError),
        (lambda f: f.sender.send_frame(EncodedFrame(data="text", timestamp=0)), TypeError),
        (lambda f: f.sender.send_frame(EncodedFrame(data=b"x", timestamp=0.5)), TypeError),
        (lambda f: f.sender.set_codec("VP8"), TypeError),
        (lambda f: f.sender.send_dtmf("1"), InvalidStateError),
        (lambda f: f.a.add_track("video").set_codec(VP8), InvalidStateError),
        (lambda f: f.track.set_latency(-1), ValueError),
        (lambda f: f.track.request_keyframe(rid="h"), ValueError),
    ],
)
async def test_a_bad_argument_raises_and_sends_nothing(net, call, error):
    async with open_flow(net) as flow:
        with pytest.raises(error):
            call(flow)
        assert flow.outbound.packets == 0


async def test_a_track_is_read_as_packets_or_as_frames(net):
    async with open_flow(net) as flow:
        flow.sender.send_frame(vp8_frame(0))
        await flow.track.packets.receive()
        with pytest.raises(InvalidStateError, match="read as packets"):
            await flow.track.frames.receive()
        await flow.track.frames.aclose()
        assert len(await drain(flow.track.packets)) == 2


async def test_an_unread_track_keeps_the_newest_packets_and_asks_once_for_a_keyframe(net):
    async with open_flow(net, limits=Limits(track_buffer_packets=10)) as flow:
        await play(flow.sender, [vp8_frame(n, 500) for n in range(100)])
        assert (flow.inbound.packets_dropped, flow.outbound.pli_count) == (90, 1)
        await flow.sender.wait_keyframe_request()
        got = await drain(flow.track.packets)
        assert [p.payload[-50:] for p in got] == [
            vp8_frame(n, 500).data[-50:] for n in range(90, 100)
        ]
        assert await returns(flow.sender.wait_keyframe_request)


@pytest.mark.parametrize("reads_first", [False, True])
async def test_the_frame_after_an_overflow_follows_a_gap(net, reads_first):
    async with open_flow(net, limits=Limits(track_buffer_packets=9)) as flow:
        await play(flow.sender, [vp8_frame(0)])
        if reads_first:
            await flow.track.frames.receive()
        await play(flow.sender, map(vp8_frame, range(1, 20)))
        await flow.sender.wait_keyframe_request()
        got = await drain(flow.track.frames)
        assert [frame.data for frame in got] == [vp8_frame(n).data for n in (17, 18, 19)]
        assert [frame.follows_gap for frame in got] == [True, False, False]
        assert await returns(flow.sender.wait_keyframe_request)


async def test_media_that_overtakes_the_answer_is_kept(net):
    async with open_flow(net, "audio") as flow:
        flow.a.add_transceiver("video", direction="recvonly")
        flow.b.set_remote_description(flow.a.set_local_description())
        sender = flow.b.add_track("video")
        answer = flow.b.set_local_description()
        await play(sender, map(vp8_frame, range(5)))
        flow.a.set_remote_description(answer)
        got = await drain((await flow.a.accept_track()).frames)
        assert [frame.data for frame in got] == [vp8_frame(n).data for n in range(5)]


async def test_video_sent_too_early_is_counted_and_made_good_with_a_keyframe(net):
    async with open_pair(net) as pair:
        sender = pair.a.add_track("video")
        assert (sender.codec, sender.codecs, sender.estimated_bitrate) == (None, (), None)
        sender.send_frame(vp8_frame(0))
        await exchange(pair.a, pair.b)
        await sender.wait_ready()
        assert await returns(sender.wait_keyframe_request)
        assert pair.a.get_stats().outbound_rtp[0].packets_dropped == 1


async def test_dtmf_goes_beside_the_audio(net):
    async with open_flow(net, "audio") as flow:
        flow.sender.send_dtmf("11#,d")
        flow.sender.send_dtmf("5", duration=3.0)
        start = trio.current_time()
        for number in range(300):
            flow.sender.send_frame(EncodedFrame(data=b"opus", timestamp=number * 960))
            await trio.sleep(0.02)
        events = await drain(flow.track.dtmf)
        assert [(e.tone, e.duration) for e in events] == [*((t, 0.1) for t in "11#D"), ("5", 3.0)]
        frames = await drain(flow.track.frames)
        assert len(frames) == 300
        assert not any(frame.follows_gap for frame in frames)
        assert frames[0].received_at - start < 0.05


async def test_dtmf_needs_good_tones_and_a_peer_that_takes_them(net):
    async with open_flow(net, "audio", codecs=[PCMU]) as flow:
        for tones, options in [("x", {}), ("1", {"duration": 0.01}), ("1", {"gap": 0})]:
            with pytest.raises(ValueError, match=r"DTMF tone|must be"):
                flow.sender.send_dtmf(tones, **options)
        with pytest.raises(InvalidStateError, match="telephone-event"):
            flow.sender.send_dtmf("1")
