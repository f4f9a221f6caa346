"""The room that a track's queue makes for one large frame, beyond its capacity.

A 4K keyframe alone has more packets than a queue holds by default, and it can arrive before the
reader has had a turn. So can all the frames that waited behind a hole, which count as one here.
"""

from collections.abc import Hashable

# The large frame may be this many times the capacity.
LARGE_FRAME_FACTOR = 3


class LargeFrame:
    """Follows the size of each frame in a queue, in packets, and picks one that isn't counted."""

    __slots__ = ("_capacity", "_chosen", "_sizes")

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._sizes: dict[Hashable, int] = {}
        self._chosen: Hashable = None

    @property
    def room(self) -> int:
        """How many packets the queue may hold beyond its capacity."""
        return min(self._sizes.get(self._chosen, 0), LARGE_FRAME_FACTOR * self._capacity)

    def add(self, frame: Hashable, packets: int) -> None:
        size = self._sizes[frame] = self._sizes.get(frame, 0) + packets
        if size > max(1, self._capacity // 2, self.room):
            self._chosen = frame

    def remove(self, frame: Hashable, packets: int) -> None:
        if left := self._sizes.pop(frame) - packets:
            self._sizes[frame] = left
