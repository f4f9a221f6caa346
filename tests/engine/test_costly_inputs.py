"""No input holds the loop. These are the cases of the benchmark, with calls counted for time."""

import sys
from contextlib import contextmanager

import pytest
import trio

import trio_rtc
from benchmarks.inputs.descriptions import by_negotiate, by_setters, by_whip
from benchmarks.inputs.meter import LongestStep
from benchmarks.inputs.packets import CASES, by_batch
from benchmarks.inputs.shapes import SHAPES
from trio_rtc._turns import in_turns

from ..lab.peers import add_host

pytestmark = pytest.mark.slow

CALL_TIME = 0.3e-6  # about what a call takes, with the code between it and the next
LIMIT = 0.05


class CallCounter(LongestStep):
    def __init__(self):
        super().__init__(lambda: self.events * CALL_TIME / 2)
        self.events = 0

    def _count(self, *_):
        self.events += 1  # a call or a return

    @contextmanager
    def watching(self):
        before = sys.getprofile()
        sys.setprofile(self._count)
        try:
            with super().watching():
                yield
        finally:
            sys.setprofile(before)


@pytest.mark.parametrize("name", CASES)
async def test_a_batch_of_costly_packets(net, name):
    count = 64 if name == "held-frames" else 12
    await by_batch(net, meter := CallCounter(), name, count, streams=16)
    assert 0 < meter.longest < LIMIT


@pytest.mark.parametrize("way", [by_negotiate, by_whip])
async def test_a_description_of_many_formats(net, way):
    await way(net, meter := CallCounter(), SHAPES["formats"]._replace(sections=8), 32_000)
    assert 0 < meter.longest < LIMIT / 2


@pytest.mark.parametrize("name", SHAPES)
async def test_a_description_is_read_in_short_steps(net, name):
    shape = SHAPES[name]._replace(sections=min(SHAPES[name].sections, 32))
    offer = trio_rtc.SessionDescription("offer", shape.write(256_000 if "long" in name else 50_000))
    async with trio_rtc.open_peer_connection(network=add_host(net)) as pc:
        with (meter := CallCounter()).watching():
            await in_turns(pc._prepare(offer))
            pc.set_remote_description(offer)
    assert 0 < meter.longest < LIMIT / 2


async def test_the_setters_work_grows_in_step_with_the_sections(net):
    meters = CallCounter(), CallCounter()
    for meter, count in zip(meters, (16, 128), strict=True):
        shape = SHAPES["bare-sections"]._replace(sections=count, live=count // 4)
        await by_setters(net, meter, shape, 100_000)
    assert meters[1].events < 8.2 * meters[0].events


async def test_work_done_ahead_changes_nothing_and_follows_the_calls_between(net):
    offer = trio_rtc.SessionDescription(
        "offer", SHAPES["formats"]._replace(sections=9).write(50_000)
    )
    async with trio_rtc.open_peer_connection(network=add_host(net)) as pc:
        with trio.CancelScope() as scope:
            scope.cancel()
            await in_turns(pc._prepare(offer))
        assert scope.cancelled_caught
        await in_turns(pc._prepare(offer))
        assert (pc.signaling_state, pc.transceivers) == ("stable", ())
        sender = pc.add_track("video")
        pc.set_remote_description(offer)
        assert len(pc.transceivers) == 9 and pc.transceivers[0].sender is sender
        steps = pc._prepare()
        for _ in range(5):
            next(steps)
        pc.transceivers[1].stop()
        await in_turns(steps)
        sections = pc.set_local_description().sdp.split("m=video ")[1:]
        assert [each.startswith("0 ") for each in sections[:3]] == [False, True, False]
