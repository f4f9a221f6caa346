"""Serial number arithmetic, and the replay window that DTLS, SRTP and RTP reception share."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trio_rtc._proto.serial import UINT16, UINT32, ReplayWindow, serial_difference, unwrap


@pytest.mark.parametrize(
    ("later", "earlier"),
    # The comparisons of 8-bit serial numbers in RFC 1982 5.2.
    [(1, 0), (44, 0), (100, 0), (100, 44), (200, 100), (255, 200), (0, 255), (100, 255), (44, 200)],
)
def test_numbers_compare_by_the_shorter_way_round(later, earlier):
    assert serial_difference(later, earlier, 256) == -serial_difference(earlier, later, 256) > 0


@given(st.sampled_from([256, UINT16, UINT32]), st.integers(-(2**48), 2**48), st.data())
def test_a_number_within_half_the_circle_is_recovered(modulus, near, data):
    step = data.draw(st.integers(-modulus // 2, modulus // 2 - 1))
    assert unwrap((near + step) % modulus, near, modulus) == near + step
    assert serial_difference((near + step) % modulus, near % modulus, modulus) == step


def test_a_window_that_starts_anywhere_admits_what_its_first_number_overtook():
    window = ReplayWindow(5000, size=8)
    assert [window.admit(n) for n in (5000, 5000, 4993, 4993, 4992)] == [1, 0, 1, 0, 0]
    assert window.highest == 5000


@given(st.lists(st.integers(-10, 12)))
def test_a_window_admits_exactly_the_new_numbers_within_its_size(steps):
    window, seen = ReplayWindow(0, size=8), set()
    for step in steps:
        number = window.highest + step
        expected = number not in seen and step > -8
        assert (window.is_new(number), window.admit(number)) == (expected, expected)
        seen.add(number)
