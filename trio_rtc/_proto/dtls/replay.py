"""The anti-replay window of one epoch (RFC 9147 4.5.1)."""

# Far more than the RFC's 64, which a fast transfer covers in under a millisecond.
WINDOW_SIZE = 1024
_WINDOW_MASK = (1 << WINDOW_SIZE) - 1


class ReplayWindow:
    """Remembers the gaps, not the records seen, so that a path without loss costs nothing."""

    __slots__ = ("_gaps", "expected")

    def __init__(self) -> None:
        self.expected = 0
        self._gaps = 0  # Bit n is set while record `expected - 1 - n` has not come.

    def advance(self, expected: int) -> None:
        """Note that all records from `self.expected` up to this one came, in order."""
        if self._gaps:
            self._gaps = self._gaps << min(expected - self.expected, WINDOW_SIZE) & _WINDOW_MASK
        self.expected = expected

    def admit(self, sequence: int) -> bool:
        """Whether an authentic record is new. It won't be a second time."""
        skipped = sequence - self.expected
        if skipped >= 0:
            skipped = min(skipped, WINDOW_SIZE)
            self._gaps = (self._gaps << skipped | (1 << skipped) - 1) << 1 & _WINDOW_MASK
            self.expected = sequence + 1
            return True
        age = -skipped - 1
        if not self._gaps >> age & 1:
            return False
        self._gaps ^= 1 << age
        return True
