"""Open, script and photograph any page in Chromium, through the Chrome DevTools Protocol."""

import base64
import itertools
import json
import socket
import threading

import trio

from .replies import BrowserError, Replies
from .waiting import eventually


class DevTools:
    """Our end of `--remote-debugging-pipe`, which carries JSON messages that end in NUL."""

    def __init__(self):
        self._socket, self.far_end = socket.socketpair()
        self._replies = Replies()
        self.page_errors = {}
        threading.Thread(target=self._read, daemon=True).start()

    async def command(self, method, session=None, **params):
        message = {"method": method, "params": params} | ({"sessionId": session} if session else {})
        reply = await self._replies.ask(
            lambda call_id: self._socket.sendall(
                json.dumps({"id": call_id, **message}).encode() + b"\0"
            )
        )
        if "error" in reply:
            raise BrowserError(f"{method}: {reply['error']['message']}")
        return reply["result"]

    def close(self):
        self._socket.shutdown(socket.SHUT_RDWR)
        self.far_end.close()

    def _read(self):
        pending = b""
        with self._socket:
            while data := self._socket.recv(1 << 20):
                *whole, pending = (pending + data).split(b"\0")
                for message in map(json.loads, whole):
                    if message.get("method") == "Runtime.exceptionThrown":
                        error = _describe(message["params"]["exceptionDetails"])
                        self.page_errors[message["sessionId"]].append(error)
                    self._replies.deliver(message)


class ScriptedPage:
    """What can be done in any browser's page, given its `call` and `errors`."""

    async def wait_for(self, source, *args, seconds=30):
        """Call `source` until it returns something true, and return that."""
        try:
            return await eventually(lambda: self.call(source, *args), seconds=seconds)
        except AssertionError as error:
            error.add_note(f"waiting for {source}; errors in the page: {self.errors}")
            raise

    async def click(self, selector):
        await self.call("selector => document.querySelector(selector).click()", selector)


class Page(ScriptedPage):
    """One window. `errors` lists the exceptions that the page's own scripts did not catch."""

    def __init__(self, devtools, target, session):
        self._devtools, self._target, self._session = devtools, target, session
        self.errors = devtools.page_errors[session] = []
        self._open = True

    @classmethod
    async def open(cls, devtools, url, width, height):
        # A window of its own, as a background tab would neither paint nor run timers promptly.
        made = await devtools.command("Target.createTarget", url="about:blank", newWindow=True)
        target = made["targetId"]
        attached = await devtools.command("Target.attachToTarget", targetId=target, flatten=True)
        page = cls(devtools, target, attached["sessionId"])
        await page.command("Runtime.enable")
        await page.resize(width, height)
        await page.navigate(url)
        return page

    async def command(self, method, **params):
        """Any DevTools command, sent to this page."""
        return await self._devtools.command(method, self._session, **params)

    async def navigate(self, url):
        if error := (await self.command("Page.navigate", url=url)).get("errorText"):
            raise BrowserError(f"{url}: {error}")
        await self.wait_for("() => document.readyState == 'complete'")

    async def call(self, source, *args):
        """Run the JavaScript function `source`, as if on a click; return its awaited result."""
        reply = await self.command(
            "Runtime.evaluate",
            expression=f"({source}\n)(...{json.dumps(args)})",
            awaitPromise=True,
            returnByValue=True,
            userGesture=True,
        )
        if "exceptionDetails" in reply:
            raise BrowserError(_describe(reply["exceptionDetails"]))
        return reply["result"].get("value")

    async def type(self, selector, text):
        await self.call("selector => document.querySelector(selector).focus()", selector)
        await self.command("Input.insertText", text=text)

    async def double_click(self, selector):
        """With the mouse, so the second click lands on whatever is there by then."""
        find = "selector => document.querySelector(selector).getBoundingClientRect().toJSON()"
        box = await self.call(find, selector)
        mouse = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for count, event in itertools.product((1, 2), ("mousePressed", "mouseReleased")):
            await self.command(
                "Input.dispatchMouseEvent", type=event, button="left", clickCount=count, **mouse
            )

    async def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        await self.command("Emulation.setDeviceMetricsOverride", **size)

    async def choose_file(self, selector, *paths):
        """Pick `paths` in a file input."""
        expression = f"document.querySelector({json.dumps(selector)})"
        element = (await self.command("Runtime.evaluate", expression=expression))["result"]
        files = [str(path) for path in paths]
        await self.command("DOM.setFileInputFiles", objectId=element["objectId"], files=files)

    async def screenshot(self, path):
        """Save the window as a PNG."""
        picture = await self.command("Page.captureScreenshot")
        await trio.Path(path).write_bytes(base64.b64decode(picture["data"]))

    async def aclose(self):
        if self._open:
            self._open = False
            await self._devtools.command("Target.closeTarget", targetId=self._target)


def _describe(details):
    return details.get("exception", {}).get("description", details["text"])
