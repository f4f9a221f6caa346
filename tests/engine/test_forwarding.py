"""The router's decisions, with no connection."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trio_rtc import Codec, RtpPacket
from trio_rtc._engine.forwarding.cache import MAX_PACKETS
from trio_rtc._engine.forwarding.feed import Feed
from trio_rtc._engine.forwarding.layer import Layer
from trio_rtc._engine.forwarding.planner import PAUSED, Planner, VideoSteps, climb
from trio_rtc._engine.forwarding.selector import ALL_LAYERS, Selector
from trio_rtc._engine.media.shares import Headroom
from trio_rtc._proto.payload.av1 import Av1

CODECS = [Codec(f"video/{name}", 90000) for name in ("VP8", "VP9", "H264", "H265", "AV1", "other")]
COSTS = (150, 500, 1500)


def vp8(number, frame, temporal=0, *, first=True, key=False, sync=False, rid=None):
    head = [0x80 | 0x10 * first, 0xE0, 0x80 | frame >> 8 & 0x7F, frame & 0xFF, 0]
    payload = bytes([*head, temporal << 6 | 0x20 * sync, not key, 0])
    return RtpPacket(
        payload=payload,
        sequence_number=number % 2**16,
        timestamp=frame * 3000,
        codec=CODECS[0],
        rid=rid,
    )


def new_layer():
    return Layer(None, lambda rid: None)


@pytest.mark.parametrize(
    ("room", "weights", "minimums", "expected"),
    [
        (100, (1, 1), (0, 0), [PAUSED, PAUSED]),
        (200, (1, 2), (0, 0), [PAUSED, 0]),
        (400, (1, 8), (0, 0), [0, 0]),
        (2000, (1, 1), (0, 0), [1, 1]),
        (2000, (1, 4), (0, 0), [0, 2]),
        (2000, (1, 4), (500, 0), [1, 1]),
        (4000, (1, 8), (0, 0), [2, 2]),
    ],
)
def test_room_is_shared_by_priority_after_the_least_steps(room, weights, minimums, expected):
    videos = [VideoSteps(COSTS, None, *each) for each in zip(weights, minimums, strict=True)]
    assert climb(room, videos, [PAUSED] * 2, rise=True) == expected


def follow(room_at, seconds):
    """The times at which one video changes its step."""
    planner, step, changes = Planner(0.0), None, []
    for now in (tick / 5 for tick in range(5 * seconds)):
        (new,) = planner.plan(
            Headroom(room_at(now, step), True, True), [VideoSteps(COSTS, step)], now
        )
        changes += [now] * (new != step)
        step = new
    return changes


def test_an_estimate_that_wavers_about_a_layers_cost_changes_nothing():
    assert follow(lambda now, _: 600 if now % 1 < 0.7 else 480, 60) == [0]


def test_a_new_video_does_not_let_the_others_rise_on_room_that_has_not_lasted():
    planner, old = Planner(0.0), VideoSteps(COSTS, 0)
    assert planner.plan(Headroom(400, True, True), [old], 0.0) == [0]
    assert planner.plan(Headroom(900, True, True), [old, VideoSteps((150,), None)], 0.2) == [0, 0]


def test_a_slight_shortage_pauses_a_video_only_if_it_lasts():
    assert follow(lambda now, _: 140 if 2 <= now < 5 else 200, 10) == [0]
    assert follow(lambda now, _: 140 if now >= 2 else 200, 10) == pytest.approx([0, 6.4], abs=0.3)
    assert follow(lambda now, _: 90 if now >= 2 else 200, 10) == [0, 2]


def test_a_step_up_that_keeps_failing_is_tried_ever_less_often():
    rises = follow(lambda _, step: 600 if step == 2 else 2000, 100)[2::2]
    waits = [later - earlier for earlier, later in itertools.pairwise(rises)]
    assert waits == pytest.approx([4, 8, 16, 32, 32], abs=0.5)


def test_late_packets_take_the_places_that_were_kept_for_them():
    layer, selector = new_layer(), Selector(10, None)
    packets = [vp8(10 + n, n // 2, n // 2 % 2, first=n % 2 == 0, key=n < 2) for n in range(10)]
    selector.watch(9, None)
    selector.ceiling = 0
    order = [0, 1, 2, 5, 6, 7, 8, 3, 4, 9]
    sent = [selector.select(layer.add(packets[n], 0.0), 0) for n in order]
    by_number = sorted(filter(None, sent), key=lambda packet: packet.sequence_number)
    assert [packet.sequence_number for packet in by_number] == list(range(10, 17))
    assert [packet.timestamp // 3000 for packet in by_number if packet.payload] == [
        0,
        0,
        2,
        2,
        4,
        4,
    ]


def test_vp8_regains_a_layer_at_its_sync_frame_with_no_gap_in_picture_ids():
    layer, sent = new_layer(), []
    layer.add(vp8(0, 0, key=True), 0.0)
    selector = Selector(0, layer.format)
    selector.watch(0, 0)
    for frame in range(1, 9):
        selector.ceiling = 0 if frame < 3 else ALL_LAYERS
        packet = selector.select(layer.add(vp8(frame, frame, frame % 2, sync=frame == 5), 0.0), 0)
        sent += [(packet.timestamp // 3000, packet.payload[3])] if packet else []
    assert sent == [(2, 1), (4, 2), (5, 3), (6, 4), (7, 5), (8, 6)]


def test_the_rest_of_an_av1_frame_is_in_the_layer_of_its_first_packet():
    layer = new_layer()
    payloads = Av1().packetize(bytes([6 << 3 | 4, 2 << 5]) + bytes(300), 100, 0)
    packets = [
        RtpPacket(payload=payload, sequence_number=n, timestamp=7, codec=CODECS[4])
        for n, payload in enumerate(payloads)
    ]
    assert [layer.add(packet, 0.0).temporal for packet in packets] == [2] * 4


def test_the_cache_is_bounded_and_takes_a_keyframe_whose_start_came_last():
    layer = new_layer()
    for number in range(MAX_PACKETS + 5):
        layer.add(vp8(number, number, key=not number), 0.0)
    assert len(layer.cache.packets) <= 1024 and not layer.cache.whole
    assert [item.number for item in layer.cache.keyframe()] == [0]
    for late in (number + 2, number + 3, number + 1):
        layer.add(vp8(late, 9000, first=late == number + 1, key=True), 0.0)
    assert [item.number - number for item in layer.cache.keyframe()] == [1, 2, 3]


def test_no_layer_is_taken_for_dead_after_all_have_paused():
    feed = Feed("video", ["a", "b"], None, lambda rid: None)
    for number, now in enumerate([*[n / 10 for n in range(20)], 30.0]):
        for rid in "ab":
            feed.deliver([vp8(number, number, key=not number, rid=rid)], now)
            steps = feed.steps(now + (rid == "b") / 100)
            assert now < 1.5 or len(steps) == 2


@given(
    st.sampled_from(CODECS),
    st.lists(
        st.tuples(
            st.integers(0, 12) | st.integers(0, 65535),
            st.integers(0, 3),
            st.booleans(),
            st.binary(max_size=12),
        ),
        max_size=30,
    ),
)
def test_no_packets_make_a_layer_or_a_selector_raise(codec, fields):
    layer, selector, numbers = new_layer(), None, []
    for now, (number, timestamp, marker, payload) in enumerate({f[0]: f for f in fields}.values()):
        cache = layer.cache
        packet = RtpPacket(
            payload=payload, sequence_number=number, timestamp=timestamp, marker=marker, codec=codec
        )
        item = layer.add(packet, now)
        if layer.cache is not cache:
            selector, numbers = Selector(item.number, layer.format), []
            selector.watch(item.number - 1, None)
            selector.ceiling = 0
        if sent := selector.select(item, layer.cache.timestamp, (layer.highest, layer.timestamp)):
            numbers.append(sent.sequence_number)
        assert len(set(numbers)) == len(numbers)
        assert not layer.cache.whole or layer.cache.keyframe()
