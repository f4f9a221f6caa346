"""Runs a long computation (see ``_steps``) without holding up the event loop."""

from typing import TypeVar

import trio

from ._steps import Steps

_T = TypeVar("_T")

# About 10 ms. It is a count and not a time, so that a run in virtual time can be repeated.
TURN_COST = 3000


async def in_turns(steps: Steps[_T]) -> _T:  # noqa: ASYNC910
    """Its result. This is a checkpoint only if the work is long, and then it also ends with one."""
    spent, paused = 0, False
    try:
        while True:
            spent += next(steps)
            if spent >= TURN_COST:
                spent, paused = 0, True
                await trio.lowlevel.checkpoint()
    except StopIteration as stop:
        result: _T = stop.value
    if paused:
        await trio.lowlevel.checkpoint()
    return result  # noqa: ASYNC910
