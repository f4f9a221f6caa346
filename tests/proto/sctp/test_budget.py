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
