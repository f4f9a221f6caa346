"""Fixtures for whole connections on the virtual network, in virtual time."""

import pytest
import trio
import trio.testing

from trio_rtc.testing import open_virtual_network


def _run_in_virtual_time(function, *, clock, **options):
    clock = clock or trio.testing.MockClock(autojump_threshold=0)
    return trio.run(function, clock=clock, **options)


def pytest_itemcollected(item):
    # pytest-trio uses a clock only if the test itself names it, not if a fixture does.
    if "net" in getattr(item, "fixturenames", ()):
        item.add_marker(pytest.mark.trio(run=_run_in_virtual_time))


@pytest.fixture
async def net():
    """A virtual network. A test that has it runs in virtual time."""
    assert isinstance(trio.lowlevel.current_clock(), trio.testing.MockClock)
    async with open_virtual_network() as network:
        yield network
