import math

import pytest

from trio_rtc._proto.sctp import packet as wire
from trio_rtc._proto.sctp.chunks import Init

from .pipe import PORT, Pipe, chunks_of, has_chunk
from .scripted import FIRST_TSN, ScriptedPeer, data, opening


def test_the_first_message_travels_with_the_cookie_and_the_opening():
    pipe = Pipe(delay=0.025)
    channel = pipe.a.create("first")
    pipe.run(lambda: channel.state == "open")
    pipe.send(channel, b"hello")
    pipe.wait(3 * 0.025 + 0.002 - pipe.now)
    assert pipe.b.accept().pop() == b"hello"
    (echo,) = [p for _, end, p in pipe.log if end is pipe.a and has_chunk(p, wire.COOKIE_ECHO)]
    assert [kind for kind, _ in chunks_of(echo)] == [wire.COOKIE_ECHO, wire.DATA, wire.DATA]


@pytest.mark.parametrize("kind", [wire.INIT, wire.INIT_ACK, wire.COOKIE_ECHO, wire.COOKIE_ACK])
def test_a_lost_step_is_repeated_within_a_few_round_trips(kind):
    pipe = Pipe(delay=0.01)
    pipe.drop = lambda _, packet: pipe.now < 0.05 and has_chunk(packet, kind)
    channel = pipe.a.create("first", negotiated_id=0)
    other = pipe.b.create("first", negotiated_id=0)
    pipe.run(lambda: channel.state == "open")
    pipe.send(channel, b"hello")
    assert pipe.receive(other, 1) == [b"hello"]
    assert pipe.now < 0.25


@pytest.mark.parametrize("seed", range(20))
def test_simultaneous_open_survives_any_order(seed):
    pipe = Pipe(seed=seed, loss=0.3, jitter=0.2, duplication=0.3)
    ours, theirs = pipe.open()
    pipe.send(theirs, b"back")
    assert pipe.receive(ours, 1) == [b"back"]


def test_a_peer_that_only_sends_init_connects_by_our_cookie():
    peer = ScriptedPeer(connect=False)
    init = Init(tag=9, a_rwnd=5000, outbound_streams=9, inbound_streams=9, initial_tsn=FIRST_TSN)
    packet = wire.CommonHeader(PORT, PORT, 0).seal(wire.chunk(wire.INIT, init.serialize()))
    peer.table.receive([packet], 0.0)
    peer.wait(0)
    cookie = Init.parse(peer.values(wire.INIT_ACK)[0]).cookie
    peer.send(wire.chunk(wire.COOKIE_ECHO, b"not" + cookie) + opening(0))
    assert (peer.heard, peer.table.accept()) == ([], None)
    peer.send(wire.chunk(wire.COOKIE_ECHO, cookie) + opening(0))
    assert [kind for kind, _ in peer.heard] == [wire.COOKIE_ACK, wire.SACK, wire.DATA]
    assert peer.table.accept().options.label == "theirs"


@pytest.mark.parametrize("cookie", [None, bytes(2000)])
def test_an_init_ack_without_a_usable_cookie_is_dropped(cookie):
    peer = ScriptedPeer(connect=False, cookie=cookie)
    peer.send(peer.init_ack)
    peer.wait(0.01)
    assert (peer.heard, peer.table.dropped) == ([], 1)


@pytest.mark.parametrize("offered", [False, True])
def test_the_checksum_is_left_out_only_for_a_peer_that_offers_that(offered):
    peer = ScriptedPeer(connect=False, zero_checksum=offered)
    peer.send(peer.init_ack)
    peer.wait(0.002)
    assert peer.packets[0][8:12] != bytes(4)  # COOKIE ECHO always has one
    peer.send(wire.chunk(wire.COOKIE_ACK), opening(0), data(1, ssn=1))
    assert {packet[8:12] == bytes(4) for packet in peer.packets} == {offered}


@pytest.mark.parametrize("sack_first", [False, True])
def test_data_or_a_sack_stands_in_for_a_lost_cookie_ack(sack_first):
    peer = ScriptedPeer(connect=False)
    peer.send(peer.init_ack)
    peer.wait(0.002)
    peer.send((peer.acknowledgement(0) if sack_first else b"") + opening(0), data(1, ssn=1))
    assert peer.table.accept().options.label == "theirs"
    assert (peer.sack.cumulative_tsn, peer.table.dropped) == ((FIRST_TSN + 1) & wire.TSN_MASK, 0)
    peer.wait(1)
    assert not peer.values(wire.COOKIE_ECHO)


def test_data_before_any_cookie_is_dropped():
    peer = ScriptedPeer(connect=False)
    peer.send(opening(0))
    assert (peer.table.accept(), peer.table.dropped) == (None, 1)


def test_an_unanswered_init_fails_in_the_end_with_a_reason():
    peer = ScriptedPeer(connect=False)
    channel = peer.table.create("never")
    peer.wait(140)
    assert peer.table.ending is None
    peer.wait(30)
    assert channel.ending.kind == "failed"
    assert "has not answered" in channel.ending.reason
    assert peer.table.deadline == math.inf


def test_a_channel_beyond_the_peers_streams_fails_alone():
    peer = ScriptedPeer(inbound_streams=3)
    channels = [peer.table.create("x") for _ in range(3)]
    assert [channel.state for channel in channels] == ["open", "open", "closed"]
    assert "only 3 SCTP streams" in channels[2].ending.reason


@pytest.mark.parametrize("established", [False, True])
def test_a_peer_that_changes_its_tag_midway_is_followed_until_the_association_is_up(established):
    peer = ScriptedPeer(connect=False, initial_tsn=5)
    peer.send(peer.init_ack)
    peer.wait(0.002)
    init = Init(tag=9, a_rwnd=5000, outbound_streams=9, inbound_streams=9, initial_tsn=FIRST_TSN)
    packet = wire.CommonHeader(PORT, PORT, 0).seal(wire.chunk(wire.INIT, init.serialize()))
    peer.table.receive([packet], peer.now)
    peer.wait(0)
    cookie = Init.parse(peer.values(wire.INIT_ACK)[0]).cookie
    if established:
        peer.send(wire.chunk(wire.COOKIE_ACK))
    peer.send(wire.chunk(wire.COOKIE_ECHO, cookie) + opening(0))
    assert {packet[4:8] for packet in peer.packets} == (set() if established else {(9).to_bytes(4)})
    assert (peer.table.accept() is None) is established
