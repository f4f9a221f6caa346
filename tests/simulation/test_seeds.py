import collections
import os
import subprocess
import sys
from pathlib import Path

import pytest

from .seeds import simulate

pytestmark = pytest.mark.slow

SEEDS_PER_TEST = 25
EXERCISED = (
    "messages delivered",
    "video frames delivered",
    "packets repaired",
    "packets paced",
    "layer switches",
    "frames to an undisturbed viewer",
    "stalls of one process",
    "stalls of the whole loop",
)


@pytest.mark.parametrize("first", range(0, 125, SEEDS_PER_TEST))
def test_random_schedules_keep_the_promises(first):
    tally = collections.Counter()
    for seed in range(first, first + SEEDS_PER_TEST):
        tally += simulate(seed).tally
    assert [what for what in EXERCISED if not tally[what]] == []


def test_the_runner_replays_seeds_exactly_in_another_process():
    digest = 0
    for seed in range(5):
        digest ^= simulate(seed).digest
    result = subprocess.run(
        [sys.executable, "-m", "tests.simulation.run", "--count", "5", "--jobs", "1"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "random"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert f"digest of all datagrams: {digest:08x}" in result.stdout


FINDINGS = {
    "the path collapses during a graceful close": 2359,
    "two frames of a replay come late": 6958,
    "the last frame of a replay comes late": 7413,
}


@pytest.mark.parametrize("finding", FINDINGS)
def test_a_seed_that_found_a_bug(finding):
    simulate(FINDINGS[finding])
