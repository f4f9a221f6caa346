"""What every page does about impatient people, devices that fail and servers that don't answer."""

import pytest

from tests.interop.web import CONNECTED, keep_screenshot
from tests.lab.waiting import eventually
from tests.media import samples

from .example_page import open_rigged

# Each way to begin a call: its example, its button, and the devices that it needs.
CALLS = {
    "publish": ("broadcast", "#publish", "microphone or camera"),
    "watch": ("broadcast", "#watch", None),
    "chat": ("chat", "#start", None),
    "dtmf": ("dtmf", "#start", "microphone"),
    "echo": ("echo", "#start", None),
    "file_transfer": ("file_transfer", "#start", None),
    "play_file": ("play_file", "#start", None),
    "record_file": ("record_file", "#start", "microphone or camera"),
    "robot": ("robot", "#start", None),
    "video_filter": ("video_filter", "#start", "camera"),
    "voice_agent": ("voice_agent", "#start", "microphone"),
}
CONNECT_AT_ONCE = ("chat", "file_transfer")
COUNT_CALLS = "() => rig.connections.length"


async def check_devices_that_fail(page, devices):
    for fault, words in (
        ("NotAllowedError", f"not allowed to use your {devices}."),
        ("NotReadableError", f"Your {devices} could not be started. Close any other program"),
        ("NotFoundError", f"No {devices} was found"),
    ):
        await page.break_devices(audio=fault, video=fault)
        await page.click(page.start)
        await page.is_told(words)
        await page.is_at_rest()
    await page.break_devices()


async def check_stopping_while_the_browser_asks(page):
    await page.call("() => { rig.prompt = new Promise(allow => (rig.allow = allow)) }")
    await page.click(page.start)
    assert await page.call("() => rig.timers.size") == 0  # A person may take their time.
    await page.assert_accessible()
    await page.click(page.stop)
    await page.is_at_rest()
    await page.call("() => rig.allow()")
    await page.wait_for("() => rig.tracks.length")
    await page.is_at_rest()
    assert await page.notice() == ""


async def check_a_server_that_hangs(page, server):
    with server.frozen():
        await page.click(page.start)
        await page.wait_for("() => rig.timers.size")
        assert await page.can_use(page.stop) and not await page.can_use(page.start)
        await page.click(page.stop)
        await page.is_at_rest()
        await page.click(page.start)
        await page.run_out_of_time()
        await page.is_told("did not answer in time")
        await page.is_at_rest()
    # The browser must not show this page for the next example at the same address.
    caching = "async () => (await fetch('/')).headers.get('Cache-Control')"
    assert await page.call(caching) == "no-cache"


async def check_a_double_click_and_the_keyboard(page):
    before = await page.call(COUNT_CALLS)
    await page.page.double_click(page.start)
    await page.wait_for(CONNECTED)
    assert await page.call(COUNT_CALLS) == before + 1
    assert "in time" not in await page.notice()
    await page.assert_accessible()
    await page.call("selector => document.querySelector(selector).focus()", page.stop)
    await page.press_enter()
    await page.is_at_rest()
    assert await page.focus() == page.start
    await page.press_enter(held=True)
    assert await page.call(COUNT_CALLS) == before + 1
    await page.press_enter()
    await page.wait_for(CONNECTED)
    assert await page.focus() == page.stop


@pytest.mark.parametrize("call", CALLS)
async def test_a_page_can_always_stop_says_what_happened_and_tries_again(
    open_browser, tmp_path, call
):
    name, start, devices = CALLS[call]
    arguments = ["film.webm"] if name == "play_file" else []
    if arguments:
        samples.write_file(str(tmp_path / "film.webm"), video=None, audio="libopus", seconds=60)
    browser = await open_browser("chromium")
    async with open_rigged(browser, tmp_path, name, *arguments, start=start) as (server, page):
        if name in CONNECT_AT_ONCE:
            await page.wait_for(CONNECTED)
            await page.click(page.stop)
        await page.assert_accessible()
        await keep_screenshot(page.page, f"{name}-idle")
        if devices:
            await check_devices_that_fail(page, devices)
        if devices or name == "echo":
            await check_stopping_while_the_browser_asks(page)
        await check_a_server_that_hangs(page, server)
        await check_a_double_click_and_the_keyboard(page)
        if name not in ("echo", "robot"):  # The two answers that came too late were undone.
            await page.wait_for("() => rig.deleted >= 2")
        if devices:
            await page.call("() => rig.tracks.at(-1).dispatchEvent(new Event('ended'))")
            await page.is_told("has stopped")
            await page.is_at_rest()
            await page.connect()
        await server.interrupt()
        await page.is_told("The server has ended the call")
        await page.is_at_rest()
        await page.click(page.start)
        await page.is_told("can't be reached")
        await page.is_at_rest()
        await keep_screenshot(page.page, f"{name}-failed")


async def test_joining_the_room_can_be_cancelled_and_times_out(open_browser, tmp_path):
    browser = await open_browser("chromium")
    async with open_rigged(browser, tmp_path, "room", stop="#cancel") as (server, page):
        await page.assert_accessible()
        await keep_screenshot(page.page, "room-idle")
        await check_a_server_that_hangs(page, server)
        await keep_screenshot(page.page, "room-failed")
        await page.page.type("#name", "👩🏽‍🚀 Asha")
        await page.page.double_click(page.start)
        await page.wait_for("() => rig.tracks.length == 2")
        assert await page.call(COUNT_CALLS) == 3
        assert await page.call("() => document.querySelector('.me b').textContent") == "👩🏽‍🚀"
        assert await page.notice() == ""
        await keep_screenshot(page.page, "room-alone")
        await page.call("() => document.querySelector('#stop').focus()")
        await page.press_enter()
        await page.is_at_rest()
        assert await page.focus() == page.start
        await page.press_enter()
        await eventually(page.focus, "#audio".__eq__)
        await server.interrupt()
