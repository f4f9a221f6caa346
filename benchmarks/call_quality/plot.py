"""An SVG plot of the rate and the queueing delay over time, with a row for each link."""

import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from ..report import OUR_COLOUR
from . import links
from .table import Results, Runs

_COLOURS = {"trio_rtc": OUR_COLOUR, "chromium": "#d1570d", "aiortc": "#8c959f"}
_CAPACITY_STYLE = 'stroke="#1f2328" stroke-dasharray="4 3"'
_WIDTH, _HEIGHT = 380, 110  # of a panel's plotting area
_LEFT, _TOP, _COLUMN, _ROW = 55, 65, 440, 165

Points: TypeAlias = Sequence[tuple[float, float]]


def plot(results: Results, seconds: float) -> str:
    parts = list(_legend(list(dict.fromkeys(name for row in results.values() for name in row))))
    for row, (link, senders) in enumerate(results.items()):
        steps = links.scaled(link, seconds)
        ends = [at for at, _, _ in steps[1:]] + [seconds]
        capacity = [
            (time, rate / 1000)
            for (at, rate, _), end in zip(steps, ends, strict=True)
            for time in (at, end)
        ]
        rates: dict[str, Points] = {_CAPACITY_STYLE: capacity}
        waits: dict[str, Points] = {}
        for sender, runs in senders.items():
            series = [point for point in _median_series(runs) if point[0] <= seconds]
            rates[_style(sender)] = [(time, rate) for time, rate, _ in series]
            waits[_style(sender)] = [(time, wait) for time, _, wait in series]
        panels = {f"{link}: kbit/s through the link": rates, f"{link}: longest queue, ms": waits}
        for column, (title, curves) in enumerate(panels.items()):
            place = f"translate({_LEFT + column * _COLUMN} {_TOP + row * _ROW})"
            parts += [f'<g transform="{place}">', *_panel(title, curves, seconds), "</g>"]
    width, height = 2 * _COLUMN + 20, _TOP + len(results) * _ROW - 25
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}"'
            f' width="{width}" font-family="sans-serif" font-size="11" fill="#1f2328">',
            f'<rect width="{width}" height="{height}" fill="#fff"/>',
            *parts,
            "</svg>\n",
        ]
    )


def _style(sender: str) -> str:
    return f'stroke="{_COLOURS[sender]}" stroke-width="1.5"'


def _median_series(runs: Runs) -> list[tuple[float, float, float]]:
    """That of the run with the median bitrate, since a mean of runs would hide their swings."""
    done = sorted((run for run in runs if "error" not in run), key=lambda run: run["new_kbit_s"])
    return done[(len(done) - 1) // 2]["series"] if done else []


def _legend(senders: list[str]) -> Iterator[str]:
    entries = {sender: _style(sender) for sender in senders} | {"capacity": _CAPACITY_STYLE}
    for index, (name, style) in enumerate(entries.items()):
        x = _LEFT + 110 * index
        yield f'<path d="M{x} 20h24" {style}/><text x="{x + 30}" y="24">{name}</text>'
    x = _LEFT + 110 * len(entries)
    yield f'<rect x="{x}" y="14" width="24" height="12" fill="#eef1f4"/>'
    yield f'<text x="{x + 30}" y="24">warm-up, not in the figures</text>'


def _tick(span: float, most: int) -> float:
    """The smallest round step that covers the span in at most so many."""
    power = 10 ** math.floor(math.log10(span / most))
    return next(n * power for n in (1, 2, 5, 10) if n * power * most >= span)


def _panel(title: str, curves: dict[str, Points], seconds: float) -> Iterator[str]:
    highest = max([1.0, *(value for points in curves.values() for _, value in points)])
    step, time_step = _tick(highest, 5), _tick(seconds, 8)
    count = math.ceil(highest / step)
    across, up = _WIDTH / seconds, _HEIGHT / (count * step)
    yield f'<text y="-10" font-size="13" font-weight="bold">{title}</text>'
    yield f'<rect width="{links.warm_up(seconds) * across:.1f}" height="{_HEIGHT}" fill="#eef1f4"/>'
    for value in (n * step for n in range(count + 1)):
        y = _HEIGHT - value * up
        yield f'<path d="M0 {y:.1f}h{_WIDTH}" stroke="#d8dee4"/>'
        yield f'<text x="-6" y="{y + 4:.1f}" text-anchor="end">{value:,g}</text>'
    for time in (n * time_step for n in range(int(seconds / time_step) + 1)):
        place = f'x="{time * across:.1f}" y="{_HEIGHT + 15}"'
        yield f'<text {place} text-anchor="middle">{time:g} s</text>'
    for style, points in curves.items():
        path = " ".join(f"{time * across:.1f},{_HEIGHT - value * up:.1f}" for time, value in points)
        yield f'<polyline points="{path}" fill="none" stroke-linejoin="round" {style}/>'
