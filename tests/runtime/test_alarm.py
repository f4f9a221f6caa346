import contextvars
import math
import random

import pytest
import trio
import trio.testing

from trio_rtc._runtime.alarm import Alarm
from trio_rtc._runtime.lag import current_lag
from trio_rtc._runtime.timekeeping import run_alarm


async def turns_after(*deadlines):
    alarm, turns, start = Alarm(), [], trio.current_time()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(run_alarm, alarm, lambda: turns.append(trio.current_time() - start))
        await trio.testing.wait_all_tasks_blocked()
        for deadline in deadlines:
            alarm.follow(start + deadline)
        await trio.sleep(100)
        nursery.cancel_scope.cancel()
    return turns[1:]


async def test_a_quiet_owner_gets_no_needless_turn(autojump_clock):
    assert await turns_after(1, 2, math.inf, 1, 2, 3, math.inf) == []
    assert await turns_after(1, 5) == [5]


async def test_a_busy_owner_gets_an_early_turn_and_never_a_late_one(autojump_clock):
    assert await turns_after(*range(1, 50)) == [33]
    assert await turns_after(*range(3, 50), 2) == [2]


async def test_a_stall_in_the_pass_in_which_it_rings_is_noticed(autojump_clock, nursery):
    alarm, lag, noticed = Alarm(), current_lag(), []
    nursery.start_soon(run_alarm, alarm, lambda: noticed.append((trio.current_time(), lag.stalled)))
    for _ in range(30):  # Trio chooses which of the two tasks runs first.
        await trio.sleep(1)
        noticed.clear()
        before, due = lag.stalled, trio.current_time() + 1
        alarm.arm(due)
        await trio.sleep_until(due)
        autojump_clock.jump(10)
        await trio.sleep(1)
        ran_at, stalled = noticed[-1]
        assert stalled - before > ran_at - due - 1


async def start(nursery, step):
    """An alarm in a task and a scope of its own."""
    alarm, scope = Alarm(), trio.CancelScope()

    async def run():
        with scope:
            await run_alarm(alarm, step)

    nursery.start_soon(run)
    await trio.testing.wait_all_tasks_blocked()
    return alarm, scope


async def test_many_alarms_ring_exactly_when_due_while_keepers_come_and_go(autojump_clock, nursery):
    rng, alarms, due, turns = random.Random(1), {}, {}, []

    def step(number):
        if number in alarms:
            turns.append((number, trio.current_time()))

    for number in range(40):
        alarms[number] = await start(nursery, lambda number=number: step(number))
    expected = []
    for second in range(300):
        for number in rng.choices(list(alarms), k=8):
            due[number] = rng.choice([math.inf, second + rng.randrange(5) + 0.5])
            alarms[number][0].move(due[number])
        if second % 10 == 0:
            oldest = min(alarms)
            alarms.pop(oldest)[1].cancel()
            due.pop(oldest, None)
            # The next keeper takes one needless turn.
            expected.append((min(alarms), second))
        await trio.sleep(1)
        expected += [(number, time) for number, time in due.items() if time == second + 0.5]
    assert len(expected) > 300
    assert sorted(turns) == sorted(expected)


async def test_trio_wakes_one_task_for_all_that_are_due(autojump_clock, nursery):
    tasks = []
    alarms = [
        await start(nursery, lambda: tasks.append(trio.lowlevel.current_task())) for _ in "abc"
    ]
    tasks.clear()
    for alarm, _ in alarms:
        alarm.arm(1)
    await trio.sleep(2)
    assert tasks == [tasks[0]] * 3


async def test_a_step_runs_in_the_context_of_its_own_task(autojump_clock, nursery):
    name, seen = contextvars.ContextVar("name"), []
    for each in "ab":
        name.set(each)
        alarm, _ = await start(nursery, lambda: seen.append(name.get()))
        alarm.arm(1)
    await trio.sleep(2)
    assert seen == ["a", "b", "a", "b"]


@pytest.mark.parametrize("culprit", [0, 1])
@pytest.mark.parametrize("cancels", [False, True])
async def test_what_a_step_raises_is_raised_in_its_own_task(autojump_clock, culprit, cancels):
    raised, ran = [], []

    async def run(number):
        def step():
            if not trio.current_time():
                alarm.arm(1)
            elif number == culprit:
                if cancels:
                    scope.cancel()
                raise SystemExit
            else:
                ran.append(number)

        alarm = Alarm()
        try:
            with trio.move_on_at(2) as scope:
                await run_alarm(alarm, step)
        except SystemExit:
            raised.append((number, trio.current_time()))

    async with trio.open_nursery() as nursery:
        for number in range(3):
            nursery.start_soon(run, number)
            await trio.testing.wait_all_tasks_blocked()
    assert raised == [(culprit, 1)]
    assert set(ran) == {0, 1, 2} - {culprit}


async def test_a_keeper_that_never_sleeps_still_keeps_time(autojump_clock, nursery):
    rang = []

    def spin():
        if 0 < trio.current_time() < 1.1:
            autojump_clock.jump(1 / 128)
            keeper.wake()

    keeper, _ = await start(nursery, spin)
    other, _ = await start(nursery, lambda: rang.append(trio.current_time()))
    keeper.arm(0.5)
    other.arm(1)
    await trio.sleep(2)
    assert rang == [0, pytest.approx(1, abs=1 / 128)]


async def test_void_entries_do_not_pile_up(autojump_clock, nursery):
    turns = []
    alarm, _ = await start(nursery, lambda: turns.append(trio.current_time()))
    for deadline in range(2000, 0, -1):
        alarm.arm(deadline)
    assert len(alarm.timetable._heap) < 100
    await trio.sleep(3000)
    assert turns == [0, 1]
