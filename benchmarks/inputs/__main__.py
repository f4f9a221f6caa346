"""Prints the longest step of each case, in milliseconds of CPU time."""

import argparse
import gc
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any

import trio
import trio.testing

from trio_rtc.testing import open_virtual_network

from .descriptions import by_negotiate, by_setters, by_whip
from .meter import LongestStep
from .packets import CASES, by_batch
from .shapes import MAX_SIZE, SHAPES

_BODY_SIZE = 256 << 10  # an endpoint's default
_WAYS = {
    "setters": (by_setters, _BODY_SIZE),
    "setters-4mib": (by_setters, MAX_SIZE),
    "negotiate": (by_negotiate, MAX_SIZE),
    "whip": (by_whip, _BODY_SIZE),
}


def measure(case: Callable[..., Awaitable[None]], *arguments: Any) -> float:
    """The collector is off, since its pauses depend on all else that a process holds."""
    meter = LongestStep(time.thread_time)

    async def run() -> None:
        async with open_virtual_network() as net:
            await case(net, meter, *arguments)

    gc.collect()
    gc.disable()
    trio.run(run, clock=trio.testing.MockClock(autojump_threshold=0))
    return meter.longest


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.inputs", description=__doc__)
    parser.add_argument(
        "--ways", nargs="+", choices=[*_WAYS, "packets"], default=[*_WAYS, "packets"]
    )
    parser.add_argument("cases", nargs="*", help="by default, all")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    for way in options.ways:
        for name in CASES if way == "packets" else SHAPES:
            if name in (options.cases or [name]):
                if way == "packets":
                    seconds = measure(by_batch, name)
                else:
                    seconds = measure(_WAYS[way][0], SHAPES[name], _WAYS[way][1])
                print(f"{way:14}{name:22}{seconds * 1000:6.0f} ms", flush=True)


if __name__ == "__main__":
    main()
