"""``Limits.max_memory`` against a peer that writes its own packets, to make us hold the most."""

import pytest

from trio_rtc import Limits
from trio_rtc._engine.forwarding.feed import Feed
from trio_rtc._engine.memory import fair_level
from trio_rtc._model.limits import memory_shares
from trio_rtc._proto import rtcp
from trio_rtc._proto.rtp.flexfec import Parity
from trio_rtc._proto.rtp.header import HeaderWriter

from ..lab.logs import warnings
from ..lab.memory import MIB, traced
from .scripted import KEYFRAME, MID, OUR_SSRC, Peer, section

LIMIT, TRACKS, FEC = 2 * MIB, 8, 110
FIRST, LATER = KEYFRAME + bytes(1400), bytes(1400)


def make_peer(limit=LIMIT, **options):
    sections = [section(number, receive_fec_types=(FEC,)) for number in range(TRACKS)]
    return Peer(*sections, limits=Limits(max_message_size=9000, max_memory=limit), **options)


def send(peer, number, sequence, payload=FIRST, **fields):
    fields.setdefault("timestamp", sequence)
    peer.rtp(10 + number, sequence & 0xFFFF, {MID: b"%d" % number}, payload=payload, **fields)
    peer.sent.clear()


def rounds(peer, count):
    for sequence in range(count):
        for number, transceiver in enumerate(peer.transceivers):
            yield sequence, number, transceiver


def read_as(peer, mode):
    for transceiver in peer.transceivers:
        transceiver.track.choose(mode, 0.0)


def unread_packets(peer):
    for sequence, number, _ in rounds(peer, 250):
        send(peer, number, sequence, FIRST + bytes(600))


def tiny_packets_with_long_headers(peer):
    for sequence, number, _ in rounds(peer, 400):
        send(peer, number, 1000 + sequence, KEYFRAME, csrcs=range(2**31, 2**31 + 15))


def unread_clones(peer):
    for transceiver in peer.transceivers:
        for _ in range(4):
            transceiver.track.choose("frames", 0.0, transceiver.track.add_queue([]))
    for sequence, number, _ in rounds(peer, 60):
        send(peer, number, sequence)


def frames_that_never_end(peer):
    read_as(peer, "frames")
    for sequence, number, _ in rounds(peer, 300):
        send(peer, number, sequence, LATER if sequence % 100 else FIRST, timestamp=0, marker=False)


def frames_behind_a_hole(peer):
    read_as(peer, "frames")
    for sequence, number, _ in rounds(peer, 250):
        send(peer, number, sequence + sequence // 20)


def wide_holes(peer):
    for sequence, number, _ in rounds(peer, 12):
        peer.rtp(100 + 10 * number + sequence // 2, 1 + sequence % 2 * 2900, {MID: b"%d" % number})


def parity(peer):
    for sequence, number, transceiver in rounds(peer, 250):
        send(peer, number, sequence, FIRST + b"\xff" * 600)
        transceiver.track.queue.take_packet()
        if sequence == 0:
            payload = Parity(10 + number, 0, [0], 0, 0).serialize()
            peer.rtp(500 + number, 0, payload_type=FEC, payload=payload)


def echoed_packets(peer):
    for sequence, number, transceiver in rounds(peer, 250):
        send(peer, number, sequence, csrcs=(sequence,))
        transceiver.sender.send_packet(transceiver.track.queue.take_packet(), peer.now)
        peer.now += 1e-5


def published_without_keyframes(peer):
    for transceiver in peer.transceivers:
        transceiver.track.feeds = (Feed("video", (), None, lambda rid: None),)
    for sequence, number, transceiver in rounds(peer, 250):
        send(peer, number, sequence, b"\x10\x11" + LATER if sequence else FIRST)
        transceiver.track.feeds[0].deliver([transceiver.track.queue.take_packet()], peer.now)


def unread_reports(peer):
    for sequence, number, transceiver in rounds(peer, 50):
        if sequence == 0:
            send(peer, number, 0)
            transceiver.sender.send_packet(transceiver.track.queue.take_packet(), peer.now)
        peer.rtcp(rtcp.GenericNack(1, OUR_SSRC + 2 * number, (*range(40_000, 40_256),)).serialize())


GREEDY = [
    unread_packets,
    tiny_packets_with_long_headers,
    unread_clones,
    frames_that_never_end,
    frames_behind_a_hole,
    wide_holes,
    parity,
    echoed_packets,
    published_without_keyframes,
    unread_reports,
]


@pytest.mark.slow
@pytest.mark.parametrize("greed", GREEDY)
def test_a_greedy_peer_stays_within_the_limit(greed, caplog):
    peer = make_peer(pacing=greed is echoed_packets)
    with traced() as usage:
        greed(peer)
    assert usage.peak < LIMIT
    assert sum("Limits.max_memory" in each for each in warnings(caplog)) == 1


def test_a_prompt_reader_loses_nothing_and_the_others_lose_their_oldest():
    peer, frames = make_peer(), []
    read_as(peer, "frames")
    for sequence, number, transceiver in rounds(peer, 200):
        send(peer, number, sequence)
        if number == 0:
            frames.append(transceiver.track.queue.take_frame())
    assert [(f.timestamp, f.follows_gap) for f in frames] == [(n, False) for n in range(200)]
    prompt, *others = peer.router.stats()[0]
    assert prompt.packets_dropped == 0
    for stats, transceiver in zip(others, peer.transceivers[1:], strict=True):
        left = list(iter(transceiver.track.queue.take_frame, None))
        assert [frame.timestamp for frame in left] == list(range(200 - len(left), 200))
        assert left[0].follows_gap
        assert stats.packets_dropped >= 200 - len(left) > 0
        assert stats.pli_count == 1


def test_the_newest_packets_can_still_be_sent_again():
    peer = make_peer()
    for number in range(2000):
        peer.send([number])
        peer.now += 0.001
    first, last = (int.from_bytes(peer.sent[at][2:4]) for at in (0, -1))
    for sequence, answers in (first, 0), (last - 100, 1), (last, 1):
        peer.sent.clear()
        peer.rtcp(rtcp.GenericNack(1, OUR_SSRC, (sequence,)).serialize())
        assert len(peer.sent) == answers


def test_new_streams_are_delivered_after_thousands_have_ended_and_old_ones_are_not():
    peer, recorded = Peer(section(0)), []
    for ssrc in range(10, 4400):
        header = HeaderWriter({MID: b"0"}).write(96, 1, 0, ssrc, 0)
        recorded.append(peer.sender.protect(header, KEYFRAME, ssrc, 1))
        peer.router.receive(recorded[-1:], 0.0)
        assert peer.read() == [(ssrc, 1, None)]
    peer.receive(recorded)
    assert (peer.read(), peer.router.dropped) == ([], len(recorded))


def test_running_out_of_ssrcs_is_explained(caplog):
    peer = make_peer(MIB)
    for ssrc in range(memory_shares(Limits(max_message_size=9000, max_memory=MIB)).sources + 30):
        peer.rtp(10 + ssrc, 1, {MID: b"0"})
    assert peer.router.dropped == 30
    assert sum("more SSRCs" in each for each in warnings(caplog)) == 1


def test_only_the_largest_are_cut():
    assert fair_level([10, 500, 20, 100], 150) == 60
    assert fair_level([10, 20], 150) == 20


def test_the_default_grows_with_the_other_limits():
    assert memory_shares(Limits()).total == 256 * MIB
    assert memory_shares(Limits(max_transceivers=1)).total == 256 * MIB
    assert memory_shares(Limits(track_buffer_packets=4096)).total == 1024 * MIB
    assert memory_shares(Limits(receive_buffer_size=1 << 30)).receive_window == 1 << 30
    assert memory_shares(Limits(max_memory=8 * MIB)).receive_window == MIB
