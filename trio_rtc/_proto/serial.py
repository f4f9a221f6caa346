"""Counters that wrap round on the wire, and the window that says which of them have been seen.

A protocol keeps its counters as unbounded integers, and unwraps each number as it arrives. Two
wrapped numbers compare by the shorter way round, as in serial number arithmetic (RFC 1982).
"""

from typing import Final, Self

UINT16: Final = 1 << 16
UINT32: Final = 1 << 32

# RFC 3711 3.3.2 and RFC 9147 4.5.1 ask for a window of 64. A fast transfer covers that in under a
# millisecond.
WINDOW_SIZE: Final = 1024
# A retransmission can come after all the rest of a 4K keyframe, and a few round trips more.
RTP_WINDOW_SIZE: Final = 4096


def serial_difference(number: int, other: int, modulus: int) -> int:
    """How far ``number`` is ahead of ``other``. It is negative if ``number`` is behind."""
    return (number - other + (modulus >> 1)) % modulus - (modulus >> 1)


def unwrap(number: int, near: int, modulus: int) -> int:
    """The integer that is closest to ``near`` and reads as ``number`` on the wire."""
    return near + (number - near + (modulus >> 1)) % modulus - (modulus >> 1)


class ReplayWindow:
    """Admits each number once, unless it is ``size`` or more below the ``highest`` so far.

    It remembers the gaps and not the numbers seen, so a number that comes in order costs almost
    nothing, whatever the size.
    """

    __slots__ = ("_anchor", "_gaps", "_size", "highest", "missing")

    def __init__(self, first: int = 0, size: int = WINDOW_SIZE) -> None:
        self.highest = self._anchor = first - 1
        self.missing = 0  # of the numbers from ``first`` to ``highest``
        self._size = size
        # Bit n of the gaps is set while the number ``anchor - n`` has not come. All above it have.
        self._gaps = -1  # every bit

    @classmethod
    def after(cls, highest: int, size: int) -> Self:
        """A window that has admitted every number up to ``highest``."""
        window = cls(highest + 1, size)
        window._gaps = 0
        return window

    def is_new(self, number: int) -> bool:
        """Whether `admit` would take the number."""
        if self.highest - self._size < number <= self._anchor:
            return bool(self._gaps >> self._anchor - number & 1)
        return number > self.highest

    def has_all(self, first: int, last: int) -> bool:
        """Whether these and all between them were admitted. False if that is forgotten."""
        if last > self.highest:
            return False
        if first > self._anchor or first > last:
            return True
        if self._anchor - first >= self._size:
            return False
        return not (self._gaps & (2 << self._anchor - first) - 1) >> max(self._anchor - last, 0)

    def admit(self, number: int) -> bool:
        """Whether the number is new. Only an authenticated packet's number may be offered."""
        ahead = number - self.highest
        if ahead > 0:
            if ahead > 1:
                older = self._gaps << min(number - self._anchor, self._size)
                self._gaps = (older | (1 << min(ahead, self._size)) - 2) & (1 << self._size) - 1
                self._anchor = number
                self.missing += ahead - 1
            self.highest = number
            return True
        if self.is_new(number):
            self._gaps ^= 1 << self._anchor - number
            self.missing -= 1
            return True
        return False

    def advance(self, highest: int) -> None:
        """Admit every number up to ``highest``, for a batch that came in order."""
        self.highest = highest
