"""The link: a UDP relay with a bottleneck towards the viewer, run as a program.

It reads one JSON command a line, and answers each with one.

    open                                       -> {for_sender, for_viewer}   The port for each.
    start {link, viewer_port, warm_up, seed}   -> {}                         The clock starts.
    stop                                       -> {queue_p95_ms, series}
"""

import json
import random
import statistics
import sys
import time
from collections import defaultdict
from contextlib import closing
from typing import Any

from ..commands import reply
from ..relay import Relay
from .links import DELAY, QUEUE_TIME, Link

SERIES_STEP = 0.5
_IP_AND_UDP_HEADERS = 28


class Bottleneck:
    """Loses, queues and drops datagrams. Times are from the start of the call."""

    def __init__(self, link: Link, warm_up: float, seed: int) -> None:
        self._link, self._warm_up = link, warm_up
        self._random = random.Random(seed)
        self._busy_until = 0.0
        self._passed: list[tuple[float, float, int]] = []  # when it came, when it left, and bits

    def admit(self, size: int, now: float) -> float | None:
        """When the datagram will have passed, or None if it won't."""
        _, rate, loss = max(step for step in self._link if step[0] <= now)
        if self._random.random() < loss or self._busy_until - now >= QUEUE_TIME:
            return None
        bits = 8 * (size + _IP_AND_UDP_HEADERS)
        self._busy_until = max(self._busy_until, now) + bits / rate
        self._passed.append((now, self._busy_until, bits))
        return self._busy_until

    def figures(self, now: float) -> dict[str, Any]:
        """The series has a time, the kbit/s that left and the longest wait in ms, for each step."""
        waits = [left - came for came, left, _ in self._passed if came > self._warm_up]
        carried, longest = defaultdict[int, int](int), defaultdict[int, float](float)
        for came, left, bits in self._passed:
            carried[int(left / SERIES_STEP)] += bits
            step = int(came / SERIES_STEP)
            longest[step] = max(longest[step], left - came)
        p95 = round(1000 * statistics.quantiles(waits, n=20)[-1]) if len(waits) > 1 else None
        series = [
            (
                (n + 0.5) * SERIES_STEP,
                round(carried[n] / SERIES_STEP / 1000),
                round(longest[n] * 1000),
            )
            for n in range(int(now / SERIES_STEP))
        ]
        return {"queue_p95_ms": p95, "series": series}


def main(address: str) -> None:
    def fate(data: bytes, from_sender: bool) -> float | None:
        if not from_sender:
            return DELAY
        now = time.monotonic() - start
        passed_at = bottleneck.admit(len(data), now)
        return None if passed_at is None else passed_at - now + DELAY

    with closing(Relay(address)) as relay:
        reply()
        input()
        reply(for_sender=relay.port_for_sender, for_viewer=relay.port_for_receiver)
        command = json.loads(input())
        bottleneck = Bottleneck(command["link"], command["warm_up"], command["seed"])
        reply()
        start = time.monotonic()
        relay.forward(command["viewer_port"], fate)
        reply(**bottleneck.figures(time.monotonic() - start))


if __name__ == "__main__":
    main(sys.argv[1])
