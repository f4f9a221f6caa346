import pytest

from trio_rtc._proto.rtp.reception import Reception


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


def test_a_packet_that_its_retransmission_overtook_was_not_lost():
    reception = Reception(1)
    arrivals = [(1, False), (3, False), (2, True), (2, False)]
    assert [reception.admit(*arrival) for arrival in arrivals] == [1, 2, -1, None]
    assert reception.lost == 0
