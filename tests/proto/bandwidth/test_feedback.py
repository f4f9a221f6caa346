"""The log of sent packets, and the estimators given odd or hostile feedback."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trio_rtc._proto.bandwidth import MAX_BITRATE, BandwidthEstimator, ReportEstimator, SentLog
from trio_rtc._proto.bandwidth.log import LOG_SIZE
from trio_rtc._proto.bandwidth.reports import MIN_BITRATE, START_BITRATE


def log_of(count):
    log = SentLog()
    for number in range(count):
        log.sent(1000, number / 100)
    return log


@pytest.mark.parametrize(("base", "count"), [(0, 1), (LOG_SIZE + 9, 5), (2, 1), (60000, 1)])
def test_reports_of_packets_that_we_never_sent_or_have_forgotten_are_ignored(base, count):
    estimator = BandwidthEstimator(log_of(LOG_SIZE + 10))
    estimator.on_feedback(base, count, [(count - 1, 0.0)], 100.0)
    assert not estimator.heard


def test_a_late_packet_is_not_lost_and_a_repeated_report_counts_once():
    log = log_of(6)
    assert [each[0] for each in log.read(1, 3, [(0, 0.0), (2, 0.1)], 0.0)] == [1, 3]
    assert log.count() == (3, 2)
    for _ in range(2):
        found = log.read(2, 3, [(0, 0.2), (1, 0.1), (2, 0.3)], 0.0)
        assert log.count() == (3, 3)
    assert found == []
    log.read(5, 2, [(1, 0.4)], 0.0)
    assert log.is_missing(5) and log.settled < 5  # It may be late too.


def test_bytes_with_no_number_and_those_of_a_lost_report_count_as_delivered():
    log = log_of(10)
    log.total += 500
    log.sent(1000, 1.0)
    ((*_, total, delivered),) = log.read(11, 1, [(0, 0.0)], 0.1)
    assert (total, delivered, log.count()[0]) == (11_500, 9000 + 1500, 1)


def steady(seconds, clock):
    """Send 800 kbit/s over an idle path, to a peer whose clock is ``clock`` of ours."""
    estimator, bitrates = BandwidthEstimator(log := SentLog()), []
    for step in range(seconds * 10):
        first, times = log.next_number, [step / 10 + n / 100 for n in range(10)]
        for time in times:
            log.sent(1000, time)
        arrivals = list(enumerate(map(clock, times)))
        estimator.on_feedback(first & 0xFFFF, 10, arrivals, times[-1] + 0.005)
        bitrates.append(estimator.bitrate(times[-1]))
    return bitrates


@pytest.mark.parametrize(
    "clock",
    [
        lambda time: time * 1.0002,
        lambda time: time * 0.9998,
        lambda time: (time + 2**24 * 0.064 - 20.05) % (2**24 * 0.064),
        lambda time: time + 3600 * (time > 20.05),
    ],
)
def test_a_clock_that_drifts_wraps_or_is_set_is_not_taken_for_a_queue(clock):
    assert min(steady(120, clock)[50:]) > 800_000


times = st.floats(-8, 8) | st.sampled_from([0.0, 0.001, 1e6])


@given(
    st.lists(
        st.tuples(
            st.integers(0, 30), st.floats(0, 2), st.integers(-9, 9), st.lists(times, max_size=30)
        )
    )
)
def test_no_feedback_takes_the_estimate_out_of_its_range(steps):
    estimator, now = BandwidthEstimator(log := SentLog()), 0.0
    for packets, pause, shift, arrivals in steps:
        probe = (
            estimator.start_probe(math.inf, now) if estimator.may_probe(now) else estimator.probe
        )
        for number in range(packets):
            if probe is not None:
                probe.next_at(now)
            log.sent(100 + 40 * number, now := now + pause / 30)
        base = log.reported + 1 + shift & 0xFFFF
        estimator.on_feedback(base, len(arrivals), list(enumerate(arrivals)), now)
        estimator.take_collapse(0, now)
        assert MIN_BITRATE <= estimator.bitrate(now) <= MAX_BITRATE


def report(estimator, seconds, loss=0.0, round_trip=0.05):
    for now in seconds:
        estimator.on_report(loss, round_trip, now * 250_000, now)
    return estimator.bitrate(0.0, seconds[-1])


def test_receiver_reports_cut_the_estimate_for_loss_or_a_queue_and_when_they_stop():
    assert report(ReportEstimator(), [1]) == START_BITRATE
    assert 2e6 <= report(clean := ReportEstimator(), range(1, 9)) <= 3e6
    assert clean.bitrate(0.0, 16) < 200_000 < 2e6 <= clean.bitrate(15.0, 16)
    assert report(clean, [9], loss=0.5) == 1e6
    report(queued := ReportEstimator(), range(1, 9))
    assert 1.2e6 < report(queued, [9], round_trip=0.25) < 1.7e6


def test_only_a_report_with_no_news_is_skimmed_and_it_counts_like_any_other():
    def report(base, delay=0.05, lost=()):
        offsets = (n for n in range(10) if n not in lost)
        return base, 10, [(n, (base - 1 + n) / 100 + delay) for n in offsets]

    estimator = BandwidthEstimator(log := log_of(200))
    assert not estimator.skim(*report(1), 0.2)
    estimator.on_feedback(*report(1), 0.2)
    for news in (report(11, delay=0.07), report(11, lost=[3]), report(12), report(1)):
        assert not estimator.skim(*news, 0.3)
    assert estimator.skim(*report(11), 0.3)
    assert (log.count(), estimator.silence(0.3) < 0) == ((20, 20), True)
    assert not estimator.skim(*report(21), 0.71)  # It is time to measure the rates.
    assert log.read(*report(21), 0.0)[-1][-1] == 30 * 1000
