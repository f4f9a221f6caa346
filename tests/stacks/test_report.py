"""The trace of a real call with Chromium, and the report's page in it."""

import json
from pathlib import Path

import pytest
import trio

import trio_rtc
from tests.interop.media_tools import add_capture, echo
from tests.lab.firewall import dropping
from tests.lab.signalling import connect
from trio_rtc._cli.report.diagnosis import diagnose
from trio_rtc._cli.report.loading import load, parse
from trio_rtc._cli.report.page import render

SAMPLE = Path(__file__).parents[1] / "data/traces/version-1.json"


def causes(pc):
    """The browser shares the machine with us, and may well hold up our loop."""
    found = {finding.cause for finding in diagnose(parse(pc.get_trace().to_dict()))}
    return found - {"blocked-loop"}


async def test_a_call_is_healthy_until_its_path_is_cut(open_peer):
    peer = await open_peer("chromium")
    await add_capture(peer)
    async with trio_rtc.open_peer_connection() as pc, echo(pc, "packets"):
        await connect(pc, peer, we_offer=False)
        await trio.sleep(8)
        assert causes(pc) == set()
        with dropping("meta l4proto udp"):
            await trio.sleep(4)
        await trio.sleep(3)
        assert causes(pc) == {"outage"}
        lines = pc.remote_description.sdp.split()
        password = next(line for line in lines if line.startswith("a=ice-pwd:"))[10:]
        assert password not in json.dumps(pc.get_trace().to_dict())


@pytest.mark.parametrize("width", [360, 1200])
async def test_the_page_fits_the_window(open_browser, tmp_path, width):
    call = load(SAMPLE)
    (tmp_path / "call.html").write_text(render(call, diagnose(call)), encoding="utf-8")
    browser = await open_browser("chromium")
    page = await browser.open_page((tmp_path / "call.html").as_uri(), width=width)
    await page.wait_for("() => document.querySelectorAll('svg').length == 4")
    assert await page.call("() => document.documentElement.scrollWidth <= innerWidth")
    assert await page.call("() => performance.getEntriesByType('resource').length") == 0
