"""Sets up one call through the relay, and takes its figures."""

import base64
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
import trio

from tests.lab.browser import Browser
from tests.lab.namespace import ADDRESS

from ..rig import REPLY_SECONDS, EndpointError, Process, candidate_port, through
from . import clip, links, picture

_SENDER_MARGIN = 10  # seconds that a sender goes on for, so that it outlasts the call


class Page:
    """A new Chromium that has the commands of page.js."""

    def __init__(self, stack: ExitStack, flags: Sequence[str] = ()) -> None:
        self._browser = stack.enter_context(closing(Browser("chromium", flags=flags)))
        trio.run(self._browser.call, Path(__file__).with_name("page.js").read_text())

    def call(self, command: str, *args: object, seconds: float = REPLY_SECONDS) -> Any:
        source = "(command, ...args) => call[command](...args)"
        return trio.run(lambda: self._browser.call(source, command, *args, seconds=seconds))


def _start(stack: ExitStack, module: str, *arguments: object) -> Process:
    process = stack.enter_context(closing(Process(module, *arguments, package=__package__)))
    process.wait_ready()
    return process


def _answer(stack: ExitStack, sender: str, offer: str, seconds: float) -> str:
    if sender != "chromium":
        process = _start(stack, f"from_{sender}")
        return process.call("answer", sdp=offer, seconds=seconds + _SENDER_MARGIN)["sdp"]
    camera = Path(stack.enter_context(tempfile.TemporaryDirectory()), "clip.y4m")
    clip.write_y4m(camera)
    return Page(stack, [f"--use-file-for-fake-video-capture={camera}"]).call("answer", offer)


def _sample(fields: dict[str, Any]) -> picture.Sample:
    luma = None
    if "luma" in fields:
        luma = np.frombuffer(base64.b64decode(fields["luma"]), np.uint8)
        luma = luma.reshape(fields["height"], fields["width"])
    return picture.Sample(fields["time"], fields["age"], luma)


def _viewer_figures(before: dict[str, Any], after: dict[str, Any], span: float) -> dict[str, Any]:
    def grown(name: str) -> float:
        return after.get(name, 0) - before.get(name, 0)

    def kbit_s(size: float) -> int:
        return round(8 * size / span / 1000)

    media = grown("bytesReceived") - grown("fecBytesReceived")
    return {
        "kbit_s": kbit_s(media),
        "new_kbit_s": kbit_s(media - grown("retransmittedBytesReceived")),
        "resent_kbit_s": kbit_s(grown("retransmittedBytesReceived")),
        "fps": round(grown("framesDecoded") / span, 1),
        "frozen_s": round(grown("totalFreezesDuration") + grown("totalPausesDuration"), 1),
        "keyframes": grown("keyFramesDecoded"),
        "qp": round(grown("qpSum") / max(1, grown("framesDecoded"))),
        "height": after.get("frameHeight"),
    }


def measure(sender: str, link: str, seconds: float, seed: int) -> dict[str, Any]:
    warm_up = links.warm_up(seconds)
    with ExitStack() as viewing:
        viewer = Page(viewing)
        with ExitStack() as sending:
            relay = _start(sending, "relay", ADDRESS)
            ports, offer = relay.call("open"), viewer.call("offer")
            answer = _answer(sending, sender, through(offer, ports["for_sender"]), seconds)
            steps = links.scaled(link, seconds)
            relay.call(
                "start", link=steps, viewer_port=candidate_port(offer), warm_up=warm_up, seed=seed
            )
            answer = through(answer, ports["for_viewer"])
            seen = viewer.call("watch", answer, warm_up, seconds, seconds=seconds + REPLY_SECONDS)
            on_the_link = relay.call("stop")
        if not seen["after"].get("bytesReceived"):
            raise EndpointError(f"nothing from {sender} reached the viewer")
        quality = picture.score(_sample(viewer.call("sample", n)) for n in range(seen["samples"]))
    return _viewer_figures(seen["before"], seen["after"], seen["span"]) | quality | on_the_link
