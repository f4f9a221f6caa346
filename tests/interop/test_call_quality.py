"""The call-quality benchmark still runs, and its score and verdict do not flatter."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from benchmarks.call_quality import clip
from benchmarks.call_quality.picture import Sample, score
from benchmarks.call_quality.relay import Bottleneck
from benchmarks.call_quality.table import verdict
from benchmarks.rig import REPOSITORY
from tests.lab.requirements import require_program


def test_a_call_is_measured(tmp_path):
    require_program("chromium")
    options = ["--runs", "1", "--seconds", "3", "--senders", "trio_rtc", "steady"]
    outputs = ["--json", tmp_path / "out.json", "--svg", tmp_path / "out.svg"]
    command = [sys.executable, "-m", "benchmarks.call_quality", *options, *outputs]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    [run] = json.loads((tmp_path / "out.json").read_text())["results"]["steady"]["trio_rtc"]
    assert run["new_kbit_s"] > 0
    assert run["psnr_db"] > 18  # any other frame of the clip is further off than this
    assert f"| steady | trio_rtc | {run['kbit_s']:,} |" in done.stdout
    assert len(ElementTree.parse(tmp_path / "out.svg").findall(".//{*}polyline")) == 3


def test_small_frozen_repeated_and_missing_pictures_score_lower():
    def similarity(picture, age=0.0):
        return score(Sample(0.3 * n, age, picture(n)) for n in range(4))["ssim"]

    assert similarity(lambda n: clip.luma(9 * n)) == 1
    assert 0.5 < similarity(lambda n: clip.luma(9 * n)[::2, ::2].copy()) < 0.95
    assert similarity(lambda n: clip.luma(9 * n), age=0.2) < 0.2
    assert similarity(lambda _: clip.luma(0)) < 0.4
    assert similarity(lambda _: None) == 0


def test_the_bottleneck_queues_for_300_ms_and_then_drops():
    bottleneck = Bottleneck([(0, 100_000, 0), (1, 200_000, 0)], warm_up=0, seed=1)
    passed = [bottleneck.admit(972, 0.0) for _ in range(5)]
    assert passed == pytest.approx([0.08, 0.16, 0.24, 0.32, None])
    assert bottleneck.admit(972, 1.0) == pytest.approx(1.04)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ([{}], "level"),
        ([{"frozen_s": 0}, {"frozen_s": 0}, {"frozen_s": 9}], "better"),
        ([{"new_kbit_s": 2000, "ssim": 0.8}], "**worse** in SSIM"),
        ([{"frozen_s": 0}, {"error": "exited"}], "none, as a run failed"),
    ],
)
def test_a_verdict_needs_every_median_to_be_no_worse(changes, expected):
    usual = {"new_kbit_s": 1000, "fps": 30, "frozen_s": 1, "queue_p95_ms": 60, "ssim": 0.9}
    senders = {"chromium": [usual], "trio_rtc": [usual | change for change in changes]}
    assert verdict(senders) == expected
