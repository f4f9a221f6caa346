"""The trace's series stays bounded, and loses neither totals nor peaks."""

import math
from itertools import pairwise

from trio_rtc._engine.trace.series import COLUMNS, FIRST_ROWS, LATEST_ROWS, NONE, Series


def row(**values):
    gauges = {"round_trip_time": NONE, "queue_out": NONE, "queue_in": NONE, "estimate": math.inf}
    return list((dict.fromkeys(COLUMNS, 0) | gauges | values).values())


def test_a_long_call_keeps_its_ends_in_detail_and_its_middle_coarsely():
    series, usual, length = Series(), row(bytes_sent=8, estimate=9000), 100_000
    for second in range(1, length + 1):
        odd = second == 30_000
        series.add(second, row(bytes_sent=8, stall=2, estimate=5, queue_in=1) if odd else usual)
    columns = series.to_dict([])
    times = columns["time"]
    assert len(times) <= 340
    assert times[:FIRST_ROWS] == list(range(1, FIRST_ROWS + 1))
    assert times[-LATEST_ROWS:] == list(range(length - LATEST_ROWS + 1, length + 1))
    spans = [b - a for a, b in pairwise([0, *times])]
    assert max(spans) < length / 30
    assert columns["bytes_sent"] == [8 * span for span in spans]
    at = next(n for n, time in enumerate(times) if time >= 30_000)
    assert (columns["stall"][at], columns["estimate"][at], columns["queue_in"][at]) == (2, 5, 1)
    assert set(columns["round_trip_time"]) == {None}
