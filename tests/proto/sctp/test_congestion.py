"""How a bulk transfer behaves at a bottleneck: after an outage, beside Reno, and when it yields."""

import itertools
import math

import pytest

from .bottleneck import Path

GOODPUT = 1132 / 1225  # the share of a full packet that is the message


@pytest.mark.parametrize(
    ("rate", "round_trip", "seconds"),
    [
        (0.5e6, 0.01, 3),
        (0.5e6, 0.3, 1.5),
        (2e6, 0.01, 1),
        (2e6, 0.04, 2.5),
        (2e6, 0.3, 2),
        (2e6, 0.3, 3),
        (5e6, 0.1, 1),
        (5e6, 0.2, 2.8),
    ],
)
def test_half_the_rate_is_back_within_three_seconds_of_a_blackout(rate, round_trip, seconds):
    path = Path(rate, round_trip)
    theirs = path.upload(4000)
    path.run(5)
    path.change(loss=1)
    path.run(seconds)
    path.change(loss=0)
    path.run(2.4)
    passed = len(path.waits)
    assert path.rate(theirs, 0.6) > GOODPUT * rate / 2
    assert 8 * 1225 * (len(path.waits) - passed) / 0.6 > rate / 2  # not just a backlog released


def test_a_blackout_while_the_queue_is_being_drained_ends_in_slow_start():
    path, theirs = beside_media(4e6, 0.1)
    while path.a.sctp._sender.congestion._short_queue.ceiling == math.inf or path.time < 2:
        assert path.time < 10
        path.run(0.01)
    path.change(loss=1)
    path.run(2)
    path.change(loss=0)
    path.run(2)
    assert path.rate(theirs, 1) > GOODPUT * 4e6 / 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rate", "round_trip", "queue_time", "seconds"),
    [(50e6, 0.1, 0.01, 25), (10e6, 0.04, 0.005, 10), (2e6, 0.04, 0.2, 20)],
)
def test_a_reno_flow_keeps_a_quarter_of_the_link(rate, round_trip, queue_time, seconds):
    path = Path(rate, round_trip, queue_time=queue_time, competing_flows=1)
    theirs = path.upload()
    path.run(seconds)
    before = path.competing_bytes()
    assert path.rate(theirs, seconds) > rate / 4
    assert 8 * (path.competing_bytes() - before) / seconds > rate / 4


@pytest.mark.slow
def test_alone_it_fills_a_long_shallow_link_and_follows_it_up():
    path = Path(8e6, 0.1, queue_time=0.02)
    theirs = path.upload()
    path.run(5)
    assert path.rate(theirs, 10) > 0.95 * GOODPUT * 8e6
    path.change(bits_per_second=16e6)
    path.run(6)
    assert path.rate(theirs, 3) > 0.9 * GOODPUT * 16e6


def test_a_large_window_leaves_in_small_bursts_on_a_long_path():
    path = Path(20e6, 0.1)
    path.upload()
    path.run(2)
    path.waits.clear()
    path.run(1)
    bursts = [len(list(group)) for _, group in itertools.groupby(path.waits, lambda w: w[0])]
    assert sum(bursts) > 1500
    assert sorted(bursts)[int(0.95 * len(bursts))] <= 5


def beside_media(rate, round_trip, **link):
    path = Path(rate, round_trip, **link)
    path.a.sctp.beside_media = True
    return path, path.upload()


def assert_short_queue(path, theirs, rate, *, share=0.9, jitter=0.0):
    """The wait includes a packet's own time, and a window is a whole number of packets."""
    start = path.time
    assert path.rate(theirs, 4) > share * GOODPUT * rate
    assert path.queue(start) < 0.02 + 2 * 8 * 1225 / rate + jitter / 2


@pytest.mark.parametrize(
    ("rate", "round_trip", "jitter"),
    [(0.5e6, 0.04, 0), (2e6, 0.01, 0), (2e6, 0.04, 0.02), (5e6, 0.15, 0)],
)
def test_beside_media_the_queue_is_short_and_the_link_full(rate, round_trip, jitter):
    path, theirs = beside_media(rate, round_trip, jitter=jitter)
    path.run(5)
    assert_short_queue(path, theirs, rate, jitter=jitter)


@pytest.mark.parametrize(
    ("change", "rate"),
    [({"delay": 0.08}, 2e6), ({"delay": 0.005}, 2e6), ({"bits_per_second": 0.7e6}, 0.7e6)],
    ids=["longer", "shorter", "slower"],
)
def test_the_short_queue_survives_a_change_of_route(change, rate):
    path, theirs = beside_media(2e6, 0.08)
    path.run(3)
    path.change(**change)
    assert path.rate(theirs, 10) > 0.7 * GOODPUT * rate
    assert_short_queue(path, theirs, rate, share=0.8)


@pytest.mark.slow
@pytest.mark.parametrize("late", [False, True])
def test_it_does_not_starve_behind_a_queue_that_it_cannot_drain(late):
    path, theirs = beside_media(2e6, 0.04, competing_flows=int(not late))
    path.run(3)
    path.change(competing_flows=1)
    assert path.rate(theirs, 30) > 2e6 / 5
    path.change(competing_flows=0)
    path.run(15)
    assert_short_queue(path, theirs, 2e6)


def test_the_queue_is_short_only_while_a_channel_of_higher_priority_is_open():
    path = Path(2e6, 0.04)
    theirs = path.upload(priority="medium")
    path.open(priority="low")
    path.run(2)
    assert path.queue(1) > 0.08
    urgent, _ = path.open(priority="high")
    path.run(2)
    assert_short_queue(path, theirs, 2e6)
    urgent.close()
    path.run(4)
    assert path.queue(path.time - 2) > 0.08
