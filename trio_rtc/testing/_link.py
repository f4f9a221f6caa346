"""One direction of a host's access link: what is lost, and when the rest arrives."""

import math
import random
from collections.abc import Callable
from typing import Any, TypeAlias

import attrs

from ._bottleneck import Bottleneck, Queued
from ._competition import Competition
from ._fabric import Fabric
from ._loss import Losses

_MIN_MTU = 68  # RFC 791
_MAX_FLOWS = 100

Arrive: TypeAlias = Callable[[list[bytes]], None]
# Is told when a datagram joined the queue, its size with headers, and when it left or None.
Watcher: TypeAlias = Callable[[float, int, float | None], None]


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
    queue_time: float | None = attrs.field(default=None, validator=_between(0, math.inf))
    loss_burst: float = attrs.field(default=1, validator=_between(1, math.inf))
    competing_flows: int = attrs.field(default=0, validator=_between(0, _MAX_FLOWS))

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.competing_flows, int):
            raise TypeError(f"competing_flows must be an int, not {self.competing_flows!r}")
        if self.competing_flows and self.bits_per_second is None:
            raise ValueError("competing_flows needs a bottleneck: give bits_per_second too")


class _Datagram(Queued):
    __slots__ = ("arrive", "arrives", "data", "luck")

    def __init__(self, data: bytes, size: int, now: float, luck: float, arrive: Arrive) -> None:
        super().__init__(size, now)
        self.data, self.arrive = data, arrive
        self.luck = luck  # its share of the jitter
        self.arrives: float | None = None


class Link:
    """One direction of an access link: first loss, then the bottleneck, then delay.

    It has its own random generator, so traffic on other links doesn't change what this one loses.
    """

    def __init__(self, fabric: Fabric, seed: str) -> None:
        self.settings = LinkSettings()
        self.bottleneck = Bottleneck()
        self.competition = Competition(self.bottleneck, f"{seed} flows")
        self.watchers: list[Watcher] = []
        self._fabric = fabric
        self._chance = random.Random(seed).random
        self._losses = Losses(0, 1, self._chance)

    def replace(self, link: LinkSettings) -> None:
        now = self._fabric.now()
        self.competition.advance(now)
        self.settings = link
        self._losses = Losses(link.loss, link.loss_burst, self._chance)
        for item in self.bottleneck.change(link.bits_per_second, link.queue_time, now):
            if isinstance(item, _Datagram):
                self._schedule(item)
        self.competition.change(
            link.competing_flows,
            delay=link.delay,
            rate=link.bits_per_second or math.inf,
            loss=link.loss,
            loss_burst=link.loss_burst,
            now=now,
        )

    def carry(self, datagrams: list[bytes], header_size: int, arrive: Arrive) -> list[bytes]:
        """Return the datagrams that get through in no time. Later ones are given to ``arrive``."""
        link, now = self.settings, self._fabric.now()
        largest, chance = link.mtu - header_size, self._chance
        if link.loss:
            datagrams = [datagram for datagram in datagrams if not self._losses.takes_next()]
        datagrams = [datagram for datagram in datagrams if len(datagram) <= largest]
        if link.duplication:
            copies = ([datagram] * (1 + (chance() < link.duplication)) for datagram in datagrams)
            datagrams = [datagram for group in copies for datagram in group]
        if link.jitter or link.bits_per_second is not None:
            self.competition.advance(now)
            for data in datagrams:
                self._enqueue(data, len(data) + header_size, now, arrive)
        elif not link.delay:
            return datagrams
        elif datagrams:
            self._fabric.call_at(now + link.delay, arrive, datagrams)
        return []

    def carry_reliably(self, size: int, start: float, retransmission_time: float) -> float:
        """When ``size`` bytes of a TCP stream arrive. A loss delays them by one retransmission."""
        link, now = self.settings, self._fabric.now()
        penalty = retransmission_time if self._losses.takes_next() else 0.0
        self.competition.advance(now)
        self.bottleneck.add(chunk := Queued(size, start), now)
        return chunk.leaves + link.delay + link.jitter * self._chance() + penalty

    def _enqueue(self, data: bytes, size: int, now: float, arrive: Arrive) -> None:
        if self.bottleneck.is_full(now):
            for watcher in self.watchers:
                watcher(now, size, None)
        else:
            datagram = _Datagram(data, size, now, self._chance(), arrive)
            self.bottleneck.add(datagram, now)
            self._schedule(datagram)

    def _schedule(self, datagram: _Datagram) -> None:
        when = datagram.leaves + self.settings.delay + self.settings.jitter * datagram.luck
        if when != datagram.arrives:
            datagram.arrives = when
            self._fabric.call_at(when, self._hand_over, datagram, when)

    def _hand_over(self, datagram: _Datagram, when: float) -> None:
        if datagram.arrives == when:  # or else a change of the link has moved it
            datagram.arrives = None
            for watcher in self.watchers:
                watcher(datagram.joined, datagram.size, datagram.leaves)
            datagram.arrive([datagram.data])
