"""How long to hold sound back, so that nearly every packet is there when its turn comes."""

import math
from collections import deque

_SLOT_TIME = 0.2
_SLOTS = 40
# The two slowest slots may hold what one stall has held up. They count for at most this many
# seconds above the third.
_MAX_OUTLIER = 0.06
_FEW_SLOTS = 8
_MAX_SPREAD = 0.5  # seconds above the best slot, as when a long queue drains slowly
_RECENT_SLOTS = 5


class DelayTarget:
    """Follows the packets' transit times: when each arrived, less its place in the stream.

    ``target`` is the transit time to allow for. It comes from the slowest packet in each fifth of a
    second, over the last eight seconds in which packets came, and so it follows the drift between
    the two clocks as well. ``limit`` is the most that it may be above the last second's fastest.

    Each change of delay bends the sound a little. So it takes two slow packets to raise the target,
    and one is enough to keep it up.
    """

    def __init__(self) -> None:
        self.target = -math.inf
        self.limit = math.inf
        self._slowest: deque[float] = deque(maxlen=_SLOTS)
        self._fastest: deque[float] = deque(maxlen=_RECENT_SLOTS)
        self._slot_end = -math.inf

    def add(self, transit: float, arrival: float, *, dispensable: bool) -> None:
        """A ``dispensable`` packet is not worth waiting long for."""
        slowest, fastest = self._slowest, self._fastest
        if dispensable and slowest and transit > self.target + _MAX_OUTLIER:
            return
        if arrival >= self._slot_end:
            self._slot_end = arrival + _SLOT_TIME
            slowest.append(transit)
            fastest.append(transit)
        elif transit > slowest[-1]:
            slowest[-1] = transit
        else:
            fastest[-1] = min(fastest[-1], transit)
            return
        ranked = sorted(slowest)
        if len(ranked) < _FEW_SLOTS:
            target = ranked[-1 - len(ranked) // 4]
        else:
            third, second, first = ranked[-3:]
            target = min(max(second, min(self.target, first)), third + _MAX_OUTLIER)
        self.target = min(target, ranked[0] + _MAX_SPREAD, min(fastest) + self.limit)
