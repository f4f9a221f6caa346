"""Warns, once for each cause, when the connection is up and data can't flow."""

import logging
import math
from collections.abc import Mapping
from typing import Final

from ..batching import NEXT_PASS

logger = logging.getLogger("trio_rtc.sctp")

# Time enough for a handshake through heavy loss, another offer, or an application that is busy.
STALL_TIME: Final = 10.0


class Stalls:
    """At ``deadline`` the table gives `review` what is in the way. Each cause has a name."""

    def __init__(self) -> None:
        self.deadline = math.inf
        self._since: dict[str, float] = {}
        self._said: set[str] = set()

    def suspect(self, cause: str) -> None:
        """Have a review soon, unless this cause is being timed already or has been reported."""
        if cause not in self._since and cause not in self._said:
            self.deadline = NEXT_PASS

    def review(self, obstacles: Mapping[str, str], now: float) -> None:
        """Warn of each of these that has lasted, and forget those that have gone."""
        for cause, text in obstacles.items():
            if now >= self._since.get(cause, now) + STALL_TIME:
                self.warn(cause, text)
        self._since = {c: self._since.get(c, now) for c in obstacles if c not in self._said}
        self.deadline = min(self._since.values(), default=math.inf) + STALL_TIME

    def warn(self, cause: str, text: str) -> None:
        if cause not in self._said:
            self._said.add(cause)
            logger.warning("%s", text)
