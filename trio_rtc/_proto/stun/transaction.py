"""When a client sends a request again, and when it gives up (RFC 8489 6.2.1 and 6.2.2)."""

import math

# Half of the RFC's default, as in browsers: gathering has only a few seconds.
INITIAL_RTO = 0.25
MAX_RTO = 8.0
TIMEOUT = 39.5  # the RFC's, for both UDP and TCP


class Transaction:
    """The retransmission timer of one request, which its owner has just sent for the first time.

    At ``deadline`` the owner calls `retransmit`. Over a ``reliable`` transport the request is never
    sent again, but the deadlines are the same, since a late one is how a stall of ours shows.
    """

    __slots__ = (
        "_expires",
        "_max_rto",
        "_reliable",
        "_rto",
        "deadline",
        "request",
        "sends",
        "started",
    )

    def __init__(
        self,
        request: bytes,
        now: float,
        *,
        reliable: bool = False,
        rto: float = INITIAL_RTO,
        max_rto: float = MAX_RTO,
        timeout: float = TIMEOUT,
    ) -> None:
        self.request = request
        self.started = now
        self.sends = 1
        self._reliable = reliable
        self._rto = rto
        self._max_rto = max_rto
        self._expires = now + timeout
        self.deadline = min(now + self._rto, self._expires)

    @property
    def transaction_id(self) -> bytes:
        return self.request[8:20]

    def retransmit(self, now: float) -> bytes | None:
        """What to send again, which may be empty, or None if the transaction has timed out."""
        if self.deadline < min(now, self._expires):
            self._expires += now - self.deadline  # Our own lateness is not the server's.
        if now >= self._expires:
            self.deadline = math.inf
            return None
        self._rto = min(2 * self._rto, self._max_rto)
        self.deadline = min(now + self._rto, self._expires)
        if self._reliable:
            return b""
        self.sends += 1
        return self.request
