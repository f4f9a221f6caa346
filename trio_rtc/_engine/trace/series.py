"""The trace's time series, which covers the whole of a connection's life in bounded memory.

Its first rows and its latest stay as they were taken. Those between are merged into longer and
longer ones, so a count still adds up to the same total, and a peak is still the peak.
"""

import math
from array import array
from collections.abc import Callable, Iterable, Sequence

NONE = -1.0  # in a column of peaks: nothing was measured

# Each column, and how its rows are merged. Names and meanings are part of the stored format.
COLUMNS: dict[str, Callable[[Iterable[float]], float]] = {
    "bytes_sent": sum,
    "bytes_received": sum,
    "expected_out": sum,
    "lost_out": sum,
    "expected_in": sum,
    "lost_in": sum,
    "media_limited": sum,
    "data_limited": sum,
    "lag": sum,
    "stall": max,
    "round_trip_time": max,
    "queue_out": max,
    "queue_in": max,
    "estimate": min,
}
_WIDTH = len(COLUMNS)
_COUNTS = 6  # The first so many columns, and the last, are whole numbers.

FIRST_ROWS, MIDDLE_ROWS, LATEST_ROWS = 60, 128, 120
_BATCH = 32  # Rows leave the latest so many at a time, which makes merging cheap.


class Series:
    """A row covers the time from the end of the one before it to its own end."""

    __slots__ = ("_ends", "_middle", "_span", "_values")

    def __init__(self) -> None:
        self._ends = array("d")
        self._values = array("f")
        self._middle = 0  # how many rows are merged ones
        self._span = 2.0  # the most seconds that rows are merged into

    def add(self, end: float, row: Sequence[float]) -> None:
        self._ends.append(end)
        self._values.extend(row)
        start = FIRST_ROWS + self._middle
        if len(self._ends) >= start + LATEST_ROWS + _BATCH:
            self._merge(max(start - 1, FIRST_ROWS), start + _BATCH)
            while self._middle > MIDDLE_ROWS:
                self._span *= 2
                self._merge(FIRST_ROWS, FIRST_ROWS + self._middle)

    def _merge(self, start: int, stop: int) -> None:
        """Join neighbours among these rows, which then end the middle."""
        ends, values = self._ends, self._values
        new_ends, new_values = array("d"), array("f")
        first = start
        while first < stop:
            after, latest = first + 1, ends[first - 1] + self._span
            while after < stop and ends[after] <= latest:
                after += 1
            rows = values[first * _WIDTH : after * _WIDTH]
            if after > first + 1:
                merged = [merge(rows[n::_WIDTH]) for n, merge in enumerate(COLUMNS.values())]
                rows = array("f", merged)
            new_ends.append(ends[after - 1])
            new_values += rows
            first = after
        ends[start:stop], values[start * _WIDTH : stop * _WIDTH] = new_ends, new_values
        self._middle = start + len(new_ends) - FIRST_ROWS

    def to_dict(self, more: Iterable[tuple[float, Sequence[float]]]) -> dict[str, object]:
        """The columns, with ``more`` rows at the end that are not kept."""
        ends, values = list(self._ends), list(self._values)
        for end, row in more:
            ends.append(end)
            values += row
        columns: dict[str, object] = {"time": [round(end, 3) for end in ends]}
        for n, (name, merge) in enumerate(COLUMNS.items()):
            digits = None if n < _COUNTS or merge is min else 4
            columns[name] = [
                None if each == math.inf or (merge is max and each < 0) else round(each, digits)
                for each in values[n::_WIDTH]
            ]
        return columns
