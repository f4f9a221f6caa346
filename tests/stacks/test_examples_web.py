"""The chat and broadcast examples, driven through their pages in Chromium."""

import httpx
import pytest

from tests.interop.web import CLOSED, CONNECTED, EXAMPLES, keep_screenshot, open_server
from tests.lab.waiting import eventually
from tests.proto.sdp.samples import sample

from .examples import NOTICE, WINDOW

LOG = "() => [...document.querySelectorAll('#log li')].map(line => line.textContent)"
MARKUP = "<img src=x onerror=boom()> & <b>hello</b>"

IS_DARK = "() => getComputedStyle(document.querySelector('video')).filter == 'brightness(0)'"
# As a client that lacks the page's own check would.
SEND_PAST_THE_PAGE = """() => {
    const {send} = RTCDataChannel.prototype;
    RTCDataChannel.prototype.send = function (text) { send.call(this, text.repeat(2001)) };
}"""

# Encoding and decoding a large picture would be most of the relay test's time.
SMALL_CAMERA = """() => {
    const devices = navigator.mediaDevices, capture = devices.getUserMedia.bind(devices);
    devices.getUserMedia = wanted => capture({...wanted, video: {width: 320, height: 240}});
}"""

INBOUND = """async () => {
    const report = await pc.getStats(), found = {};
    for (const entry of report.values())
        if (entry.type == "inbound-rtp") found[entry.kind] = {
            codec: report.get(entry.codecId)?.mimeType,
            decoded: entry.framesDecoded ?? entry.packetsReceived,
        };
    return found;
}"""


async def wait_for_line(page, line):
    await eventually(lambda: page.call(LOG), lambda lines: line in lines)


async def is_told(page, words):
    await eventually(lambda: page.call(NOTICE), lambda notice: words in notice)


async def assert_long_text_is_not_cut(writer, reader):
    longest = "😀" * 2000
    await writer.type("#message", longest + "!")
    await writer.click("#send")
    await is_told(writer, "has 2001 characters, and the limit is 2000")
    assert await writer.call("() => document.querySelector('#message').value") == longest + "!"
    await writer.call("text => { document.querySelector('#message').value = text }", longest)
    await writer.click("#send")
    await wait_for_line(reader, f"Guest 2: {longest}")
    assert await writer.call(NOTICE) == ""
    await writer.call(SEND_PAST_THE_PAGE)
    await writer.type("#message", "x")
    await writer.click("#send")
    await wait_for_line(writer, "Not sent: a message is text of at most 2000 characters")


async def test_chat_passes_text_as_text_and_says_who_left(open_browser, tmp_path):
    browser = await open_browser("chromium")
    async with open_server(tmp_path, EXAMPLES / "chat.py") as server:
        first = await browser.open_page(server.url)
        await wait_for_line(first, "Guest 1 joined")
        second = await browser.open_page(server.url)
        await wait_for_line(second, "Guest 2 joined")
        await second.type("#message", MARKUP)
        await second.click("#send")
        await wait_for_line(first, f"Guest 2: {MARKUP}")
        await keep_screenshot(first, "chat")
        await assert_long_text_is_not_cut(second, first)
        await second.navigate("about:blank")
        await wait_for_line(first, "Guest 2 left")
        assert not any("xx" in line for line in await first.call(LOG))
        await server.interrupt()
        await first.wait_for(CLOSED)
    assert first.errors == []


async def open_as(browser, server, button, *, codec="H264", token="secret"):
    page = await browser.open_page(server.url, **WINDOW)
    await page.wait_for("() => !!document.querySelector('#publish')?.onclick")
    await page.call("codec => document.querySelector('#codec').value = codec", codec)
    await page.call(SMALL_CAMERA)
    await page.type("#token", token)
    await page.click(button)
    return page


async def wait_until_playing(page, video_codec):
    """Until Chromium has decoded ten more frames of that codec, and has Opus."""

    def has_codecs(seen):
        codecs = {kind: stream.get("codec") for kind, stream in seen.items()}
        return codecs == {"audio": "audio/opus", "video": video_codec}

    before = await eventually(lambda: page.call(INBOUND), has_codecs)
    target = before["video"]["decoded"] + 10
    await eventually(lambda: page.call(INBOUND), lambda seen: seen["video"]["decoded"] >= target)
    await page.wait_for("() => document.querySelector('video').videoWidth > 0")


async def assert_strangers_are_refused(server):
    async with httpx.AsyncClient(trust_env=False) as client:
        preflight = {"Origin": "http://other.test", "Access-Control-Request-Method": "POST"}
        response = await client.options(server.url + "whip", headers=preflight)
        assert "access-control-allow-origin" not in response.headers
        headers = {"Content-Type": "application/sdp"}
        response = await client.post(server.url + "whep", content=two_videos(), headers=headers)
        assert response.status_code == 422
        assert "at most one" in response.json()["detail"]


def two_videos():
    """An offer with no candidates."""
    offer = sample("h264-main-only")
    second = offer[offer.index("m=video") :].replace("a=mid:0", "a=mid:1")
    return offer.replace("BUNDLE 0", "BUNDLE 0 1") + second


async def test_the_relay_serves_early_and_late_viewers_and_outlives_a_publisher(
    open_browser, tmp_path
):
    browser = await open_browser("chromium")
    async with open_server(tmp_path, EXAMPLES / "broadcast.py", "--token", "secret") as server:
        await assert_strangers_are_refused(server)
        early = await open_as(browser, server, "#watch")
        await early.wait_for(CONNECTED)
        await is_told(early, "Nobody is publishing")
        await keep_screenshot(early, "broadcast-waiting")
        publisher = await open_as(browser, server, "#publish", token="guess")
        await is_told(publisher, "needs the right token")
        await publisher.type("#token", "й")
        await publisher.click("#publish")
        await is_told(publisher, "A token has only ASCII")
        await publisher.call("() => document.querySelector('#token').value = 'secret'")
        await publisher.click("#publish")
        await is_told(publisher, "You are on the air")
        await wait_until_playing(early, "video/H264")
        assert await early.call(NOTICE) == "" and not await early.call(IS_DARK)
        late = await open_as(browser, server, "#watch")
        await wait_until_playing(late, "video/H264")
        await keep_screenshot(late, "broadcast")

        successor = await open_as(browser, server, "#publish", codec="VP8")
        await publisher.wait_for(CLOSED)
        await is_told(publisher, "Somebody else is publishing now")
        for viewer in (early, late):
            await wait_until_playing(viewer, "video/VP8")
            assert await viewer.call(NOTICE) == ""
        await successor.click("#stop")
        await is_told(late, "Nobody is publishing")
        assert await late.call(IS_DARK)
        await server.interrupt()
        await late.wait_for(CLOSED)
    assert early.errors == late.errors == []
    assert [error for error in publisher.errors if "401" not in str(error)] == []


@pytest.mark.parametrize("name", ["broadcast.py", "chat.py", "file_transfer.py"])
def test_an_example_is_under_100_lines(name):
    assert len((EXAMPLES / name).read_text().splitlines()) < 100
