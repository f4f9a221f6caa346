"""Open and script a page in Firefox, through Marionette. A message is its length, ":" and JSON."""

import itertools
import json

import trio

from .devtools import ScriptedPage
from .replies import BrowserError
from .waiting import eventually

# `window.eval` runs it with the page's own globals.
_CALL = """const [source, args, done] = arguments;
window.eval(`(async () => JSON.stringify({value: await (${source}\\n)(...${args})}))()`)
  .then(done, error => done(JSON.stringify({error: `${error}`})));"""


class FirefoxPage(ScriptedPage):
    """One window, of a Firefox that was started with `--marionette`. It can have one at a time."""

    errors = ()  # Marionette doesn't report them.

    def __init__(self, stream):
        self._stream, self._pending = stream, b""
        self._ids, self._turn = itertools.count(), trio.Lock()

    @classmethod
    async def open(cls, profile, url, width, height):
        port_file = profile / "MarionetteActivePort"
        port = await eventually(lambda: port_file.exists() and port_file.read_text())
        page = cls(await trio.open_tcp_stream("127.0.0.1", int(port)))
        await page._receive()  # its greeting
        await page.command("WebDriver:NewSession")
        window = await page.command("WebDriver:NewWindow", type="window")
        await page.command("WebDriver:SwitchToWindow", handle=window["handle"])
        await page.command("WebDriver:SetWindowRect", width=width, height=height)
        await page.command("WebDriver:Navigate", url=url)
        return page

    async def command(self, name, **parameters):
        async with self._turn:
            body = json.dumps([0, number := next(self._ids), name, parameters]).encode()
            await self._stream.send_all(b"%d:%b" % (len(body), body))
            while (reply := await self._receive())[1] != number:
                pass  # It is for a call that was cancelled.
        *_, error, result = reply
        if error:
            raise BrowserError(f"{name}: {error['message']}")
        return result

    async def call(self, source, *args):
        """Run the JavaScript function `source`, and return its awaited result."""
        arguments = [source, json.dumps(args)]
        result = await self.command("WebDriver:ExecuteAsyncScript", script=_CALL, args=arguments)
        reply = json.loads(result["value"])
        if "error" in reply:
            raise BrowserError(reply["error"])
        return reply.get("value")

    async def aclose(self):
        async with self._stream:
            await self.command("WebDriver:CloseWindow")
            await self.command("WebDriver:DeleteSession")

    async def _receive(self):
        while True:
            length, colon, rest = self._pending.partition(b":")
            if colon and len(rest) >= int(length):
                body, self._pending = rest[: int(length)], rest[int(length) :]
                return json.loads(body)
            if not (data := await self._stream.receive_some()):
                raise BrowserError("Firefox has closed Marionette's connection")
            self._pending += data
