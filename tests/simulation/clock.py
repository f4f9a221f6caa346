"""The simulation's time: a clock that never waits, and stalls of all of the loop or a part."""

import math

import trio

from trio_rtc._runtime.alarm import Alarm

from ..lab import hooks

_SPREAD = 1e-6


class Clock(trio.abc.Clock):
    """Moves to the next deadline when no task can run, in half the passes that `MockClock` takes.

    With a ``tick`` it wakes only at multiples of that, a little late, as a real loop does.
    """

    def __init__(self, tick):
        self.now = 0.0
        self._tick = tick
        self._hook_at, self._hook = math.inf, None  # what to call between tasks, and from when

    def start_clock(self):
        pass

    def current_time(self):
        return self.now

    def deadline_to_sleep_time(self, deadline):
        if deadline == math.inf:  # Trio waits for its own socket as it ends.
            return deadline
        if deadline > self.now and self._hook_at > self.now:
            if self._tick:
                deadline = max(deadline, math.ceil(deadline / self._tick) * self._tick)
            self.now = deadline
        if self.now >= self._hook_at:
            self._hook_at = math.inf
            self._hook()
        return 0

    def jump(self, seconds):
        """Stall every task, and the network with them."""
        self.now += seconds

    async def freeze(self, root, host, seconds):
        """Stall the tasks under ``root`` as if they had a loop of their own.

        The other hosts run on, and what they send piles up in the sockets of ``host``. Afterwards
        the overdue timers and the sockets' readers run in one pass, in any order.
        """
        end, turns, readers, alarms, ran = self.now + seconds, {}, {}, [], []
        timetable = Alarm().timetable

        def begin():
            for task in _family(root):
                turns[task] = task._schedule_points
                _put_off_deadlines(task, end, seconds)
            # The network's task keeps time for all, so their alarms must leave its timetable.
            assert timetable.keeper.sleeper not in turns
            alarms.extend(alarm for alarm in timetable._alarms if alarm.sleeper in turns)
            for alarm in alarms:
                alarm.listed = -math.inf
            timetable.update()
            for socket in hooks.machine(host).sockets.values():
                readers[socket._readable], socket._readable._task = socket._readable._task, None
            self._hook_at, self._hook = end, thaw

        def thaw():
            self.now = max(self.now, end + _SPREAD)
            ran.extend(task.name for task, n in turns.items() if task._schedule_points != n)
            for alarm in alarms:
                timetable.add(alarm)
            for signal, reader in readers.items():
                signal._task = reader
                signal.wake()

        self._hook_at, self._hook = self.now, begin
        await trio.sleep_until(end)
        assert not ran, f"the simulation is at fault: {ran} ran during their stall"


def _family(task):
    yield task
    for nursery in task.child_nurseries:
        for child in nursery.child_tasks:
            yield from _family(child)


def _put_off_deadlines(task, end, seconds):
    """They keep their order, as Trio would sort equal ones by their addresses in memory."""
    status = task._cancel_status
    while status is not None:
        if status._scope.deadline < end:
            overdue = min(1, (end - status._scope.deadline) / seconds)
            status._scope.deadline = end + _SPREAD * (1 - overdue)
        status = status.parent
