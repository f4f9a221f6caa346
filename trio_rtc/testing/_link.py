"""One direction of a host's access link: what is lost, and when the rest arrives."""

import math
import random
from collections.abc import Callable
from typing import Any

import attrs

# A bottleneck's drop-tail queue holds this many seconds of traffic, but at least this many bytes.
_QUEUE_TIME = 0.1
_MIN_QUEUE_SIZE = 48_000
_MIN_MTU = 68  # RFC 791


def _between(low: float, high: float) -> Callable[[object, "attrs.Attribute[Any]", Any], None]:
    def check(_: object, field: "attrs.Attribute[Any]", value: object) -> None:
        if value is None and field.default is None:
            return
        if not isinstance(value, int | float):
            raise TypeError(f"{field.name} must be a number, not {type(value).__name__}")
        if not (low <= value <= high and math.isfinite(value)):
            wanted = f"at least {low} and finite" if high == math.inf else f"from {low} to {high}"
            raise ValueError(f"{field.name} must be {wanted}, not {value}")

    return check


@attrs.frozen(kw_only=True)
class LinkSettings:
    delay: float = attrs.field(default=0.0, validator=_between(0, math.inf))
    jitter: float = attrs.field(default=0.0, validator=_between(0, math.inf))
    loss: float = attrs.field(default=0.0, validator=_between(0, 1))
    duplication: float = attrs.field(default=0.0, validator=_between(0, 1))
    bits_per_second: float | None = attrs.field(default=None, validator=_between(1, math.inf))
    mtu: int = attrs.field(default=1500, validator=_between(_MIN_MTU, math.inf))


class Link:
    """One direction of an access link.

    It has its own random generator, so traffic on other links doesn't change what this one loses.
    """

    __slots__ = ("_busy_until", "_random", "settings")

    def __init__(self, seed: str) -> None:
        self._random = random.Random(seed)
        self._busy_until = -math.inf
        self.settings = LinkSettings()

    def replace(self, settings: LinkSettings) -> None:
        self.settings = settings
        self._busy_until = -math.inf

    def carry(
        self, datagrams: list[bytes], header_size: int, now: float
    ) -> list[tuple[float, list[bytes]]]:
        """The datagrams that get through, in groups by their time of arrival."""
        link = self.settings
        largest, chance = link.mtu - header_size, self._random.random
        if link.loss:
            datagrams = [datagram for datagram in datagrams if chance() >= link.loss]
        datagrams = [datagram for datagram in datagrams if len(datagram) <= largest]
        if link.duplication:
            copies = ([datagram] * (1 + (chance() < link.duplication)) for datagram in datagrams)
            datagrams = [datagram for group in copies for datagram in group]
        if not link.jitter and link.bits_per_second is None:
            return [(now + link.delay, datagrams)] if datagrams else []
        arrivals = []
        for datagram in datagrams:
            if not self._queue_is_full(now):
                sent = self._serialize(len(datagram) + header_size, now)
                arrivals.append((sent + link.delay + link.jitter * chance(), [datagram]))
        return arrivals

    def carry_reliably(self, size: int, now: float, retransmission_time: float) -> float:
        """When ``size`` bytes of a TCP stream arrive. A loss delays them by one retransmission."""
        link, chance = self.settings, self._random.random
        penalty = retransmission_time if chance() < link.loss else 0.0
        return self._serialize(size, now) + link.delay + link.jitter * chance() + penalty

    def _queue_is_full(self, now: float) -> bool:
        rate = self.settings.bits_per_second
        if rate is None:
            return False
        return self._busy_until - now > max(_QUEUE_TIME, 8 * _MIN_QUEUE_SIZE / rate)

    def _serialize(self, size: int, now: float) -> float:
        rate = self.settings.bits_per_second
        if rate is None:
            return now
        self._busy_until = max(self._busy_until, now) + 8 * size / rate
        return self._busy_until
