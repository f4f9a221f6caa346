import pytest

from .schedule import simulate

SEEDS_PER_TEST = 25


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 300, SEEDS_PER_TEST))
def test_random_schedules_keep_the_promises(first):
    for seed in range(first, first + SEEDS_PER_TEST):
        simulate(seed)
