"""Adds up the counters of all the connections of a process, for any thread to read.

A connection pays only when it opens and closes. In between, the reader looks at the counters that
it keeps anyway. Those only grow, and are never moved from one place to another, so a reader that
interrupts the event loop can't count anything twice. At close they are added to those of the
connections that have ended, and the lock makes that one step.
"""

import threading
import weakref
from collections import Counter
from typing import get_args

from .._engine.connection import Connection
from .._engine.lag import Lag
from .._model.drops import DropReason, Drops
from .._model.states import ConnectionState, FailureCode
from .._model.stats import ProcessStats
from .ice import IceTransport

_TRAFFIC = ("packets_sent", "packets_received", "bytes_sent", "bytes_received")
_OPEN_STATES = [state for state in get_args(ConnectionState) if state != "closed"]


class Account:
    """One connection's part of the totals. It does not keep the connection alive."""

    __slots__ = ("_drops", "_failures", "_traffic", "connection", "lag")

    def __init__(self, connection: Connection, ice: IceTransport, streams: Drops, lag: Lag) -> None:
        self.connection = weakref.ref(connection)
        self.lag = lag
        self._traffic = ice.counters
        self._drops = ice.drops, streams
        self._failures = connection.failures

    def add_to(self, sums: "_Sums") -> None:
        for name in _TRAFFIC:
            sums.traffic[name] += getattr(self._traffic, name)
        for drops in self._drops:
            if drops.total:
                sums.drops.update(drops.snapshot())
        if self._failures:
            sums.failures.update(self._failures.copy())


class _Sums:
    def __init__(self, start: "_Sums | None" = None) -> None:
        self.traffic: Counter[str] = Counter(start.traffic if start else ())
        self.drops: Counter[str] = Counter(start.drops if start else ())
        self.failures: Counter[str] = Counter(start.failures if start else ())


class Totals:
    def __init__(self) -> None:
        # The garbage collector or a signal's handler may call in while its thread holds the lock.
        self._lock = threading.RLock()
        self._opened = 0
        self._open: set[Account] = set()
        self._ended = _Sums()
        self._lags: dict[Lag, tuple[int, float]] = {}  # its connections, and its total before them
        self._ended_lag = self._shown_lag = 0.0

    def open(self, account: Account) -> None:
        with self._lock:
            self._opened += 1
            self._open.add(account)
            users, before = self._lags.get(account.lag, (0, account.lag.total))
            self._lags[account.lag] = users + 1, before

    def close(self, account: Account) -> None:
        with self._lock:
            self._open.remove(account)
            account.add_to(self._ended)
            users, before = self._lags.pop(account.lag)
            if users > 1:
                self._lags[account.lag] = users - 1, before
            else:
                self._ended_lag += account.lag.total - before

    def read(self) -> ProcessStats:
        with self._lock:
            opened, accounts, sums = self._opened, list(self._open), _Sums(self._ended)
            lags = [lag.total - before for lag, (_, before) in self._lags.copy().items()]
            # Rounding depends on the order of the terms, and must not take the sum back.
            lag_time = self._shown_lag = max(self._shown_lag, self._ended_lag + sum(lags))
        states: Counter[str] = Counter()
        for account in accounts:  # No event loop waits for the lock meanwhile.
            account.add_to(sums)
            if (connection := account.connection()) is not None:
                states[connection.connection_state] += 1
        return ProcessStats(
            connections={state: states[state] for state in _OPEN_STATES},
            connections_opened=opened,
            failures={code: sums.failures[code] for code in get_args(FailureCode)},
            drops={reason: sums.drops[reason] for reason in get_args(DropReason)},
            lag_time=lag_time,
            **{name: sums.traffic[name] for name in _TRAFFIC},
        )


TOTALS = Totals()


def get_process_stats() -> ProcessStats:
    """The totals of all the peer connections of this process, open or closed.

    Any thread may call it, with or without an event loop. It never waits for one, so it still
    answers while the loop is blocked.
    """
    return TOTALS.read()
