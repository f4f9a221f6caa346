"""Run trio_rtc and its peers interleaved, in a private network namespace, and print the table."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from tests.lab import namespace
from tests.lab.replies import BrowserError

from . import report
from .machine import describe_machine
from .measures import Effort
from .rig import (
    REPOSITORY,
    Browsers,
    EndpointError,
    Rig,
    is_installed,
    make_compiled_tree,
    make_tree,
)
from .workloads import COMPILED, US, WORKLOADS


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"default: all of {', '.join(WORKLOADS)}")
    add("--runs", type=int, default=3, help="runs of each contender (default: 3)")
    add("--seconds", type=float, default=1.5, help="the usual window of a run (default: 1.5)")
    add("--only-ours", action="store_true", help="leave out the other implementations")
    add("--compiled", metavar="WHEEL", help="also run this compiled build")
    add("--baseline", metavar="REV", help="also run this git revision's or checkout's trio_rtc")
    add(
        "--quick", action="store_true", help="only check that it all runs: the figures mean nothing"
    )
    add("--json", type=Path, metavar="FILE", help="write every run's figures, and the machine's")
    add("--svg", type=Path, metavar="FILE", help="write a chart")
    add("--load", type=Path, metavar="FILE", help="start from this JSON; run only named workloads")
    options = parser.parse_args()
    if unknown := [name for name in options.workloads if name not in WORKLOADS]:
        parser.error(f"no workload {unknown[0]!r}; choose from {', '.join(WORKLOADS)}")
    if options.runs < 1 or options.seconds <= 0:
        parser.error("--runs and --seconds must be positive")
    return options


def choose_contenders(name, only_ours):
    chosen = {}
    for contender, run in WORKLOADS[name].runs.items():
        if missing := sorted(need for need in run.needs if not is_installed(need)):
            print(f"{name}: no {contender}, as {missing[0]} is not installed", file=sys.stderr)
        elif not only_ours or "trio_rtc" in run.needs:
            chosen[contender] = run
    return chosen


def run_workload(name, options, baseline, compiled):
    """Take turns, so that a slow spell of the machine falls on all contenders alike."""
    contenders = []
    for contender, run in choose_contenders(name, options.only_ours).items():
        contenders.append((contender, run, REPOSITORY))
        if compiled and contender == US:
            contenders.append((COMPILED, run, compiled))
        if baseline and "trio_rtc" in run.needs:
            contenders.append((report.at_baseline(contender), run, baseline))
    effort = Effort(options.seconds, options.quick)
    most = None if baseline else WORKLOADS[name].max_repeats  # a comparison needs the spread
    repeats = 1 if options.quick else min(options.runs, most or options.runs)
    results = {contender: [] for contender, _, _ in contenders}
    with Browsers(settle_seconds=effort.time(3)) as browsers:
        for repeat in range(repeats):
            for contender, run, tree in contenders[:: -1 if repeat % 2 else 1]:
                try:
                    with Rig(browsers, tree) as rig:
                        figures = run.measure(rig, effort, *run.commands)
                    figures = {key: round(value, 3) for key, value in figures.items()}
                except (EndpointError, BrowserError) as error:
                    figures = {"error": str(error)}
                print(f"{name}: {contender}: {figures}", file=sys.stderr, flush=True)
                results[contender].append(figures)
    return results


def main():
    options = parse_arguments()
    record = json.loads(options.load.read_text()) if options.load else {}
    results = record.setdefault("results", {})
    if names := options.workloads or ([] if options.load else list(WORKLOADS)):
        if reason := namespace.why_unavailable():
            return f"can't run the benchmarks: {reason}"
        namespace.isolate()
        record["machine"] = describe_machine()
        with tempfile.TemporaryDirectory() as folder:
            try:
                trees = [
                    options.baseline and make_tree(options.baseline, Path(folder, "baseline")),
                    options.compiled
                    and make_compiled_tree(options.compiled, Path(folder, "wheel")),
                ]
            except ValueError as error:
                return str(error)
            results.update({name: run_workload(name, options, *trees) for name in names})
    print(", ".join(f"{key} {value}" for key, value in record["machine"].items()), end="\n\n")
    print(report.table(results))
    if comparison := report.baseline_table(results):
        print(f"\n{comparison}")
    if options.json:
        options.json.write_text(json.dumps(record, indent=1) + "\n")
    if options.svg:
        options.svg.write_text(report.chart(results), encoding="utf-8")
    runs = (run for workload in results.values() for runs in workload.values() for run in runs)
    return "some runs failed" if any("error" in run for run in runs) else 0


if __name__ == "__main__":
    sys.exit(main())
