"""The task of an `Alarm`. ``alarm`` explains how these tasks share the work."""

from collections.abc import Callable
from typing import NoReturn

import trio
from trio.lowlevel import checkpoint, checkpoint_if_cancelled, current_task, wait_task_rescheduled

from .alarm import Alarm


# Ctrl-C goes to the user's task, never into the middle of a state machine.
@trio.lowlevel.enable_ki_protection
async def run_alarm(alarm: Alarm, step: Callable[[], None]) -> NoReturn:
    """Run the step once, and then whenever the alarm asks for it, until cancelled."""
    await checkpoint_if_cancelled()
    alarm.start(step)
    try:
        alarm.take_turn()
        while alarm is not alarm.timetable.keeper:
            if alarm.woken:
                await checkpoint()
            else:
                alarm.sleeper = current_task()
                await wait_task_rescheduled(alarm.abort_sleep)
            alarm.take_turn()
        await _keep_time(alarm)
    finally:
        alarm.stop()


@trio.lowlevel.enable_ki_protection
async def _keep_time(alarm: Alarm) -> NoReturn:
    timetable, task = alarm.timetable, current_task()
    while True:
        timetable.ring()
        with trio.CancelScope() as scope:
            timetable.set(scope)
            while True:
                if alarm.woken:
                    await checkpoint()
                else:
                    alarm.sleeper = task
                    await wait_task_rescheduled(timetable.abort_sleep)
                if not timetable.is_set or scope.cancel_called:
                    break
                alarm.take_turn()
        if timetable.is_set:  # The time came while this task was not asleep.
            timetable.expire()
        await checkpoint_if_cancelled()
        if alarm.woken:
            alarm.take_turn()
