"""The receiver's estimate, with a sender that sets its encoder straight from it."""

import math
import random
import statistics
from collections import deque

import pytest

from trio_rtc._proto.rtp.receive_rate import Arrivals, ReceiveRateEstimator

M = 1_000_000
FPS, PACKET_SIZE = 30, 1000


def run(
    capacity, seconds, *, lowest=0, highest=lambda _: 50 * M, late=lambda _: 0, loss=0, depth=0.5
):
    """Each frame's time, bitrate and queueing delay. ``late`` is how far behind its clock it is."""
    estimator, rng = ReceiveRateEstimator(0.0), random.Random(1)
    frames, in_flight, told, busy = [], deque(), deque([None] * 4), 0.0
    for number in range(seconds * FPS):
        now = number / FPS
        told.append(estimator.bitrate)
        bitrate = max(lowest, min(told.popleft() or M / 2, highest(now)))
        frames.append((now, bitrate, max(0.0, busy - now)))
        count = math.ceil(bitrate / FPS / 8 / PACKET_SIZE)
        for _ in range(count):
            lost = busy - now > depth or rng.random() < loss
            busy = max(busy, now) + (0 if lost else bitrate / FPS / count / capacity(now))
            in_flight.append((busy, bitrate / FPS / 8 / count, lost, busy - now + late(now)))
        if now >= estimator.deadline:
            due = [in_flight.popleft() for _ in range(sum(p[0] <= now for p in in_flight))]
            come = [packet for packet in due if not packet[2]]
            transit = min((packet[3] for packet in come), default=math.inf)
            size = int(sum(packet[1] for packet in come))
            estimator.update({1: Arrivals(size, len(due), len(due) - len(come), transit)}, now)
    return frames


def rate(frames, start, end=math.inf):
    return statistics.mean(bitrate for at, bitrate, _ in frames if start <= at < end)


def queue(frames, start, end=math.inf):
    return statistics.mean(delay for at, _, delay in frames if start <= at < end)


def test_it_ramps_up_within_seconds():
    assert rate(run(lambda _: 20 * M, 5, highest=lambda _: 8 * M), 4) == 8 * M


@pytest.mark.parametrize("depth", [0.03, 0.3, 2])
@pytest.mark.parametrize("capacity", [0.3 * M, 1.5 * M, 6 * M])
def test_it_fills_a_bottleneck_and_keeps_its_queue_short(capacity, depth):
    frames = run(lambda _: capacity, 60, depth=depth)
    assert 0.75 * capacity < rate(frames, 15) < 1.1 * capacity
    assert queue(frames, 15) < 0.08


def test_it_follows_the_path_down_and_up():
    frames = run(lambda now: 0.4 * M if 15 <= now < 30 else 2 * M, 60)
    assert rate(frames, 17, 30) < 0.4 * M
    assert queue(frames, 22, 30) < 0.08
    assert rate(frames, 42) > 1.5 * M


def test_a_sender_that_was_quiet_is_free_to_speed_up():
    frames = run(lambda _: 20 * M, 22, highest=lambda now: 0.1 * M if now < 20 else 3 * M)
    assert rate(frames, 20) == 3 * M


@pytest.mark.parametrize(
    "trouble",
    [
        {"loss": 0.05},
        {"loss": 0.2},
        {"late": lambda now: 0.05 * now},
        {"late": lambda now: 0.3 * (now > 10)},
        {"late": lambda now: 0.3 * (now > 10), "lowest": 1.4 * M},
        {"late": lambda now: 0.15 * (now % 2 < 0.15)},
    ],
    ids=["some loss", "heavy loss", "slow clock", "longer route", "and deaf", "stalls"],
)
def test_trouble_that_slowing_down_cannot_cure_does_not_throttle_the_sender(trouble):
    frames = run(lambda _: 20 * M, 60, highest=lambda _: 1.5 * M, **trouble)
    assert rate(frames, 5) > 1.35 * M
