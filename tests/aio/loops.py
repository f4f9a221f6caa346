"""An asyncio loop in virtual time, and a way to run a test's coroutine on it."""

import asyncio
import functools
import selectors
import sys

import pytest


class _JumpingSelector(selectors.DefaultSelector):
    def __init__(self):
        super().__init__()
        self.now = 0.0
        self.idlers = []

    def select(self, timeout=None):
        if (events := super().select(0)) or timeout == 0:
            return events
        if self.idlers:
            self.idlers.pop(0).set_result(None)
        elif timeout is None:
            return super().select()
        else:
            self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    """Its clock jumps to the next timer whenever nothing is ready."""

    def __init__(self):
        self._jumping = _JumpingSelector()
        super().__init__(self._jumping)

    def time(self):
        return self._jumping.now

    def jump(self, seconds):
        self._jumping.now += seconds

    def wait_until_idle(self):
        self._jumping.idlers.append(future := self.create_future())
        return future


async def settle():
    await asyncio.get_running_loop().wait_until_idle()


def run(coroutine, loop_factory=VirtualLoop):
    """Like `asyncio.run`, but what the loop would only have logged fails the test."""
    if loop_factory is VirtualLoop and sys.platform != "linux":
        coroutine.close()
        pytest.skip("without epoll, Trio waits in a thread, which knows only real time")
    reported = []
    with asyncio.Runner(loop_factory=loop_factory) as runner:
        runner.get_loop().set_exception_handler(lambda _, details: reported.append(details))
        result = runner.run(coroutine)
    assert reported == []
    return result


def in_virtual_time(test):
    """Keeps an async test from pytest-trio."""

    @functools.wraps(test)
    def run_test(*args, **kwargs):
        run(test(*args, **kwargs))

    return run_test


def in_real_time(test):
    @functools.wraps(test)
    def run_test(*args, **kwargs):
        run(test(*args, **kwargs), None)

    return run_test
