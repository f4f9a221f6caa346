"""The `Lag` of the running event loop."""

from trio.lowlevel import RunVar

from .._engine.lag import Lag

_current: RunVar[Lag] = RunVar("lag")


def current_lag() -> Lag:
    try:
        return _current.get()
    except LookupError:
        _current.set(lag := Lag())
        return lag
