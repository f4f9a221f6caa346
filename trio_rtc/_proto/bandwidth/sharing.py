"""Divides a bitrate: minimums first, and the rest by weight (RFC 8835 4.1)."""

from collections.abc import Sequence
from typing import NamedTuple


class Claim(NamedTuple):
    minimum: float
    maximum: float
    weight: float


def share(total: float, claims: Sequence[Claim]) -> list[float]:
    """What each claim gets. If the minimums don't all fit, they are shared by weight too."""
    least = _fill(total, [(min(claim.minimum, claim.maximum), claim.weight) for claim in claims])
    rest = [(claim.maximum - got, claim.weight) for claim, got in zip(claims, least, strict=True)]
    return [sum(parts) for parts in zip(least, _fill(total - sum(least), rest), strict=True)]


def _fill(total: float, wants: list[tuple[float, float]]) -> list[float]:
    """Share by weight. What one doesn't want goes to the others."""
    shares, weights = [0.0] * len(wants), sum(weight for _, weight in wants)
    for index in sorted(range(len(wants)), key=lambda n: wants[n][0] / wants[n][1]):
        wanted, weight = wants[index]
        shares[index] = min(wanted, max(total, 0.0) * weight / weights)
        total, weights = total - shares[index], weights - weight
    return shares
