"""Run the relays in turn, in a private network namespace, and print the table."""

import argparse
import json
import re
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import trio

from tests.lab import namespace

from ..machine import describe_machine
from ..report import describe, markdown
from ..rig import make_compiled_tree
from . import __doc__ as method
from .load import RELAYS, measure

RIVAL = "janus"


def loads(text):
    if not re.fullmatch(r"([1-9]\d{0,2}x[1-9]\d?,)+", text + ","):
        raise argparse.ArgumentTypeError("give viewers and packets a frame, as in 25x5,250x2")
    return text.split(",")


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.fan_out",
        description=method,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--loads", type=loads, default="25x5,100x5,25x1,250x1", help="default: %(default)s")
    add("--relays", default=",".join(RELAYS), help="default: %(default)s")
    add("--compiled", metavar="WHEEL", help="also run this compiled build")
    add("--runs", type=int, default=3, help="of each relay at each load (default: %(default)s)")
    add("--seconds", type=float, default=5, help="the window of a run (default: %(default)s)")
    add("--whole", type=int, default=1, help="viewers that are whole stacks (default: 1)")
    add("--json", type=Path, metavar="FILE", help="write the figures, and the machine's")
    options = parser.parse_args()
    options.relays = options.relays.split(",")
    if unknown := [name for name in options.relays if name not in RELAYS]:
        parser.error(f"no relay {unknown[0]!r}; choose from {', '.join(RELAYS)}")
    if options.runs < 1 or not 0 < options.seconds <= 600:
        parser.error("--runs must be positive, and --seconds from 0 to 600")
    return options


def table(results):
    """Runs are compared turn by turn, as the machine drifts."""
    rows = [("Load", "Relay", "µs a packet", "Against Janus", "Core", "Delivered"), ("---",) * 6]
    for load, relays in results.items():
        for name, runs in relays.items():
            costs = [run["us_per_packet"] for run in runs]
            rivals = zip(costs, relays.get(RIVAL, ()), strict=False)
            ratios = [cost / rival["us_per_packet"] for cost, rival in rivals if name != RIVAL]
            core = statistics.median(run["core"] for run in runs)
            least = min(run["delivered"] for run in runs)
            against = describe(ratios) if ratios else ""
            rows.append((load, name, describe(costs), against, f"{core:.0%}", f"{least:.1%}"))
    return markdown(rows)


def take_turns(relays, options):
    results = {load: {name: [] for name in relays} for load in options.loads}
    for turn in range(options.runs):
        for load in options.loads:
            for name in list(relays)[:: -1 if turn % 2 else 1]:
                size = map(int, load.split("x"))
                figures = trio.run(measure, relays[name], *size, options.seconds, options.whole)
                print(f"{load}: {name}: {figures}", file=sys.stderr, flush=True)
                results[load][name].append(figures)
    return results


def main():
    options = parse_arguments()
    if RIVAL in options.relays and not namespace.which("janus"):
        return "can't run the benchmark: janus is not installed"
    if reason := namespace.why_unavailable():
        return f"can't run the benchmark: {reason}"
    namespace.isolate()
    machine = describe_machine()
    relays = {name: RELAYS[name] for name in options.relays}
    with tempfile.TemporaryDirectory() as folder:
        if options.compiled:
            try:
                tree = make_compiled_tree(options.compiled, Path(folder))
            except ValueError as error:
                return str(error)
            relays["trio_rtc-compiled"] = partial(RELAYS["trio_rtc"], tree=tree)
        results = take_turns(relays, options)
    print(", ".join(f"{key} {value}" for key, value in machine.items()), end="\n\n")
    print(table(results))
    if options.json:
        options.json.write_text(json.dumps({"machine": machine, "results": results}) + "\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
