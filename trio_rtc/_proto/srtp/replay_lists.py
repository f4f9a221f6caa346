"""The replay lists of all the SSRCs that have used one key (RFC 3711 3.3.2).

An SSRC can never be forgotten while its key is in use, or its packets could be replayed. But a long
call sees far more streams than are ever live at once. So only so many have a `ReplayWindow`, and
the quietest are *retired* to make room. All that stays of a retired SSRC is its highest index, in
twelve bytes, and every index up to that counts as used. If it sends again it gets a window back,
and has lost only the packets that were late.
"""

import secrets
from array import array
from bisect import bisect_left

from ..serial import RTP_WINDOW_SIZE, ReplayWindow

# The usual bounds on the SSRCs that have a window, and on all of them.
MAX_WINDOWS = 4096
MAX_SOURCES = 524_288

_MIN_WINDOWS = 64
_WINDOW_WEIGHT, _RETIRED_WEIGHT = 1400, 13  # bytes, with the containers' spare room


class ReplayLists:
    """The hot path reads ``windows`` itself, and comes here for an SSRC that has none."""

    __slots__ = ("_capacity", "_count", "_marks", "_retired", "_room", "_scatter", "windows")

    def __init__(self, capacity: int = MAX_SOURCES) -> None:
        self.windows: dict[int, ReplayWindow] = {}
        self._capacity = capacity
        self._room = min(max(capacity * MAX_WINDOWS // MAX_SOURCES, _MIN_WINDOWS), MAX_WINDOWS)
        self._count = 0
        self._marks: dict[int, int] = {}  # each window's highest index when room was last made
        # Sorted SSRCs and their highest indexes, in buckets that keep an insertion short. The peer
        # chooses the SSRCs, so it must not know which share a bucket.
        self._retired: dict[int, tuple[array[int], array[int]]] = {}
        self._scatter = secrets.randbits(32) | 1

    @property
    def is_full(self) -> bool:
        return self._count >= self._capacity

    @property
    def held(self) -> int:
        """Bytes of memory, at most."""
        return len(self.windows) * _WINDOW_WEIGHT + self._count * _RETIRED_WEIGHT

    def recall(self, ssrc: int) -> ReplayWindow | None:
        """A window for an SSRC that was retired. It is a copy, so nothing changes."""
        bucket = self._retired.get(self._bucket_of(ssrc))
        if bucket is None:
            return None
        ssrcs, indexes = bucket
        at = bisect_left(ssrcs, ssrc)
        if at == len(ssrcs) or ssrcs[at] != ssrc:
            return None
        return ReplayWindow.after(indexes[at], RTP_WINDOW_SIZE)

    def admit(self, ssrc: int, index: int) -> bool:
        """`ReplayWindow.admit` for an SSRC without a window, which gets one if the index is new."""
        window = self.recall(ssrc)
        if window is None:
            if self.is_full:
                return False
            self._count += 1
            window = ReplayWindow(index, RTP_WINDOW_SIZE)
        if not window.admit(index):
            return False
        if len(self.windows) >= self._room:
            self._make_room()
        self.windows[ssrc], self._marks[ssrc] = window, index
        return True

    def _make_room(self) -> None:
        """Retire the quarter that has sent least since the last time, and of equals the oldest."""
        windows, marks = self.windows, self._marks
        by_activity = sorted(windows, key=lambda ssrc: windows[ssrc].highest - marks[ssrc])
        for ssrc in by_activity[: self._room // 4]:
            self._retire(ssrc, windows.pop(ssrc).highest)
        self._marks = {ssrc: window.highest for ssrc, window in windows.items()}

    def _retire(self, ssrc: int, highest: int) -> None:
        number = self._bucket_of(ssrc)
        if number not in self._retired:
            self._retired[number] = array("I"), array("Q")
        ssrcs, indexes = self._retired[number]
        at = bisect_left(ssrcs, ssrc)
        if at < len(ssrcs) and ssrcs[at] == ssrc:
            indexes[at] = highest
        else:
            ssrcs.insert(at, ssrc)
            indexes.insert(at, highest)

    def _bucket_of(self, ssrc: int) -> int:
        return ssrc * self._scatter >> 26 & 0x3F
