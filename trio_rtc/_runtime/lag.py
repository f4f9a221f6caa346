"""The `Lag` of the running event loop."""

from .._engine.lag import Lag
from .per_loop import per_loop

current_lag = per_loop(Lag)
