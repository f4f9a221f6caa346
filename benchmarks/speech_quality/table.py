"""The Markdown tables: the figures, and how our listener compares with the others."""

import statistics
from typing import Any, TypeAlias

from ..report import judge, markdown

# By link and stack, the figures. A call that failed has only an "error".
Results: TypeAlias = dict[str, dict[str, dict[str, Any]]]

OURS = ("trio_rtc", "aiortc-to-trio_rtc")
# Each figure's heading and format.
_COLUMNS = {
    "lost": ("Lost", ".1%"),
    "kbit_s": ("kbit/s", ".0f"),
    "stoi": ("STOI", ".3f"),
    "pesq": ("PESQ", ".2f"),
    "word_errors": ("Word errors", ".1%"),
    "delay_ms": ("Delay ms", ".0f"),
    "late_median_ms": ("Late ms, median", ".0f"),
    "late_p99_ms": ("Late ms, 99%", ".0f"),
}


def _cell(figures: dict[str, Any], name: str) -> str:
    if (value := figures.get(name)) is None:
        return "failed" if "error" in figures else ""
    return format(statistics.mean(value) if isinstance(value, list) else value, _COLUMNS[name][1])


def table(results: Results) -> str:
    head = ("Link", "Stack", *(heading for heading, _ in _COLUMNS.values()))
    rows = [
        (link, stack, *(_cell(figures, name) for name in _COLUMNS))
        for link, stacks in results.items()
        for stack, figures in stacks.items()
    ]
    return markdown([head, ("---",) * len(head), *rows])


def verdict(ours: list[float], theirs: list[float], style: str) -> str:
    leads = [one - other for one, other in zip(ours, theirs, strict=True)]
    wins, losses = sum(lead > 0 for lead in leads), sum(lead < 0 for lead in leads)
    return f"{statistics.mean(leads):+{style}}, {judge(wins, losses)}"


def _compare(ours: dict[str, Any], theirs: dict[str, Any]) -> list[str]:
    return [
        *(verdict(ours[name], theirs[name], _COLUMNS[name][1]) for name in ("stoi", "pesq")),
        *(
            f"{ours[name] - theirs[name]:+{_COLUMNS[name][1]}}" if name in ours else ""
            for name in ("word_errors", "delay_ms")
        ),
    ]


def comparison(results: Results) -> str:
    head = ("Link", "Stack", "Against", "STOI", "PESQ", "Word errors", "Delay ms")
    rows = [
        (link, stack, rival, *_compare(ours, theirs))
        for link, stacks in results.items()
        for stack, ours in stacks.items()
        for rival, theirs in stacks.items()
        if stack in OURS and rival not in OURS and "error" not in ours | theirs
    ]
    return markdown([head, ("---",) * len(head), *rows]) if rows else ""
