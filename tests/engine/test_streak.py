"""When a call that need not wait may skip its yield."""

import pytest
import trio
import trio.testing

from trio_rtc._engine.streak import Streak

from ..lab.peers import open_connected_pair


class Task:
    """Its calls and the scheduler's passes each take a set time."""

    def __init__(self, *, reads):
        self.now = 0.0
        self.streak = Streak(lambda: self.now, reads=reads)

    def yields(self, calls, call_time, pass_time):
        """The times at which it yielded."""
        times = []
        for _ in range(calls):
            self.now += call_time
            if not self.streak.goes_on():
                times.append(self.now)
                self.now += pass_time
                self.streak.resume()
        return times


@pytest.mark.parametrize("reads", [False, True])
def test_a_flood_yields_seldom_but_never_holds_the_loop_for_long(reads):
    task = Task(reads=reads)
    times = task.yields(10_000, 3e-6, 10e-6)
    assert len(times) < 200
    assert max(b - a for a, b in zip(times, [*times[1:], task.now], strict=True)) < 0.0005


@pytest.mark.parametrize("reads", [False, True])
@pytest.mark.parametrize(("call_time", "pass_time"), [(0, 0), (200e-6, 10e-6), (3e-6, 0.002)])
def test_every_call_yields_in_virtual_time_at_leisure_or_in_a_crowd(reads, call_time, pass_time):
    assert len(Task(reads=reads).yields(500, call_time, pass_time)) == 500


def test_a_streak_ends_when_the_clock_stands_still():
    task = Task(reads=False)
    assert len(task.yields(100, 3e-6, 10e-6)) < 30
    assert len(task.yields(100, 0, 0)) == 100


def test_only_a_reader_catches_up_after_a_slow_pass():
    assert len(Task(reads=True).yields(500, 20e-6, 0.02)) < 15
    assert len(Task(reads=False).yields(500, 20e-6, 0.02)) == 500


async def test_a_call_in_a_streak_is_still_cancelled_and_loses_nothing(net):
    clock, passes, sent, received = trio.lowlevel.current_clock(), 0, [], []

    async def count_passes():
        nonlocal passes
        while True:
            await trio.lowlevel.checkpoint()
            passes += 1

    async def send():
        await pair.channel_a.send(message := str(len(sent)))
        sent.append(message)

    async def receive():
        received.append(await pair.channel_b.receive())

    async with open_connected_pair(net) as pair:
        for call in send, receive:
            passes = 0
            async with trio.open_nursery() as nursery:
                nursery.start_soon(count_passes)
                for number in range(600):
                    clock.jump(5e-6)
                    if number == 500:
                        nursery.cancel_scope.cancel()
                    await call()
            assert passes < 100
            await trio.sleep(1)
    assert len(sent) == 500 and received == sent
