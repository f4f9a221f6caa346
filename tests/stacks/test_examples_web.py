"""The chat, file transfer and broadcast examples, driven through their pages in Chromium."""

import hashlib
import random

import httpx
import pytest

from tests.interop.web import CLOSED, CONNECTED, EXAMPLES, keep_screenshot, open_server
from tests.lab.waiting import eventually
from tests.proto.sdp.samples import sample

LOG = "() => [...document.querySelectorAll('#log li')].map(line => line.textContent)"
MARKUP = "<img src=x onerror=boom()> & <b>hello</b>"

REFUSED = "() => /right token/.test(document.querySelector('#status').innerText)"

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
        await second.navigate("about:blank")
        await wait_for_line(first, "Guest 2 left")
        await keep_screenshot(first, "chat")
        await server.interrupt()
        await first.wait_for(CLOSED)
    assert first.errors == []


async def test_a_file_is_saved_whole_and_never_overwritten(open_browser, tmp_path):
    content = random.Random(1).randbytes(3_000_000)
    source, large = tmp_path / ".my <b>file.bin", tmp_path / "large"
    source.write_bytes(content)
    large.write_bytes(bytes(5_000_000))
    browser = await open_browser("chromium")
    command = (EXAMPLES / "file_transfer.py", "--max-size", "3000000")
    async with open_server(tmp_path, *command) as server:
        page = await browser.open_page(server.url)
        for path, line in (
            (source, f"Saved my__b_file.bin, SHA-256 {hashlib.sha256(content).hexdigest()}"),
            (source, "Not saved: my__b_file.bin: File exists"),
            (large, "Not saved: the file is over 3000000 bytes"),
        ):
            await page.wait_for("() => !document.querySelector('#file').disabled")
            await page.choose_file("#file", path)
            await wait_for_line(page, line)
        await keep_screenshot(page, "file_transfer")
        await server.interrupt()
        await page.wait_for(CLOSED)
    (saved,) = (tmp_path / "received").iterdir()
    assert saved.read_bytes() == content
    assert page.errors == []


async def open_as(browser, server, button, *, codec="H264", token="secret"):
    page = await browser.open_page(server.url)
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
        publisher = await open_as(browser, server, "#publish", token="guess")
        await publisher.wait_for(REFUSED)
        await publisher.call("() => document.querySelector('#token').value = 'secret'")
        await publisher.click("#publish")
        await wait_until_playing(early, "video/H264")
        late = await open_as(browser, server, "#watch")
        await wait_until_playing(late, "video/H264")
        await keep_screenshot(late, "broadcast")

        await open_as(browser, server, "#publish", codec="VP8")
        await publisher.wait_for(CLOSED)
        for viewer in (early, late):
            await wait_until_playing(viewer, "video/VP8")
        await server.interrupt()
        await late.wait_for(CLOSED)
    assert early.errors == late.errors == []
    assert [error for error in publisher.errors if "401" not in str(error)] == []


@pytest.mark.parametrize("name", ["broadcast.py", "chat.py", "file_transfer.py"])
def test_an_example_is_under_100_lines(name):
    assert len((EXAMPLES / name).read_text().splitlines()) < 100
