"""The links, and what each does to a packet."""

import random
from collections.abc import Iterator
from typing import NamedTuple

from ..call_quality.links import DELAY

_BURST_PACKETS = 3


class Link(NamedTuple):
    loss: float = 0
    bursts: bool = False
    jitter: float = 0

    def fates(self, seed: int) -> Iterator[float | None]:
        """The delay of each RTP packet in turn, or None if it is lost."""
        chance, lost = random.Random(seed), False
        after_loss = after_arrival = self.loss
        if self.bursts:
            after_loss = 1 - 1 / _BURST_PACKETS
            after_arrival = self.loss / (1 - self.loss) / _BURST_PACKETS
        while True:
            lost = chance.random() < (after_loss if lost else after_arrival)
            yield None if lost else DELAY + chance.uniform(0, self.jitter)


CLEAN = "clean"
LINKS = {
    CLEAN: Link(),
    **{f"loss-{percent}": Link(percent / 100) for percent in (5, 10, 20)},
    **{f"burst-{percent}": Link(percent / 100, bursts=True) for percent in (5, 10, 20)},
    "jitter-60": Link(jitter=0.06),
}
