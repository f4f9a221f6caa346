import math

import pytest

from trio_rtc._proto.rtp import repair
from trio_rtc._proto.rtp.reception import Reception
from trio_rtc._proto.rtp.repair import History, MissingPackets


def test_loss_is_counted_across_a_roll_over_and_repairs_do_not_hide_it():
    reception = Reception(65533)
    assert [reception.admit(n, False) for n in (65533, 65534, 2, 0, 0)] == [1, 1, 4, -2, None]
    assert [reception.admit(1, True) for _ in range(2)] == [-1, None]
    assert (reception.highest, reception.lost) == (65538, 2)
    assert reception.take_fraction_lost() == 2 * 256 // 6
    assert reception.take_fraction_lost() == 0


def test_a_packet_from_before_the_first_is_no_negative_loss():
    reception = Reception(10)
    assert [reception.admit(n, False) for n in (10, 9)] == [1, -1]
    assert reception.lost == 0


def test_a_retransmission_from_far_ahead_does_not_move_the_stream():
    reception = Reception(10)
    reception.admit(10, False)
    assert reception.admit(20000, True) is None
    assert reception.admit(11, False) == 1


def test_jitter_tends_to_the_mean_change_of_delay():
    reception = Reception(0)
    for n in range(200):
        reception.time_arrival((n - 100) * 960 % 2**32, 48000, n * 0.02 + n % 2 * 0.005)
    assert reception.jitter == pytest.approx(0.005, rel=0.01)
    reception.time_arrival(2**30, 48000, 4.0)
    assert reception.jitter == pytest.approx(0.005, rel=0.01)


def test_a_hole_is_asked_for_at_once_then_each_round_trip_then_no_more():
    missing, times = MissingPackets(), []
    missing.add(range(65535, 65537), 0.0)
    while (now := missing.deadline) != math.inf:
        if requests := missing.take_requests(now, 0.04):
            assert requests == [65535, 0]
            times.append(now)
    assert times == pytest.approx([0.05 * n for n in range(repair.MAX_REQUESTS)])


def test_repairs_teach_the_round_trip_to_a_receiver_that_sends_nothing():
    missing = MissingPackets()
    missing.add(range(1, 2), 0.0)
    missing.take_requests(0.0, None)
    missing.arrived(1, True, 0.4)
    missing.add(range(2, 3), 1.0)
    assert missing.take_requests(1.0, None) == [2]
    assert missing.deadline == pytest.approx(1.5)


def test_too_large_a_hole_is_given_up():
    missing = MissingPackets()
    assert missing.add(range(repair.MAX_MISSING), 0.0)
    assert not missing.add(range(2000, 2001), 0.0)
    assert missing.take_requests(1.0, None) == []


def test_history_sends_a_packet_a_bounded_number_of_times_and_not_in_a_rush():
    history = History()
    history.ring[5] = (5, 0.0, "packet")
    assert history.take(5 + repair.HISTORY_SIZE, 0.0, 0.1) is None
    assert [history.take(5, now, 0.1) for now in (0.0, 0.01)] == ["packet", None]
    assert sum(bool(history.take(5, n / 10, 0.1)) for n in range(1, 19)) == repair.MAX_RESENDS - 1
    history.ring[5] = (5, 2.0, "next")
    assert history.take(5, 2.0, 0.1) == "next"
    assert history.take(5, 2.1 + repair.MAX_REPAIR_TIME, 0.1) is None
