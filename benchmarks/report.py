"""Turn results into a Markdown table and an SVG chart.

Results are `{workload: {contender: [the figures of each run]}}`; a run that failed is `{"error"}`.
"""

import math
import statistics
from xml.sax.saxutils import escape

import attrs

from .workloads import COMPILED, US, WORKLOADS

CHART_COLUMNS, PANEL_WIDTH, BAR_START, BAR_WIDTH, ROW_HEIGHT = 2, 440, 150, 210, 20
OUR_COLOUR, OTHER_COLOUR = "#1f6feb", "#a8b1bb"


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def lines(results):
    """Yield each line with `{contender: its figure in each run}`, the subject's first."""
    for workload, contenders in results.items():
        for line in WORKLOADS[workload].lines:
            others = line.beside or [name for name in contenders if not name.startswith(US)]
            yield line, _figures(contenders, line, others)
            if line.subject == US and COMPILED in contenders:
                title, targets = f"{line.title}, compiled", line.targets | line.compiled
                line = attrs.evolve(line, title=title, subject=COMPILED, targets=targets)
                yield line, _figures(contenders, line, (US, *others))


def _figures(contenders, line, others):
    return {
        name: [run.get(line.figure) for run in contenders[name]]
        for name in (line.subject, *others)
        if name in contenders
    }


def medians(figures):
    done = {name: [value for value in runs if value is not None] for name, runs in figures.items()}
    return {name: statistics.median(values) for name, values in done.items() if values}


def describe(runs):
    """The median, the range, and how many runs failed."""
    done = [value for value in runs if value is not None]
    text = number(statistics.median(done)) if done else "no figure"
    if len(done) > 1:
        text += f" ({number(min(done))} to {number(max(done))})"
    return text + (f", {len(runs) - len(done)} failed" if len(done) < len(runs) else "")


def verdicts(line, values):
    for names, target in line.targets.items():
        names = (names,) if isinstance(names, str) else names
        if not all(values.get(name) for name in (line.subject, *names)):
            yield f"not measured beside {' and '.join(names)}"
            continue
        best = (max if line.higher_is_better else min)(names, key=values.get)
        ratio = values[line.subject] / values[best]
        met = ratio >= target if line.higher_is_better else ratio <= target
        bound = "at least" if line.higher_is_better else "at most"
        yield f"{bound} {target:g}x {best}: {'met' if met else '**missed**'}"


def table(results):
    rows = [("Workload", "trio_rtc", "Beside", "Ratio", "Target"), ("---",) * 5]
    for line, figures in lines(results):
        values = medians(figures)
        others = [name for name in figures if name != line.subject]
        ratios = (
            f"{number(values[line.subject] / values[name])}x"
            if line.subject in values and values.get(name)
            else "none"
            for name in others
        )
        rows.append(
            (
                f"{line.title} ({line.unit})",
                describe(figures.get(line.subject, [])),
                "; ".join(f"{name} {describe(figures[name])}" for name in others),
                "; ".join(ratios),
                "; ".join(verdicts(line, values)),
            )
        )
    return markdown(rows)


def markdown(rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def at_baseline(contender):
    return f"{contender} at the baseline"


def judge(wins, losses):
    """A two-sided sign test at 5%, which needs six turns before it can say anything."""
    turns = wins + losses
    chance = 2 * sum(math.comb(turns, n) for n in range(min(wins, losses) + 1)) / 2**turns
    if chance > 0.05:
        return "within the noise"
    return "better" if wins > losses else "**worse**"


def baseline_table(results):
    """Each line beside the baseline's. Runs are compared turn by turn, as the machine drifts."""
    rows = []
    for workload, contenders in results.items():
        for line in WORKLOADS[workload].lines:
            ours, theirs = (
                [run.get(line.figure) for run in contenders.get(name, ())]
                for name in (line.subject, at_baseline(line.subject))
            )
            if ratios := [new / old for new, old in zip(ours, theirs, strict=False) if new and old]:
                above, below = sum(each > 1 for each in ratios), sum(each < 1 for each in ratios)
                wins, losses = (above, below) if line.higher_is_better else (below, above)
                rows.append(
                    (
                        f"{line.title} ({line.unit})",
                        describe(ours),
                        describe(theirs),
                        f"{number(statistics.median(ratios))}x",
                        f"{wins} of {len(ratios)}",
                        judge(wins, losses),
                    )
                )
    head = [("Workload", "trio_rtc", "Baseline", "Ratio", "Turns won", "Verdict"), ("---",) * 6]
    return markdown(head + rows) if rows else ""


def chart(results):
    """A panel of bars, each starting at zero, for every comparison that has a target."""
    panels = []
    for line, figures in lines(results):
        if line.targets and line.subject.startswith(US) and len(values := medians(figures)) > 1:
            if line.subject == COMPILED and panels and panels[-1][0].figure == line.figure:
                panels[-1] = panels[-1][0], values  # Both builds share a panel.
            else:
                panels.append((line, values))
    parts, top = [], 10
    for start in range(0, len(panels), CHART_COLUMNS):
        row = panels[start : start + CHART_COLUMNS]
        for column, (line, values) in enumerate(row):
            place = f"translate({15 + column * PANEL_WIDTH} {top})"
            parts += [f'<g transform="{place}">', *_panel(line, values), "</g>"]
        top += (max(len(values) for _, values in row) + 3) * ROW_HEIGHT
    width = CHART_COLUMNS * PANEL_WIDTH + 15
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {top}" width="{width}"'
            ' font-family="sans-serif" font-size="12" fill="#1f2328">',
            f'<rect width="{width}" height="{top}" fill="#fff"/>',
            *parts,
            "</svg>\n",
        ]
    )


def _panel(line, values):
    better = "higher" if line.higher_is_better else "lower"
    yield f'<text y="15" font-size="14" font-weight="bold">{escape(line.title)}</text>'
    yield f'<text y="32" fill="#59636e">{escape(line.unit)}, {better} is better</text>'
    scale = BAR_WIDTH / (max(values.values()) or 1)
    for index, (name, value) in enumerate(values.items()):
        y, length = (index + 2) * ROW_HEIGHT, max(value, 0) * scale
        colour = OUR_COLOUR if name in (line.subject, COMPILED) else OTHER_COLOUR
        yield f'<text y="{y + 12}">{escape(name)}</text>'
        yield f'<rect x="{BAR_START}" y="{y}" width="{length:.1f}" height="15" fill="{colour}"/>'
        yield f'<text x="{BAR_START + length + 5:.1f}" y="{y + 12}">{number(value)}</text>'
