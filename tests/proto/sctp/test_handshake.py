import math
import re

import attrs
import pytest

from tests.lab.logs import warnings
from trio_rtc._proto.sctp import packet as wire
from trio_rtc._proto.sctp.chunks import Init
from trio_rtc._proto.sctp.handshake import make_init

from .pipe import PACKET_SIZE, PORT, Pipe, chunks_of, has_chunk
from .scripted import FIRST_TSN, ScriptedPeer, data, opening, reconfig, reset_request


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
    peer.send_init()
    cookie = peer.cookie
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
    peer.send_init()
    cookie = peer.cookie
    if established:
        peer.send(wire.chunk(wire.COOKIE_ACK))
    peer.send(wire.chunk(wire.COOKIE_ECHO, cookie) + opening(0))
    assert {packet[4:8] for packet in peer.packets} == (set() if established else {(9).to_bytes(4)})
    assert (peer.table.accept() is None) is established


def offers_zero_checksum(packet):
    kind, value = chunks_of(packet)[0]
    return kind in (wire.INIT, wire.INIT_ACK) and Init.parse(value).zero_checksum


def test_a_peer_that_drops_the_zero_checksum_parameter_connects_by_its_own_init():
    peer = ScriptedPeer(connect=False)
    peer.send_init()
    assert [offers_zero_checksum(packet) for packet in peer.packets] == [False]
    peer.send(wire.chunk(wire.COOKIE_ECHO, peer.cookie) + opening(0))
    assert peer.table.accept().options.label == "theirs"


def test_such_a_peer_that_sends_no_init_connects_by_our_second():
    peer = ScriptedPeer(connect=False)
    peer.wait(0.1)
    (second,) = map(Init.parse, peer.values(wire.INIT))
    assert peer.their_init.zero_checksum
    assert second == attrs.evolve(peer.their_init, zero_checksum=False)


def test_zero_checksum_is_offered_in_answer_to_an_offer():
    peer = ScriptedPeer(connect=False)
    peer.send_init(zero_checksum=True)
    assert [offers_zero_checksum(packet) for packet in peer.packets] == [True]


@pytest.mark.parametrize("first_inits_lost", [False, True])
def test_two_of_ours_send_few_sacks_and_no_checksums(first_inits_lost):
    pipe = Pipe()
    pipe.drop = lambda _, packet: first_inits_lost and offers_zero_checksum(packet)
    ours, theirs = pipe.open()
    pipe.log.clear()
    pipe.send(ours, *[bytes(1000)] * 10)
    pipe.receive(theirs, 10)
    pipe.settle()
    assert {packet[8:12] for _, _, packet in pipe.log} == {bytes(4)}
    assert sum(has_chunk(packet, wire.SACK) for _, _, packet in pipe.log) < 3


def test_another_stack_with_our_very_parameters_gets_a_sack_for_every_second_packet():
    ours = make_init(1 << 20)
    peer = ScriptedPeer(extensions=ours.extensions, forward_tsn=True, zero_checksum=True)
    peer.send(*(data(tsn, ssn=tsn) for tsn in range(10)))
    assert len(peer.values(wire.SACK)) == 5


def reports_in(parameters):
    return [value for kind, value in wire.parse_parameters(parameters) if kind == 8]


@pytest.mark.parametrize(
    ("kind", "reported", "continues"),
    [(0x3FFF, False, False), (0x7FFF, True, False), (0xBFFF, False, True), (0xFFFF, True, True)],
)
def test_an_unknown_init_parameter_is_handled_as_its_top_bits_say(kind, reported, continues):
    peer = ScriptedPeer(connect=False)
    unknown = wire.serialize_parameters((kind, b"odd"))
    peer.send_init(wire.serialize_parameters((kind, b"odd"), (0x8001, (1).to_bytes(4))))
    (answer,) = peer.values(wire.INIT_ACK)
    assert reports_in(answer[16:]) == [unknown] * reported
    assert Init.parse(answer).zero_checksum is continues
    peer.send(wire.chunk(wire.COOKIE_ECHO, peer.cookie) + opening(0))
    assert peer.table.accept() is not None


def test_reports_of_unknown_parameters_never_outgrow_the_packet():
    peer = ScriptedPeer(connect=False)
    peer.send_init(wire.serialize_parameters((0xFFFE, bytes(2000)), *[(0xFFFF, b"")] * 500))
    (packet,) = peer.packets
    assert len(packet) <= PACKET_SIZE
    assert reports_in(peer.values(wire.INIT_ACK)[0][16:])


@pytest.mark.parametrize("kind", [0x7FFF, 0xFFFF])
def test_an_unknown_parameter_of_an_init_ack_is_reported_in_an_error(kind):
    peer = ScriptedPeer(connect=False)
    unknown = wire.serialize_parameters((kind, b"four"))
    value = peer.init_ack[4:]
    peer.send(wire.chunk(wire.INIT_ACK, value[:16] + unknown + value[16:]))
    peer.wait(0.002)
    assert [found for found, _ in peer.heard] == [wire.COOKIE_ECHO]
    peer.send(wire.chunk(wire.COOKIE_ACK))
    assert [reports_in(error) for error in peer.values(wire.ERROR)] == [[unknown]]


def test_a_stale_cookie_is_replaced():
    peer = ScriptedPeer(connect=False)
    peer.send(peer.init_ack)
    peer.wait(0.002)
    peer.send(wire.chunk(wire.ERROR, wire.serialize_parameters((3, bytes(4)))))
    assert [kind for kind, _ in peer.heard] == [wire.INIT]
    peer.send(peer.init_ack)
    peer.wait(0.002)
    peer.send(wire.chunk(wire.COOKIE_ACK), opening(0))
    assert peer.table.accept() is not None


NO_LISTENER = wire.chunk(wire.ABORT, wire.serialize_parameters((13, b"No listener")))


def test_an_abort_of_our_init_by_a_peer_that_has_yet_to_start_is_passed_over():
    peer = ScriptedPeer(connect=False)
    channel = peer.table.create("patient")
    peer.send(NO_LISTENER)
    peer.wait(0.1)
    assert peer.values(wire.INIT)
    peer.send(peer.init_ack)
    assert channel.state == "open"
    peer.send(NO_LISTENER)
    assert channel.ending.kind == "failed"


def test_a_peer_may_send_from_another_port_than_it_described():
    peer = ScriptedPeer(connect=False)
    peer.header = wire.CommonHeader(5001, PORT, peer.their_init.tag)
    peer.send_init(port=5001)
    peer.send(wire.chunk(wire.COOKIE_ECHO, peer.cookie) + opening(0))
    assert peer.table.accept() is not None


@pytest.mark.parametrize(
    ("behave", "words"),
    [
        (lambda peer: None, "has sent no SCTP; check that it has data channels enabled"),
        (lambda peer: peer.send(NO_LISTENER), "with ABORT .*No listener"),
        (lambda peer: peer.send_init(), "does not answer our INIT or INIT ACK; look in its log"),
        (lambda peer: peer.send(peer.init_ack), "does not answer our COOKIE ECHO"),
        (lambda peer: peer.send_init(port=9), "port 9 to 5000, but .* from 5000 to 5000; make"),
    ],
    ids=["silence", "abort", "only INIT", "no COOKIE ACK", "other ports"],
)
def test_a_handshake_that_never_ends_is_explained_once(behave, words, caplog):
    peer = ScriptedPeer(connect=False)
    behave(peer)
    peer.wait(9)
    assert not warnings(caplog)
    peer.wait(200)
    (warning,) = warnings(caplog)
    assert re.search(f"the SCTP handshake has not ended: .*{words}", warning)
    assert re.search(words, peer.table.ending.reason)


def test_only_the_streams_that_go_both_ways_are_acknowledged(caplog):
    peer = ScriptedPeer(inbound_streams=4, outbound_streams=8)
    peer.send(opening(0, stream=5), opening(1, stream=9), reset_request(0, 1, 5, 9))
    assert (peer.table.accept(), peer.values(wire.DATA), peer.requests) == (None, [], [])
    invalid_stream = wire.serialize_parameters((1, (9).to_bytes(2) + bytes(2)))
    assert peer.values(wire.ERROR) == [invalid_stream]
    assert (peer.sack.cumulative_tsn, peer.table.dropped) == (FIRST_TSN + 1, 2)
    (warning,) = warnings(caplog)
    assert "stream 5, because it has only 4 SCTP streams" in warning
    peer.send(opening(2, stream=3))
    assert peer.table.accept().id == 3


def test_a_peer_may_add_streams_as_it_needs_them():
    peer = ScriptedPeer(outbound_streams=2)
    request = reconfig(17, FIRST_TSN.to_bytes(4) + (4).to_bytes(2) + bytes(2))
    peer.send(request, request)
    assert (peer.results, peer.table.sctp.stream_count) == ([1], 6)
    peer.send(opening(0, stream=5))
    assert peer.table.accept().id == 5
