"""The Markdown table of medians, with a verdict on each link."""

import statistics
from typing import Any, TypeAlias

from ..report import markdown
from ..workloads import US

# By link and sender, the figures of each run. A run that failed has only an "error".
Runs: TypeAlias = list[dict[str, Any]]
Results: TypeAlias = dict[str, dict[str, Runs]]

RIVAL = "chromium"
# Each figure's heading and decimal places.
_COLUMNS = {
    "kbit_s": ("kbit/s", 0),
    "new_kbit_s": ("New kbit/s", 0),
    "resent_kbit_s": ("Resent kbit/s", 0),
    "fps": ("Frames/s", 1),
    "frozen_s": ("Frozen s", 1),
    "queue_p95_ms": ("Queue ms", 0),
    "ssim": ("SSIM", 3),
    "psnr_db": ("PSNR dB", 1),
    "keyframes": ("Keyframes", 0),
    "qp": ("QP", 0),
    "height": ("Height", 0),
}
# The figures in a verdict, each with its name there and the sign of a change for the better.
_JUDGED = {
    "new_kbit_s": ("bitrate", 1),
    "fps": ("frame rate", 1),
    "frozen_s": ("frozen time", -1),
    "queue_p95_ms": ("queue", -1),
    "ssim": ("SSIM", 1),
}


def _medians(runs: Runs) -> dict[str, float]:
    """As they are shown, so that a verdict never rests on a hidden digit."""
    found = {}
    for figure, (_, places) in _COLUMNS.items():
        if values := [run[figure] for run in runs if run.get(figure) is not None]:
            found[figure] = round(statistics.median(values), places)
    return found


def verdict(senders: dict[str, Runs]) -> str:
    both = [senders.get(name, []) for name in (US, RIVAL)]
    ours, theirs = map(_medians, both)
    if any("error" in run for runs in both for run in runs):
        return "none, as a run failed"
    if not _JUDGED.keys() <= ours.keys() & theirs.keys():
        return "not measured"
    leads = {name: sign * (ours[key] - theirs[key]) for key, (name, sign) in _JUDGED.items()}
    if behind := [name for name, lead in leads.items() if lead < 0]:
        return f"**worse** in {', '.join(behind)}"
    return "better" if any(leads.values()) else "level"


def table(results: Results) -> str:
    head = ("Link", "Sender", *(heading for heading, _ in _COLUMNS.values()), "Against Chromium")
    rows = [head, ("---",) * len(head)]
    for link, senders in results.items():
        for sender, runs in senders.items():
            medians, failed = _medians(runs), sum("error" in run for run in runs)
            cells = (
                f"{medians[figure]:,.{places}f}" if figure in medians else "none"
                for figure, (_, places) in _COLUMNS.items()
            )
            name = f"{sender}, {failed} failed" if failed else sender
            rows.append((link, name, *cells, verdict(senders) if sender == US else ""))
    return markdown(rows)
