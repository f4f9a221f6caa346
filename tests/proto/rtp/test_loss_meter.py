"""How reported loss is smoothed. Counts are packets, at 50 a second."""

import random
import statistics

import pytest

from trio_rtc._proto.rtp.loss_meter import LossMeter


def feed(meter, loss, count, seed=0):
    chance, readings = random.Random(seed), []
    for _ in range(count):
        meter.add(chance.random() < loss)
        readings.append(meter.loss)
    return readings


def after_a_clean_minute():
    meter = LossMeter()
    assert set(feed(meter, 0, 3000)) == {0.0}
    return meter


@pytest.mark.parametrize("loss", [0.1, 0.2])
def test_it_rises_within_half_a_second(loss):
    risen = [feed(after_a_clean_minute(), loss, 25, seed)[-1] for seed in range(21)]
    assert statistics.median(risen) > loss / 2


@pytest.mark.parametrize("loss", [0.01, 0.05, 0.2])
def test_steady_loss_is_not_overstated(loss):
    assert statistics.mean(feed(LossMeter(), loss, 20_000)) == pytest.approx(loss, rel=0.15)


def test_it_falls_over_some_ten_seconds_and_reaches_zero():
    meter = LossMeter()
    feed(meter, 0.2, 1000)
    readings = feed(meter, 0, 1500)
    assert readings[100] > 0.08
    assert 0.005 < readings[500] < 0.025
    assert readings[-1] == 0.0


def test_one_lost_packet_counts_for_little():
    meter = after_a_clean_minute()
    meter.add(True)
    assert 0 < meter.loss < 0.01


@pytest.mark.parametrize("count", [50, 250])
def test_one_receiver_report_is_enough(count):
    meter = after_a_clean_minute()
    meter.add(0.1, count)
    assert meter.loss == pytest.approx(0.1, rel=0.15)
