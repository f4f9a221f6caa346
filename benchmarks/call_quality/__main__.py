"""Run the calls in a private network namespace, and print the table."""

import argparse
import json
import math
import sys
from pathlib import Path

from tests.lab import namespace
from tests.lab.replies import BrowserError

from ..machine import describe_machine
from ..rig import EndpointError, is_installed
from . import __doc__ as method
from .links import LINKS, SECONDS
from .plot import plot
from .table import Results, table

SENDERS = ("chromium", "trio_rtc", "aiortc")
MIN_SECONDS = 2


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.call_quality",
        description=method,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("links", nargs="*", metavar="LINK", help=f"default: all of {', '.join(LINKS)}")
    add("--senders", default=",".join(SENDERS), help="default: %(default)s")
    add("--runs", type=int, default=3, help="calls of each sender on each link (default: 3)")
    add("--seconds", type=float, default=SECONDS, help="of each call (default: %(default)s)")
    add("--json", type=Path, metavar="FILE", help="write every run's figures, and the machine's")
    add("--svg", type=Path, metavar="FILE", help="write a plot of rate and delay over time")
    options = parser.parse_args()
    options.links = list(dict.fromkeys(options.links or LINKS))
    options.senders = list(dict.fromkeys(options.senders.split(",")))
    for what, names, known in (
        ("link", options.links, LINKS),
        ("sender", options.senders, SENDERS),
    ):
        if unknown := [name for name in names if name not in known]:
            parser.error(f"no {what} {unknown[0]!r}; choose from {', '.join(known)}")
    if options.runs < 1 or not MIN_SECONDS <= options.seconds < math.inf:
        parser.error(f"--runs must be at least 1, and --seconds at least {MIN_SECONDS}")
    return options


def run_calls(options: argparse.Namespace) -> Results:
    """Take turns, so that a slow spell of the machine falls on all senders alike."""
    # NumPy starts threads, and a process that has any can't enter a user namespace.
    from .call import measure

    results: Results = {link: {name: [] for name in options.senders} for link in options.links}
    for run in range(options.runs):
        for link in options.links:
            for sender in options.senders[:: -1 if run % 2 else 1]:
                try:
                    figures = measure(sender, link, options.seconds, seed=run + 1)
                except (EndpointError, BrowserError) as error:
                    figures = {"error": str(error)}
                results[link][sender].append(figures)
                shown = {name: value for name, value in figures.items() if name != "series"}
                print(f"{link}: {sender}: {shown}", file=sys.stderr, flush=True)
    return results


def main() -> str | int:
    options = parse_arguments()
    for need in ("chromium", "av", "numpy", *options.senders):
        if not is_installed(need):
            return f"can't run the benchmark: {need} is not installed"
    if reason := namespace.why_unavailable():
        return f"can't run the benchmark: {reason}"
    namespace.isolate()
    machine = describe_machine()
    results = run_calls(options)
    print(", ".join(f"{key} {value}" for key, value in machine.items()), end="\n\n")
    print(table(results))
    if options.json:
        record = {"machine": machine, "seconds": options.seconds, "results": results}
        options.json.write_text(json.dumps(record) + "\n")
    if options.svg:
        options.svg.write_text(plot(results, options.seconds), encoding="utf-8")
    runs = (run for senders in results.values() for runs in senders.values() for run in runs)
    return "some runs failed" if any("error" in run for run in runs) else 0


if __name__ == "__main__":
    sys.exit(main())
