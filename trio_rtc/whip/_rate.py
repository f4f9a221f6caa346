"""Limits the rate of requests that are costly to serve (RFC 9725 5)."""

import math

import trio

from ._errors import HttpError

MAX_WAIT = 2.0  # A request that would have to wait longer for its turn is refused.

# An ordinary offer is within both of these.
_USUAL_SIZE, _USUAL_SECTIONS = 32_768, 8
_MAX_WEIGHT = 32  # that of the most sections that a connection takes by default


def weight_of(sdp: str) -> float:
    """How many ordinary offers this text counts as."""
    sections = (sdp.count(f"{end}{letter}=") for end in "\r\n" for letter in "mM")
    return min(max(1.0, len(sdp) / _USUAL_SIZE, sum(sections) / _USUAL_SECTIONS), _MAX_WEIGHT)


class RateLimit:
    """A token bucket. ``burst`` requests pass at once, and then ``rate`` in each second."""

    def __init__(self, rate: float, burst: float) -> None:
        self._rate = rate
        self._burst = burst
        self._full_at = -math.inf

    async def admit(self, weight: float) -> None:
        """Wait for a request's turn, or raise `HttpError`. One that is refused uses nothing up.

        A heavy request waits no longer than a light one. Those after it make up for its weight.
        """
        now = trio.current_time()
        full_at = max(self._full_at, now)
        wait = full_at - now - (self._burst - 1) / self._rate
        if wait > MAX_WAIT:
            raise HttpError(429, "there are too many requests", retry_after=math.ceil(wait))
        self._full_at = full_at + weight / self._rate
        await trio.sleep(max(wait, 0))
