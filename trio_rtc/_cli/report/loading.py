"""Reads a stored trace, which may be damaged or hostile, into values that are safe to use.

Afterwards every number is finite and every text is printable. Fields, columns and types of event
that this release does not know are passed over, since a later one may add some within a version.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

FORMAT, NEWEST_VERSION = "trio-rtc-trace", 1

# Each is several times what a connection can record.
MAX_SIZE = 4 << 20
_MAX_ITEMS = 2000
_MAX_TEXT, _MAX_SDP = 1000, 32_000
_MAX_NUMBER = 1e18

_SAVE_IT = "save json.dumps(pc.get_trace().to_dict())"


class BadTraceError(Exception):
    pass


@attrs.frozen
class Period:
    start: float
    end: float
    bytes_sent: float
    bytes_received: float
    expected_out: float
    lost_out: float
    expected_in: float
    lost_in: float
    media_limited: float
    data_limited: float
    lag: float
    stall: float
    round_trip_time: float | None
    queue_out: float | None
    queue_in: float | None
    estimate: float | None

    @property
    def seconds(self) -> float:
        return max(self.end - self.start, 0.001)

    def bitrate(self, way: str) -> float:
        """``way`` is ``"out"`` or ``"in"``."""
        return 8 * (self.bytes_sent if way == "out" else self.bytes_received) / self.seconds

    def losses(self, way: str) -> tuple[float, float]:
        """The packets expected, and those lost. One that turns up late makes this negative."""
        return (
            (self.expected_out, self.lost_out) if way == "out" else (self.expected_in, self.lost_in)
        )


_GAUGES = "round_trip_time", "queue_out", "queue_in", "estimate"
_COLUMNS = [field.name for field in attrs.fields(Period)][2:]


@attrs.frozen
class TriedPair:
    local: str
    remote: str
    state: str
    round_trip_time: float | None


@attrs.frozen
class Event:
    time: float
    type: str
    texts: Mapping[str, str]
    end: float | None = None
    pairs: tuple[TriedPair, ...] = ()

    def __getitem__(self, name: str) -> str:
        return self.texts[name]


_TEXTS = {
    "state": ("of", "state"),
    "description": ("side", "kind", "sdp"),
    "pair": ("local", "remote"),
    "checks": (),
    "server-error": ("url", "code", "text"),
    "warning": ("code", "text"),
    "outage": ("kind",),
    "failure": ("code", "text"),
}


@attrs.frozen
class StoredTrace:
    name: str
    started_at: float
    duration: float
    events: list[Event]
    events_omitted: int
    pairs: tuple[TriedPair, ...]
    rows: list[Period]

    def of_type(self, kind: str) -> list[Event]:
        return [event for event in self.events if event.type == kind]


def load(path: Path) -> StoredTrace:
    with path.open("rb") as file:
        data = file.read(MAX_SIZE + 1)
    if len(data) > MAX_SIZE:
        raise BadTraceError(f"it is over {MAX_SIZE >> 20} MiB, which no trace is")
    if not data.strip():
        raise BadTraceError(f"it is empty; {_SAVE_IT}")
    try:
        content = json.loads(data)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise BadTraceError(f"it is not JSON, or is cut short ({error.msg}: {where})") from None
    except (ValueError, RecursionError):  # not Unicode, a huge number or endless nesting
        raise BadTraceError(f"it is not JSON that we can read; {_SAVE_IT}") from None
    return parse(content)


def parse(content: Any) -> StoredTrace:
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise BadTraceError(f"it is not a trace; {_SAVE_IT}")
    version = _number(content.get("version"), "version")
    if version > NEWEST_VERSION:
        raise BadTraceError(
            f"it is a trace of version {version:g}, and this release reads up to"
            f" {NEWEST_VERSION}; upgrade trio-rtc"
        )
    if version != NEWEST_VERSION:
        raise _damaged("version", "a version that exists")
    duration = _number(content.get("duration"), "duration")
    found = [
        _event(each, f"events[{n}]") for n, each in enumerate(_list(content, "events", "events"))
    ]
    events = sorted(filter(None, found), key=lambda event: event.time)
    rows = _rows(_object(content.get("series"), "series"))
    return StoredTrace(
        name=_text(content.get("name"), "name"),
        started_at=_number(content.get("started_at"), "started_at"),
        duration=max([duration, 0.001, *(e.time for e in events), *(row.end for row in rows)]),
        events=events,
        events_omitted=round(_number(content.get("events_omitted"), "events_omitted")),
        pairs=_pairs(content, "pairs"),
        rows=rows,
    )


def _event(value: object, where: str) -> Event | None:
    fields = _object(value, where)
    kind = _text(fields.get("type"), f"{where}.type")
    if kind not in _TEXTS:
        return None
    time = _number(fields.get("time"), f"{where}.time")
    fields = {**fields, "code": fields.get("code") or ""}
    texts = {
        name: _text(fields.get(name), f"{where}.{name}", lines=name == "sdp")
        for name in _TEXTS[kind]
    }
    end = _optional(fields.get("end"), f"{where}.end") if kind == "outage" else None
    if end is not None and end < time:
        raise _damaged(f"{where}.end", "after its start")
    pairs = _pairs(fields, f"{where}.pairs") if kind == "checks" else ()
    return Event(time, kind, texts, end, pairs)


def _pairs(parent: Mapping[str, Any], where: str) -> tuple[TriedPair, ...]:
    pairs = []
    for n, value in enumerate(_list(parent, "pairs", where)):
        fields = _object(value, at := f"{where}[{n}]")
        local, remote, state = (
            _text(fields.get(name), f"{at}.{name}") for name in ("local", "remote", "state")
        )
        round_trip = _optional(fields.get("round_trip_time"), f"{at}.round_trip_time")
        pairs.append(TriedPair(local, remote, state, round_trip))
    return tuple(pairs)


def _rows(series: Mapping[str, Any]) -> list[Period]:
    times = _list(series, "time", "series.time")
    ends = [_number(each, f"series.time[{n}]") for n, each in enumerate(times)]
    if ends != sorted(ends):
        raise _damaged("series.time", "in order")
    columns: list[list[Any]] = [[0.0, *ends][:-1], ends]
    for name in _COLUMNS:
        values = _list(series, name, where := f"series.{name}")
        if len(values) != len(ends):
            raise _damaged(where, "as long as series.time")
        least = -_MAX_NUMBER if name.startswith("lost") else 0
        read = _optional if name in _GAUGES else _number
        columns.append([read(each, f"{where}[{n}]", least) for n, each in enumerate(values)])
    return [Period(*values) for values in zip(*columns, strict=True)]


def _damaged(where: str, wanted: str) -> BadTraceError:
    return BadTraceError(f"the trace is damaged: {where} should be {wanted}")


def _object(value: object, where: str) -> Mapping[str, Any]:
    if not isinstance(value, dict):
        raise _damaged(where, "an object")
    return value


def _list(parent: Mapping[str, Any], name: str, where: str) -> list[Any]:
    value = parent.get(name)
    if not isinstance(value, list) or len(value) > _MAX_ITEMS:
        raise _damaged(where, f"a list of at most {_MAX_ITEMS} items")
    return value


def _number(value: object, where: str, least: float = 0) -> float:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if not (is_number and isinstance(value, int | float) and least <= value <= _MAX_NUMBER):
        raise _damaged(where, f"a number from {least:g} to {_MAX_NUMBER:g}")
    return round(float(value), 6)  # so that dividing by one that is not zero can't overflow


def _optional(value: object, where: str, least: float = 0) -> float | None:
    return None if value is None else _number(value, where, least)


def _text(value: object, where: str, *, lines: bool = False) -> str:
    """Control characters are spelt out, so that they do nothing to a terminal or to the page."""
    if not isinstance(value, str):
        raise _damaged(where, "text")
    return "".join(
        each if each.isprintable() or (lines and each == "\n") else ascii(each)[1:-1]
        for each in value[: _MAX_SDP if lines else _MAX_TEXT]
    )
