"""Makes several of one stack's calls at once.

The speaker and the listener are programs that obey these commands.

    offer                 -> {sdp}   A new call in which to speak.
    answer {sdp}          -> {sdp}   A new call in which to listen.
    accept {sdp}          -> {}      Replies when the newest call has connected.
    speak {file, starts}  -> {}      Each call's speech begins at its time on the monotonic clock.
    save {files}          -> {}      Write each call's recording.
"""

import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from tests.lab.namespace import ADDRESS

from ..rig import REPOSITORY, Process, candidate_port, through
from .sound import FRAME_TIME, Speech

_NOTICE = 0.5  # seconds from the command to the first word


class Stack(NamedTuple):
    speaker: str
    listener: str
    tree: Path = REPOSITORY


class Call(NamedTuple):
    link: str
    recording: Path
    spoken_at: float
    extra_delay: float  # of its path, which is not the stack's doing
    figures: dict[str, float]  # the relay's, and how busy the two programs were


def make_calls(
    stack: Stack, links: Sequence[str], speech_file: Path, seed: int, *, vary_paths: bool = False
) -> list[Call]:
    """The recordings are left beside the speech.

    The microphones are spread evenly over 20 ms, and with `vary_paths` so are the paths' delays.
    """
    shifts = [FRAME_TIME * number / len(links) for number in range(len(links))]
    extra_delays = shifts if vary_paths else [0.0] * len(links)
    folder = Path(tempfile.mkdtemp(dir=speech_file.parent))
    files = [folder / f"{number}.npz" for number in range(len(links))]
    seconds = Speech.load(speech_file).seconds
    with ExitStack() as programs:

        def start(module: str, *arguments: object, tree: Path = REPOSITORY) -> Process:
            process = Process(module, *arguments, tree=tree, package=__package__)
            return programs.enter_context(closing(process))

        speaker = start(f"with_{stack.speaker}", tree=stack.tree)
        listener = start(f"with_{stack.listener}", tree=stack.tree)
        relays = [
            start("relay", ADDRESS, link, seed, extra)
            for link, extra in zip(links, extra_delays, strict=True)
        ]
        for each in (speaker, listener, *relays):
            each.wait_ready()
        for relay in relays:
            _connect(speaker, relay, listener)
        now = time.monotonic()
        starts = [now + _NOTICE + shift for shift in shifts]
        for relay, at in zip(relays, starts, strict=True):
            relay.call("impair", start=at)
        speaker.call("speak", file=str(speech_file), starts=starts)
        before = speaker.cpu(), listener.cpu()
        time.sleep(_NOTICE + seconds)
        busy = {
            "speaker_core": (speaker.cpu() - before[0]) / (_NOTICE + seconds),
            "listener_core": (listener.cpu() - before[1]) / (_NOTICE + seconds),
        }
        figures = [relay.call("stop") | busy for relay in relays]
        listener.call("save", files=list(map(str, files)))
    return list(map(Call, links, files, starts, extra_delays, figures))


def _connect(speaker: Process, relay: Process, listener: Process) -> None:
    ports = relay.call("ports")
    offer = through(speaker.call("offer")["sdp"], ports["for_listener"])
    answer = listener.call("answer", sdp=offer)["sdp"]
    relay.call("connect", port=candidate_port(answer))
    speaker.call("accept", sdp=through(answer, ports["for_speaker"]))
