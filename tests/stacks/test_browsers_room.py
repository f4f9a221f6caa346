"""examples/room.py, run as a program and used through its page."""

import pytest
import trio

from tests.interop.web import CLOSED, EXAMPLES, keep_screenshot, open_server
from tests.lab.narrow_link import NEAR_ADDRESS, narrow_host
from tests.lab.requirements import require_program

from .room_page import Visitor

ROOM = EXAMPLES / "room.py"
SMALL, LARGE = 240, 480  # the widths of the layers
# Three voices and three small layers need about 550 kbit/s. One large layer needs 400 more.
NARROW = 650_000

SECTIONS = "() => pc.remoteDescription.sdp.match(/^m=/gm).length"
# Sends text, or else bytes, on a socket of its own, and waits for the server to close that.
SEND_BADLY = """message => new Promise(resolve => {
  const socket = new WebSocket("/room");
  socket.onopen = () => socket.send(message ?? new Uint8Array(9));
  socket.onclose = () => resolve();
})"""
TAKE_SEATS = """async count => window.seats = await Promise.all(Array.from({length: count}, () =>
  new Promise(resolve => new WebSocket("/room").onopen = ({target}) => resolve(target))))"""
DENY = """kinds => {
  window.capture ??= navigator.mediaDevices.getUserMedia;
  navigator.mediaDevices.getUserMedia = async wanted => {
    if (kinds.some(kind => wanted[kind])) throw new DOMException("", "NotAllowedError");
    return capture(wanted);
  };
}"""


async def each(visitors, check):
    async with trio.open_nursery() as nursery:
        for visitor in visitors:
            nursery.start_soon(check, visitor)


async def all_get_each_other(*visitors):
    await each(visitors, lambda one: one.gets_media(*[v.name for v in visitors if v is not one]))


async def test_four_share_the_room_and_each_gets_what_their_link_allows(open_browser, tmp_path):
    require_program("tc")
    with narrow_host(NARROW) as host:
        async with open_server(tmp_path, ROOM, "--host", "0.0.0.0") as server:
            near, far = (server.url.replace("0.0.0.0", ip) for ip in ("127.0.0.1", NEAR_ADDRESS))
            secure = f"--unsafely-treat-insecure-origin-as-secure={far}"
            firefox = await open_browser("firefox", flags=["--marionette"])
            chromium = await open_browser("chromium")
            distant = await open_browser("chromium", host=host, flags=[secure])
            everyone = ada, ben, fox, nell = [
                await Visitor.open("Ada", chromium, near),
                await Visitor.open("Ben", chromium, near),
                await Visitor.open("Fox", firefox, near, width=800, height=680),
                await Visitor.open("Nell", distant, far),
            ]
            await each(everyone, Visitor.join)
            await all_get_each_other(*everyone)

            # Nell's window is like Ada's, so only her link can make the difference.
            await ada.sees_widths({"Ben": LARGE, "Fox": LARGE, "Nell": LARGE})
            await fox.sees_widths({"Ada": LARGE, "Ben": LARGE, "Nell": LARGE})
            await nell.sees_widths({"Ada": SMALL, "Ben": SMALL, "Fox": SMALL})

            await each(everyone, lambda one: one.sees_marked("speaking", "Fox"))
            await fox.page.click("#audio")
            await nell.page.call("setVolume", 0.3)
            await each(everyone, lambda one: one.sees_marked("muted", "Fox"))
            await each(everyone, lambda one: one.sees_marked("speaking", "Nell"))
            await keep_screenshot(ada.page, "room")
            await fox.page.click("#audio")

            await ben.page.click("#stop")
            await each([ada, fox, nell], lambda one: one.sees_marked("tile", "Ada", "Fox", "Nell"))
            await ben.join()
            await all_get_each_other(*everyone)
            await ben.sees_widths({"Ada": LARGE, "Fox": LARGE, "Nell": LARGE})
            await nell.sees_widths({"Ada": SMALL, "Ben": SMALL, "Fox": SMALL})
            for one in everyone:
                assert await one.page.call(SECTIONS) == 8 and not one.page.errors

            await server.interrupt()
            await each(everyone, lambda one: one.is_told("connection to the server was lost"))


@pytest.fixture
async def room(open_browser, tmp_path):
    """The server, and two who have yet to join. One's name is too long, and looks like HTML."""
    browser = await open_browser("chromium")
    async with open_server(tmp_path, ROOM) as server:
        ada = await Visitor.open("Ada", browser, server.url, width=400, height=400)
        ben = await Visitor.open(
            "<img src=x>" + "n" * 99, browser, server.url, width=400, height=400
        )
        ben.name = ben.name[:30]
        yield server, ada, ben
        assert ada.page.errors == ben.page.errors == []


async def test_devices_that_are_denied_or_stopped_come_back(room):
    server, ada, ben = room
    await ada.page.call(DENY, ["audio", "video"])
    await ben.page.call(DENY, ["video"])
    await each([ada, ben], Visitor.join)
    await ada.is_told("not allowed to use your microphone or camera")
    await ben.is_told("not allowed to use your camera")
    await ada.sees_marked("muted", "Ada")
    await ada.sees_marked("faceless", "Ada", ben.name)
    for one, buttons in (ada, ["#audio", "#video"]), (ben, ["#video"]):
        await one.page.call(DENY, [])
        for button in buttons:
            await one.page.click(button)
    await all_get_each_other(ada, ben)
    await ben.page.double_click("#video")
    await ada.sees_marked("faceless", ben.name)
    await ben.page.click("#video")
    await ada.gets_media(ben.name)
    await server.interrupt()
    await ada.page.wait_for(CLOSED)
    await ada.page.click("#start")
    await ada.is_told("can't be reached")


async def test_bad_messages_and_a_full_room_disturb_nobody(room):
    server, ada, ben = room
    await ada.page.click("#start")
    await ada.join()  # A second click joins nobody else.
    await ben.page.call(TAKE_SEATS, 8)
    await ben.page.click("#start")
    await ben.is_told("The room is full")
    await ben.page.call("() => seats.forEach(seat => seat.close())")
    await ada.sees_marked("tile", "Ada")
    await ben.join()
    for message in (
        *("{", "7", '"tile"', "[" * 50_000, "x" * 2**21, None, '{"tile": 1}'),
        '{"tile": 1e999, "audio": 1, "video": 1}',
        '{"description": {"type": "offer", "sdp": "\\ud800"}}',
    ):
        await ben.page.call(SEND_BADLY, message)
    await all_get_each_other(ada, ben)
    await ada.sees_marked("tile", "Ada", ben.name)
    await server.interrupt()


async def test_comings_and_goings_do_not_make_the_description_grow(room):
    server, ada, ben = room
    await ada.join()
    for _ in range(8):
        await ben.join()
        await ada.page.wait_for("() => pc.getTransceivers().length >= 4")
        await ben.page.click("#stop")
    await ben.join()
    await all_get_each_other(ada, ben)
    assert await ada.page.call(SECTIONS) <= 6  # One who comes may overlap with one who goes.
    await server.interrupt()


async def test_another_site_is_not_let_in(open_browser, tmp_path):
    opens = """url => new Promise(resolve => Object.assign(new WebSocket(url), {
      onopen: () => resolve(true), onclose: () => resolve(false)}))"""
    browser = await open_browser("chromium")
    async with open_server(tmp_path, ROOM) as server:
        assert await (await browser.open_page(server.url)).call(opens, server.url + "room")
        assert not await browser.call(opens, server.url + "room")
        await server.interrupt()
