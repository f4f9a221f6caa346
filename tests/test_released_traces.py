"""A stored trace opens in every later release, and what we write still has its version's layout.

``data/traces/version-N.json`` never changes. When the version goes up, add the next with
``python -m tests.test_released_traces``.
"""

import json
from pathlib import Path

import attrs
import pytest
import trio
import trio.testing

from trio_rtc import Codec
from trio_rtc._cli.report.diagnosis import diagnose
from trio_rtc._cli.report.loading import load
from trio_rtc.testing import open_virtual_network

from .lab import faults
from .lab.media_kit import vp8_frame

TRACES = Path(__file__).parent / "data" / "traces"


async def record_every_kind_of_event(net):
    async def trouble(stage):
        await faults.link_fault(5, loss=1)(stage)
        await trio.sleep(7)
        await faults.link_fault(8, bits_per_second=100_000)(stage)
        await faults.blocked_loop(1)(stage)
        await trio.sleep(6)
        await faults.link_fault(8, loss=0.1)(stage)
        stage.senders[0].send_frame(attrs.evolve(vp8_frame(0), codec=Codec("video/odd", 90000)))
        stage.set_link(loss=1)

    stage = faults.Stage(net, "video+chat", bitrate=200_000, options=faults.wrong_password(net))
    return (await stage.run(trouble, length=80))[0]


def layout(trace):
    fields = {(each["type"], key) for each in trace["events"] for key in each}
    return {*trace, *fields, *trace["series"], *(key for each in trace["pairs"] for key in each)}


def test_version_1_opens_whole():
    call = load(file := TRACES / "version-1.json")
    stored = json.loads(file.read_text())
    assert [event.type for event in call.events] == [each["type"] for each in stored["events"]]
    assert [row.bytes_sent for row in call.rows] == stored["series"]["bytes_sent"]
    assert {finding.cause for finding in diagnose(call)} == {
        *("turn-credentials", "outage", "blocked-loop", "narrow-link", "loss"),
        *("failure", "warning"),
    }


@pytest.mark.slow
async def test_what_we_write_has_all_that_its_version_promises(net):
    trace = await record_every_kind_of_event(net)
    pinned = json.loads((TRACES / f"version-{trace['version']}.json").read_text())
    assert layout(trace) >= layout(pinned)


async def write_sample():
    async with open_virtual_network() as net:
        trace = await record_every_kind_of_event(net)
    TRACES.mkdir(exist_ok=True)
    with (TRACES / f"version-{trace['version']}.json").open("x") as file:
        print(json.dumps(trace), file=file)


if __name__ == "__main__":
    trio.run(write_sample, clock=trio.testing.MockClock(autojump_threshold=0))
