"""The Markdown table."""

import math
from typing import Any, TypeAlias

from ..report import markdown

# By number of calls and by stack, the figures. A run that failed has only an "error".
Results: TypeAlias = dict[int, dict[str, dict[str, Any]]]

RIVAL = "aiortc"
_KEPT_UP = 0.99
_HEAD = (
    *("Calls", "Server", "Core for each call", "Against aiortc", "Returned", "On time"),
    *("Lateness ms, 99.9%", "Voice", "Callers on time"),
)


def _share(value: float) -> str:
    """Rounded down, so that a near miss never shows as a target met."""
    return f"{math.floor(round(value * 10_000, 6)) / 100:.2f}%"


def ratio(figures: dict[str, Any], rival: dict[str, Any]) -> str:
    if "returned" not in rival:
        return "not measured"
    if figures["returned"] < _KEPT_UP:
        return "overloaded"
    if rival["returned"] < _KEPT_UP:
        return "aiortc is overloaded"
    return f"{figures['core_per_call'] / rival['core_per_call']:.2f}x"


def _cells(figures: dict[str, Any], rival: dict[str, Any]) -> tuple[str, ...]:
    if "error" in figures:
        return ("failed",)
    worst = figures["lateness_p999_ms"]
    return (
        f"{figures['core_per_call']:.2%}",
        ratio(figures, rival),
        _share(figures["returned"]),
        _share(figures["on_time"]),
        "missing" if worst is None else f"{worst:.1f}",
        _share(figures["voice"]),
        _share(figures["callers_on_time"]),
    )


def table(results: Results, codec_cost: float) -> str:
    rows = [_HEAD, ("---",) * len(_HEAD), ("", "codec alone", f"{codec_cost:.2%}")]
    for calls, stacks in results.items():
        for name, figures in stacks.items():
            rows.append((str(calls), name, *_cells(figures, stacks.get(RIVAL, {}))))
    return markdown(row + ("",) * (len(_HEAD) - len(row)) for row in rows)
