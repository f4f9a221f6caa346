"""The links, and how long a call lasts."""

from typing import TypeAlias

SECONDS, WARM_UP = 36, 6
DELAY, QUEUE_TIME = 0.025, 0.3

# Each step has the second from which it holds, the bits per second, and the chance of loss.
Link: TypeAlias = list[tuple[float, float, float]]

LINKS: dict[str, Link] = {
    "steady": [(0, 1.5e6, 0)],
    "narrow": [(0, 0.25e6, 0)],
    "dip": [(0, 2e6, 0), (10, 0.4e6, 0), (18, 2e6, 0)],
    "loss-5": [(0, 2e6, 0.05)],
    "loss-15": [(0, 2e6, 0.15)],
}


def scaled(name: str, seconds: float) -> Link:
    return [(at * seconds / SECONDS, rate, loss) for at, rate, loss in LINKS[name]]


def warm_up(seconds: float) -> float:
    return WARM_UP * seconds / SECONDS
