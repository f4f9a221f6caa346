"""A test that hangs fails, and the tests after it still run."""

import signal

import pytest
import trio

from .lab.requirements import unavailable
from .lab.watchdog import watchdog


def test_a_hung_trio_run_fails_with_its_tasks_and_leaves_trio_usable():
    if not hasattr(signal, "setitimer"):
        unavailable("the watchdog needs interval timers")

    async def stuck():
        signal.setitimer(signal.ITIMER_REAL, 0.05)  # so that it rings while this task waits
        await trio.sleep_forever()

    with pytest.raises(pytest.fail.Exception, match=r"stuck:\d+"), watchdog(100):
        trio.run(stuck)
    trio.run(trio.lowlevel.checkpoint)
