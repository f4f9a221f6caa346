import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trio_rtc._proto.bandwidth import Claim, share

amounts = st.integers(0, 10**8)
claims = st.builds(Claim, amounts, amounts | st.just(math.inf), st.sampled_from([0.125, 1, 2, 8]))


def test_minimums_come_first_then_weights_and_a_surplus_is_passed_on():
    wanted = [Claim(300, math.inf, 1), Claim(0, math.inf, 4), Claim(0, 50, 8)]
    assert share(850, wanted) == [400, 400, 50]


@given(amounts, st.lists(claims, max_size=8))
def test_all_is_given_out_that_is_wanted_and_no_more(total, wanted):
    shares = share(total, wanted)
    assert sum(shares) == pytest.approx(min(total, sum(c.maximum for c in wanted)), abs=0.01)
    fit = sum(min(claim.minimum, claim.maximum) for claim in wanted) <= total
    for claim, got in zip(wanted, shares, strict=True):
        assert fit * min(claim.minimum, claim.maximum) - 0.01 <= got <= claim.maximum + 0.01
