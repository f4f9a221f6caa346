import math

import pytest

from trio_rtc._model.limits import Limits
from trio_rtc._proto.sctp import packet as wire
from trio_rtc._proto.sctp.chunks import ForwardTsn, Sack

from .pipe import Pipe, read_all
from .scripted import FIRST_TSN, ScriptedPeer, data


def numbered(count, size):
    return [number.to_bytes(2) * (size // 2) for number in range(count)]


def forward_tsn(tsn, *skipped):
    return wire.chunk(wire.FORWARD_TSN, ForwardTsn(FIRST_TSN + tsn, skipped).serialize())


@pytest.mark.parametrize("limit", [{"max_retransmits": 0}, {"max_packet_lifetime": 0.04}])
@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize("size", [100, 3000, 30_000])
def test_lost_messages_are_skipped_whole_beside_a_reliable_channel(limit, ordered, size):
    pipe = Pipe(jitter=0.005, duplication=0.02)
    (ours, theirs), (reliable, reliable_end) = pipe.open(ordered=ordered, **limit), pipe.open()
    pipe.loss = 0.1 if size < 30_000 else 0.02
    sent, sure = numbered(60, size), numbered(60, 1500)
    for message, other in zip(sent, sure, strict=True):
        pipe.send(ours, message)
        pipe.send(reliable, other)
        pipe.wait(0.1)
    mark = ours.watch_flush()
    pipe.settle()
    received = read_all(theirs)
    assert set(received) < set(sent)
    assert len(set(received)) == len(received) > 10
    assert not ordered or received == sorted(received)
    assert read_all(reliable_end) == sure
    assert ours.is_flushed(mark)
    last_sack = Sack.parse(theirs.association._receiver.take_sack()[4:])
    assert last_sack.a_rwnd == Limits().receive_buffer_size  # no fragment was left behind


@pytest.mark.parametrize("limit", [0, 1, 3])
def test_a_message_is_sent_again_at_most_max_retransmits_times(limit):
    peer = ScriptedPeer()
    channel = peer.open(max_retransmits=limit)
    channel.try_send(b"x", 53, math.inf, peer.now)
    peer.wait(20)
    assert peer.sent_tsns() == [1] * (limit + 1)
    assert ForwardTsn.parse(peer.values(wire.FORWARD_TSN)[-1]).skipped == ((1, 1),)


def test_nothing_is_abandoned_to_a_peer_that_cannot_skip():
    peer = ScriptedPeer(extensions=b"")
    channel = peer.open(max_retransmits=0)
    channel.try_send(b"x", 53, math.inf, peer.now)
    peer.wait(5)
    assert len(peer.sent_tsns()) > 1
    assert not peer.values(wire.FORWARD_TSN)


def test_messages_expire_in_the_queue_during_an_outage():
    pipe = Pipe()
    ours, theirs = pipe.open(max_packet_lifetime=0.5)
    pipe.loss = 1
    pipe.send(ours, *numbered(100, 5000))
    pipe.wait(5)
    assert ours.stream.buffered == 0
    pipe.loss = 0
    pipe.settle()
    pipe.send(ours, b"fresh")
    assert pipe.receive(theirs, 1) == [b"fresh"]


def test_an_ordered_lossy_stream_keeps_up_with_many_holes_a_round_trip():
    pipe = Pipe(delay=0.05)
    ours, theirs = pipe.open(max_retransmits=0)
    pipe.loss = 0.1
    for message in numbered(500, 20):
        pipe.send(ours, message)
        pipe.wait(0.004)
    pipe.wait(0.6)
    assert len(theirs.inbox) > 420


def test_a_skip_delivers_what_was_waiting_and_frees_half_messages():
    peer = ScriptedPeer()
    channel = peer.open()
    peer.send(data(1, ssn=1, flags=wire.BEGIN), data(3, ssn=1, flags=wire.END))
    peer.send(data(4, b"waiting", ssn=2), data(6, b"later", ssn=4))
    peer.send(forward_tsn(3, (1, 1)) + forward_tsn(5, (1, 3)))
    assert read_all(channel) == [b"waiting", b"later"]
    peer.send(forward_tsn(7, (1, 5)), data(8, ssn=5, flags=wire.END), forward_tsn(2, (1, 1)))
    assert peer.sack == Sack(FIRST_TSN + 8, Limits().receive_buffer_size)


def test_empty_messages_pass_and_leave_nothing_buffered():
    pipe = Pipe()
    ours, theirs = pipe.open(max_retransmits=1)
    pipe.send(ours, b"", b"x", b"")
    assert (pipe.receive(theirs, 3), ours.stream.buffered) == ([b"", b"x", b""], 0)
