"""A timeout for the peer that a stall of our own loop can't use up."""

from collections.abc import Awaitable, Callable

import trio

_PARTS = 8


async def in_time(seconds: float, wait: Callable[[], Awaitable[object]]) -> bool:
    """Whether ``wait`` returns within so many seconds. It may be cancelled and called again.

    The time is waited in parts, and a stall of any length ends only one of them.
    """
    for _ in range(_PARTS):
        with trio.move_on_after(seconds / _PARTS):
            await wait()
            return True
    return False
