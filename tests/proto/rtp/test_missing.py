import itertools
import math
import random

import pytest

from trio_rtc._proto.rtp.missing import MAX_MISSING, MAX_REPAIR_TIME, MissingPackets


def missing_on(round_trip_time):
    missing = MissingPackets()
    missing.round_trip_time = round_trip_time
    return missing


def requests(missing, until=math.inf):
    """The times at which something is asked for."""
    times = []
    while (now := missing.deadline) < until:
        if missing.take_requests(now):
            times.append(now)
    return times


def repair(missing, sequence, took, by_rtx=True):
    """Lose a packet, have it come that long afterwards, and return when it was asked for."""
    start = 10.0 * sequence
    requests(missing, start)
    missing.add(range(sequence, sequence + 1), start, start)
    times = requests(missing, start + took)
    missing.arrived(sequence, by_rtx, start + took)
    return [time - start for time in times]


@pytest.mark.parametrize("round_trip", [0.001, 0.04, 0.3])
def test_a_hole_is_asked_for_at_once_then_each_round_trip_then_no_more(round_trip):
    missing = missing_on(round_trip)
    missing.add(range(65535, 65537), 0.0, 0.0)
    assert missing.take_requests(0.0) == [65535, 0]
    assert missing.awaited_until(65536) == MAX_REPAIR_TIME
    times = requests(missing)
    assert times[:2] == pytest.approx([n * max(0.02, 1.25 * round_trip) for n in (1, 2)])
    assert 7 <= len(times) <= 20
    assert MAX_REPAIR_TIME - 0.2 < times[-1] < MAX_REPAIR_TIME
    assert missing.awaited_until(0) == -math.inf


def test_a_hole_left_by_an_outage_gets_a_short_try():
    missing = missing_on(0.04)
    missing.add(range(1, 500), 0.0, 3.0)
    assert 3.0 < requests(missing)[-1] < 3.2


def test_requests_follow_the_repair_time_as_a_queue_fills_and_drains():
    missing, numbers = missing_on(0.04), itertools.count(1)
    assert [len(repair(missing, next(numbers), 0.64)) for _ in range(6)][4:] == [1, 1]
    for _ in range(20):
        repair(missing, next(numbers), 0.04)
    assert repair(missing, next(numbers), 0.1)[1] == pytest.approx(0.05, abs=0.005)


def test_a_lost_request_does_not_slow_the_next():
    missing = missing_on(0.04)
    for sequence in range(1, 20):
        repair(missing, sequence, 0.09 if sequence % 2 else 0.04)
    assert repair(missing, 20, 0.09) == pytest.approx([0, 0.05])


def test_reordering_teaches_it_to_wait_and_real_loss_to_stop():
    missing = missing_on(0.05)
    assert [len(repair(missing, n, 0.03, by_rtx=False)) for n in range(1, 6)] == [1, 1, 0, 0, 0]
    for sequence in range(6, 50):
        repair(missing, sequence, missing.reordering_time + 0.05)
    assert missing.reordering_time < 0.001


def test_what_an_sfu_passes_on_late_is_not_taken_for_reordering():
    missing = missing_on(0.01)
    repair(missing, 1, 0.01)
    for sequence in range(2, 20):
        repair(missing, sequence, 0.15, by_rtx=False)
    assert repair(missing, 20, 0.01) == [0]


@pytest.mark.parametrize(("one_in", "wait"), [(20, 0.05), (3, 0.18)])
def test_a_long_wait_is_only_for_a_path_that_reorders_many_packets(one_in, wait):
    missing = missing_on(0.2)
    for sequence in range(one_in, 1000, one_in):
        repair(missing, sequence, 0.12, by_rtx=False)
    assert repair(missing, 1000, 0.25) == pytest.approx([wait])


def test_a_retransmission_without_rtx_is_not_taken_for_reordering():
    missing = missing_on(0.05)
    assert [repair(missing, n, 0.05, by_rtx=False) for n in range(1, 6)] == [[0]] * 5


def test_quick_repairs_without_rtx_delay_a_request_by_no_more_than_a_round_trip():
    missing = missing_on(0.02)  # ICE timed it at a busy moment.
    for sequence in range(1, 50):
        (asked_after,) = repair(missing, sequence, missing.reordering_time + 0.01, by_rtx=False)
        assert asked_after <= 0.02 + 1e-9


def test_too_large_a_hole_is_given_up():
    missing = MissingPackets()
    assert missing.add(range(MAX_MISSING), 0.0, 0.0)
    assert not missing.add(range(5000, 5001), 0.0, 0.0)
    assert missing.take_requests(1.0) == []


@pytest.mark.parametrize("per_frame", [4, 12, 40])
def test_a_path_that_shuffles_packets_and_loses_none_draws_few_requests(per_frame):
    missing, chance, highest, messages = missing_on(0.04), random.Random(1), -1, 0
    count = 300 * per_frame
    for now, n in sorted((n // per_frame / 30 + chance.uniform(0, 0.2), n) for n in range(count)):
        if asked := requests(missing, now):
            messages += len(asked) * missing.copies
            missing.note_rtx()  # The needless repairs come after the packets themselves.
        if n > highest + 1:
            missing.add(range(highest + 1, n), now, now)
        elif n < highest:
            missing.arrived(n, False, now)
        highest = max(highest, n)
    assert messages < count / 10
    assert missing.copies == 1
