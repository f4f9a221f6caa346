"""The lab itself: other tests would prove little if it did not do what it says."""

import socket

import pytest
import trio

from tests.lab.namespace import ADDRESS
from tests.lab.nat import SERVER
from tests.lab.replies import BrowserError


def test_the_namespace_has_an_address_of_its_own():
    assert {name for _, name in socket.if_nameindex()} >= {"lo", "eth0", "void0"}
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.bind((ADDRESS, 0))
        assert sock.getsockname()[0] == ADDRESS


def test_packet_loss_drops_its_share(packet_loss):
    with socket.socket(type=socket.SOCK_DGRAM) as sock, packet_loss(0.5) as dropped:
        sock.bind((ADDRESS, 0))
        for _ in range(1000):
            sock.sendto(b"", sock.getsockname())
        assert 350 < dropped() < 650


@pytest.mark.parametrize(("kind", "distinct_ports"), [("preserve", {1}), ("random", {3, 4})])
async def test_a_nat_maps_ports_by_its_kind(open_nat_lab, kind, distinct_ports):
    lab = await open_nat_lab(kind, "cone")
    seen = set()
    with lab.a.entered():
        await trio.lowlevel.checkpoint()
        inside = trio.socket.socket(type=socket.SOCK_DGRAM)
    with inside:
        for port in range(7000, 7004):
            with lab.internet.entered(), trio.socket.socket(type=socket.SOCK_DGRAM) as outside:
                await outside.bind((SERVER, port))
                await inside.sendto(b"hello", (SERVER, port))
                seen.add((await outside.recvfrom(100))[1])
    assert {address for address, _ in seen} == {lab.router_a.address}
    assert len(seen) in distinct_ports
    assert lab.allocations() == 0


async def test_a_page_is_scripted_and_photographed(open_browser, tmp_path):
    html = tmp_path / "page.html"
    html.write_text('<input><button onclick="missing()">go</button><input type=file id=f>')
    page = await (await open_browser("chromium")).open_page(html.as_uri())
    await page.type("input", "héllo")
    assert await page.call("() => document.querySelector('input').value") == "héllo"
    await page.choose_file("#f", html)
    assert await page.call("() => f.files[0].text()") == html.read_text()
    await page.click("button")
    assert "missing is not defined" in page.errors[0]
    await page.screenshot(tmp_path / "page.png")
    assert (tmp_path / "page.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("kind", ["chromium", "firefox"])
async def test_a_browser_peer_talks_to_an_aiortc_peer(open_peer, kind):
    browser, other = await open_peer(kind), await open_peer("aiortc")
    with pytest.raises(BrowserError, match="TypeError"):
        await browser.call("pc => pc.missing()")
    await browser.create_channel("chat")
    await browser.accept(await other.answer(await browser.offer()))
    for message in ("héllo", b"\x00\xff"):
        await browser.send("chat", message)
        await other.send("chat", await other.receive("chat"))
        assert await browser.receive("chat") == message
    assert await browser.states() == await other.states()
