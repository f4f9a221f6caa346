"""Run an example or a command that serves a page, as a user would, and stop it with Ctrl-C."""

import os
import re
import signal
import sys
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import trio

from tests.lab.waiting import eventually

EXAMPLES = Path(__file__).parents[2] / "examples"
URL = re.compile(r"http://\S+(?=\s)")

CONNECTED = "() => document.querySelector('#status').dataset.state == 'connected'"
CLOSED = "() => document.querySelector('#status').dataset.state == 'closed'"


class Server:
    url = None

    def __init__(self, process, log):
        self._process = process
        self._log = log
        self._forgotten = 0

    def output(self):
        return self._log.read_text()[self._forgotten :]

    def forget_output(self):
        """For a traceback or a warning that the test has caused on purpose."""
        self._forgotten += len(self.output())

    @contextmanager
    def frozen(self):
        """Its port takes connections, and nothing answers."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    @property
    def port(self):
        return self.url.rstrip("/").rpartition(":")[2]

    async def interrupt(self):
        """Ctrl-C has to end it with no error, no traceback and no warning."""
        self._process.send_signal(signal.SIGINT)
        status = await self._process.wait()
        assert "Traceback" not in self.output(), self.output()
        assert "WARNING:trio_rtc" not in self.output(), self.output()
        assert status == 0


@asynccontextmanager
async def open_server(folder, *arguments, port="0"):
    """Python with ``arguments`` and a free port, in ``folder``, once it has printed its URL."""
    log = folder / "server.log"
    with log.open("wb") as output:
        process = await trio.lowlevel.open_process(
            [sys.executable, *arguments, "--port", port], stdout=output, stderr=output, cwd=folder
        )
    server = Server(process, log)
    try:
        await eventually(lambda: URL.search(server.output()) or process.poll() is not None)
        match = URL.search(server.output())
        assert match, server.output()
        server.url = match[0]
        yield server
    finally:
        if process.poll() is None:
            process.kill()
            print(server.output())
        with trio.CancelScope(shield=True):
            await process.wait()


async def keep_screenshot(page, name):
    """With TRIO_RTC_SCREENSHOTS naming a folder, save the page there for a person to look at."""
    if folder := os.environ.get("TRIO_RTC_SCREENSHOTS"):
        before = await page.call("() => [innerWidth, innerHeight]")
        for screen, size in ("desktop", (1100, 800)), ("phone", (360, 640)):
            await page.resize(*size)
            await page.call("() => new Promise(done => setTimeout(done, 200))")
            await page.screenshot(Path(folder) / f"{name}-{screen}.png")
        await page.resize(*before)
