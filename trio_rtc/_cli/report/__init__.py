"""Say what went wrong in a call, and write a page that shows it, from the call's trace."""

import argparse
import sys
from pathlib import Path

import trio

from .diagnosis import HEALTHY, diagnose
from .loading import BadTraceError, load
from .page import render

_BAD_ARGUMENTS = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "trace", type=Path, metavar="TRACE.json", help="the JSON of pc.get_trace().to_dict()"
    )
    parser.add_argument(
        "-o", "--output", type=Path, metavar="PAGE.html", help="by default TRACE.html"
    )


async def run(args: argparse.Namespace) -> int:
    await trio.lowlevel.checkpoint()
    try:
        _report(args.trace, args.output)
    except (BadTraceError, OSError) as error:
        if isinstance(error, OSError):
            where, why = error.filename or args.output or args.trace, error.strerror
        else:
            where, why = args.trace, str(error)
        print(f"trio-rtc report: {where}: {why}", file=sys.stderr)
        return _BAD_ARGUMENTS
    return 0


def _report(source: Path, output: Path | None) -> None:
    call = load(source)
    output = output or source.with_suffix(".html")
    if output.exists() and output.samefile(source):
        raise BadTraceError("the page would replace the trace; name another with --output")
    findings = diagnose(call)
    lines = [f"{each.cause}: {each.title}\n  {each.advice}".rstrip() for each in findings]
    _say("\n".join(lines) or HEALTHY)
    output.write_text(render(call, findings), encoding="utf-8")
    _say(f"\nWrote {output}")


def _say(text: str) -> None:
    encoding = sys.stdout.encoding or "ascii"
    print(text.encode(encoding, "backslashreplace").decode(encoding))
