"""Whole calls over links that lose packets at random, in virtual time."""

import math
import re
import statistics

import pytest
import trio

from trio_rtc._model.limits import MAX_DATAGRAM_SIZE
from trio_rtc._proto.rtp.missing import MissingPackets

from ..lab import calls, hooks
from ..lab.calls import M, Video, link, run_calls

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("loss", "use"), [(0.05, 0.65), (0.15, 0.5)])
async def test_a_short_path_repairs_without_a_freeze(autojump_clock, loss, use):
    await run_calls({0: link(2 * M, loss=loss)}, 12, video := Video())
    assert video.frozen(3, 12) == 0
    assert video.bitrate(6, 11) > use * 2 * M


@pytest.mark.interpreted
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


@pytest.mark.interpreted
async def test_feedback_alone_brings_repairs_when_no_nack_arrives(autojump_clock, monkeypatch):
    monkeypatch.setattr(MissingPackets, "copies", 0)
    await run_calls({0: link(M), 0.001: link(M, loss=0.05, direction="up")}, 10, video := Video())
    assert video.frozen(5, 10) == 0


def parity_sizes(sizes):
    """A task for `run_calls`, which notes the size of each packet of parity."""

    async def watch(net, run):
        number = int(re.search(r"(\d+) flexfec", run.connections[0].local_description.sdp)[1])

        def note(packet):
            if packet.data[0] >> 6 == 2 and packet.data[1] == number:
                sizes.append(len(packet.data))

        with hooks.tap(net, note):
            await trio.sleep_forever()

    return watch


@pytest.mark.parametrize(
    ("loss", "use", "frozen", "pacing"),
    [(0.05, 0.62, 0.8, True), (0.15, 0.42, 1.2, True), (0.05, 0.5, 1.2, False)],
)
async def test_parity_keeps_a_long_path_moving(autojump_clock, loss, use, frozen, pacing):
    """Retransmission alone leaves over half of this time frozen."""
    links = {0: link(2 * M, 0.3, loss=loss)}
    await run_calls(links, 12, video := Video(), beside=parity_sizes(sizes := []), pacing=pacing)
    assert video.frozen(3, 12) <= frozen
    assert video.bitrate(7, 11) > use * 2 * M
    assert statistics.quantiles(sizes, n=100)[-1] <= MAX_DATAGRAM_SIZE


@pytest.mark.parametrize(
    ("rate", "round_trip", "loss"), [(M, 0.3, 0), (M, 0.05, 0.05), (M / 4, 0.05, 0.05)]
)
async def test_a_clean_or_a_short_path_gets_no_parity(autojump_clock, rate, round_trip, loss):
    await run_calls(
        {0: link(rate, round_trip, loss=loss)}, 6, Video(), beside=parity_sizes(sizes := [])
    )
    assert sizes == []


async def test_parity_does_not_overfill_the_link_of_a_source_that_ignores_its_share(autojump_clock):
    links = {0: link(M, 0.2, loss=0.05)}
    run = await run_calls(
        links, 14, video := Video(fixed=0.8 * M), beside=parity_sizes(sizes := [])
    )
    assert sizes
    assert run.queue_delay(9, 14) < 0.15
    assert video.bitrate(9, 13) > 0.78 * M
