"""The loss that a peer reports for one outgoing stream, smoothed for those who guard against it.

The figure is the mean over the last few seconds' packets. When the last half second's loss is too
high to be chance, the path has changed, and the mean starts again from there. So the figure rises
at once and falls slowly, but it does not overstate a steady loss as a held peak would.
"""

import math

# In packets, of which speech has 50 a second.
_MEMORY, _SHORT_MEMORY = 200, 25
_SURPRISE = 3.0  # standard deviations
_STRAY_LOSS = 0.01  # Allowing for this much keeps one lost packet from being a surprise.
_NO_LOSS = 0.001


class LossMeter:
    """``paired`` is the share of packets that are lost just after another, where that is known."""

    __slots__ = ("_previous", "_recent", "_weight", "loss", "paired")

    def __init__(self) -> None:
        self.loss = self.paired = self._recent = self._previous = 0.0
        self._weight = _SHORT_MEMORY  # the packets that the mean rests on

    def add(self, fraction: float, count: int = 1) -> None:
        """Take the share that was lost of the next ``count`` packets."""
        self._weight = min(self._weight + count, _MEMORY)
        if not fraction and not self.loss:
            return
        before = self.loss
        self.paired += (fraction * self._previous - self.paired) * min(count / _MEMORY, 1.0)
        self._previous = fraction
        self._recent += (fraction - self._recent) * (1 - (1 - 1 / _SHORT_MEMORY) ** count)
        self.loss += (fraction - before) * min(count / self._weight, 1.0)
        deviation = math.sqrt((before + _STRAY_LOSS) / max(2 * _SHORT_MEMORY, count))
        if self._recent > before + _SURPRISE * deviation:
            self.loss, self._weight = self._recent, max(_SHORT_MEMORY, count)
        elif self.loss < _NO_LOSS and not fraction:
            self.loss = self.paired = self._recent = 0.0
