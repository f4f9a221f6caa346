"""The test's end of `gstreamer_program.py`, with the signalling methods of the lab's peers."""

import functools
import json
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import trio

from tests.lab.namespace import check_isolated
from tests.lab.requirements import require_program, unavailable
from trio_rtc import SessionDescription

SYSTEM_PYTHON = "/usr/bin/python3"
PROGRAM = Path(__file__).with_name("gstreamer_program.py")
_PROBE = """import gi
for name in ("Gst", "GstRtp", "GstWebRTC"): gi.require_version(name, "1.0")
from gi.repository import Gst
Gst.init(None)
assert all(map(Gst.ElementFactory.find, ["webrtcbin", "nicesrc", "vp8enc", "openh264enc"]))
"""


@functools.cache
def _installed():
    command = [require_program(SYSTEM_PYTHON), "-I", "-c", _PROBE]
    return subprocess.run(command, capture_output=True).returncode == 0


class GStreamerPeer:
    def __init__(self, process):
        self._process = process
        self._lock = trio.Lock()

    async def call(self, name, *arguments):
        """Call a method of the program's `Peer`."""
        async with self._lock:
            await self._process.stdin.send_all(json.dumps([name, *arguments]).encode() + b"\n")
            line = b""
            while not line.endswith(b"\n"):
                line += (more := await self._process.stdout.receive_some())
                assert more, f"GStreamer ended in {name}"
        return json.loads(line)

    async def offer(self):
        return SessionDescription("offer", await self.call("describe", "offer"))

    async def answer(self, offer):
        await self.accept(offer)
        return SessionDescription("answer", await self.call("describe", "answer"))

    async def accept(self, description):
        await self.call("accept", description.type, description.sdp)


@asynccontextmanager
async def open_gstreamer(bundle_policy="max-bundle"):
    check_isolated()
    if not _installed():
        unavailable("GStreamer's webrtcbin and its Python bindings are not installed")
    process = await trio.lowlevel.open_process(
        [SYSTEM_PYTHON, "-I", "-Xfaulthandler", PROGRAM, bundle_policy],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    try:
        yield GStreamerPeer(process)
    finally:
        process.kill()
        with trio.CancelScope(shield=True):
            await process.wait()
            await process.stdin.aclose()
            await process.stdout.aclose()
