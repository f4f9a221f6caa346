"""Finds the stretches of a call's series in which something was wrong.

One fault has many symptoms. An outage loses packets and makes the estimate fall, a blocked loop
makes every delay look long, and a narrow link loses what overflows its queue. So the causes are
looked for in that order, and each in the rows that those before it leave unexplained.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from statistics import median
from typing import TypeAlias

import attrs

from .loading import Period

Span: TypeAlias = tuple[float, float]
Episode: TypeAlias = list[Period]

# The lag in one reading that counts at all, and that is worth a finding on its own.
_SOME_LAG, _LONG_STALL = 0.05, 0.4
_CHRONIC_LAG = 0.05  # of the time

# Delays beyond the jitter of an ordinary path: one way, and of a round trip.
_QUEUE, _ROUND_TRIP_RISE = 0.08, 0.08
_CHECK_INTERVAL = 7.0  # A side that only receives measures the round trip about this often.
_LEAST_TRAFFIC = 16_000  # bits per second that could fill a link
_NARROW_TIME = 3.0
_MERGED = 7.5  # seconds
AMPLE = 5_000_000
_SHORT_QUEUE = 0.02

_TOLERABLE_LOSS = 0.01
_SURE_LOSSES = 5  # beyond the tolerable


def span_of(rows: Sequence[Period]) -> Span:
    return rows[0].start, rows[-1].end


def outside(rows: Iterable[Period], spans: Sequence[Span]) -> list[Period]:
    return [row for row in rows if not any(a < row.end and row.start < b for a, b in spans)]


def _group(rows: Iterable[Period], gap: float) -> list[Episode]:
    episodes: list[Episode] = []
    for row in rows:
        if episodes and row.start - episodes[-1][-1].end <= gap:
            episodes[-1].append(row)
        else:
            episodes.append([row])
    return episodes


def _within(rows: Iterable[Period], start: float, end: float) -> list[Period]:
    return [row for row in rows if start < row.end and row.start < end]


def typical(rows: Iterable[Period], value: Callable[[Period], float | None]) -> float:
    return median([each for row in rows if (each := value(row)) is not None] or [0.0])


def stalls(rows: Sequence[Period]) -> list[Episode]:
    def is_bad(episode: Episode) -> bool:
        lag, (start, end) = sum(row.lag for row in episode), span_of(episode)
        is_chronic = lag >= max(_LONG_STALL, _CHRONIC_LAG * (end - start))
        return is_chronic or any(row.stall >= _LONG_STALL for row in episode)

    lagging = [r for r in rows if max(r.stall, r.lag / max(r.seconds, 1)) >= _SOME_LAG]
    return list(filter(is_bad, _group(lagging, _NARROW_TIME)))


def full_links(rows: Sequence[Period], way: str, path_changes: Sequence[float]) -> list[Episode]:
    """Where the path had no room for more, by the sender's own measurements or else by delay."""
    # A merged row has only the peak of its delays, and in a long time there is always some peak.
    rows = [row if row.seconds < _MERGED else _without_delays(row) for row in rows]
    busy = [row for row in rows if row.bitrate(way) >= _LEAST_TRAFFIC]
    found = []
    if way == "out":
        held = [r for r in busy if _is_limited(r) or (r.queue_out or 0) >= _QUEUE]
        for episode in _group(held, _NARROW_TIME):
            is_sure = sum(row.seconds for row in episode if _is_limited(row)) >= _NARROW_TIME
            is_long = sum(row.seconds for row in episode) >= _NARROW_TIME
            is_held = is_sure or (is_long and not _is_only_later(rows, episode, way))
            if is_held and not _is_only_lossy(rows, episode):
                found.append(episode)
    # The round trip does not say which way the queue is, so it is put down to the busier.
    other = "in" if way == "out" else "out"
    unsure = [r for r in busy if r.queue_out is None or way == "in"]
    unsure = [r for r in unsure if r.bitrate(way) > r.bitrate(other) or (r.queue_in or 0) >= _QUEUE]
    for episode in _group(_delayed(rows, unsure, way, path_changes), _CHECK_INTERVAL):
        if _is_queue(rows, episode, way):
            found.append(_while_slow(busy, episode, way))
    found += [_while_slow(busy, e, way) for e in losses(busy, way) if _overflowed(rows, e, way)]
    return _group(sorted({r for each in found for r in each}, key=lambda r: r.end), _NARROW_TIME)


def narrows(full: Sequence[Episode], way: str) -> list[Episode]:
    """A bulk transfer fills any link, so a wide one is a fault only if media did not fit."""

    def is_narrow(row: Period) -> bool:
        is_media = row.media_limited > 0 if way == "out" else row.queue_in is not None
        return is_media or row.bitrate(way) < AMPLE

    parts = [part for each in full for part in _group(filter(is_narrow, each), _NARROW_TIME)]
    return [part for part in parts if part[-1].end - part[0].start >= _NARROW_TIME]


def _without_delays(row: Period) -> Period:
    queue_in = None if row.queue_in is None else 0.0  # It still shows that there was media.
    return attrs.evolve(row, round_trip_time=None, queue_out=None, queue_in=queue_in)


def _is_limited(row: Period) -> bool:
    return max(row.media_limited, row.data_limited) >= row.seconds / 2


def _is_only_lossy(rows: Sequence[Period], episode: Episode) -> bool:
    """An estimator may take loss for a limit, and hold the sender back though nothing queues."""
    start, end = span_of(episode)
    near = _within(rows, start - 2 * _CHECK_INTERVAL, end)
    has_queue = any((row.queue_out or 0) >= _SHORT_QUEUE / 2 for row in near)
    return not has_queue and bool(losses(near, "out"))


def _is_only_later(rows: Sequence[Period], episode: Episode, way: str) -> bool:
    """A longer route changes nothing but the delay."""
    start, end = span_of(episode)
    during = _within(rows, start, end)
    before, rate = _rate_before(rows, start, way), typical(during, lambda row: row.bitrate(way))
    expected, lost = (sum(row.losses(way)[n] for row in during) for n in (0, 1))
    overflows = lost >= max(_SURE_LOSSES, _TOLERABLE_LOSS * expected)
    return not overflows and abs(rate - before) <= 0.15 * before and start >= _CHECK_INTERVAL


def _overflowed(rows: Sequence[Period], lossy: Episode, way: str) -> bool:
    """A short queue shows more as loss than as delay. Random loss adds no delay at all."""
    start, end = span_of(lossy)
    during = _within(rows, start, max(end, start + _NARROW_TIME + 1))
    before, rate = _rate_before(rows, start, way), typical(during, lambda row: row.bitrate(way))
    least = min([r.round_trip_time for r in rows if r.round_trip_time is not None] or [0.0])
    rise = typical(during, lambda row: row.round_trip_time) - 1.25 * least
    if way == "in":
        usual = typical(_within(rows, start - _CHECK_INTERVAL, start), lambda row: row.queue_in)
        worst = max(lossy, key=lambda row: row.lost_in)
        rise = max(rise, (worst.queue_in or 0) - 2 * usual)
    has_changed = rate < 0.7 * before or before < _LEAST_TRAFFIC
    return rate >= _LEAST_TRAFFIC and rise >= _SHORT_QUEUE and has_changed


def _delayed(
    rows: Sequence[Period], candidates: Sequence[Period], way: str, path_changes: Sequence[float]
) -> list[Period]:
    def path(row: Period) -> int:
        return sum(time < row.end for time in path_changes)

    least: dict[int, float] = {}
    for row in rows:
        if row.round_trip_time is not None:
            least[path(row)] = min(least.get(path(row), math.inf), row.round_trip_time)

    def is_delayed(row: Period) -> bool:
        if way == "in" and row.queue_in is not None and row.queue_in >= _QUEUE:
            return True
        rise = (row.round_trip_time or 0) - least.get(path(row), math.inf) - (row.queue_out or 0)
        return rise >= _ROUND_TRIP_RISE

    return list(filter(is_delayed, candidates))


def _rate_before(rows: Sequence[Period], start: float, way: str) -> float:
    return typical(_within(rows, start - 2 * _CHECK_INTERVAL, start), lambda row: row.bitrate(way))


def _is_queue(rows: Sequence[Period], episode: Episode, way: str) -> bool:
    """Jitter delays only some packets, but a queue delays all."""
    start, end = span_of(episode)
    during = _within(rows, start, max(end, start + _NARROW_TIME + 1))
    before, rate = _rate_before(rows, start, way), typical(during, lambda row: row.bitrate(way))
    if _LEAST_TRAFFIC < rate < 0.8 * before and way == "in" and any(r.queue_in for r in episode):
        return True  # The sender met a queue, and has slowed down.
    measured = [r for r in during if r.round_trip_time is not None or r.queue_in is not None]
    if len(episode) < 2 or end - start < _NARROW_TIME or len(episode) < len(measured) / 2:
        return False
    return not _is_only_later(rows, episode, way)


def _while_slow(busy: Sequence[Period], episode: Episode, way: str) -> Episode:
    """A sender that adapts keeps the queue short, so the episode lasts as long as the rate does."""
    start, end = span_of(episode)
    rate = typical(_within(busy, start, end + _NARROW_TIME), lambda row: row.bitrate(way))
    rows, before = _within(busy, start, end), _rate_before(busy, start, way)
    if rows and rate < 0.85 * before:
        for row in _within(busy, end, math.inf):
            if row.bitrate(way) > (rate + before) / 2 or row.start > rows[-1].end + _NARROW_TIME:
                break
            rows.append(row)
    return rows


def losses(rows: Sequence[Period], way: str) -> list[Episode]:
    """The runs of rows that lost clearly more than is tolerable."""
    episodes: list[Episode] = []
    run: Episode = []
    excess = most = 0.0
    best = 0  # the length of the run at its most
    for row in (*rows, None):
        if row is not None:
            expected, lost = row.losses(way)
            run.append(row)
            excess += lost - _TOLERABLE_LOSS * expected
            if excess > most:
                most, best = excess, len(run)
        if row is None or excess <= 0 or (excess < most - _SURE_LOSSES and len(run) > best + 10):
            if most >= _SURE_LOSSES:
                episodes.append(run[:best])
            run, excess, most, best = [], 0.0, 0.0, 0
    return episodes
