import random

import pytest
import trio
import trio.testing

from trio_rtc.media import _metronome


async def test_many_tasks_share_a_timer_and_let_others_run_in_between(autojump_clock):
    events = []

    async def sleep():
        await _metronome.sleep_until(1)
        assert trio.current_time() == 1
        events.append("woken")

    async with trio.open_nursery() as nursery:
        for _ in range(100):
            nursery.start_soon(sleep)
        await trio.sleep_until(1)
        while events.count("woken") < 100:
            events.append("|")
            await trio.lowlevel.checkpoint()
    assert max(run.count("woken") for run in "".join(events).split("|")) <= 16
    assert _metronome._queues.get() == {}


@pytest.mark.parametrize("seed", range(20))
async def test_cancelling_some_tasks_at_any_point_strands_no_other(autojump_clock, seed):
    chance = random.Random(seed)
    scopes, woken = [trio.CancelScope() for _ in range(30)], set()

    async def sleep(scope):
        with scope:
            await _metronome.sleep_until(1)
            assert trio.current_time() == 1
            woken.add(scope)

    with trio.fail_after(2):
        async with trio.open_nursery() as nursery:
            for scope in scopes:
                nursery.start_soon(sleep, scope)
            for time in 0.5, 1, 1, 1, 1:
                await trio.sleep_until(time)
                for scope in chance.sample(scopes, 6):
                    scope.cancel()
    assert woken >= {scope for scope in scopes if not scope.cancel_called}
    assert _metronome._queues.get() == {}
