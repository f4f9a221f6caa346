"""The fuzz targets still reach the code they are for."""

import random

import pytest

from .mutation import mutate
from .targets import TARGETS

MUTANTS = 20


@pytest.mark.parametrize("name", TARGETS)
def test_seeds_are_accepted_and_their_mutants_do_no_harm(name):
    target, rng = TARGETS[name], random.Random(name)

    def flip_a_bit(data):
        changed = bytearray(data or b"\0")
        changed[rng.randrange(len(changed))] ^= 1 << rng.randrange(8)
        return bytes(changed)

    seeds = target.make_seeds()
    assert sum(map(target.check, seeds)) >= len(seeds) / 3
    for seed in rng.choices(seeds, k=MUTANTS):
        target.check(mutate(seed, rng, flip_a_bit, scripted=target.scripted))
