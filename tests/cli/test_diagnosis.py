"""For each staged fault the report names its cause, and no other."""

import random

import pytest

from trio_rtc._cli.report.diagnosis import diagnose
from trio_rtc._cli.report.loading import parse
from trio_rtc._cli.report.page import render
from trio_rtc._engine.trace.series import COLUMNS, Series

from ..lab import faults
from ..lab.faults import Stage, blocked_loop, link_fault, mute

pytestmark = pytest.mark.slow

SHORT = {"bits_per_second": 150_000, "queue_time": 0.05}


def causes(trace):
    return {finding.cause for finding in diagnose(parse(trace))}


@pytest.mark.parametrize(
    ("traffic", "fault", "cause"),
    [
        ("video", link_fault(3, loss=1), "outage"),
        ("idle", link_fault(loss=1), "outage"),
        ("video", link_fault(loss=0.05), "loss"),
        ("game", link_fault(loss=0.2), "loss"),
        ("video", link_fault(bits_per_second=100_000), "narrow-link"),
        ("messages", link_fault(**SHORT), "narrow-link"),
        ("video", blocked_loop(10), "blocked-loop"),
        ("game", blocked_loop(0.15, times=40), "blocked-loop"),
        ("video", mute(), None),
        ("chat", None, None),
        ("video", link_fault(18, delay=0.08), None),
        ("game", link_fault(18, delay=0.08, jitter=0.015), None),
    ],
)
async def test_both_sides_name_the_cause(net, traffic, fault, cause):
    for trace in await Stage(net, traffic, bitrate=300_000).run(fault, length=30):
        assert causes(trace) == {cause} - {None}


async def test_an_outage_is_timed(net):
    for trace in await Stage(net, "video", bitrate=100_000).run(link_fault(loss=1), length=30):
        (finding,) = diagnose(parse(trace))
        assert finding.title == "No packets from the peer between 12 s and 27 s."


@pytest.mark.parametrize(("nat", "result"), [(None, set()), ("symmetric", {"failure"})])
async def test_a_wrong_turn_password(net, nat, result):
    ours, theirs = await faults.fail_to_set_up(net, faults.wrong_password(net), {}, nat=nat)
    assert (causes(ours), causes(theirs)) == ({"turn-credentials"} | result, result)


@pytest.mark.parametrize("kinds", [["video"], ["video", "data"]])
async def test_no_common_codec(net, kinds):
    for trace in await faults.fail_to_set_up(net, *faults.NO_COMMON_CODEC, kinds=kinds):
        assert causes(trace) == {"no-common-codec"}


async def test_in_a_call_of_hours_stray_peaks_are_no_fault_but_a_long_loss_is(net):
    trace, _ = await Stage(net, "idle").run(length=1)
    series, chance = Series(), random.Random(1).random
    for second in range(1, 20_000):
        size, delay = 50_000 * (1 + second // 700 % 2), 0.3 if chance() < 0.01 else 0.01
        row = dict.fromkeys(COLUMNS, 0) | {"bytes_sent": size, "bytes_received": size}
        row |= {"round_trip_time": 0.04 + delay, "queue_out": delay, "queue_in": delay}
        row |= {"expected_in": 100, "lost_in": 10 * (7200 < second <= 7800)}
        series.add(second, list(row.values()))
    call = parse(trace | {"series": series.to_dict([])})
    (finding,) = diagnose(call)
    assert finding.cause == "loss" and finding.spans[0] == pytest.approx((7200, 7800), abs=300)
    assert "The last two minutes" in render(call, [finding])
