"""Whole calls over links that lose packets at random, in virtual time."""

import math

import pytest

from trio_rtc._proto.rtp.missing import MissingPackets

from ..lab import calls
from ..lab.calls import M, Video, link, run_calls

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("loss", "use"), [(0.05, 0.65), (0.15, 0.5)])
async def test_a_short_path_repairs_without_a_freeze(autojump_clock, loss, use):
    await run_calls({0: link(2 * M, loss=loss)}, 12, video := Video())
    assert video.frozen(3, 12) == 0
    assert video.bitrate(6, 11) > use * 2 * M


@pytest.mark.parametrize(("loss", "frozen"), [(0.05, 0), (0.15, 0.2)])
async def test_a_viewer_that_is_slow_to_ask_again_seldom_freezes(
    autojump_clock, monkeypatch, loss, frozen
):
    """Without a round-trip time, Chromium repeats a NACK after 100 ms, on a timer of 20 ms."""

    def wait_after(self, gap, now):
        return math.ceil((now + 0.1) / 0.02) * 0.02 - now

    monkeypatch.setattr(MissingPackets, "_wait_after", wait_after)
    monkeypatch.setattr(MissingPackets, "copies", 1)
    monkeypatch.setattr(calls, "FREEZE", 0.183)
    links = {0: link(2 * M), 0.001: link(2 * M, loss=loss, direction="up")}
    await run_calls(links, 12, video := Video())
    assert video.frozen(3, 12) <= frozen


async def test_feedback_alone_brings_repairs_when_no_nack_arrives(autojump_clock, monkeypatch):
    monkeypatch.setattr(MissingPackets, "copies", 0)
    await run_calls({0: link(M), 0.001: link(M, loss=0.05, direction="up")}, 10, video := Video())
    assert video.frozen(5, 10) == 0
