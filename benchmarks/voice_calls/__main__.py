"""Run the calls in a private network namespace, and print the table."""

import argparse
import json
import math
import sys
import tempfile
from pathlib import Path

from tests.lab import namespace

from ..machine import describe_machine
from ..rig import REPOSITORY, EndpointError, is_installed, make_tree
from . import __doc__ as method
from .table import Results, table

STACKS = ("trio_rtc", "asyncio", "aiortc")
MIN_SECONDS, MAX_CALLS = 0.5, 500


def numbers_of_calls(text: str) -> list[int]:
    return list(dict.fromkeys(map(int, text.split(","))))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.voice_calls",
        description=method,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--calls", type=numbers_of_calls, default="10,40", help="at once (default: %(default)s)")
    add("--seconds", type=float, default=12, help="the window of a run (default: %(default)s)")
    add("--stacks", default=",".join(STACKS), help="default: %(default)s")
    add("--baseline", metavar="REV", help="also run this git revision's or checkout's trio_rtc")
    add("--json", type=Path, metavar="FILE", help="write the figures, and the machine's")
    options = parser.parse_args()
    options.stacks = list(dict.fromkeys(options.stacks.split(",")))
    if unknown := [name for name in options.stacks if name not in STACKS]:
        parser.error(f"no stack {unknown[0]!r}; choose from {', '.join(STACKS)}")
    if not all(1 <= calls <= MAX_CALLS for calls in options.calls):
        parser.error(f"--calls must be from 1 to {MAX_CALLS}")
    if not MIN_SECONDS <= options.seconds < math.inf:
        parser.error(f"--seconds must be at least {MIN_SECONDS}")
    return options


def run(options: argparse.Namespace, baseline: Path) -> tuple[Results, float]:
    # NumPy starts threads, and a process that has any can't enter a user namespace.
    from .load import measure, measure_codec

    servers = {name: (name, REPOSITORY) for name in options.stacks}
    if options.baseline:
        servers[f"trio_rtc at {options.baseline}"] = ("trio_rtc", baseline)
    results: Results = {calls: {} for calls in options.calls}
    for calls in options.calls:
        for name, (library, tree) in servers.items():
            try:
                figures = measure(library, tree, calls, options.seconds)
            except EndpointError as error:
                figures = {"error": str(error)}
            results[calls][name] = figures
            print(f"{calls} calls: {name}: {figures}", file=sys.stderr, flush=True)
    return results, measure_codec(options.seconds)


def main() -> str | int:
    options = parse_arguments()
    for need in ("av", "numpy", *options.stacks):
        if not is_installed(need):
            return f"can't run the benchmark: {need} is not installed"
    if reason := namespace.why_unavailable():
        return f"can't run the benchmark: {reason}"
    namespace.isolate()
    namespace.ip("link set lo gso_max_segs 1")  # or a batch would be captured as one packet
    machine = describe_machine()
    if machine["cores"] < 2:
        print("with one core, the callers will hold up the server", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        try:
            if options.baseline:
                make_tree(options.baseline, Path(folder))
        except ValueError as error:
            return f"--baseline: {error}"
        results, codec_cost = run(options, Path(folder))
    print(", ".join(f"{key} {value}" for key, value in machine.items()), end="\n\n")
    print(table(results, codec_cost))
    if options.json:
        record = {"machine": machine, "codec_alone": codec_cost, "results": results}
        options.json.write_text(json.dumps(record, indent=1) + "\n")
    runs = (figures for stacks in results.values() for figures in stacks.values())
    return "some runs failed" if any("error" in figures for figures in runs) else 0


if __name__ == "__main__":
    sys.exit(main())
