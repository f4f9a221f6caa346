"""A voice agent with real models: Whisper hears, a function of yours replies and Piper speaks.

It answers when you pause, and stops when you talk over it. The models are downloaded on first use.
The default reply tells the time or the date, or repeats what you said.
"""

import argparse
import itertools
import logging
import pkgutil
import runpy
import sys
from functools import partial

import serving

from trio_rtc.whip import Request

try:
    from speech.conversation import Agent, converse
    from speech.replies import Reply, default_reply
except ModuleNotFoundError:
    sys.exit("This example needs the extra 'av': pip install 'trio-rtc[av]'")

call_numbers = itertools.count(1)


async def call(agent: Agent, request: Request) -> None:
    sender = request.connection.add_track("audio")
    await request.accept()
    track = await request.connection.accept_track()
    while track.kind != "audio":
        track = await request.connection.accept_track()
    await converse(agent, track, sender, f"call {next(call_numbers)}")


def find_reply(name: str) -> Reply:
    source, _, function = name.rpartition(":")
    if not source:
        raise argparse.ArgumentTypeError("expected MODULE:FUNCTION or FILE.py:FUNCTION")
    sys.path.append("")  # A module may be in the current folder.
    try:
        reply: Reply | None = (
            runpy.run_path(source).get(function)
            if source.endswith(".py")
            else getattr(pkgutil.resolve_name(source), function, None)
        )
    except (ImportError, OSError) as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if not callable(reply):
        raise argparse.ArgumentTypeError(f"{source} has no function {function!r}")
    return reply


def parse_arguments() -> argparse.Namespace:
    parser = serving.parser(__doc__)
    add = parser.add_argument
    add(
        "--reply",
        type=find_reply,
        default=default_reply,
        metavar="MODULE:FUNCTION",
        help="an async function or generator, from a module or a .py file",
    )
    add("--whisper", default="openai/whisper-tiny", help="a name on the hub, or a folder")
    add("--language", default="en", help="the language that callers speak")
    add("--voice", default="en_US-ljspeech-medium", help="a Piper voice's name, or its .onnx file")
    add("--pause", type=float, default=Agent.pause, help="the seconds of quiet that end a turn")
    args = parser.parse_args()
    if not 0.1 <= args.pause <= 10:
        parser.error("--pause must be from 0.1 to 10 seconds")
    return args


def load_agent(args: argparse.Namespace) -> Agent:
    print("Loading the models", flush=True)
    try:
        from speech.models import Piper, Whisper  # This takes seconds, so --help comes first.
    except ModuleNotFoundError as error:
        sys.exit(f"This example needs {error.name}: pip install --group speech")
    try:
        piper, whisper = Piper(args.voice), Whisper(args.whisper, args.language)
    except (OSError, ValueError) as error:
        sys.exit(f"Can't load the models: {error}")
    return Agent(whisper.transcribe, args.reply, piper.synthesize, args.pause)


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("speech").setLevel(logging.INFO)
    try:
        args = parse_arguments()
        agent = load_agent(args)
    except KeyboardInterrupt:
        sys.exit()
    serving.run(args, "voice_agent.html", {"/call": partial(call, agent)})
