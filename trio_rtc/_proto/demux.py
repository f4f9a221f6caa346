"""Tells apart the protocols that share one port, by a datagram's first bytes (RFC 7983 7).

The tests are constants and not functions, because they run on every datagram and a call would
cost more than the test. A slice such as ``datagram[:1]`` is safe on an empty datagram.
"""

from typing import Final

# STUN begins with 0 to 3, so ``min(batch) < ABOVE_STUN`` searches a whole batch in one pass in C.
ABOVE_STUN: Final = b"\x04"
DTLS_FIRST_BYTES: Final = frozenset(bytes([first]) for first in range(20, 64))
RTP_FIRST_BYTES: Final = frozenset(bytes([first]) for first in range(128, 192))
# RTCP begins as RTP does, and its packet type tells the two apart (RFC 5761 4).
RTCP_SECOND_BYTES: Final = frozenset(bytes([second]) for second in range(192, 224))


def total_size(pieces: list[bytes]) -> int:
    """When compiled, this loop is many times as fast as `sum` and `map`."""
    size = 0
    for piece in pieces:
        size += len(piece)
    return size
