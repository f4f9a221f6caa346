"""How long a failed ICE transport waits for a restart before its owner gives up."""

import math


class RecoveryTimer:
    """Starts when ICE fails. A restart grants the whole time again, with `renew`."""

    def __init__(self, seconds: float) -> None:
        self.deadline = math.inf
        self.reason = ""
        self._seconds = seconds

    def start(self, failure: str, now: float) -> None:
        """Begin to wait, unless the timer is running already."""
        self.deadline = min(self.deadline, now + self._seconds)
        self.reason = f"ICE did not recover in {self._seconds:g} s: {failure}"

    def renew(self, now: float) -> None:
        if self.deadline != math.inf:
            self.deadline = now + self._seconds

    def excuse(self, seconds: float, now: float) -> None:
        if self.deadline != math.inf:
            self.deadline = min(self.deadline + seconds, now + self._seconds)

    def stop(self) -> None:
        self.deadline = math.inf
