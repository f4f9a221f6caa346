"""The media engine against a scripted peer that has the keys, and is odd or broken."""

import gc
import math
import random
import tracemalloc

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trio_rtc._engine.events import MAX_EVENTS
from trio_rtc._engine.media.demuxer import MAX_SPARE_SOURCES
from trio_rtc._engine.media.dtmf import ToneDetector
from trio_rtc._engine.media.ingress import MAX_UNROUTED
from trio_rtc._engine.media.router import MAX_EARLIER_STREAMS
from trio_rtc._model import plan as plans
from trio_rtc._model.limits import Limits
from trio_rtc._model.media_events import DtmfEvent, Remb
from trio_rtc._model.states import CONNECTION_CLOSED
from trio_rtc._proto import rtcp
from trio_rtc._proto.payload import TelephoneEvent
from trio_rtc._proto.rtcp.framing import frame

from .scripted import (
    KEYFRAME,
    MID,
    OUR_SSRC,
    REPAIRED_RID,
    RID,
    TONES,
    TWCC,
    VP8,
    VP9,
    Peer,
    section,
)


def test_routing_is_by_mid_then_ssrc_then_a_payload_type_that_one_section_has():
    announced = (plans.RemoteSource(30),)
    peer = Peer(section(0), section(1, (VP8, VP9)), section(2, remote_sources=announced))
    peer.rtp(10, 1, {MID: b"0"})
    peer.rtp(10, 2)
    peer.rtp(20, 1, payload_type=98)
    peer.rtp(30, 1)
    peer.rtp(10, 3, {MID: b"2"})
    peer.rtp(40, 1)
    peer.rtp(50, 1, {MID: b"9"}, payload_type=98)
    peer.rtp(30, 2, payload_type=5)
    assert peer.read(0) == [(10, 1, None), (10, 2, None)]
    assert peer.read(1) == [(20, 1, None)]
    assert peer.read(2) == [(30, 1, None), (10, 3, None)]
    peer.wait(2)
    assert peer.router.dropped == 3


def test_simulcast_layers_keep_their_rids_and_repairs_through_renegotiation():
    plan = section(0, rids=("l", "h"))
    peer = Peer(plan)
    peer.transceivers[0].track.request_keyframe("l", 0.0)
    peer.rtp(10, 1, {MID: b"0", RID: b"l"}, payload=b"\x10\x11")
    peer.rtp(20, 1, {MID: b"0", RID: b"h"})
    peer.rtp(30, 1, {MID: b"0", RID: b"unknown"})
    assert [pli.ssrc for pli in peer.heard(rtcp.PictureLoss)] == [10]
    peer.router.apply((attrs.evolve(plan, remote_track_id="new"),), 0.0)
    peer.rtp(20, 4)
    peer.wait(0)
    assert [(n.ssrc, n.sequences) for n in peer.heard(rtcp.GenericNack)] == [(20, (2, 3))]
    peer.rtp(21, 7, {MID: b"0", REPAIRED_RID: b"h"}, 97, b"\0\2" + KEYFRAME)
    peer.rtp(21, 8, {}, 97, b"\0\3" + KEYFRAME)
    peer.rtp(21, 9, {}, 97, b"\0\3" + KEYFRAME)
    assert peer.read() == [(10, 1, "l"), *((20, n, "h") for n in (1, 4, 2, 3))]
    peer.transceivers[0].track.request_keyframe("h", 0.0)
    assert [pli.ssrc for pli in peer.heard(rtcp.PictureLoss)] == [20]


def test_probes_count_in_transport_feedback_and_are_dropped_quietly():
    peer = Peer(section(0))
    peer.rtp(10, 1, {MID: b"0", TWCC: b"\0\1"})
    peer.rtp(0, 1, {TWCC: b"\0\2"}, payload=b"")
    peer.rtp(77, 1, {TWCC: b"\0\3"}, payload_type=97, payload=b"")
    peer.wait(2)
    [feedback] = peer.heard(rtcp.TransportFeedback)
    assert (feedback.ssrc, feedback.base, len(feedback.arrivals)) == (10, 1, 3)
    assert (peer.read(), peer.router.dropped) == ([(10, 1, None)], 0)
    assert [stream.ssrc for stream in peer.router.stats()[0]] == [10]


def test_frames_follow_the_newest_source_until_it_falls_silent():
    peer = Peer(section(0))
    track = peer.transceivers[0].track
    track.choose("frames", 0.0)
    for sequence, ssrc in enumerate([10, 20, 10, 20]):
        peer.rtp(ssrc, sequence // 2, payload=KEYFRAME + bytes([ssrc]), timestamp=sequence)
    peer.wait(1)
    peer.rtp(10, 2, payload=KEYFRAME + b"\x0a", timestamp=9)
    assert [frame.data[-1] for frame in iter(track.queue.take_frame, None)] == [10, 20, 20, 10]


def test_a_hole_too_large_to_repair_asks_for_a_keyframe():
    peer = Peer(section(0))
    peer.rtp(10, 1)
    peer.rtp(10, 5000, payload=b"\x10\x11")
    peer.wait(1)
    assert peer.heard((rtcp.PictureLoss, rtcp.GenericNack))[0].ssrc == 10
    assert peer.router.stats()[0][0].nack_count == 0


def test_a_stream_resumes_after_an_outage_that_hid_a_roll_over():
    peer = Peer(section(0))
    peer.rtp(10, 60000)
    peer.sender.protect(bytes(12), b"lost", 10, 20000)
    peer.rtp(10, 40000)
    peer.rtp(10, 40001)
    assert [sequence for _, sequence, _ in peer.read()] == [60000, 40000, 40001]


def test_remb_reaches_the_estimate_and_a_bounded_channel():
    peer = Peer(section(0))
    for kilobits in range(1, 201):
        peer.rtcp(rtcp.MaximumBitrate(5, kilobits * 1000, (OUR_SSRC, 9)).serialize())
    messages = list(iter(peer.transceivers[0].reports.take, None))
    assert len(messages) == MAX_EVENTS
    assert messages[-1] == Remb(ssrcs=(OUR_SSRC, 9), bitrate=200_000)
    assert peer.transceivers[0].sender.estimated_bitrate == 200_000


def test_a_repeated_fir_is_one_request():
    peer = Peer(section(0))
    for number in (1, 1, 2):
        peer.rtcp(rtcp.FullIntraRequest(5, ((OUR_SSRC, number),)).serialize())
    assert peer.router.stats()[1][0].pli_count == 2


def test_nacks_cannot_make_us_send_much_more_than_the_media():
    peer = Peer(section(0))
    peer.send(range(1000))
    sequences = tuple(int.from_bytes(datagram[2:4]) for datagram in peer.sent)
    for _ in range(20):
        peer.rtcp(rtcp.GenericNack(5, OUR_SSRC, sequences).serialize())
        peer.wait(0.05)
    assert 1900 < len(peer.sent) < 2100


def test_a_stream_of_new_sources_is_bounded():
    peer = Peer(section(0), section(1))
    for ssrc in range(1000):
        peer.rtp(ssrc, 1, {MID: b"0"})
        peer.rtp(5000 + ssrc, 1)
    assert len(peer.router.stats()[0]) == MAX_SPARE_SOURCES + MAX_EARLIER_STREAMS
    assert peer.router.dropped == 1000 - MAX_UNROUTED


@pytest.mark.parametrize("mode", [None, "frames"])
@pytest.mark.slow
def test_a_track_that_nobody_reads_holds_bounded_memory(mode):
    peer = Peer(section(0))
    if mode:
        peer.transceivers[0].track.choose(mode, 0.0)
    tracemalloc.start()
    try:
        for number in range(4000):
            elements = {TWCC: number.to_bytes(2)}
            peer.rtp(10, number, elements, payload=KEYFRAME + bytes(1000), timestamp=number)
            peer.wait(0.001)
            peer.sent.clear()
        held = tracemalloc.get_traced_memory()[0]
        peer.router.end_session(CONNECTION_CLOSED, peer.now)
        gc.collect()  # Otherwise Python's free lists count, unless earlier tests had filled them.
        assert held < 1500 * Limits().track_buffer_packets
        assert tracemalloc.get_traced_memory()[0] < 100_000
    finally:
        tracemalloc.stop()


def test_an_idle_connection_has_no_media_timer():
    peer = Peer(section(0))
    assert peer.router.timers.deadline == math.inf
    peer.send([0])
    peer.rtp(10, 1, {TWCC: b"\0\1"})
    peer.rtp(10, 3)
    peer.wait(10)
    assert peer.router.timers.deadline == math.inf


ssrcs = st.sampled_from([0, 10, 11, 20, OUR_SSRC])
values = st.sampled_from([b"0", b"1", b"l", b"h", b"\0\1", b"\x80\0", b""])
odd_rtp = st.tuples(
    ssrcs,
    st.integers(0, 20) | st.integers(0, 65535),
    st.dictionaries(st.integers(1, 4), values),
    st.sampled_from([96, 97, 98, 99, 101, 5]),
    st.binary(max_size=12) | st.just(KEYFRAME),
    st.integers(0, 2**32 - 1),
)
odd_rtcp = st.builds(
    lambda kind, sources, rest: frame(*kind, b"".join(n.to_bytes(4) for n in sources) + rest),
    st.sampled_from([(200, 0), (201, 1), (203, 2), (205, 1), (205, 15), (206, 1), (206, 4)]),
    st.tuples(ssrcs, ssrcs),
    st.binary(max_size=8) | st.binary(min_size=20, max_size=24),
)


def check_survives(events, as_frames):
    announced = (plans.RemoteSource(10, 11), plans.RemoteSource(11, 10))
    peer = Peer(
        section(0, (VP8, VP9, TONES), remote_sources=announced), section(1, rids=("l", "h"))
    )
    for transceiver in peer.transceivers if as_frames else ():
        transceiver.track.choose("frames", 0.0)
    peer.send(range(5))
    for event in events:
        if isinstance(event, tuple):
            peer.rtp(*event)
        elif isinstance(event, bytes):
            peer.rtcp(event)
            peer.router.receive([event], peer.now)
        else:
            peer.wait(event)
    peer.wait(10)
    assert peer.router.timers.deadline == math.inf
    peer.rtp(999, 1, {MID: b"0"})
    assert 999 in [stream.ssrc for stream in peer.router.stats()[0]]
    peer.router.end_session(CONNECTION_CLOSED, peer.now)


@given(st.lists(odd_rtp | odd_rtcp | st.floats(0, 3), max_size=30), st.booleans())
def test_nothing_that_an_authenticated_peer_sends_raises(events, as_frames):
    check_survives(events, as_frames)


@pytest.mark.parametrize("seed", range(10))
def test_sources_that_hop_between_sections_layers_and_roles_never_raise(seed):
    rng, events = random.Random(seed), []
    for number in range(400):
        ssrc = rng.randrange(8, 24)
        elements = {MID: rng.choice([b"0", b"1"]), rng.choice([RID, REPAIRED_RID]): b"l"}
        payload = rng.choice([KEYFRAME, number.to_bytes(2) + KEYFRAME, rng.randbytes(4)])
        payload_type = rng.choice([96, 96, 97, 101])
        packet = (ssrc, number, rng.choice([{}, elements]), payload_type, payload, number)
        events += rng.choices([packet, rtcp.Bye((ssrc,)).serialize(), rng.random()], [8, 1, 1])
    check_survives(events, as_frames=seed % 2)


def test_a_press_is_heard_once_whichever_of_its_packets_are_lost():
    def push(code, end, ticks, timestamp):
        return detector.push(TelephoneEvent(code, end, 10, ticks).serialize(), timestamp, 8000, 0.0)

    detector = ToneDetector()
    assert push(1, False, 400, 0) == []
    assert push(2, True, 800, 2000) == [
        DtmfEvent(tone="1", duration=0.05),
        DtmfEvent(tone="2", duration=0.1),
    ]
    assert push(2, True, 800, 2000) == push(1, True, 800, 0) == push(66, True, 800, 4000) == []
    assert push(3, False, 400, 6000) == []
    assert detector.finish() == [DtmfEvent(tone="3", duration=0.05)]
