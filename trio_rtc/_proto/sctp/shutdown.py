"""The two ways in which an association ends: SHUTDOWN and ABORT (RFC 9260 9.1 and 9.2)."""

import math
from typing import Final, Literal

from ..._model.states import Ending
from .chunks import CAUSE_NAMES, USER_INITIATED_ABORT
from .packet import (
    SHUTDOWN,
    SHUTDOWN_ACK,
    SHUTDOWN_COMPLETE,
    TSN_MASK,
    chunk,
    parse_parameters,
)
from .timing import RetryTimer

PEER_CLOSED: Final = Ending("peer-closed", "the peer closed the data channels")

_MAX_QUOTED: Final = 100  # bytes of the peer's explanation


def ending_of_abort(value: bytes) -> Ending:
    """Browsers close with an ABORT that has no cause, or cause 12. Any other is a failure."""
    for cause, detail in parse_parameters(value):
        if cause != USER_INITIATED_ABORT:
            name = CAUSE_NAMES.get(cause, f"cause {cause}")
            quoted = f" {detail[:_MAX_QUOTED]!r}" if detail else ""
            return Ending("failed", f"the peer aborted SCTP: {name}{quoted}", "sctp")
    return PEER_CLOSED


class Shutdown:
    """Each end sends its chunk only once all its data is acknowledged.

    ========  =====================  ==========================  ================
    state     when our data is done  on SHUTDOWN                 on SHUTDOWN ACK
    ========  =====================  ==========================  ================
    none                             received
    pending   sent (SHUTDOWN)        received
    sent                             received                    done (COMPLETE)
    received  ack-sent (ACK)
    ack-sent                         received                    done (COMPLETE)
    ========  =====================  ==========================  ================
    """

    def __init__(self) -> None:
        self.state: Literal["none", "pending", "sent", "received", "ack-sent", "done"] = "none"
        self.heard = False  # the peer's SHUTDOWN
        self.timer = RetryTimer()
        self._complete_due = False

    def begin(self) -> None:
        if self.state == "none":
            self.state = "pending"

    def on_shutdown(self) -> None:
        if self.state != "done":
            self.state, self.heard = "received", True
            self.timer.stop()

    def on_shutdown_ack(self) -> None:
        if self.state in ("sent", "ack-sent"):
            self._complete_due = True
            self._finish()

    def on_shutdown_complete(self) -> None:
        if self.state == "ack-sent":
            self._finish()

    def _finish(self) -> None:
        self.state = "done"
        self.timer.stop()

    def last_chunk(self, idle: bool) -> bytes:
        """The chunk that completes the peer's side of a shutdown, if it has got that far."""
        if self._complete_due:
            return chunk(SHUTDOWN_COMPLETE)
        return chunk(SHUTDOWN_ACK) if self.heard and idle else b""

    def take_chunk(self, idle: bool, received_tsn: int, now: float, timeout: float) -> bytes:
        """The chunk that is due, if any. It goes in a packet of its own."""
        if self._complete_due:
            self._complete_due = False
            return chunk(SHUTDOWN_COMPLETE)
        if not idle or self.state in ("none", "done") or self.timer.deadline < math.inf:
            return b""
        self.timer.start(now, timeout)
        if self.state in ("pending", "sent"):
            self.state = "sent"
            return chunk(SHUTDOWN, (received_tsn & TSN_MASK).to_bytes(4))
        self.state = "ack-sent"
        return chunk(SHUTDOWN_ACK)
