"""Fuzz each target with atheris. Nothing here opens a network socket.

The corpus grows in build/fuzz/TARGET/. An input that fails is saved as build/fuzz/TARGET.crash-*,
and libFuzzer's output as build/fuzz/TARGET.log.
"""

import argparse
import os
import random
import re
import sys
from pathlib import Path

from .mutation import mutate

OUTPUT = Path(__file__).parents[2] / "build" / "fuzz"
MAX_INPUT_SIZE = 32768
HANG_SECONDS = 25
GROWTH = 64  # the most that one mutation adds to a payload or a line


def fuzz_here(name, target, seconds):
    import atheris

    def mutate_bytes(data):
        return atheris.Mutate(data, len(data) + GROWTH)

    def mutator(data, max_size, seed):
        return mutate(data, random.Random(seed), mutate_bytes, scripted=target.scripted)[:max_size]

    corpus = OUTPUT / name
    corpus.mkdir(parents=True, exist_ok=True)
    with (OUTPUT / f"{name}.log").open("w") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
    for index, seed in enumerate(target.make_seeds()):
        (corpus / f"seed-{index}").write_bytes(seed)
    flags = {"max_total_time": seconds, "max_len": MAX_INPUT_SIZE, "timeout": HANG_SECONDS}
    flags |= {"len_control": 0, "artifact_prefix": f"{corpus}."}
    arguments = [name, *(f"-{flag}={value}" for flag, value in flags.items()), str(corpus)]
    atheris.Setup(arguments, target.check, custom_mutator=mutator)
    atheris.Fuzz()


def fuzz(name, target, seconds):
    """libFuzzer ends the process that it runs in. A fork keeps the slow instrumentation."""
    # Not multiprocessing, whose children skip the exit handler that saves a failing input.
    if not (child := os.fork()):
        sys.exit(fuzz_here(name, target, seconds))
    status = os.waitpid(child, 0)[1]
    lines = (OUTPUT / f"{name}.log").read_text(errors="replace").splitlines()
    progress = [match for line in lines if (match := re.match(r"#(\d+)\s.*cov: (\d+)", line))]
    if progress:
        print(f"{name}: {int(progress[-1][1]):,} inputs, {progress[-1][2]} edges", flush=True)
    if status:
        report = (line for line in lines if not re.match(r"#\d|INFO|WARNING|Base64|0x|MS:", line))
        print(f"{name} FAILED", *(line[:200] for line in report), sep="\n    ", flush=True)
    return not status


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="default: all of them")
    parser.add_argument("--seconds", type=int, default=60, help="for each target (default: 60)")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="run one saved input")
    options = parser.parse_args()
    if options.seconds < 1:
        parser.error("--seconds must be at least 1")
    if options.replay:
        from .targets import TARGETS
    else:
        import atheris

        with atheris.instrument_imports(include=["trio_rtc"]):
            from .targets import TARGETS

    names = [options.replay.name.partition(".")[0]] if options.replay else options.targets
    if unknown := [name for name in names if name not in TARGETS]:
        parser.error(f"no target {unknown[0]!r}; choose from {', '.join(TARGETS)}")
    if options.replay:
        TARGETS[names[0]].check(options.replay.read_bytes())
        print("passed")
        return 0
    failed = [name for name in names or TARGETS if not fuzz(name, TARGETS[name], options.seconds)]
    return f"failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
