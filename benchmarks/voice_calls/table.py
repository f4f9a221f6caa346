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


def ratio(figures: dict[str, Any], calls: int, results: Results) -> str:
    """Against the rival at this load or, if that is too much for it, at the most that it bore."""
    rivals = {load: stacks.get(RIVAL, {}) for load, stacks in results.items() if load <= calls}
    if "returned" not in rivals[calls]:
        return "not measured"
    if figures["returned"] < _KEPT_UP:
        return "overloaded"
    borne = [load for load, rival in rivals.items() if rival.get("returned", 0) >= _KEPT_UP]
    if not borne:
        return "aiortc is overloaded"
    load = max(borne)
    times = f"{figures['core_per_call'] / rivals[load]['core_per_call']:.2f}x"
    return times if load == calls else f"{times} its cost at {load} calls"


def _cells(figures: dict[str, Any], calls: int, results: Results) -> tuple[str, ...]:
    if "error" in figures:
        return ("failed",)
    worst = figures["lateness_p999_ms"]
    return (
        f"{figures['core_per_call']:.2%}",
        ratio(figures, calls, results),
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
            rows.append((str(calls), name, *_cells(figures, calls, results)))
    return markdown(row + ("",) * (len(_HEAD) - len(row)) for row in rows)
