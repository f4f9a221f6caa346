"""Pipecat's prebuilt page in Chromium, and a bot's server in a thread beside the test."""

import asyncio
import json
from contextlib import asynccontextmanager
from pathlib import Path

import trio
from fastapi import FastAPI
from pipecat_ai_prebuilt.frontend import PipecatPrebuiltUI

from examples.pipecat_webrtc import make_router
from tests.aio.loops import run
from tests.aio.serving import serve
from tests.lab.waiting import eventually

from .bots import colour_of

ASSETS = Path(PipecatPrebuiltUI.directory, "assets")
(TRANSPORT,) = (path for path in ASSETS.glob("*.js") if b"trackStatus" in path.read_bytes())
# The page's animations would take the processors that the sound needs.
_PREPARE = """(stock, devices) => new MutationObserver((_, observer) => {
    if (!document.head) return;
    observer.disconnect();
    const ours = URL.createObjectURL(new Blob([devices], {type: "text/javascript"}));
    const map = document.createElement("script");
    map.type = "importmap";
    map.text = JSON.stringify({imports: {[stock]: ours, "stock-transport": stock + "?stock"}});
    document.head.prepend(map);
    document.documentElement.style.display = "none";
}).observe(document, {childList: true, subtree: true})"""
_PRESS = """label => {
    const buttons = [...document.querySelectorAll("button")];
    const button = buttons.find(each => each.textContent.trim() == label && !each.disabled);
    button?.click();
    return !!button;
}"""


class StockClient:
    def __init__(self, page):
        self.page = page

    @classmethod
    async def open(cls, browser, url):
        devices = await trio.Path(__file__).with_name("devices.js").read_text()
        arguments = json.dumps([f"/client/assets/{TRANSPORT.name}", devices])
        page = await browser.open_page("about:blank")
        await page.command("Page.enable")
        await page.command(
            "Page.addScriptToEvaluateOnNewDocument", source=f"({_PREPARE})(...{arguments})"
        )
        await page.navigate(url)
        client = cls(page)
        await client.connect()
        return client

    async def connect(self):
        await self.page.wait_for("() => window.rig?.transport?.state == 'initialized'")
        await self.press("Connect")
        await self.wait_for_message("bot-ready")

    async def press(self, label):
        await self.page.wait_for(_PRESS, label)

    async def do(self, expression):
        return await self.page.call(f"() => {expression}")

    async def wait_for_message(self, kind):
        return await self.page.wait_for("kind => rig.messages.find(m => m.type == kind)", kind)

    async def heard(self, pitch):
        """The time of each 10 ms of this pitch so far."""
        return [at for at, each in await self.do("rig.heard") if abs(each - pitch) < pitch / 20]

    async def wait_to_hear(self, pitch, seconds=0.2):
        await self.page.wait_for(
            "(p, n) => rig.heard.filter(([, each]) => Math.abs(each - p) < p / 20).length >= n",
            pitch,
            seconds * 100,
        )

    async def wait_for_page_to_play(self):
        """Until the page's own player has the current connection's sound."""
        await self.page.wait_for("""() => [...document.querySelectorAll("audio")].some(each =>
            each.srcObject?.getTracks()[0] == rig.transport.pc.getReceivers()[0].track)""")

    async def wait_for_silence(self):
        await self.page.wait_for("() => rig.heard.slice(-40).every(([, pitch]) => !pitch)")

    async def wait_to_see(self, size, colour):
        await eventually(
            lambda: self.do("rig.sees()"),
            lambda seen: (tuple(seen[:2]), colour_of(seen[2:])) == (size, colour),
        )


class Server:
    url = loop = None

    def __init__(self):
        self.stopping = asyncio.Event()

    def do(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self.loop).result(10)

    async def serve(self, app):
        self.loop = asyncio.get_running_loop()
        async with serve(app) as url:
            self.url = f"{url}/client/"
            await self.stopping.wait()
        await asyncio.sleep(0.01)
        assert asyncio.all_tasks() == {asyncio.current_task()}


@asynccontextmanager
async def open_bot_server(bot, **options):
    app, server = FastAPI(), Server()
    app.include_router(make_router(bot, **options))
    app.mount("/client", PipecatPrebuiltUI)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(trio.to_thread.run_sync, run, server.serve(app), None)
        await eventually(lambda: server.url)
        try:
            yield server
        finally:
            server.loop.call_soon_threadsafe(server.stopping.set)
