import pytest
from aiortc.codecs.vpx import VpxPayloadDescriptor

from trio_rtc._model.media import EncodedFrame, RtpPacket
from trio_rtc._proto.payload import PayloadError, RtpRewriter

from ...media.samples import OPUS, VIDEO

VP8 = VIDEO["VP8"]


def rewrite(rewriter, number, timestamp=0, *, now=0.0, codec=VP8, payload=b"\x10\0", **source):
    packet = RtpPacket(payload=payload, sequence_number=number, timestamp=timestamp, **source)
    return rewriter.rewrite(packet, codec, now)


def numbers(rewriter, *sequence, **options):
    results = [rewrite(rewriter, number, **options) for number in sequence]
    return [result and result[0] for result in results]


def send(rewriter, timestamp, now=0.0, size=30):
    return rewriter.packetize(EncodedFrame(data=b"\1" * size, timestamp=timestamp), VP8, 20, now)


def vp8(picture_id, tl0=None):
    fields = {"partition_start": 1, "partition_id": 0, "picture_id": picture_id, "tl0picidx": tl0}
    return bytes(VpxPayloadDescriptor(**fields)) + b"data"


def test_one_source_keeps_its_gaps_and_order_across_the_wrap():
    rewriter = RtpRewriter(sequence_number=100, timestamp=7)
    assert rewrite(rewriter, 65534, 2**32 - 1)[:2] == (100, 7)
    assert numbers(rewriter, 1, 65535, 65533) == [103, 101, 99]
    assert rewrite(rewriter, 2, 2999)[:2] == (104, 3007)


@pytest.mark.parametrize("source", [{"ssrc": 2}, {"rid": "h"}])
def test_a_new_source_carries_on_after_the_time_that_passed(source):
    rewriter = RtpRewriter()
    rewrite(rewriter, 10, 5000, now=1)
    assert rewrite(rewriter, 900, 77, now=1.5, **source)[:2] == (11, 50_000)
    assert rewrite(rewriter, 901, 3077, now=1.5, **source)[:2] == (12, 53_000)
    assert rewrite(rewriter, 899, 77, now=1.5, **source) is None
    assert rewrite(rewriter, 60, 9, now=1.5)[:2] == (13, 53_001)


def test_new_audio_does_not_overlap_the_last_packet():
    rewriter = RtpRewriter()
    rewrite(rewriter, 0, 0, codec=OPUS)
    assert rewrite(rewriter, 0, 0, codec=OPUS, ssrc=2)[1] == 960


def test_a_late_repair_from_the_old_source_fills_its_place():
    rewriter = RtpRewriter()
    assert numbers(rewriter, 10, 12, ssrc=1) + numbers(rewriter, 500, ssrc=2) == [10, 12, 13]
    assert numbers(rewriter, 11, ssrc=1) + numbers(rewriter, 501, ssrc=2) == [11, 14]
    assert numbers(rewriter, 11, ssrc=1, now=5) == [15]


def test_a_source_that_renumbers_is_a_new_source():
    assert numbers(RtpRewriter(), 10, 11, 30000, 30001, 12) == [10, 11, 12, 13, 14]


def test_vp8_picture_ids_carry_on():
    rewriter = RtpRewriter()
    assert rewrite(rewriter, 0, payload=vp8(32767, 255))[2] == vp8(32767, 255)
    outputs = [
        VpxPayloadDescriptor.parse(rewrite(rewriter, number, payload=payload, ssrc=ssrc)[2])
        for number, payload, ssrc in [
            (0, vp8(500, 9), 2),
            (2, vp8(502, 10), 2),
            (1, vp8(501, 9), 2),
            (0, vp8(100, 70), 3),
        ]
    ]
    assert [(d.picture_id, d.tl0picidx) for d, _ in outputs] == [(0, 0), (2, 1), (1, 0), (3, 2)]
    assert {data for _, data in outputs} == {b"data"}


def test_vp9_picture_ids_carry_on():
    rewriter = RtpRewriter()
    rewrite(rewriter, 0, codec=VIDEO["VP9"], payload=bytes.fromhex("ac 8105 00 07 aa"))
    result = rewrite(
        rewriter, 0, codec=VIDEO["VP9"], payload=bytes.fromhex("ac9999 0063bb"), ssrc=2
    )
    assert result[2] == bytes.fromhex("ac 8106 00 08 bb")


def test_frames_and_packets_share_one_numbering():
    rewriter = RtpRewriter()
    rewrite(rewriter, 10, 1000, payload=vp8(300))
    first, timestamp, payloads = send(rewriter, 0, now=1)
    assert (first, timestamp, len(payloads)) == (11, 91_000, 2)
    assert VpxPayloadDescriptor.parse(payloads[0])[0].picture_id == 301
    assert rewrite(rewriter, 11, 4000, now=2, payload=vp8(301)) == (13, 181_000, vp8(302))


def test_frames_that_start_again_do_not_go_back_in_time():
    rewriter = RtpRewriter(timestamp=0)
    times = [(500_000, 0), (680_000, 2), (677_000, 2), (0, 3)]
    assert [send(rewriter, *time)[1] for time in times] == [0, 180_000, 177_000, 267_000]


def test_an_inserted_packet_takes_a_number_of_its_own():
    rewriter = RtpRewriter()
    assert [*numbers(rewriter, 10, 12), rewriter.insert()] == [10, 12, 13]
    assert numbers(rewriter, 13, 11) == [14, None]


def test_the_clock_runs_from_its_first_reading():
    rewriter = RtpRewriter(timestamp=100)
    assert [rewriter.timestamp_at(now, 8000) for now in (5, 6)] == [100, 8100]
    assert send(rewriter, 0, now=6)[1] == 90_100


def test_refused_and_empty_frames_use_no_number():
    rewriter = RtpRewriter(sequence_number=5)
    with pytest.raises(PayloadError):
        rewriter.packetize(EncodedFrame(data=b"x", timestamp=0), VIDEO["H264"], 100, 0)
    with pytest.raises(PayloadError, match="room"):
        rewriter.packetize(EncodedFrame(data=b"x", timestamp=0), VP8, 4, 0)
    assert send(rewriter, 0, size=0)[2] == []
    assert send(rewriter, 0)[0] == 5
