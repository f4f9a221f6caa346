"""Plots and the timeline, as SVG that stretches to any width, with labels in HTML that don't."""

import math
from collections.abc import Callable, Sequence
from html import escape

import attrs

from . import words
from .diagnosis import Finding
from .loading import Period, StoredTrace

_WIDTH, _HEIGHT = 1000, 100
_STEPS = (1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 10800, 21600, 43200)
_MAX_TICKS = 5
_JOINED = 7.0  # A gauge's line runs on over so many seconds without a measurement.


@attrs.frozen
class Curve:
    label: str
    style: str  # a class in page.css
    value: Callable[[Period], float | None]
    scales: bool = True  # The axis makes room for it.


@attrs.frozen
class Frame:
    """The stretch of the call that a set of plots shows, and the findings to shade in it."""

    call: StoredTrace
    findings: Sequence[Finding]
    start: float
    end: float

    def share(self, time: float) -> float:
        return min(max((time - self.start) / (self.end - self.start), 0), 1)

    def box(self, start: float, end: float) -> str:
        """CSS that places an element over a span of time."""
        left, right = 100 * self.share(start), 100 * self.share(end)
        return f'style="left:{left:.2f}%;width:{right - left:.2f}%"'

    def shows(self, start: float, end: float) -> bool:
        return start <= self.end and end >= self.start


def _time_axis(frame: Frame) -> str:
    least = (frame.end - frame.start) / _MAX_TICKS
    step = next((each for each in _STEPS if each >= least), 86400 * math.ceil(least / 86400))
    first = math.ceil(frame.start / step)
    times = [(first + n) * step for n in range(_MAX_TICKS + 1) if (first + n) * step <= frame.end]
    ticks = "".join(
        f'<span style="left:{100 * frame.share(time):.2f}%">{_tick(time, frame.end, step)}</span>'
        for time in times
    )
    return f'<div class="times">{ticks}</div>'


def _tick(time: int, end: float, step: int) -> str:
    if end < 600:
        return f"{time} s"
    if step >= 3600:
        return f"{time // 3600} h"
    return f"{time // 3600}:{time // 60 % 60:02}:{time % 60:02}"


def _ceiling(value: float) -> float:
    """The next round number, whose half is round too."""
    power = 10.0 ** math.floor(math.log10(value))
    return next((n * power for n in (1, 1.5, 2, 3, 4, 6, 8) if n * power >= value), 10 * power)


def _path(frame: Frame, rows: Sequence[Period], line: Curve, top: float) -> str:
    steps, last_end = [], -math.inf
    for row in rows:
        if (value := line.value(row)) is not None:
            y = _HEIGHT * (1 - min(max(value / top, 0), 1.5))
            left, right = _WIDTH * frame.share(row.start), _WIDTH * frame.share(row.end)
            joined = row.start - last_end <= _JOINED
            steps.append(f"H{left:.1f}V{y:.1f}" if joined else f"M{left:.1f} {y:.1f}")
            steps.append(f"H{right:.1f}")
            last_end = row.end
    return "".join(steps)


def plot(
    frame: Frame, title: str, lines: Sequence[Curve], unit: Callable[[float], str], least: float
) -> str:
    """The axis reaches at least to ``least``, so that noise looks like noise."""
    rows = [row for row in frame.call.rows if frame.shows(row.start, row.end)]
    lines = [line for line in lines if any(line.value(row) is not None for row in rows)]
    if not lines:
        return ""
    # A call's last row may be too short for its rate to mean much.
    values = [each.value(r) or 0 for each in lines if each.scales for r in rows if r.seconds > 0.3]
    top = _ceiling(max([least, *values]))
    paths = "".join(
        f'<path class="{line.style}" d="{_path(frame, rows, line, top)}"/>' for line in lines[::-1]
    )
    legend = "".join(f'<span class="key {line.style}">{line.label}</span>' for line in lines)
    marks = "".join(f"<span>{each}</span>" for each in (unit(top), unit(top / 2), "0"))
    shades = "".join(
        f'<i class="shade {finding.cause}" {frame.box(*span)}></i>'
        for finding in frame.findings
        for span in finding.spans
        if frame.shows(*span)
    )
    return (
        f"<figure><figcaption><b>{title}</b>{legend}</figcaption>"
        f'<div class="values">{marks}</div>'
        f'<div class="area">{shades}<svg viewBox="0 -2 {_WIDTH} {_HEIGHT + 3}" role="img"'
        f' aria-label="{title}" preserveAspectRatio="none">{paths}</svg></div>'
        f"{_time_axis(frame)}</figure>"
    )


_TONES = {
    "connected": "good",
    "completed": "good",
    "checking": "wait",
    "connecting": "wait",
    "disconnected": "poor",
    "failed": "bad",
}


def _bar(frame: Frame, start: float, end: float, style: str, label: str) -> str:
    if not frame.shows(start, end):
        return ""
    text = f"<span>{escape(label)}</span>"
    hint = escape(f"{label}, {words.between(start, end)}")
    return f'<i class="{style}" title="{hint}" {frame.box(start, end)}>{text}</i>'


def timeline(frame: Frame) -> str:
    lanes = {}
    for name, of in ("ICE", "ice"), ("DTLS", "dtls"):
        events = [event for event in frame.call.of_type("state") if event["of"] == of]
        ends = [*(event.time for event in events), frame.call.duration][1:]
        lanes[name] = "".join(
            _bar(frame, event.time, end, _TONES[event["state"]], event["state"])
            for event, end in zip(events, ends, strict=False)
            if event["state"] in _TONES
        )
    lanes["Faults"] = "".join(
        _bar(frame, *span, f"fault {finding.cause}", finding.cause.replace("-", " "))
        for finding in frame.findings
        for span in finding.spans
    )
    body = "".join(
        f'<div class="name">{name}</div><div class="lane">{bars}</div>'
        for name, bars in lanes.items()
    )
    return f"<figure>{body}{_time_axis(frame)}</figure>"
