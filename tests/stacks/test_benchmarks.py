"""The benchmarks still run, and their report does not flatter."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from benchmarks import report
from benchmarks.rig import REPOSITORY
from benchmarks.workloads import WORKLOADS
from tests.lab.requirements import require_program


@pytest.mark.parametrize("workload", WORKLOADS)
def test_a_workload_runs(workload, tmp_path):
    if "chromium" in workload:
        require_program("chromium")
    outputs = ["--json", tmp_path / "out.json", "--svg", tmp_path / "out.svg"]
    command = [sys.executable, "-m", "benchmarks", "--quick", *outputs, workload]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    for line, figures in report.lines(results):
        assert figures[line.subject][0] is not None
        assert line.title in done.stdout
    assert ElementTree.parse(tmp_path / "out.svg").getroot().tag.endswith("svg")


def connect_row(ours, aiortc, libdatachannel):
    contenders = {"trio_rtc": ours, "aiortc": aiortc, "libdatachannel": libdatachannel}
    runs = {
        name: [{"median_ms": time} if time else {"error": "exited"} for time in times]
        for name, times in contenders.items()
        if times
    }
    return report.table({"connect-50ms": runs}).splitlines()[-1]


def test_a_target_is_judged_by_the_median_against_the_better_peer():
    assert "at most 0.8x libdatachannel: **missed**" in connect_row([100, 290, 300], [900], [350])
    assert "at most 0.8x aiortc: met" in connect_row([280], [350], [900])


def test_failed_runs_and_missing_peers_show_in_the_table():
    row = connect_row([100, None], [900], [])
    assert "100, 1 failed" in row
    assert "not measured" in row


def test_a_baseline_runs_its_own_source(tmp_path):
    (tmp_path / "trio_rtc").mkdir()
    (tmp_path / "trio_rtc" / "__init__.py").write_text("raise SystemExit(42)")
    options = ["--quick", "--only-ours", "--baseline", tmp_path, "--json", tmp_path / "out.json"]
    subprocess.run([sys.executable, "-m", "benchmarks", *options, "round-trip"], cwd=REPOSITORY)
    runs = json.loads((tmp_path / "out.json").read_text())["results"]["round-trip"]
    assert runs["trio_rtc"][0]["median_us"] > 0
    assert runs[report.at_baseline("trio_rtc")] == [{"error": "with_trio_rtc exited with 42"}]


@pytest.mark.parametrize(
    ("workload", "figure", "ours", "verdict"),
    [
        ("small", "messages_per_s", [9, 19, 29] * 2, "**worse**"),
        ("small", "messages_per_s", [9, 19, 29, 9, 19, 31], "within the noise"),
        ("round-trip", "median_us", [9, 19, 29] * 2, "better"),
        ("round-trip", "median_us", [11, 21, 31] * 2, "**worse**"),
    ],
)
def test_a_baseline_is_compared_turn_by_turn(workload, figure, ours, verdict):
    values = {"trio_rtc": ours, report.at_baseline("trio_rtc"): [10, 20, 30] * 2}
    runs = {name: [{figure: each} for each in figures] for name, figures in values.items()}
    assert report.baseline_table({workload: runs}).endswith(f"| {verdict} |")
