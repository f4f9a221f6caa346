import math

import attrs
from hypothesis import given
from hypothesis import strategies as st

from trio_rtc._model.media import Codec, RtpPacket
from trio_rtc._proto.payload import ReorderBuffer
from trio_rtc._proto.payload.assembler import MAX_FRAME_PACKETS

from ...media.samples import OPUS, VIDEO


def video(count, *, first=65530, start=0, keyframes=(0,), ssrc=1):
    """VP8 frames of three packets. Each frame's second byte is its index."""
    return [
        RtpPacket(
            payload=bytes((0x10, index not in keyframes, index) if part == 0 else (0, part)),
            sequence_number=(first + 3 * index + part) & 0xFFFF,
            timestamp=(start + 3000 * index) & 0xFFFF_FFFF,
            marker=part == 2,
            ssrc=ssrc,
            codec=VIDEO["VP8"],
        )
        for index in range(count)
        for part in range(3)
    ]


def audio(number, payload=b"x", codec=OPUS):
    return RtpPacket(payload=payload, sequence_number=number, timestamp=960 * number, codec=codec)


def push(buffer, packets, now=0.0):
    return [frame for packet in packets for frame in buffer.push(packet, now)]


def summary(frames):
    """Each frame's index, negative if it follows a gap."""
    return [-frame.data[1] if frame.follows_gap else frame.data[1] for frame in frames]


def test_nothing_waits_while_nothing_is_missing():
    buffer = ReorderBuffer(latency=5)
    for packet in video(4):
        assert len(buffer.push(packet, 0)) == packet.marker
        assert buffer.deadline == math.inf
        assert not buffer.needs_keyframe


def test_a_repair_releases_all_that_waited():
    buffer, packets = ReorderBuffer(latency=0.2), video(4)
    late = packets.pop(4)
    assert summary(push(buffer, packets, now=1)) == [0]
    assert buffer.deadline == 1.2
    assert buffer.handle_timeout(1.1) == []
    assert summary(buffer.push(late, 1.15)) == [1, 2, 3]
    assert (buffer.dropped, buffer.needs_keyframe, buffer.deadline) == (0, False, math.inf)


def test_a_loss_costs_its_frame_and_needs_a_keyframe():
    buffer, packets = ReorderBuffer(latency=0.2), video(5, keyframes=(0, 4))
    lost = packets.pop(4)
    push(buffer, packets[:11])
    assert not buffer.needs_keyframe
    assert summary(buffer.handle_timeout(0.2)) == [-2, 3]
    assert buffer.needs_keyframe
    assert buffer.push(lost, 0.3) == []
    assert [frame.keyframe for frame in push(buffer, packets[11:])] == [True]
    assert (buffer.dropped, buffer.needs_keyframe) == (3, False)


def test_each_hole_gets_its_own_wait_and_latency_can_change():
    buffer = ReorderBuffer(latency=1)
    for number, now in ((0, 0), (2, 0.25), (4, 0.5)):
        buffer.push(audio(number), now)
    assert len(buffer.handle_timeout(1.25)) == 1
    assert buffer.deadline == 1.5
    buffer.latency = 2
    assert buffer.deadline == 2.5
    assert [frame.follows_gap for frame in buffer.flush()] == [True]
    assert not buffer.needs_keyframe


def test_the_first_packet_may_come_late():
    buffer, packets = ReorderBuffer(), video(1)
    assert summary(push(buffer, packets[::-1])) == [0]


def test_a_stream_joined_midway_needs_a_keyframe():
    for skipped in (3, 1):
        buffer = ReorderBuffer()
        assert summary(push(buffer, video(3)[skipped:]) + buffer.flush()) == [-1, 2]
        assert buffer.needs_keyframe


def test_padding_and_tones_leave_no_gap():
    buffer = ReorderBuffer()
    event = Codec("audio/telephone-event", 48000)
    frames = push(buffer, [audio(0), audio(1, b""), audio(2, bytes(4), event), audio(3)])
    assert [(frame.timestamp, frame.follows_gap) for frame in frames] == [(0, False), (2880, False)]
    assert buffer.dropped == 0


def test_a_frame_that_a_keyframe_cuts_off_is_dropped():
    old, new = video(2)[:-1], video(2, first=65535, start=6000)
    buffer = ReorderBuffer()
    frames = push(buffer, old + new)
    assert [(frame.timestamp, frame.follows_gap) for frame in frames] == [
        (0, False),
        (6000, True),
        (9000, False),
    ]
    assert (buffer.dropped, buffer.needs_keyframe) == (2, False)


def test_keyframes_that_never_have_a_marker_are_not_taken_for_cut_off():
    packets = [attrs.evolve(packet, marker=False) for packet in video(5, keyframes=range(5))]
    assert summary(push(ReorderBuffer(), packets)) == [-1, 2, 3]


def test_a_frame_without_a_marker_ends_at_the_next_timestamp():
    packets = [attrs.evolve(packet, marker=False) for packet in video(3)]
    assert summary(push(ReorderBuffer(), packets)) == [0, 1]


def test_timestamps_are_unwrapped_both_ways():
    packets = video(3, start=2**32 - 3000)
    packets[6:] = [attrs.evolve(packet, timestamp=2**32 - 1500) for packet in packets[6:]]
    frames = push(ReorderBuffer(), packets)
    assert [frame.timestamp - 2**32 for frame in frames] == [-3000, 0, -1500]


def test_a_new_ssrc_starts_afresh_and_counts_as_later():
    buffer = ReorderBuffer()
    old = push(buffer, video(2, start=900_000))
    new = push(buffer, video(2, first=7, start=5, ssrc=2))
    assert [frame.follows_gap for frame in new] == [True, False]
    assert new[0].timestamp == 2**32 + 5 > old[-1].timestamp
    assert not buffer.needs_keyframe


def test_one_stray_number_is_dropped_but_two_restart_the_numbering():
    buffer = ReorderBuffer()
    assert len(push(buffer, [audio(0), audio(20000), audio(1)])) == 2
    assert len(push(buffer, [audio(40000), audio(40001), audio(40002)])) == 3
    assert buffer.dropped == 1


def test_a_change_of_codec_needs_its_keyframe():
    buffer = ReorderBuffer()
    push(buffer, video(2, first=0)[:4])
    other = RtpPacket(
        payload=b"\x0c\x86", sequence_number=4, timestamp=3000, ssrc=1, codec=VIDEO["VP9"]
    )
    assert buffer.push(other, 0) == []
    later = attrs.evolve(other, sequence_number=5, timestamp=6000, marker=True)
    assert [(frame.codec, frame.follows_gap) for frame in buffer.push(later, 0)] == [
        (VIDEO["VP9"], True)
    ]
    assert buffer.needs_keyframe


def test_a_codec_with_no_format_is_counted():
    buffer = ReorderBuffer()
    assert buffer.push(audio(0, codec=Codec("video/H266", 90000)), 0) == []
    assert buffer.dropped == 1


def test_a_full_buffer_stops_waiting():
    buffer = ReorderBuffer(latency=60, capacity=10)
    assert len(push(buffer, [audio(number) for number in (0, *range(2, 12))])) == 1
    assert len(buffer.push(audio(12), 0)) == 11


def test_an_endless_frame_is_dropped():
    buffer = ReorderBuffer()
    first, middle, _ = video(1, first=0)
    count = MAX_FRAME_PACKETS + 5
    rest = [attrs.evolve(middle, sequence_number=number) for number in range(1, count)]
    assert push(buffer, [first, *rest]) == []
    assert buffer.dropped == count


@given(st.lists(st.integers(3, 29), max_size=70))
def test_any_loss_order_or_repetition_gives_exactly_the_whole_frames(arrivals):
    buffer, packets = ReorderBuffer(), video(10)
    frames = push(buffer, [packets[index] for index in [0, 1, 2, *arrivals]]) + buffer.flush()
    whole = [0, *(n for n in range(1, 10) if {3 * n, 3 * n + 1, 3 * n + 2} <= set(arrivals))]
    assert summary(frames) == [n if n - 1 in whole else -n for n in whole]
    assert {frame.data[2:] for frame in frames} == {b"\1\2"}


@given(
    st.lists(
        st.builds(
            RtpPacket,
            payload=st.binary(max_size=8),
            sequence_number=st.integers(0, 12) | st.integers(0, 0xFFFF),
            timestamp=st.integers(0, 2),
            marker=st.booleans(),
            ssrc=st.sampled_from([1, 1, 1, 2]),
            codec=st.sampled_from([*VIDEO.values(), OPUS, None]),
        ),
        max_size=30,
    )
)
def test_junk_never_raises(packets):
    buffer = ReorderBuffer(capacity=4)
    frames = push(buffer, packets) + buffer.flush()
    assert len(frames) + buffer.dropped <= len(packets)
    assert buffer.deadline == math.inf
