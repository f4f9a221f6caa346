import random
import statistics

import pytest

from trio_rtc._proto.rtp.bitrate import LOG_SIZE, START_BITRATE, BitrateEstimator


def follow(capacity, *, seconds=40, loss=0.0, most=1e9, buffer=0.5):
    """Send at the estimate through a bottleneck. Returns it, and the queue, for each 0.1 s."""
    estimator, rng = BitrateEstimator(), random.Random(1)
    free_at, flight, trace, reported = 0.0, [], [], 0
    for tick in range(seconds * 30):
        now = tick / 30
        size = min(estimator.bitrate or START_BITRATE, most) / 30 / 8
        for _ in range(count := int(size // 1200) + 1):
            if free_at - now < buffer and rng.random() >= loss:
                free_at = max(free_at, now) + size / count * 8 / capacity(now)
                flight.append((estimator.next_number, free_at + 0.025))
            estimator.sent(int(size / count), now)
        if tick % 3 == 0:
            if arrived := [item for item in flight if item[1] + 0.025 <= now]:
                del flight[: len(arrived)]
                arrivals = [(n - reported - 1, time + 1234) for n, time in arrived]
                base, count = reported + 1 & 0xFFFF, arrived[-1][0] - reported
                estimator.on_transport_report(base, count, arrivals, now)
                reported += count
            trace.append((estimator.bitrate, max(0.0, free_at - now)))
    return trace


@pytest.mark.parametrize("buffer", [0.5, 0.05])
@pytest.mark.parametrize("capacity", [200e3, 800e3, 5e6])
def test_it_settles_near_a_bottleneck_with_a_short_queue(capacity, buffer):
    trace = follow(lambda _: capacity, buffer=buffer)[200:]
    assert 0.75 * capacity < statistics.mean(rate for rate, _ in trace) < 1.15 * capacity
    assert statistics.median(queue for _, queue in trace) < 0.1


def test_it_follows_the_capacity_down_and_up():
    trace = follow(lambda now: 500e3 if 10 < now < 20 else 2e6, seconds=50)
    assert trace[130][0] < 550e3
    assert trace[-1][0] > 1.5e6


def test_light_random_loss_is_not_congestion_and_heavy_loss_is():
    assert follow(lambda _: 1e8, seconds=20, loss=0.04, most=2e6)[-1][0] >= 0.9 * START_BITRATE
    assert follow(lambda _: 1e8, seconds=20, loss=0.25)[-1][0] < START_BITRATE / 4


def test_it_does_not_run_away_from_a_sender_that_has_little_to_send():
    assert follow(lambda _: 1e8, most=100e3)[-1][0] == START_BITRATE
    assert 2e6 < follow(lambda _: 1e8, most=2e6)[-1][0] < 4e6


def test_remb_is_followed_until_receiver_reports_show_loss():
    estimator = BitrateEstimator()
    assert estimator.bitrate is None
    estimator.on_remb(4_000_000)
    assert estimator.bitrate == 4_000_000
    estimator.on_loss_report(0.5, 4e6, 1.0)
    assert estimator.bitrate == 3_000_000
    estimator.on_remb(200_000)
    assert estimator.bitrate == 200_000


@pytest.mark.parametrize(("base", "count"), [(0, 1), (LOG_SIZE + 9, 5), (2, 1), (60000, 1)])
def test_reports_of_packets_that_we_never_sent_or_have_forgotten_are_ignored(base, count):
    estimator = BitrateEstimator()
    for _ in range(LOG_SIZE + 10):
        estimator.sent(1000, 0.0)
    estimator.on_transport_report(base, count, [(count - 1, 0.0)], 0.1)
    assert estimator.bitrate is None
