"""Wait for things in other processes, which give no event to wait on."""

import inspect

import trio

POLL_SECONDS = 0.02


async def eventually(probe, accept=bool, *, seconds=30):
    """Call `probe` (plain or async) until `accept` likes its result, and return that result."""
    deadline = trio.current_time() + seconds
    while True:
        value = probe()
        if inspect.isawaitable(value):
            value = await value
        if accept(value):
            return value
        if trio.current_time() > deadline:
            raise AssertionError(f"still {value!r} after {seconds} s")
        await trio.sleep(POLL_SECONDS)
