"""When data-channel traffic waits a moment, so that it can be handled in batches.

A scheduler pass, a system call and a DTLS record each cost more than a small message does. Waiting
for company therefore multiplies throughput, but it must not delay a request and its reply.

Outbound, a message with nothing ahead of it leaves at once (`Association.send`). One that follows
another opens a *bundle*, which later messages join. The record loop then takes a turn in every
scheduler pass, and lets the bundle go when the application has stopped sending. Those turns cost
time too, so after some of them the loop sleeps and a timer ends the bundle.

Inbound, the socket reader handles a few records itself and leaves a handshake or a larger batch to
the record loop. While another stack sends a long message one datagram at a time, those datagrams
are gathered first.

Each constant names the workload of ``python -m benchmarks`` that exercises it. docs/performance.md
shows what happens to that workload when the constant is changed.
"""

import math
from collections.abc import Callable
from typing import Final

from .._proto.sctp import Association
from .stint import Stint

NEXT_PASS: Final = -math.inf  # As a deadline, it asks for a turn in the scheduler's next pass.

# `small`: the longest that a message waits in a bundle.
BUNDLE_TIME: Final = 0.001
# `bursts`: the turns without a new message that end a bundle. Trio runs the tasks of a pass in
# random order, so a single quiet turn does not show that the sender has stopped.
QUIET_TURNS: Final = 2
# `bursts` and `small`: the turns for which a bundle is watched before the timer takes over.
WATCHED_TURNS: Final = 12
# `small`: a bundle that opens this soon after a large one is part of a flood, and is not watched.
FLOOD_GAP: Final = 3 * BUNDLE_TIME

# `round-trip`: the records that a socket reader handles itself, which saves a scheduler pass.
INLINE_RECORDS: Final = 4
# `from-chromium`: a datagram of this size is gathered, since more of its message will follow. A
# shorter one, such as a message's last, ends the wait.
FULL_RECORD_SIZE: Final = 1100
# `from-chromium`: gathering ends at this many datagrams, or after this long.
GATHERED_RECORDS: Final = 24
GATHER_TIME: Final = 0.002


class Batching:
    """One connection's batching. ``deadline`` is when it needs a turn of the record loop.

    ``send_at`` is when the open bundle must leave, or infinity if none is open. The ``clock`` is
    read only to open a bundle, since a reading for each message would cost too much.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self.deadline = self.send_at = self._receive_at = math.inf
        self.stint = Stint(clock, self._ask_for_turn)
        self._clock = clock
        self._opened_at = -math.inf
        self._messages = self._quiet_turns = self._watched_turns = 0

    def add_message(self) -> bool:
        """Note a message that may wait. Returns whether it opened a bundle, and so a deadline."""
        self._quiet_turns = 0
        self._messages += 1
        if self.send_at != math.inf:
            return False
        now = self._clock()
        flood = self._messages > WATCHED_TURNS and now < self._opened_at + FLOOD_GAP
        self._opened_at, self.send_at = now, now + BUNDLE_TIME
        self._messages, self._watched_turns = 0, WATCHED_TURNS if flood else 0
        self._update()
        return True

    def end_bundle(self) -> None:
        """Have the next flush send whatever is waiting."""
        self.send_at = -math.inf

    def bundle_sent(self) -> None:
        self.send_at, self.deadline = math.inf, self._receive_at

    def add_records(
        self, inbox: list[bytes], connected: bool, sctp: Association | None, now: float
    ) -> bool:
        """Note that ``inbox`` has grown. Returns whether the reader should handle it at once."""
        full = len(inbox[-1]) >= FULL_RECORD_SIZE
        if full and len(inbox) < GATHERED_RECORDS and sctp is not None and sctp.awaits_fragments:
            self._receive_at = min(self._receive_at, now + GATHER_TIME)
            self._update()
            return False
        inline = connected and len(inbox) <= INLINE_RECORDS and not self.stint.over
        if not inline or self._receive_at != math.inf:
            self._receive_at = math.inf if inline else NEXT_PASS
            self._update()
        return inline

    def hold_records(self, until: float) -> None:
        """The records that wait were left alone, and need a turn at that time."""
        self._receive_at = min(self._receive_at, until)
        self._update()

    def turn(self) -> None:
        """The record loop is taking a turn, in which it handles the records that wait."""
        self.stint.renew()
        self._receive_at = math.inf
        self._watched_turns += 1
        self._quiet_turns += 1
        if self._quiet_turns > QUIET_TURNS and self.send_at != math.inf:
            self.end_bundle()
        self._update()

    def _ask_for_turn(self) -> None:
        self._receive_at = NEXT_PASS
        self._update()

    def _update(self) -> None:
        if self.send_at == math.inf:
            self.deadline = self._receive_at
        else:
            watching = self._watched_turns < WATCHED_TURNS
            self.deadline = NEXT_PASS if watching else min(self.send_at, self._receive_at)
