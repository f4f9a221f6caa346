"""The report's page. It has no script and loads nothing, and all text from the trace is escaped."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from html import escape
from importlib.resources import files

from . import words
from .diagnosis import HEALTHY, Finding
from .episodes import typical
from .loading import Event, Period, StoredTrace, TriedPair
from .plots import Curve, Frame, plot, timeline

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_CLOSE_UP = 120.0  # A call of over five times this gets plots of its last seconds too.
_LAST_DATE = 2**37
_STATES = {"signaling": "Signalling", "gathering": "Gathering", "ice": "ICE", "dtls": "DTLS"}


def render(call: StoredTrace, findings: Sequence[Finding]) -> str:
    style = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    began = datetime.fromtimestamp(0, UTC) + timedelta(seconds=min(call.started_at, _LAST_DATE))
    whole = Frame(call, findings, 0, call.duration)
    sections = [
        _section("Diagnosis", "".join(map(_finding, findings)) or f'<p class="fine">{HEALTHY}</p>'),
        _figures(call),
        _section("Timeline", timeline(whole) + _plots(whole)),
    ]
    if 5 * _CLOSE_UP < call.duration < _LAST_DATE:
        last = Frame(call, findings, call.duration - _CLOSE_UP, call.duration)
        sections.append(_section("The last two minutes", timeline(last) + _plots(last)))
    sections += [
        _section("Events", _events(call)),
        _section("Candidate pairs", _pairs(call.pairs)),
        _section("Descriptions", "".join(map(_description, call.of_type("description")))),
    ]
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<title>{escape(call.name)}: call report</title>\n<link rel="icon" href="data:,">\n'
        f"<style>\n{style}</style>\n<header><h1>{escape(call.name)}</h1>"
        f"<p>Call report, from {began:%Y-%m-%d %H:%M:%S} UTC</p></header>\n"
        f"<main>{''.join(sections)}</main>\n</html>\n"
    )


def _section(title: str, body: str) -> str:
    return f"<section><h2>{title}</h2>{body}</section>\n" if body else ""


def _prose(text: str) -> str:
    text = re.sub(r"(?<=\d) (?=(?:m?s|[kMG]?bit/s)\b)", "&nbsp;", escape(text))
    return re.sub("`([^`]+)`", r"<code>\1</code>", text)


def _finding(finding: Finding) -> str:
    return (
        f'<div class="finding {finding.cause}"><small>{finding.cause.replace("-", " ")}</small>'
        f"<h3>{_prose(finding.title)}</h3><p>{_prose(finding.advice)}</p></div>"
    )


def _figures(call: StoredTrace) -> str:
    rows, states = call.rows, call.of_type("state")
    connected = [e.time for e in states if (e["of"], e["state"]) == ("dtls", "connected")]
    round_trip = typical(rows, lambda row: row.round_trip_time)
    expected = sum(row.expected_in + row.expected_out for row in rows)
    lost = min(max(0.0, sum(row.lost_in + row.lost_out for row in rows)), expected)
    figures = {
        "Length": words.length(call.duration),
        "Connected after": words.length(connected[0]) if connected else "never",
        "Sent": words.size(sum(row.bytes_sent for row in rows)),
        "Received": words.size(sum(row.bytes_received for row in rows)),
        "Lost": words.percent(lost / expected) if expected else "&ndash;",
        "Round trip": words.length(round_trip) if round_trip else "&ndash;",
    }
    tiles = "".join(
        f"<div><dt>{name}</dt><dd>{value}</dd></div>" for name, value in figures.items()
    )
    return f"<dl>{tiles}</dl>\n"


def _loss(row: Period, way: str) -> float | None:
    expected, lost = row.losses(way)
    return min(lost / expected, 1) if expected else None


def _plots(frame: Frame) -> str:
    if not any(row.bytes_sent or row.bytes_received or row.lag for row in frame.call.rows):
        return ""
    rates = [
        Curve("sent", "out", lambda row: row.bitrate("out")),
        Curve("received", "in", lambda row: row.bitrate("in")),
        Curve("estimate", "guide", lambda row: row.estimate, scales=False),
    ]
    losses = [
        Curve("to the peer", "out", lambda row: _loss(row, "out")),
        Curve("from the peer", "in", lambda row: _loss(row, "in")),
    ]
    delays = [
        Curve("round trip", "own", lambda row: row.round_trip_time),
        Curve("queue out", "out", lambda row: row.queue_out),
        Curve("queue in", "in", lambda row: row.queue_in),
    ]
    has_lag = any(row.lag for row in frame.call.rows)
    lag = [Curve("share of the time", "own", lambda row: min(row.lag / row.seconds, 1))]
    return (
        plot(frame, "Bitrate", rates, words.bitrate, 10_000)
        + plot(frame, "Packet loss", losses, words.percent, 0.1)
        + plot(frame, "Delay", delays, words.length, 0.1)
        + (plot(frame, "Our loop blocked", lag, words.percent, 1) if has_lag else "")
    )


def _tell(event: Event) -> str:
    match event.type:
        case "state":
            return f"{_STATES.get(event['of'], event['of'])}: {event['state']}"
        case "description":
            return ("Our " if event["side"] == "local" else "The peer's ") + event["kind"]
        case "pair":
            return f"Selected {event['local']} → {event['remote']}"
        case "checks":
            answered = sum(pair.round_trip_time is not None for pair in event.pairs)
            return f"{answered} of {len(event.pairs)} candidate pairs had ever answered"
        case "server-error":
            return f"{event['url']}: {event['text']}"
        case "outage":
            what = "No answers" if event["kind"] == "one-way" else "No packets"
            until = "" if event.end is None else f" for {words.length(event.end - event.time)}"
            return f"{what} from the peer{until}"
        case _:
            return f"{event.type.capitalize()}: {event['text']}"


def _table(style: str, rows: Iterable[str]) -> str:
    return f'<table class="{style}">{"".join(rows)}</table>'


def _events(call: StoredTrace) -> str:
    def row(event: Event) -> str:
        is_bad = event.type in ("server-error", "warning", "outage", "failure")
        time = f"{event.time:.2f} s" if event.time < 600 else words.moment(event.time)
        style = ' class="trouble"' if is_bad else ""
        return f"<tr{style}><th>{time}</th><td>{_prose(_tell(event))}</td></tr>"

    note = f"<p>{call.events_omitted} more were not kept.</p>" if call.events_omitted else ""
    return _table("events", map(row, call.events)) + note if call.events else ""


def _pairs(pairs: Sequence[TriedPair]) -> str:
    def row(pair: TriedPair) -> str:
        time = "" if pair.round_trip_time is None else f", {words.length(pair.round_trip_time)}"
        ends = f"<span>{escape(pair.local)}</span> <span>→ {escape(pair.remote)}</span>"
        return f"<tr><td>{ends}</td><td>{escape(pair.state)}{time}</td></tr>"

    return _table("pairs", map(row, pairs)) if pairs else ""


def _description(event: Event) -> str:
    summary = f"{escape(_tell(event))}, at {words.moment(event.time)}"
    return f"<details><summary>{summary}</summary><pre>{escape(event['sdp'])}</pre></details>"
