"""The owner's byte budget, which limits DATA and nothing else."""

import math

import pytest

from trio_rtc._proto.sctp import packet as wire

from .pipe import PACKET_SIZE, Pipe, has_chunk, read_all


def grant(table, size):
    table.budget = size
    table.batching.end_bundle()


def data_sent(pipe, since):
    packets = [packet for _, sender, packet in pipe.log[since:] if sender is pipe.a]
    return sum(len(packet) for packet in packets if has_chunk(packet, wire.DATA))


@pytest.mark.parametrize("size", [10, 1000, 30_000])
@pytest.mark.parametrize("budget", [1, 5000, 40_000])
def test_data_stops_with_the_packet_that_uses_up_the_budget(size, budget):
    pipe = Pipe()
    ours, _ = pipe.open()
    start = len(pipe.log)
    grant(pipe.a, budget)
    pipe.send(ours, *[bytes(size)] * (100_000 // size))
    pipe.wait(5)
    # The budget is held against chunks, so each packet's common header comes on top.
    assert budget <= data_sent(pipe, start) <= budget * 1.02 + PACKET_SIZE


def test_with_no_budget_data_waits_without_a_timer_and_the_peer_is_still_served():
    pipe = Pipe()
    ours, theirs = pipe.open()
    start, cwnd = len(pipe.log), pipe.a.stats()[0].congestion_window
    grant(pipe.a, 0)
    pipe.send(ours, b"held")
    pipe.send(theirs, *[bytes(1000)] * 500)
    assert len(pipe.receive(ours, 500)) == 500
    pipe.settle()
    pipe.wait(1000)  # far beyond SCTP's patience with a silent peer
    assert (data_sent(pipe, start), pipe.a.ending) == (0, None)
    grant(pipe.a, math.inf)
    assert pipe.receive(theirs, 1, within=0.03) == [b"held"]
    assert pipe.a.stats()[0].congestion_window == cwnd


@pytest.mark.parametrize("loss", [0, 0.05])
def test_a_transfer_keeps_to_a_rate_that_is_granted_step_by_step(loss):
    pipe = Pipe(loss=loss, delay=0.005)
    ours, theirs = pipe.open()
    messages = [bytes([n]) * 2500 for n in range(200)]
    start, began, received = len(pipe.log), pipe.now, []
    grant(pipe.a, 0)
    pipe.send(ours, *messages)
    while len(received) < len(messages) and pipe.now < began + 20:
        grant(pipe.a, min(pipe.a.budget, 0) + 2000)
        pipe.wait(0.02)
        received += read_all(theirs)
    assert received == messages
    assert 80_000 < data_sent(pipe, start) / (pipe.now - began) < 102_000
    assert pipe.a.stats()[0].congestion_window < 20 * PACKET_SIZE  # an unused window doesn't grow


def test_the_waiting_priority_is_the_highest_with_data_queued_or_lost():
    pipe = Pipe()
    (low, _), (high, _) = pipe.open(), pipe.open(priority="high")
    sctp = pipe.a.sctp
    assert sctp.waiting_priority is None
    pipe.loss = 1
    pipe.send(high, bytes(5000))
    pipe.wait(0.01)
    assert sctp.waiting_priority is None
    grant(pipe.a, 0)
    pipe.send(low, b"queued")
    assert sctp.waiting_priority == "low"
    pipe.wait(2)
    assert sctp.waiting_priority == "high"
    pipe.loss = 0
    grant(pipe.a, math.inf)
    pipe.settle()
    assert sctp.waiting_priority is None


@pytest.mark.parametrize(("priority", "loss"), [("high", 0), ("high", 0.3), ("low", 0)])
def test_a_small_message_goes_first_when_budget_returns(priority, loss):
    pipe = Pipe()
    (bulk, _), (other, _) = pipe.open(), pipe.open(priority=priority)
    pipe.loss = loss
    pipe.send(bulk, *[bytes(200_000)] * 3)
    pipe.wait(0.06)
    for message in b"first", b"second", b"third":
        grant(pipe.a, 0)
        pipe.send(other, message)
        pipe.wait(0.07)
        grant(pipe.a, 1)
        start = len(pipe.log)
        pipe.wait(0)
        assert message in pipe.log[start][2]


def test_a_spent_budget_causes_no_probe_or_timeout():
    pipe = Pipe()
    (bulk, theirs), (urgent, _) = pipe.open(), pipe.open(priority="high")
    grant(pipe.a, 3000)
    pipe.send(bulk, bytes(50_000))
    pipe.wait(0.01)
    pipe.send(urgent, b"leaves a gap behind it")
    grant(pipe.a, 1)
    pipe.wait(0.1)
    start = len(pipe.log)
    pipe.settle()
    assert len(pipe.log) == start
    grant(pipe.a, math.inf)
    assert pipe.receive(theirs, 1, within=0.3) == [bytes(50_000)]
    assert pipe.a.stats()[0].retransmissions == 0


def test_messages_that_are_held_back_expire_on_time():
    pipe = Pipe()
    ours, theirs = pipe.open(max_packet_lifetime=0.1)
    grant(pipe.a, 0)
    for _ in range(2):
        pipe.send(ours, bytes(100))
        pipe.wait(0.04)
    left = []
    for _ in range(3):
        left.append(ours.stream.buffered)
        pipe.wait(0.04)
    assert left == [200, 100, 0]
    assert (pipe.a.sctp.waiting_priority, pipe.a.deadline) == (None, math.inf)
    pipe.send(ours, b"fresh")
    grant(pipe.a, math.inf)
    assert pipe.receive(theirs, 1) == [b"fresh"]
