"""The benchmark of forwarding still runs, with every relay."""

import json
import subprocess
import sys

from benchmarks.rig import REPOSITORY
from tests.lab.requirements import require_program


def test_each_relay_is_measured(tmp_path):
    require_program("janus")
    options = ["--loads", "3x2", "--runs", "1", "--seconds", "0.7", "--json", tmp_path / "out.json"]
    command = [sys.executable, "-m", "benchmarks.fan_out", *options]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    results = json.loads((tmp_path / "out.json").read_text())["results"]["3x2"]
    assert list(results) == ["trio_rtc", "trio_rtc-no-gso", "janus"]
    for name, (run,) in results.items():
        assert run["delivered"] > 0.5  # which the one whole viewer can't make by itself
        assert f"| 3x2 | {name} |" in done.stdout
