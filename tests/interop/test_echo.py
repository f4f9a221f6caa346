"""``trio-rtc echo``: its page in Chromium, and ``POST /offer`` from other clients."""

import re
import socket
import sys

import aiortc
import httpx
import trio

from tests.lab.waiting import eventually
from tests.proto.sdp.samples import sample
from trio_rtc import SessionDescription

from .web import CLOSED, CONNECTED, keep_screenshot, open_server

ECHO = ("-m", "trio_rtc", "echo")
MARKUP = "<img src=x onerror=boom()>"

STATS = """() => Object.fromEntries([...document.querySelectorAll('dt')]
    .map(name => [name.textContent, name.nextSibling.textContent]))"""


async def test_the_page_echoes_camera_microphone_and_chat(open_browser, tmp_path):
    browser = await open_browser("chromium")
    async with open_server(tmp_path, *ECHO) as server:
        assert server.url.startswith("http://127.0.0.1:")
        page = await browser.open_page(server.url)
        await page.wait_for("() => !!document.querySelector('#start').onclick")
        await page.click("#start")
        await page.wait_for("() => !document.querySelector('#send').disabled")
        await page.type("#message", MARKUP)
        await page.click("#send")
        await page.wait_for("() => document.querySelectorAll('#log li').length == 2")
        echoed = await page.call("() => document.querySelector('#log').lastChild.textContent")
        assert echoed == f"Echo: {MARKUP}"
        stats = await eventually(
            lambda: page.call(STATS),
            lambda stats: stats["Frames decoded"].isdigit() and int(stats["Frames decoded"]) > 20,
        )
        assert stats["Video"].startswith("VP8 ")
        assert stats["Audio"].startswith("opus, ")
        await keep_screenshot(page, "echo")

        await page.click("#stop")
        await eventually(lambda: "A peer left" in server.output())
        await page.click("#start")
        await page.wait_for(CONNECTED)
        await server.interrupt()
        await page.wait_for(CLOSED)
    assert page.errors == []


async def post_offer(server, peer):
    async with httpx.AsyncClient(trust_env=False) as client:
        response = await client.post(server.url + "offer", json=(await peer.offer()).to_dict())
    assert response.headers["content-type"] == "application/json"
    await peer.accept(SessionDescription.from_dict(response.json()))


async def test_other_clients_post_json_offers_and_hear_themselves(open_peer, tmp_path):
    """The two tests of webrtc-interop: a handshake for audio alone, and a string's echo."""
    async with open_server(tmp_path, *ECHO) as server:
        peer = await open_peer("aiortc")
        await peer.call(lambda pc: pc.addTrack(aiortc.AudioStreamTrack()))
        await post_offer(server, peer)
        assert (await peer.call(lambda _: peer.tracks[0].recv())).samples == 960
        assert (await peer.states())["connection"] == "connected"
        for kind in ("aiortc", "firefox"):
            peer = await open_peer(kind)
            await peer.create_channel("test")
            await post_offer(server, peer)
            for message in ("x7Qk2", b"\x00ping"):
                await peer.send("test", message)
                assert await peer.receive("test") == message
        await server.interrupt()


async def test_a_bad_offer_is_refused_with_its_cause(tmp_path):
    async with open_server(tmp_path, *ECHO) as server, httpx.AsyncClient(trust_env=False) as client:
        for body, status, cause in (
            (b"hello", 400, "not JSON"),
            (b"[" * 100_000, 400, "not JSON"),
            (b'{"sdp": "v=0"}', 400, "no 'type'"),
            (b'{"type": "answer", "sdp": "v=0"}', 400, "expected an offer"),
            (b'{"type": "offer", "sdp": "hello"}', 400, "line 1"),
            (b" " * 262_145, 413, "over 262144 bytes"),
        ):
            response = await client.post(server.url + "offer", content=body)
            assert response.status_code == status
            assert cause in response.json()["detail"]
        await server.interrupt()


async def test_a_warning_is_printed(tmp_path):
    sdp = re.sub("a=(group|candidate):.*\n", "", sample("chromium-offer-av-data"))
    async with open_server(tmp_path, *ECHO) as server, httpx.AsyncClient(trust_env=False) as client:
        await client.post(server.url + "offer", json={"type": "offer", "sdp": sdp})
        assert "bundle-policy=max-bundle" in server.output()
        server.forget_output()
        await server.interrupt()


async def test_a_port_in_use_is_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = [sys.executable, *ECHO, "--port", str(taken.getsockname()[1])]
        result = await trio.run_process(command, capture_stderr=True, check=False)
    assert result.returncode == 1
    assert result.stderr.startswith(b"Can't listen on 127.0.0.1 port")
    assert result.stderr.count(b"\n") == 1
