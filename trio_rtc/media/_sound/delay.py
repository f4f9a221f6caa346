"""How long to hold sound back, so that nearly every packet is there when its turn comes."""

import math
from collections import deque

_SLOT_TIME = 0.2
_SLOTS = 40
# So many of the slowest slots are disregarded. What a stall has held up arrives within two.
_OUTLIERS = 2


class DelayTarget:
    """Follows the packets' transit times: when each arrived, less its place in the stream.

    ``target`` is the transit time to allow for. It comes from the slowest packet in each fifth of a
    second, over the last eight seconds in which packets came, and so it follows the drift between
    the two clocks as well. It is at most ``limit`` above the best of those times.
    """

    def __init__(self) -> None:
        self.target = -math.inf
        self.limit = math.inf
        self._slowest: deque[float] = deque(maxlen=_SLOTS)
        self._slot_end = -math.inf

    def add(self, transit: float, arrival: float) -> None:
        slowest = self._slowest
        if arrival >= self._slot_end:
            self._slot_end = arrival + _SLOT_TIME
            slowest.append(transit)
        elif transit > slowest[-1]:
            slowest[-1] = transit
        else:
            return
        ranked = sorted(slowest)
        outliers = min(len(ranked) // 4, _OUTLIERS)
        self.target = min(ranked[-1 - outliers], ranked[0] + self.limit)
