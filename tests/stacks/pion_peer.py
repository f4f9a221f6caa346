"""Builds and drives `pion_program.go`, with the signalling methods of the lab's peers."""

import json
import os
import shutil
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import trio

from tests.lab.namespace import check_isolated
from tests.lab.requirements import require_program, unavailable
from trio_rtc import SessionDescription

DEBIAN_GOPATH = Path("/usr/share/gocode")
SOURCE = Path(__file__).with_name("pion_program.go")


def build(folder):
    """Compile the program against Debian's Pion, and return its path."""
    go = require_program("go")
    if not (DEBIAN_GOPATH / "src/github.com/pion/webrtc").is_dir():
        unavailable("golang-github-pion-webrtc.v3-dev is not installed")
    package = folder / "src" / "peer"
    package.mkdir(parents=True)
    shutil.copy(SOURCE, package)
    # Without modules, imports that end in /v3 resolve only beside a go.mod.
    (package / "go.mod").write_text("module peer\n")
    variables = {"GO111MODULE": "off", "CGO_ENABLED": "0", "GOPATH": f"{folder}:{DEBIAN_GOPATH}"}
    command = [go, "build", "-o", folder / "peer"]
    subprocess.run(command, cwd=package, env=os.environ | variables, check=True)
    return folder / "peer"


class PionPeer:
    def __init__(self, process):
        self._process = process
        self._lock = trio.Lock()

    async def call(self, name, **arguments):
        """Make one of the calls that the program's `handle` lists."""
        request = json.dumps({"call": name, **arguments}).encode() + b"\n"
        async with self._lock:
            await self._process.stdin.send_all(request)
            reply = b""
            while not reply.endswith(b"\n"):
                part = await self._process.stdout.receive_some()
                assert part, f"Pion ended during {name}"
                reply += part
        return json.loads(reply)

    async def offer(self, *, restart=False):
        return SessionDescription(
            "offer", await self.call("describe", type="offer", restart=restart)
        )

    async def answer(self, offer):
        await self.accept(offer)
        return SessionDescription("answer", await self.call("describe", type="answer"))

    async def accept(self, description):
        await self.call("accept", type=description.type, sdp=description.sdp)

    async def create_channel(self, label, **init):
        await self.call("create_channel", label=label, init=init)

    async def channel_states(self):
        return {label: each["state"] for label, each in (await self.call("channels")).items()}


@asynccontextmanager
async def open_pion(program, *flags):
    check_isolated()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = await trio.lowlevel.open_process([program, *flags], **pipes)
    async with process.stdin, process.stdout:
        try:
            yield PionPeer(process)
        finally:
            process.kill()
            with trio.CancelScope(shield=True):
                await process.wait()
