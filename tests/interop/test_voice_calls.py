"""The voice-call benchmark still runs, and its figures do not flatter."""

import json
import math
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.rig import REPOSITORY
from benchmarks.voice_calls import voice
from benchmarks.voice_calls.table import ratio
from benchmarks.voice_calls.timing import lateness, share_on_time, share_returned


def test_each_server_is_measured(tmp_path):
    options = ["--calls", "2", "--seconds", "0.6", "--json", tmp_path / "out.json"]
    command = [sys.executable, "-m", "benchmarks.voice_calls", *options]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    results = json.loads((tmp_path / "out.json").read_text())["results"]["2"]
    for name in ("trio_rtc", "asyncio", "aiortc"):
        assert results[name]["returned"] > 0
        assert results[name]["voice"] > 0
        assert f"| 2 | {name} | {results[name]['core_per_call']:.2%} |" in done.stdout


def test_late_and_missing_packets_are_not_on_time():
    delays = {3: 0.019, 4: 0.021}
    stream = [
        (100 + 0.02 * n + delays.get(n, 0), (960 * (n - 4)) % 2**32) for n in (0, 1, 2, 3, 4, 6)
    ]
    late = lateness(stream, start=100.03, seconds=0.12)
    assert late == pytest.approx([0, 0.019, 0.021, math.inf, 0, math.inf], abs=1e-6)
    assert share_on_time(late) == 0.5
    assert share_returned(stream, end=100.16) == 6 / 8
    assert share_on_time(lateness([], start=100, seconds=1)) == 0


def test_a_server_that_fell_behind_before_the_window_is_late_in_it():
    stream = [(0.02 * n + (0.1 if n > 10 else 0), 960 * n) for n in range(100)]
    assert lateness(stream, start=1, seconds=0.5) == pytest.approx([0.1] * 25)


def test_silence_and_other_sounds_are_not_taken_for_the_voice():
    tone = 4000 * np.sin(2 * np.pi * 1000 * np.arange(24_000) / 48_000)
    noise = np.random.default_rng(1).normal(0, 10_000, 24_000)
    assert voice.find_voice(voice.packets()[30:55]) == [True] * 25
    for other in (tone, noise, 0 * tone):
        assert voice.find_voice(voice.encode(other.astype(np.int16))) == [False] * 25


def test_an_overloaded_server_is_not_compared():
    fine = {"core_per_call": 0.01, "returned": 1}
    overloaded = {"core_per_call": 0.025, "returned": 0.4}
    results = {5: {"aiortc": fine | {"core_per_call": 0.04}}, 40: {"aiortc": overloaded}}
    assert ratio(fine, 5, results) == "0.25x"
    assert ratio(overloaded, 5, results) == "overloaded"
    assert ratio(fine, 40, results) == "0.25x its cost at 5 calls"
    assert ratio(fine, 40, {40: results[40]}) == "aiortc is overloaded"
