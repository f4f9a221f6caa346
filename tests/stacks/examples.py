"""An example as a program, with its page open in Chromium and its call connected."""

from contextlib import asynccontextmanager
from functools import partial

import pytest

from tests.interop.sound import HEARD_PITCH
from tests.interop.web import CLOSED, CONNECTED, EXAMPLES, open_server
from tests.lab.waiting import eventually

NOTICE = "() => document.querySelector('#notice').textContent"
STAT = (
    """async name => Math.max(0, ...[...(await pc.getStats()).values()].map(s => s[name] ?? 0))"""
)

# Without a graphics card, a browser spends most of its time on large pictures and large windows.
SMALL_CAMERA = """() => {
  const capture = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
  navigator.mediaDevices.getUserMedia = wanted =>
    capture({...wanted, video: wanted.video && {width: 320, height: 180}});
}"""
WINDOW = {"width": 400, "height": 500}


@pytest.fixture
def open_example(open_browser, tmp_path):
    @asynccontextmanager
    async def open_example(name, *arguments, before=SMALL_CAMERA):
        browser = await open_browser("chromium")
        async with open_server(tmp_path, EXAMPLES / f"{name}.py", *arguments) as server:
            page = await browser.open_page(server.url, **WINDOW)
            await page.wait_for("() => !!document.querySelector('#start')?.onclick")
            await page.call(before)
            await page.click("#start")
            await page.wait_for(CONNECTED)
            yield server, page
            await server.interrupt()
            await page.wait_for(CLOSED)
            assert page.errors == []

    return open_example


async def hear(page, frequency):
    await eventually(partial(page.call, HEARD_PITCH), lambda pitch: abs(pitch - frequency) < 15)
