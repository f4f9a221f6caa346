"""Fetch the models, run the calls in a private network namespace, and print the tables."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.lab import namespace

from ..machine import describe_machine
from ..rig import REPOSITORY, is_installed, make_tree
from . import __doc__ as method
from .links import LINKS
from .sentences import SENTENCES
from .table import Results, comparison, table

# Who speaks, and who listens.
STACKS = {
    "trio_rtc": ("trio_rtc", "trio_rtc"),
    "aiortc-to-trio_rtc": ("aiortc", "trio_rtc"),
    "aiortc": ("aiortc", "aiortc"),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.speech_quality",
        description=method,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("links", nargs="*", metavar="LINK", help=f"default: all of {', '.join(LINKS)}")
    add("--stacks", default=",".join(STACKS), help="default: %(default)s")
    add("--baseline", metavar="REV", help="also run this git revision's or checkout's trio_rtc")
    add("--sentences", type=int, default=len(SENTENCES), help="default: all %(default)s")
    add("--at-once", type=int, default=len(LINKS), help="calls (default: %(default)s)")
    add("--seed", type=int, default=1, help="of the links (default: %(default)s)")
    add("--whisper", default="openai/whisper-tiny", metavar="MODEL", help="default: %(default)s")
    add("--no-words", action="store_const", const=None, dest="whisper", help="skip word errors")
    add("--json", type=Path, metavar="FILE", help="write all the figures, and the machine's")
    options = parser.parse_args()
    options.links = list(dict.fromkeys(options.links or LINKS))
    options.stacks = list(dict.fromkeys(options.stacks.split(",")))
    for what, names, known in (("link", options.links, LINKS), ("stack", options.stacks, STACKS)):
        if unknown := [name for name in names if name not in known]:
            parser.error(f"no {what} {unknown[0]!r}; choose from {', '.join(known)}")
    if not 1 <= options.sentences <= len(SENTENCES):
        parser.error(f"--sentences must be from 1 to {len(SENTENCES)}")
    if options.at_once < 1:
        parser.error("--at-once must be at least 1")
    return options


def prepare(options: argparse.Namespace, speech_file: Path) -> bool:
    """In a child: the models start threads, and then this could not enter a user namespace."""
    arguments = [speech_file, str(options.sentences), *filter(None, [options.whisper])]
    command = [sys.executable, "-m", f"{__package__}.voices", *arguments]
    return subprocess.run(command, cwd=REPOSITORY).returncode == 0


def measure(options: argparse.Namespace, speech_file: Path, baseline: Path) -> Results:
    # NumPy starts threads too.
    from .calls import Stack
    from .run import Run

    stacks = {name: Stack(*STACKS[name]) for name in options.stacks}
    if options.baseline:
        stacks[f"trio_rtc at {options.baseline}"] = Stack("trio_rtc", "trio_rtc", baseline)
    run = Run(options.links, speech_file, options.seed, options.at_once)
    for name, stack in stacks.items():
        run.call(name, stack)
    run.score()
    if options.whisper:
        run.transcribe(options.whisper)
    return run.results


def main() -> str | int:
    options = parse_arguments()
    needs = ["av", "numpy", "huggingface_hub", "piper", "pesq", "pystoi"]
    needs += [library for name in options.stacks for library in STACKS[name]]
    for need in needs + (["torch", "transformers"] if options.whisper else []):
        if not is_installed(need):
            return f"can't run the benchmark: {need} is not installed; see --help"
    if reason := namespace.why_unavailable():
        return f"can't run the benchmark: {reason}"
    machine = describe_machine()
    with tempfile.TemporaryDirectory() as folder:
        speech_file, baseline = Path(folder, "speech.npz"), Path(folder, "baseline")
        try:
            if options.baseline:
                make_tree(options.baseline, baseline)
        except ValueError as error:
            return f"--baseline: {error}"
        if not prepare(options, speech_file):
            return "can't run the benchmark: the models did not load"
        namespace.isolate()
        results = measure(options, speech_file, baseline)
    print(", ".join(f"{key} {value}" for key, value in machine.items()), end="\n\n")
    print(table(results))
    if compared := comparison(results):
        print(f"\n{compared}")
    if options.json:
        record = {"machine": machine, "seed": options.seed, "results": results}
        options.json.write_text(json.dumps(record, indent=1) + "\n")
    rows = (figures for stacks in results.values() for figures in stacks.values())
    return "some calls failed" if any("error" in figures for figures in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
