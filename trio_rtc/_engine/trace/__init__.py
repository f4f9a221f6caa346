"""A connection's history, for `PeerConnection.get_trace`. docs/debugging.md gives its layout.

How it works
============

The `Recorder` has no timer and sees no packet. The driver calls it when a state may have changed,
and on turns of the timers that a connection has anyway, about once a second. On such a turn the
`Meter` reads counters that the protocols keep, and makes a row of the `Series`. `Outages` looks at
when the peer was last heard, and at what has been waiting for its answer.

The trace holds what was measured. What that means is left to ``trio-rtc report``, so that a later
release can say more about an old trace.

Text gets in only where this package lists it: `sdp` has the lines of a description that are kept,
and `recorder` the loggers whose warnings are.
"""

from .recorder import Recorder

__all__ = ["Recorder"]
