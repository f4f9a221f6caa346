"""Weighted turns, and small messages that overtake the rest of a large one."""

import random

import pytest

from trio_rtc._model.limits import Limits
from trio_rtc._model.states import PRIORITY_WEIGHTS
from trio_rtc._proto.sctp import MESSAGE_CHARGE, OutboundStream
from trio_rtc._proto.sctp import packet as wire
from trio_rtc._proto.sctp.scheduler import CHUNK_CHARGE, Scheduler

from .pipe import Pipe, chunks_of, read_all

SMALL = Limits(max_message_size=20_000, receive_buffer_size=40_000)


def tsns_of(packet):
    return [int.from_bytes(value[:4]) for kind, value in chunks_of(packet) if kind == wire.DATA]


@pytest.mark.parametrize("sizes", [(500, 30_000, 5000, 100), (30_000, 200, 16_384, 9000)])
def test_channels_share_by_weight_whatever_their_message_size(sizes):
    pipe = Pipe(limits=Limits(receive_buffer_size=1 << 24))
    ends = [pipe.open(priority=priority) for priority in PRIORITY_WEIGHTS]
    for (ours, _), size in zip(ends, sizes, strict=True):
        pipe.send(ours, *[bytes(size)] * (2_000_000 // size))
    pipe.run(lambda: ends[0][1].stats().bytes_received >= 200_000)
    shares = [
        (theirs.stats().bytes_received + 16 * len(theirs.inbox))
        / PRIORITY_WEIGHTS[theirs.options.priority]
        for _, theirs in ends
    ]
    assert max(shares) < 1.15 * min(shares)


@pytest.mark.parametrize(
    ("priority", "size", "overtakes"),
    [("high", 10, True), ("high", 5000, True), ("low", 10, True), ("very-low", 10, False)],
)
def test_a_message_overtakes_a_large_one_of_no_higher_priority(priority, size, overtakes):
    pipe = Pipe()
    (bulk, bulk_end), (other, other_end) = pipe.open(), pipe.open(priority=priority)
    large = random.Random(0).randbytes(250_000)
    pipe.send(bulk, large)
    pipe.wait(0.01)
    pipe.send(other, bytes(size))
    assert pipe.receive(other_end, 1) == [bytes(size)]
    assert bool(bulk_end.inbox) is not overtakes
    assert pipe.receive(bulk_end, 1) == [large]
    pipe.settle()
    assert pipe.a.stats()[0].retransmissions == 0


@pytest.mark.parametrize("limits", [None, SMALL], ids=["wide", "narrow"])
@pytest.mark.parametrize("options", [{}, {"ordered": False}, {"max_retransmits": 1}], ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_interrupted_messages_arrive_whole_on_a_bad_path(seed, options, limits):
    pipe, chance = Pipe(seed=seed, loss=0.08, jitter=0.01, limits=limits), random.Random(seed)
    ends = [pipe.open(priority="very-low", **options), pipe.open(), pipe.open(priority="high")]
    sent, received = [[], [], []], [[], [], []]
    for _ in range(80):
        index = chance.randrange(3)
        sent[index].append(chance.randbytes(chance.choice([5, 3000 if index == 2 else 19_000])))
        pipe.send(ends[index][0], sent[index][-1])
        pipe.wait(chance.random() / 10)
    for _ in range(200):
        pipe.wait(0.3)
        for messages, (_, theirs) in zip(received, ends, strict=True):
            messages += read_all(theirs)
    pipe.settle()
    assert received[1:] == sent[1:]
    if "max_retransmits" in options:
        assert received[0] == [message for message in sent[0] if message in received[0]] != []
    else:
        assert sorted(received[0]) == sorted(sent[0])
    flight = pipe.a.sctp._sender.flight
    assert (flight.flight_size, flight.charge, pipe.a.sctp.waiting_priority) == (0, 0, None)
    assert all(tsns_of(packet) == sorted(tsns_of(packet)) for _, _, packet in pipe.log)


def test_a_channel_that_closes_finishes_its_interrupted_message():
    pipe = Pipe()
    (bulk, bulk_end), (urgent, _) = pipe.open(), pipe.open(priority="high")
    pipe.send(bulk, bytes(100_000))
    pipe.wait(0.01)
    pipe.send(urgent, b"now")
    pipe.wait(0.01)
    bulk.close()
    pipe.settle()
    assert read_all(bulk_end) == [bytes(100_000)]
    assert bulk_end.closed_cleanly


def test_the_window_still_grows_while_a_message_is_overtaken():
    def transfer(*pings):
        pipe = Pipe(delay=0.05)
        (bulk, bulk_end), (other, _) = pipe.open(), pipe.open()
        began = pipe.now
        pipe.send(bulk, bytes(250_000))
        pipe.wait(0.01)
        pipe.send(other, *pings)
        pipe.receive(bulk_end, 1)
        return pipe.now - began

    assert transfer(b"ping") < 1.25 * transfer()


@pytest.mark.parametrize("spare", range(6))
def test_an_interruption_leaves_room_in_the_window_for_what_overtakes(spare):
    scheduler = Scheduler(0, 1000)
    bulk, urgent = OutboundStream(0, print), OutboundStream(1, print, priority="high")
    bulk.queue.append((bytes(984 + 101), 53, 0.0))
    scheduler.schedule(bulk)
    scheduler.take(1000, 10_000, 0.0)
    urgent.queue.append((b"now", 53, 0.0))
    scheduler.schedule(urgent)
    window = 101 + MESSAGE_CHARGE + spare
    rest = scheduler.interrupt(window, 0.0)
    assert sum(len(segment.data) + CHUNK_CHARGE for segment in rest) < window
    assert bool(rest) is (spare > 3)
