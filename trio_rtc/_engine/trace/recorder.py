"""Keeps one connection's trace."""

import math
import re
from collections.abc import Callable
from operator import sub
from typing import Any, TypeAlias

from ..._log import Journal, get_logger
from ..._model.candidate import Candidate
from ..._model.signalling import SessionDescription
from ..._model.stats import CandidateStats
from ..._proto.ice import Pair
from ..._proto.turn import REFUSED_CREDENTIALS
from ..connection import Connection
from ..lag import STALL, Lag
from ..session import SessionSetup
from . import sdp
from .events import MAX_TEXT, Events
from .meter import Meter
from .outages import Outages
from .series import NONE, Series

logger = get_logger("trio_rtc.session")

FORMAT, VERSION = "trio-rtc-trace", 1

_INTERVAL = 0.95  # Turns come when they will, so this makes rows of about a second.
_IDLE_INTERVAL = 3.9  # While nothing at all passes, about one turn for each consent check will do.
_IDLE_SILENCE = 6.5  # Until then an idle connection's next check is not overdue.
# While fewer bytes a second than this pass, a row lasts for this long, or for half of the quiet
# so far. So a connection that is idle for a month adds two dozen rows.
_QUIET_RATE, _QUIET_TIME = 600, 10.0
_MAX_PAIRS = 24
_STATES = "signaling", "gathering", "ice", "dtls"
# These loggers' warnings quote only codecs, mids and the like. Of the others, which may quote an
# exception or a signalling message, only the fixed words are kept.
_PLAIN_LOGGERS = frozenset(
    f"trio_rtc.{each}" for each in ("ice", "media", "sctp", "sdp", "session")
)

_PHRASE = re.compile(r"""(?<=error \d{3}) (?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")
_FINGERPRINT = re.compile(r" \([\w-]+ (?:[0-9A-F]{2}:)+[0-9A-F]{2}\)")
_UNMEASURED = (0, 0, 0, 0, False, False, NONE, NONE, NONE, math.inf)

_Totals: TypeAlias = tuple[float, int, int, float]  # the time, bytes sent and received, and lag


def _in_our_words(text: str) -> str:
    """Without the phrase of a server's error, which could quote our username, or a fingerprint."""
    return _FINGERPRINT.sub("", _PHRASE.sub("", text))[:MAX_TEXT]


def _describe(candidate: Candidate | CandidateStats, relay_protocol: str | None = None) -> str:
    over = f" over {relay_protocol}" if relay_protocol else ""
    return f"{candidate.type} {candidate.protocol} {candidate.address} {candidate.port}{over}"


class Recorder:
    """The driver calls `turn` on any turn from ``due`` on. Times are kept from its creation."""

    __slots__ = (
        "_clock",
        "_connection",
        "_errors",
        "_events",
        "_failure",
        "_final",
        "_ice",
        "_lag",
        "_last_row",
        "_last_turn",
        "_meter",
        "_origin",
        "_outages",
        "_pair",
        "_quiet_since",
        "_series",
        "_started_at",
        "_states",
        "due",
        "journal",
    )

    def __init__(
        self,
        journal: Journal,
        connection: Connection,
        setup: SessionSetup,
        lag: Lag,
        clock: Callable[[], float],
        wall_time: float,
    ) -> None:
        self.journal = journal
        self._connection = connection
        self._ice = setup.ice
        self._lag = lag
        self._clock = clock
        self._origin = self._quiet_since = clock()
        self._started_at = wall_time
        self.due = self._origin + _INTERVAL
        self._events = Events()
        self._series = Series()
        self._meter = Meter(setup.ice, setup.egress, setup.media)
        self._outages = Outages(setup.ice, setup.egress, setup.media, self._note_outage)
        self._last_turn = self._last_row = (self._origin, 0, 0, lag.total)
        self._states: tuple[str, ...] = ("stable", "new", "new", "new")
        self._pair: Pair | None = None
        self._errors = (0, 0)  # the generation, and how many of its servers' errors are noted
        self._failure: str | None = None
        self._final = False
        journal.on_warning = self._note_warning

    # Events

    def _add(self, now: float, kind: str, *values: object) -> None:
        self._events.add(now - self._origin, kind, *values)

    def note_description(self, side: str, description: SessionDescription, now: float) -> None:
        self._add(now, "description", side, description.type, sdp.pack(description.sdp))

    def _note_warning(self, name: str, template: str, text: str, code: str | None) -> None:
        try:
            now = self._clock()
        except RuntimeError:  # This is a codec's thread.
            now = self._last_turn[0]
        text = text if name in _PLAIN_LOGGERS else template.replace("%r", "%s").replace("%s", "...")
        self._add(now, "warning", name, code, text[:MAX_TEXT])

    def _note_outage(self, start: float, end: float | None, kind: str) -> None:
        self._add(start, "outage", None if end is None else round(end - self._origin, 3), kind)

    def note_changes(self) -> None:
        """Call this whenever a state may have changed."""
        if self._final:
            return
        connection, ice, now = self._connection, self._ice, self._clock()
        signaling = connection.negotiator.signaling_state
        states = signaling, ice.gathering_state, ice.state, connection.dtls_state
        self._note_path(now)
        if states != self._states:
            for name, old, new in zip(_STATES, self._states, states, strict=True):
                if new != old:
                    self._add(now, "state", name, new)
            if "disconnected" in (ice.state, self._states[2]) and ice.state != self._states[2]:
                logger.info("ICE is %s", ice.state)
                self.due = -math.inf
            self._states = states
        code = connection.failure_code if "failed" in states else None
        if code != self._failure:
            self._failure = code
            if code is not None:
                self._add(now, "failure", code, _in_our_words(connection.failure_reason or ""))
                self._add(now, "checks", self._pairs())
        if connection.session.ending is not None:
            self._outages.abandon(now)

    def _note_path(self, now: float) -> None:
        agent = self._ice.agent
        if (pair := agent.selected) is not self._pair:
            self._pair = pair
            if pair is not None:
                local_end = _describe(pair.local, pair.base.relay_protocol)
                self._add(now, "pair", local_end, _describe(pair.remote))
        if (local := agent.local) is not None and local.server_errors:
            noted = self._errors[1] if self._errors[0] == local.generation else 0
            self._errors = local.generation, len(local.server_errors)
            for url, why in list(local.server_errors.items())[noted:]:
                code = "credentials" if why.startswith(REFUSED_CREDENTIALS) else None
                self._add(now, "server-error", url, code, _in_our_words(why))

    def _pairs(self) -> list[dict[str, Any]]:
        return [
            {
                "local": _describe(pair.local, pair.local.relay_protocol),
                "remote": _describe(pair.remote),
                "state": pair.state,
                "round_trip_time": pair.round_trip_time and round(pair.round_trip_time, 4),
            }
            for pair in self._ice.stats().pairs[:_MAX_PAIRS]
        ]

    # The series

    def turn(self, now: float) -> None:
        last, outages, pair = self._last_turn, self._outages, self._ice.agent.selected
        totals = (now, *self._ice.traffic, self._lag.total)
        size, lag = totals[1] + totals[2] - last[1] - last[2], totals[3] - last[3]
        if lag > STALL:
            outages.excused_until = now
        is_idle = not size and pair is not None and now < pair.last_answer + _IDLE_SILENCE
        if (outages.is_open or not is_idle) and (session := self._connection.session).connected:
            outages.check(session.heard_at, now)
        if now >= last[0] + _INTERVAL:
            self._last_turn = totals
            if size >= _QUIET_RATE * (now - last[0]) or lag > STALL or outages.is_open:
                self._take_row(last, totals, lag)
                self._quiet_since = now
            elif now - self._last_row[0] > max(_QUIET_TIME, (now - self._quiet_since) / 2):
                self._take_row(self._last_row, totals, 0.0)
        if pair is not self._pair:
            self._note_path(now)
        if outages.is_open:
            self.due = now  # Its end is timed as closely as the turns allow.
        else:
            self.due = self._last_turn[0] + (_IDLE_INTERVAL if is_idle else _INTERVAL)

    def _take_row(self, start: _Totals, end: _Totals, stall: float) -> None:
        if start is not self._last_row:  # The quiet time that has just ended gets its own row.
            self._series.add(*self._row(self._last_row, start, _UNMEASURED, 0.0))
        self._series.add(*self._row(start, end, self._meter.read(start[0], end[0]), stall))
        self._last_row = end
        if self._meter.gap is not None:
            self._outages.add_gap(*self._meter.gap)

    def _row(
        self, start: _Totals, end: _Totals, reading: tuple[float, ...], stall: float
    ) -> tuple[float, tuple[float, ...]]:
        seconds, sent, received, lag = map(sub, end, start)
        held = reading[4] * seconds, reading[5] * seconds
        row = sent, received, *reading[:4], *held, lag, stall, *reading[6:]
        return end[0] - self._origin, row

    def flush(self, now: float) -> None:
        """End the row now, as the session is about to let go of its counters."""
        if now > self._last_row[0]:
            totals = (now, *self._ice.traffic, self._lag.total)
            self._take_row(self._last_row, totals, totals[3] - self._last_turn[3])
            self._last_turn = totals

    def seal(self) -> None:
        """The connection has closed."""
        self.note_changes()
        self._final, self._pair, self.due = True, None, math.inf

    # Reading

    def to_dict(self, now: float) -> dict[str, Any]:
        events: list[tuple[Any, ...]] = []
        if self._outages.is_open:
            start, kind = self._outages.current(now)
            events.append((start - self._origin, "outage", None, kind))
        rows = []
        if not self._final and now > self._last_row[0]:
            totals = (now, *self._ice.traffic, self._lag.total)
            reading = self._meter.peek(self._last_row[0], now)
            rows.append(self._row(self._last_row, totals, reading, totals[3] - self._last_turn[3]))
        return {
            "format": FORMAT,
            "version": VERSION,
            "name": self.journal.name,
            "started_at": round(self._started_at, 3),
            "duration": round(now - self._origin, 3),
            "events": self._events.to_list(*events),
            "events_omitted": self._events.omitted,
            "pairs": self._pairs(),
            "series": self._series.to_dict(rows),
        }
