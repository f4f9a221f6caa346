"""One call's link, run as a program.

ports                -> {for_speaker, for_listener}
connect {port}       -> {}               Relay to the listener's port, with delay alone.
impair {start}       -> {}               The link does its worst from that monotonic time.
stop                 -> {lost, kbit_s}
"""

import random
import sys
import time
from contextlib import closing

from ..commands import read_command, reply
from ..relay import Relay
from .links import DELAY, LINKS, Link

_RTCP_TYPES = range(192, 224)  # RFC 5761 section 4


class Path:
    def __init__(self, link: Link, seed: int, extra_delay: float) -> None:
        self.start = float("inf")
        self._link, self._extra_delay = link, extra_delay
        self._fates, self._rtcp_chance = link.fates(seed), random.Random(-seed - 1)
        self._packets = self._lost = self._bytes = 0
        self._last_at = 0.0

    def fate(self, data: bytes, from_speaker: bool) -> float | None:
        delay: float | None = DELAY
        if time.monotonic() >= self.start and len(data) > 1 and data[0] >> 6 == 2:
            if data[1] in _RTCP_TYPES:
                delay = None if self._rtcp_chance.random() < self._link.loss else DELAY
            elif from_speaker:
                delay, self._last_at = next(self._fates), time.monotonic()
                self._packets += 1
                self._lost += delay is None
                self._bytes += len(data)
        return None if delay is None else delay + self._extra_delay

    def figures(self) -> dict[str, float]:
        return {
            "lost": self._lost / max(1, self._packets),
            "kbit_s": 8 * self._bytes / (self._last_at - self.start) / 1000,
        }


def main(address: str, link: str, seed: str, extra_delay: str) -> None:
    path = Path(LINKS[link], int(seed), float(extra_delay))
    with closing(Relay(address)) as relay:
        reply()
        read_command()
        reply(for_speaker=relay.port_for_sender, for_listener=relay.port_for_receiver)
        port = read_command()["port"]
        reply()
        relay.forward(port, path.fate)
        path.start = read_command()["start"]
        reply()
        relay.forward(port, path.fate)
        reply(**path.figures())


if __name__ == "__main__":
    main(*sys.argv[1:])
