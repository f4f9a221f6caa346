import itertools
import math
import random

import attrs
import pytest

from trio_rtc._model.limits import Limits
from trio_rtc._proto.sctp import association, handshake
from trio_rtc._proto.sctp import packet as wire

from .pipe import Pipe, has_chunk, read_all
from .scripted import ScriptedPeer, data

SMALL = Limits(max_message_size=20_000, receive_buffer_size=40_000)


def messages(count, *sizes):
    generator = random.Random(0)
    return [generator.randbytes(generator.choice(sizes)) for _ in range(count)]


def drop_once(pipe, *numbers):
    """Lose these of the DATA packets that ``a`` sends from now on."""
    counter = itertools.count()
    pipe.drop = lambda end, p: (
        end is pipe.a and has_chunk(p, wire.DATA) and next(counter) in numbers
    )


def timed_transfer(pipe, sent):
    ours, theirs = pipe.open()
    start = pipe.now
    pipe.send(ours, *sent)
    assert pipe.receive(theirs, len(sent)) == sent
    return pipe.now - start


def test_every_size_round_a_packet_arrives():
    sent = [bytes([size % 251]) * size for size in [*range(9), *range(1120, 1150), 2264, 262_144]]
    assert timed_transfer(Pipe(), sent) < 1


@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_messages_survive_loss_reordering_and_duplication(seed, ordered):
    pipe = Pipe(seed=seed, loss=0.1, jitter=0.03, duplication=0.05)
    ours, theirs = pipe.open(ordered=ordered)
    sent = messages(150, 0, 1, 100, 1500, 9000)
    pipe.send(ours, *sent)
    pipe.send(theirs, *sent)
    for received in (pipe.receive(theirs, len(sent)), pipe.receive(ours, len(sent))):
        assert sorted(received) == sorted(sent)
        assert (received == sent) is ordered
    pipe.settle()
    assert not ours.inbox


@pytest.mark.interpreted
def test_nothing_stalls_when_ssns_and_tsns_wrap(monkeypatch):
    def near_the_end(window):
        return attrs.evolve(handshake.make_init(window), initial_tsn=2**32 - 1000)

    monkeypatch.setattr(association, "make_init", near_the_end)
    pipe = Pipe(loss=0.02, jitter=0.002)
    ours, theirs = pipe.open()
    sent = [number.to_bytes(3) for number in range(70_000)]
    pipe.send(ours, *sent)
    assert pipe.receive(theirs, len(sent)) == sent
    ours.close()
    pipe.settle()
    assert theirs.closed_cleanly


def test_the_message_size_limit_does_not_apply_to_an_opening():
    _, theirs = Pipe(limits=Limits(max_message_size=8)).open(protocol="p" * 65_535)
    assert len(theirs.options.protocol) == 65_535


def test_bulk_packets_are_full_and_a_batch_gets_one_sack():
    pipe = Pipe(delay=0.001)
    timed_transfer(pipe, messages(64, 16384))
    sizes = [len(p) for _, end, p in pipe.log if end is pipe.a and has_chunk(p, wire.DATA)]
    assert sizes.count(max(sizes)) > 0.98 * len(sizes)
    assert sum(end is pipe.b for _, end, _ in pipe.log) < len(sizes) / 20


def test_a_burst_that_is_read_in_pieces_gets_one_sack_at_its_end():
    pipe = Pipe(delay=0)
    ours, _ = pipe.open()
    pipe.send(ours, bytes(100_000))
    burst = pipe.a.transmit(pipe.now)
    answers = []
    for start in range(0, len(burst), 2):
        pipe.b.receive(burst[start : start + 2], pipe.now)
        answers.append(len(pipe.b.transmit(pipe.now)))
    assert answers == [0, 0, 0, 0, 1]


def test_other_stacks_get_a_sack_for_every_second_packet():
    peer = ScriptedPeer()
    peer.open()
    peer.send(*(data(tsn, ssn=tsn) for tsn in range(1, 11)))
    assert len(peer.values(wire.SACK)) == 5


def test_a_reply_carries_the_sack_for_a_lone_message():
    pipe = Pipe()
    ours, theirs = pipe.open()
    pipe.log.clear()
    for _ in range(5):
        pipe.send(ours, b"ping")
        pipe.send(theirs, *pipe.receive(theirs, 1))
        assert pipe.receive(ours, 1) == [b"ping"]
    assert len(pipe.log) == 10


@pytest.mark.parametrize(
    ("lost", "round_trips"),
    [((2,), 1.7), ((5,), 3.5), ((0, 1, 2, 3, 4, 5), 4.5), ((2, 6), 5)],
    ids=["in the middle", "at the tail", "all", "and its retransmission"],
)
def test_a_loss_costs_round_trips_rather_than_a_timeout(lost, round_trips):
    pipe = Pipe(delay=0.025)
    ours, theirs = pipe.open()
    for _ in range(10):
        pipe.send(ours, b"measures the path", b"and again" * 200)
        pipe.receive(theirs, 2)
        pipe.settle()
    drop_once(pipe, *lost)
    sent, start = messages(6, 1100), pipe.now
    pipe.send(ours, *sent)
    assert pipe.receive(theirs, 6) == sent
    assert pipe.now - start < round_trips * 0.05
    assert pipe.a.stats()[0].retransmissions == len(lost)


def test_reordering_is_not_mistaken_for_loss_for_long():
    pipe = Pipe(delay=0.02, jitter=0.02)
    assert timed_transfer(pipe, messages(100, 16384)) < 1.5
    assert pipe.a.stats()[0].retransmissions < 30


def test_random_loss_is_crossed_faster_than_reno_would():
    reno = 1.22 * 1132 / (0.05 * math.sqrt(0.01))  # bytes a second, by Mathis's formula
    seconds = timed_transfer(Pipe(delay=0.025, loss=0.01), messages(250, 16384))
    assert 1.3 * reno < 250 * 16384 / seconds < 3 * reno


def test_a_window_is_paced_over_its_round_trip():
    pipe = Pipe(delay=0.05)
    timed_transfer(pipe, messages(60, 16384))
    bursts = [len(list(group)) for _, group in itertools.groupby(pipe.log, lambda e: e[:2])]
    assert max(bursts) < pipe.a.stats()[0].congestion_window / 1148 / 8


def test_channels_share_by_bytes_whatever_their_message_size():
    pipe = Pipe()
    ends = [pipe.open() for _ in range(3)]
    for (ours, _), size in zip(ends, [500, 5000, 30_000], strict=True):
        pipe.send(ours, *[bytes(size)] * (600_000 // size))
    pipe.run(lambda: ends[0][1].stats().bytes_received >= 300_000)
    shares = [theirs.stats().bytes_received for _, theirs in ends]
    assert max(shares) < 1.2 * min(shares)


def test_a_hole_in_one_channel_does_not_hold_up_another():
    pipe = Pipe()
    (first, first_end), (second, second_end) = pipe.open(), pipe.open()
    drop_once(pipe, 0)
    pipe.send(first, bytes(1100))
    pipe.send(second, bytes(1100))
    pipe.receive(second_end, 1)
    assert not first_end.inbox


@pytest.mark.parametrize("size", [0, 100, 13_300, 20_000])
@pytest.mark.parametrize("loss", [0, 0.15])
def test_a_paused_reader_shuts_the_window_and_the_transfer_resumes(size, loss):
    pipe = Pipe(limits=SMALL, loss=loss)
    ours, theirs = pipe.open()
    sent = messages(200_000 // (size + 128), size)
    pipe.send(ours, *sent)
    pipe.wait(1000)
    assert 0 < len(theirs.inbox) * (size + 128) < 1.3 * SMALL.receive_buffer_size
    assert pipe.a.ending is None
    assert pipe.receive(theirs, len(sent), within=60 if loss else 1.5) == sent


def test_two_ends_with_full_buffers_go_quiet():
    pipe = Pipe(limits=SMALL)
    for end in pipe.open():
        pipe.send(end, *messages(10, 10_000))
    pipe.wait(30)
    pipe.log.clear()
    pipe.wait(30)
    assert len(pipe.log) < 20


def test_a_full_buffer_takes_what_fills_a_gap_and_nothing_beyond():
    peer = ScriptedPeer(SMALL)
    channel = peer.open()
    peer.send(*(data(tsn, bytes(1000), ssn=tsn) for tsn in range(2, 60)))
    assert peer.sack.a_rwnd == 0
    ((_, last),) = peer.sack.gap_blocks
    assert last < 40
    peer.send(data(1, ssn=1))
    assert len(read_all(channel)) == last


def test_data_that_the_peer_takes_back_is_sent_again():
    peer = ScriptedPeer()
    channel = peer.open()
    for _ in range(3):
        channel.try_send(bytes(1000), 53, math.inf, peer.now)
    peer.wait(0.01)
    peer.send(peer.acknowledgement(1, ((2, 3),)))
    peer.send(peer.acknowledgement(2))
    peer.wait(2)
    assert 2 in peer.sent_tsns()
    peer.send(peer.acknowledgement(4))
    peer.wait(2)
    assert peer.table.sctp.deadline == math.inf


def test_a_transfer_rides_out_an_outage_and_resumes_when_told():
    pipe = Pipe()
    ours, theirs = pipe.open()
    sent = messages(20, 16384)
    pipe.send(ours, *sent)
    pipe.wait(0.1)
    pipe.loss = 1
    pipe.a.sctp.transport_lost()
    before = len(pipe.log)
    pipe.wait(600)
    assert len(pipe.log) - before < 200
    pipe.loss = 0
    pipe.a.sctp.transport_restored(pipe.now)
    assert pipe.receive(theirs, len(sent), within=0.6) == sent


def test_a_silent_peer_fails_the_association_after_recovery_time_and_more():
    pipe = Pipe(limits=Limits(recovery_time=100))
    ours, _ = pipe.open()
    pipe.loss = 1
    pipe.send(ours, b"anyone there?")
    pipe.run(lambda: pipe.a.ending)
    assert 200 < pipe.now < 240
    assert ours.ending.kind == "failed"


def test_only_another_stack_in_the_middle_of_a_message_is_awaited():
    peer = ScriptedPeer()
    peer.open()
    seen = []
    for tsn, flags in [(1, wire.BEGIN), (3, 0), (2, 0), (4, wire.END)]:
        peer.send(data(tsn, ssn=1, flags=flags))
        seen.append(peer.table.sctp.awaits_fragments)
    assert seen == [True, False, True, False]

    pipe = Pipe()
    ours, _ = pipe.open()
    pipe.send(ours, bytes(100_000))
    pipe.wait(0.03)
    assert not pipe.b.sctp.awaits_fragments
