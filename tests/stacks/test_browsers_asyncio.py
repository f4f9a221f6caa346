"""The asyncio examples, each run under uvicorn and driven through its page in Chromium."""

from functools import partial

import pytest
import trio

from tests.interop.media_tools import poll
from tests.interop.sound import HEARD_PITCH, SCRIPTED_MICROPHONE
from tests.interop.web import CLOSED, CONNECTED, EXAMPLES, keep_screenshot, open_server
from tests.lab.firewall import dropping
from tests.lab.waiting import eventually

from .examples import NOTICE, STAT, WINDOW, hear

KEY = "(type, key) => void dispatchEvent(new KeyboardEvent(type, {key}))"
# The strongest of red, green and blue in the floor just ahead of the robot.
FLOOR = """() => {
  const canvas = new OffscreenCanvas(16, 9).getContext("2d");
  canvas.drawImage(document.querySelector("#remote"), 0, 0, 16, 9);
  const colour = [...canvas.getImageData(8, 8, 1, 1).data.slice(0, 3)];
  return Math.max(...colour) > 50 && ["red", "green", "blue"][colour.indexOf(Math.max(...colour))];
}"""
UFRAG = "() => pc.remoteDescription.sdp.match(/ice-ufrag:.*/)[0]"


async def test_the_fastapi_agent_answers_and_can_be_interrupted(open_example):
    async with open_example("fastapi_agent", before=SCRIPTED_MICROPHONE) as (_, page):
        await page.call("() => say(440, 1)")
        await hear(page, 440)
        await page.call("() => say(660, 4)")
        await hear(page, 660)
        await page.call("() => void say(330, 100)")
        await eventually(partial(page.call, HEARD_PITCH), lambda pitch: pitch == 0, seconds=2.5)


async def keeps_decoding(page):
    before = await page.call(STAT, "framesDecoded")
    await poll(partial(page.call, STAT, "framesDecoded"), lambda count: count >= before + 10)


async def test_the_robot_is_driven_and_its_call_outlives_a_socket_and_an_outage(open_example):
    async with open_example("robot") as (_, page):
        await eventually(partial(page.call, FLOOR), lambda colour: colour == "green")
        await keep_screenshot(page, "robot")
        await page.call(KEY, "keydown", "ArrowDown")
        await eventually(partial(page.call, FLOOR), lambda colour: colour == "blue")
        await page.call("() => { window.first = pc; socket.close() }")
        ufrag = await page.call(UFRAG)
        with dropping("meta l4proto udp"):
            await trio.sleep(0.2)
            before, began = await page.call("() => place"), trio.current_time()
            await page.call(KEY, "keyup", "ArrowDown")  # which the robot can't be told
            await eventually(partial(page.call, UFRAG), lambda now: now != ufrag)
            assert trio.current_time() - began > 3
            await eventually(partial(page.call, NOTICE), lambda text: "out of reach" in text)
        await page.wait_for(f"() => place.number > {before['number']}")
        assert await page.call("() => place.y") == pytest.approx(before["y"], abs=2.5)
        await keeps_decoding(page)
        assert await page.call("() => pc == first")
        await eventually(partial(page.call, NOTICE), lambda text: text == "")


async def test_a_later_page_takes_the_robot_over_and_finds_it_again_after_a_crash(
    open_browser, tmp_path
):
    async def take_control(url):
        page = await browser.open_page(url, **WINDOW)
        await page.wait_for("() => !!document.querySelector('#start')?.onclick")
        await page.click("#start")
        await page.wait_for(CONNECTED)
        return page

    browser = await open_browser("chromium")
    async with open_server(tmp_path, EXAMPLES / "robot.py") as server:
        first = await take_control(server.url)
        second = await take_control(server.url)
        await first.wait_for(CLOSED)
        assert "Somebody else has taken control" in await first.call(NOTICE)
        await keeps_decoding(second)
        await second.call("() => { window.first = pc }")
        assert "Traceback" not in server.output()
    async with open_server(tmp_path, EXAMPLES / "robot.py", port=server.port) as server:
        await second.wait_for("() => pc != first && pc.connectionState == 'connected'")
        await keeps_decoding(second)
        await server.interrupt()
        await second.wait_for(CLOSED)
