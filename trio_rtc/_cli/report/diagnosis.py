"""Says in plain words what a trace shows to have gone wrong. `episodes` finds it in the series."""

from collections.abc import Iterator, Sequence

import attrs

from . import episodes, words
from .episodes import Episode, Span, outside, span_of, typical
from .loading import Event, Period, StoredTrace

HEALTHY = "No fault found."

# For so long after an outage or a stall, queues drain and estimates recover.
_AFTERMATH = 5.0
_LEAD = 1.0
_STEADY_ROWS, _STEADY_TIME = 3, 8.0  # Loss in fewer rows than this, and less time, is a burst.
_BURST = 0.15  # of the packets in its rows
_MAX_LISTED = 3
_WAYS = {"out": "to the peer", "in": "from the peer"}


@attrs.frozen
class Finding:
    """``cause`` is one of the words in docs/debugging.md. ``spans`` are when it happened."""

    cause: str
    title: str
    advice: str = ""
    spans: tuple[Span, ...] = ()


def diagnose(call: StoredTrace) -> list[Finding]:
    stalls = episodes.stalls(call.rows)
    found = [*_set_up(call), *_outages(call), *_blocked_loop(stalls)]
    spans = [span for finding in found for span in finding.spans]
    rows = outside(call.rows, [(start - _LEAD, end + _AFTERMATH) for start, end in spans])
    path_changes = [event.time for event in call.of_type("pair")][1:]
    for way in _WAYS:
        full = episodes.full_links(rows, way, path_changes)
        found += _narrow_link(episodes.narrows(full, way), way)
        spans = [(start - _AFTERMATH, end + _AFTERMATH) for start, end in map(span_of, full)]
        found += _loss(episodes.losses(outside(rows, spans), way), way)
    return [*found, *_failures(call, {finding.cause for finding in found}), *_warnings(call)]


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:].rstrip(".") + "." if text else ""


def _worst_of(cause: str, title: str, advice: str, spans: Sequence[Span], worst: Span) -> Finding:
    """``title`` tells of the ``worst`` of the spans."""
    others = [span for span in spans if span != worst]
    if others:
        listed = ", ".join(words.between(*span) for span in others[:_MAX_LISTED])
        more = f", and {len(others) - _MAX_LISTED} more like it" if others[_MAX_LISTED:] else ""
        advice = f"It also happened {listed}{more}. {advice}"
    return Finding(cause, _sentence(title), advice, tuple(spans))


def _distinct(events: Sequence[Event], field: str) -> list[Event]:
    return list({event[field]: event for event in events}.values())


def _set_up(call: StoredTrace) -> Iterator[Finding]:
    for event in _distinct(call.of_type("server-error"), "url"):
        if event["code"] == "credentials":
            title = f"The TURN server {event['url']} refused the username or password."
            advice = "Check them and their expiry time, with `trio-rtc probe`."
            yield Finding("turn-credentials", title, advice)
        else:
            title = f"The server {event['url']} gave no candidate."
            yield Finding("server", title, _sentence(event["text"]))
    for event in _distinct(call.of_type("warning"), "text"):
        if event["code"] == "codec":
            yield Finding(
                "no-common-codec", "There is no codec in common.", _sentence(event["text"])
            )
        elif event["code"] == "rejected":
            title = "The peer refused our media, most likely for want of a codec in common."
            yield Finding("no-common-codec", title, _sentence(event["text"]))


def _outages(call: StoredTrace) -> Iterator[Finding]:
    for kind, what, advice in (
        (
            "silence",
            "no packets from the peer",
            "The network was down, or the peer had stopped. If other calls went silent at the same"
            " time, look at our own network.",
        ),
        (
            "one-way",
            "our packets did not reach the peer",
            "The peer was heard, but it answered nothing. The path was down in one direction, as"
            " when a NAT's mapping changes.",
        ),
    ):
        events = [each for each in call.of_type("outage") if each["kind"] == kind]
        spans = [(each.time, call.duration if each.end is None else each.end) for each in events]
        if events:
            span, event = max(zip(spans, events, strict=True), key=lambda e: e[0][1] - e[0][0])
            when = words.between(*span)
            if event.end is None:
                when = f"from {words.moment(event.time)} on"
            yield _worst_of("outage", f"{what} {when}", advice, spans, span)


def _blocked_loop(stalls: Sequence[Episode]) -> Iterator[Finding]:
    def lag(episode: Episode) -> float:
        return sum(row.lag for row in episode)

    def span(episode: Episode) -> Span:
        first = episode[0]  # A reading is taken as soon as a stall ends.
        is_plain = first.stall == first.lag and first.lag > first.seconds / 2
        return max(first.start, first.end - first.lag) if is_plain else first.start, episode[-1].end

    if stalls:
        worst = max(stalls, key=lag)
        title = f"our event loop was blocked for {words.length(lag(worst))}"
        advice = (
            "No packet was handled meanwhile. Look for a blocking call or a long computation in"
            " this process, and move it to a thread; or the machine had no CPU to spare."
        )
        title += f"{' in all' if len(worst) > 1 else ''} {words.between(*span(worst))}"
        yield _worst_of("blocked-loop", title, advice, list(map(span, stalls)), span(worst))


def _narrow_link(narrows: Sequence[Episode], way: str) -> Iterator[Finding]:
    def queue(row: Period) -> float:
        return (row.queue_out if way == "out" else row.queue_in) or 0.0

    def carried(row: Period) -> float:
        expected, lost = row.losses(way)
        share = min(max(lost / expected, 0), 1) if way == "out" and expected else 0
        return row.bitrate(way) * (1 - share)

    if narrows:
        worst = max(narrows, key=lambda episode: sum(row.seconds for row in episode))
        rate, when = words.bitrate(typical(worst, carried)), words.between(*span_of(worst))
        advice = "Send less, or look for other traffic that shares the link."
        if (waited := max(map(queue, worst))) >= 0.05:
            advice = f"Packets waited in its queue for up to {words.length(waited)}. {advice}"
        title = f"the path {_WAYS[way]} carried only about {rate} {when}"
        yield _worst_of("narrow-link", title, advice, list(map(span_of, narrows)), span_of(worst))


def _loss(found: Sequence[Episode], way: str) -> Iterator[Finding]:
    def lost(episode: Episode) -> float:
        return sum(row.losses(way)[1] for row in episode)

    def is_steady(episode: Episode) -> bool:
        lossy = [row.seconds for row in episode if row.losses(way)[1] > 0]
        return len(lossy) >= _STEADY_ROWS or sum(lossy) >= _STEADY_TIME

    def is_burst(episode: Episode) -> bool:
        """A transfer overshoots as it starts, which is no fault."""
        is_heavy = lost(episode) >= _BURST * sum(row.losses(way)[0] for row in episode)
        is_bulk = any(row.bitrate(way) >= episodes.AMPLE for row in episode)
        return is_heavy and not is_bulk and not is_steady(episode)

    if steady := [each for each in found if is_steady(each)]:
        worst = max(steady, key=lost)
        share = lost(worst) / max(lost(worst), sum(row.losses(way)[0] for row in worst))
        title = f"{words.percent(share)} of the packets {_WAYS[way]} were lost"
        advice = (
            "No queue built up to explain it, which points to a poor radio link, a faulty hop or a"
            " rate limiter. Repairs may have hidden some of it."
        )
        title += f" {words.between(*span_of(worst))}"
        yield _worst_of("loss", title, advice, list(map(span_of, steady)), span_of(worst))
    if bursts := [each for each in found if is_burst(each)]:
        worst = max(bursts, key=lost)
        title = f"{lost(worst):.0f} packets {_WAYS[way]} were lost in a burst"
        advice = "It was too brief to tell a break in the path from a queue that overflowed."
        title += f" {words.between(*span_of(worst))}"
        yield _worst_of("burst", title, advice, list(map(span_of, bursts)), span_of(worst))


def _failures(call: StoredTrace, causes: set[str]) -> Iterator[Finding]:
    failures = call.of_type("failure")
    for event in _distinct(failures, "code"):
        title = f"The connection failed at {words.moment(event.time)} ({event['code']})"
        if event["code"] == "path-lost" and "outage" in causes:
            title += ", because of the outage"
        elif event["code"] == "no-path" and "turn-credentials" in causes:
            title += ", and had no relay to fall back on"
        yield Finding("failure", title + ".", _sentence(event["text"]))
    states = {(event["of"], event["state"]) for event in call.of_type("state")}
    if not failures and ("dtls", "connected") not in states and "no-common-codec" not in causes:
        sides = {event["side"] for event in call.of_type("description")}
        if sides != {"local", "remote"}:
            advice = "An offer and an answer were not both applied: look at the signalling."
        elif states.isdisjoint({("ice", "connected"), ("ice", "completed")}):
            advice = "ICE had found no path yet. The candidate pairs show what it tried."
        else:
            advice = "ICE found a path, but the DTLS handshake had not ended."
        yield Finding(
            "not-connected", f"It did not connect in {words.length(call.duration)}.", advice
        )


def _warnings(call: StoredTrace) -> Iterator[Finding]:
    for event in _distinct(call.of_type("warning"), "text"):
        if event["code"] not in ("codec", "rejected"):
            title = f"A warning was logged at {words.moment(event.time)}."
            yield Finding("warning", title, _sentence(event["text"]))
