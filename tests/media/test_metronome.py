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
    assert _metronome._queues() == {}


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
    assert _metronome._queues() == {}


@pytest.mark.parametrize("seed", range(10))
async def test_steps_miss_no_tick_while_others_are_cancelled_or_raise(autojump_clock, seed):
    chance, ticks, failed = random.Random(seed), {number: [] for number in range(80)}, set()
    scopes, doomed = [trio.CancelScope() for _ in ticks], set()

    async def repeat(number):
        def step(tick, _may_wait):
            if number in doomed:
                raise KeyError(number)
            ticks[number].append(tick)
            return True

        with scopes[number], pytest.raises(KeyError, match=f"^{number}$"):
            await _metronome.repeat(step)
        failed.add(number)

    async with trio.open_nursery() as nursery:
        for number in ticks:
            nursery.start_soon(repeat, number)
        for tick in range(1, 9):
            await trio.sleep_until(tick * _metronome.TICK_TIME)
            doomed.update(chance.sample(range(80), 8))
            for scope in chance.sample(scopes, 8):
                scope.cancel()
        await trio.sleep_until(0.21)
        stayed = [n for n in ticks if n not in doomed and not scopes[n].cancel_called]
        assert failed == set(ticks) - set(stayed)
        nursery.cancel_scope.cancel()
    assert stayed and all(ticks[number] == list(range(1, 11)) for number in stayed)
