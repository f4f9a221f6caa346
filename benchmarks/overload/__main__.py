"""Put the server under each load in turn, and print the table."""

import argparse
import json
import math
import os
import resource
import statistics
import subprocess
import sys
from collections import Counter
from contextlib import AsyncExitStack, ExitStack, closing
from pathlib import Path

import trio

from tests.lab import namespace

from ..machine import describe_machine
from ..report import markdown
from ..rig import Process
from . import __doc__ as method
from .callers import Callers
from .server import until_failure

_CORES = sorted(os.sched_getaffinity(0))
_GOOD = 0.95
_MOST_CALLS = 40  # at saturation
_AFTERWARDS = 10
_NICENESS = {"media": 7, "handler": 0, "data": 2}


class Run:
    def __init__(self, server, callers, options):
        self.server, self.callers, self.options = server, callers, options

    async def watch(self, seconds):
        """The figures of each second."""
        figures, end = [], trio.current_time() + seconds
        before = Counter(await self.callers.ask("count")), self.callers.counts.copy()
        while trio.current_time() < end:
            await trio.sleep(1)
            after = Counter(await self.callers.ask("count")), self.callers.counts.copy()
            (got, sent), before = (new - old for old, new in zip(before, after, strict=True)), after
            figures.append(
                {kind: min(1, got[kind] / max(1, sent[kind])) for kind in ("video", "audio")}
                | {"left": end - trio.current_time(), "memory": self.server.resident_kib() / 1024}
                | {"calls": sent["video"] / 30 / got["time"], "bits": sent["bits"] / got["time"]}
                | {"bytes": got["bytes"] / got["time"]}
            )
            if self.options.verbose:
                print({name: round(each, 2) for name, each in figures[-1].items()}, file=sys.stderr)
        return figures

    async def call(self, count):
        while self.callers.calls < count:
            await self.callers.add_call()
        self.callers.active = count

    async def media(self):
        callers, saturating = self.callers, 4
        while saturating < _MOST_CALLS:
            await self.call(saturating)
            if statistics.mean(each["video"] for each in (await self.watch(4))[1:]) < _GOOD:
                break
            saturating = math.ceil(saturating * 1.25)
        callers.active = 0
        while callers.calls < 3 * saturating:
            await callers.add_call()
        callers.active = 3 * saturating
        during = await self.watch(self.options.seconds)
        callers.active = saturating // 2
        sending = statistics.mean(each["calls"] for each in during)
        return f"{sending:.0f} calls, where {saturating} saturate", during

    async def handler(self):
        await self.call(4)
        await self.watch(2)
        await self.callers.ask("set", blocking=0.1)
        during = await self.watch(self.options.seconds)
        await self.callers.ask("set", blocking=0)
        return "4 calls, 100 ms a frame", during

    async def data(self):
        for _ in range(self.options.uploads):
            await self.callers.add_upload()
        await self.call(2)
        self.callers.flooding = True
        during = await self.watch(self.options.seconds)
        self.callers.flooding = False
        for channel in self.callers.channels:  # The load goes on while their queues empty.
            await until_failure(channel.wait_flushed)
        rate = statistics.mean(each["bytes"] for each in during) / 1e6
        return f"{self.options.uploads} uploads, {rate:.0f} MB/s in all", during

    async def measure(self, load):
        description, during = await getattr(self, load)()
        after = await self.watch(_AFTERWARDS)
        totals = Counter(await self.callers.ask("totals")) + self.callers.counts
        memory, quarter = [each["memory"] for each in during], max(1, len(during) // 4)
        good = [min(each["video"], each["audio"]) for each in after]
        bad = [
            each["left"]
            for at, each in enumerate(after[:-1])
            if good[at] < _GOOD and statistics.mean(good[at : at + 2]) < _GOOD
        ]
        return {
            "Load": description,
            "Failed": totals["failed"],
            "Disconnected": totals["disconnected"],
            "Good audio": f"{statistics.mean(each['audio'] for each in during):.0%}",
            "Good video": f"{statistics.mean(each['video'] for each in during):.0%}",
            "Dropped": totals["dropped"],
            "NACKs": totals["nacks"],
            "Keyframe requests": totals["keyframe requests"],
            "Memory": f"{max(memory[: 2 * quarter]):.0f} to {max(memory[-quarter:]):.0f} MiB",
            "Recovery": f"{_AFTERWARDS - min(bad, default=_AFTERWARDS):.1f} s",
        }


async def measure(server, load, options):
    with trio.CancelScope() as scope:
        async with AsyncExitStack() as stack:
            nursery = await stack.enter_async_context(trio.open_nursery())
            callers = Callers(server, stack, nursery, options.adaptive)
            figures = await Run(server, callers, options).measure(load)
            scope.cancel()
            await trio.lowlevel.checkpoint()
    return figures


def run(load, options):
    with ExitStack() as stack:
        os.sched_setaffinity(0, {_CORES[-1]})  # which the children inherit
        arguments = [_NICENESS[load], *["--no-mux"] * options.no_mux]
        server = stack.enter_context(closing(Process("server", *arguments, package=__package__)))
        server.wait_ready()
        if _NICENESS[load]:
            spin = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(10**5))"
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", spin])).kill)
        os.sched_setaffinity(0, {_CORES[0]})
        return trio.run(measure, server, load, options)


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.overload",
        description=method,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--loads", default="media,handler,data", help="default: %(default)s")
    add("--seconds", type=int, default=120, help="of each load (default: %(default)s)")
    add("--uploads", type=int, default=500, help="default: %(default)s")
    add("--no-mux", action="store_true", help="give each connection sockets of its own")
    add("--adaptive", action="store_true", help="pace the video, and keep to the estimate")
    add("--verbose", action="store_true", help="print the figures of each second")
    add("--json", type=Path, metavar="FILE", help="write the figures, and the machine's")
    options = parser.parse_args()
    options.loads = options.loads.split(",")
    if not set(options.loads) <= set(_NICENESS):
        parser.error("choose --loads from media, handler and data")
    if not (0 < options.seconds <= 3600 and 0 < options.uploads <= 2000):
        parser.error("--seconds must be from 1 to 3600, and --uploads from 1 to 2000")
    return options


def main():
    options = parse_arguments()
    if reason := namespace.why_unavailable():
        return f"can't run the benchmark: {reason}"
    namespace.isolate()
    resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
    machine = describe_machine()
    results = [run(load, options) for load in options.loads]
    print(", ".join(f"{key} {value}" for key, value in machine.items()), end="\n\n")
    rows = [tuple(map(str, each.values())) for each in results]
    print(markdown([tuple(results[0]), ("---",) * len(results[0]), *rows]))
    if options.json:
        options.json.write_text(json.dumps({"machine": machine, "results": results}) + "\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
