import math

import trio
import trio.testing

from trio_rtc._runtime.alarm import Alarm
from trio_rtc._runtime.lag import current_lag


async def turns_after(*deadlines):
    alarm, turns, start = Alarm(), [], trio.current_time()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(alarm.run, lambda: turns.append(trio.current_time() - start))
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
    assert await turns_after(*range(1, 50)) == [4]
    assert await turns_after(*range(3, 50), 2) == [2]


async def test_a_stall_in_the_pass_in_which_it_rings_is_noticed(autojump_clock, nursery):
    alarm, lag, noticed = Alarm(), current_lag(), []
    nursery.start_soon(alarm.run, lambda: noticed.append((trio.current_time(), lag.stalled)))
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
