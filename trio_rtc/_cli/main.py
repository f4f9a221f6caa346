"""WebRTC for Trio."""

import argparse
import logging
import sys
from collections.abc import Sequence
from importlib import metadata

import trio

from .._compiling import is_compiled
from . import demo, echo, probe, report

_COMMANDS = {"demo": demo, "echo": echo, "probe": probe, "report": report}
_INTERRUPTED = 130  # what a shell reports for SIGINT


def _version() -> str:
    try:
        number = metadata.version("trio-rtc")
    except metadata.PackageNotFoundError:
        number = "from a source tree"
    return f"trio-rtc {number} ({'compiled' if is_compiled() else 'pure Python'})"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="trio-rtc", description=__doc__)
    parser.add_argument("--version", action="version", version=_version())
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        summary = (module.__doc__ or "").partition("\n")[0]
        module.add_arguments(commands.add_parser(name, help=summary, description=summary))
    parsed = parser.parse_args(arguments)
    logging.basicConfig()
    status = _INTERRUPTED
    try:
        status = trio.run(_COMMANDS[parsed.command].run, parsed)
    except* KeyboardInterrupt:
        print(file=sys.stderr)
    return status
