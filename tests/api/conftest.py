"""Fixtures for whole connections on the virtual network, in virtual time."""

import pytest

from trio_rtc.testing import open_virtual_network


@pytest.fixture
async def net(autojump_clock):
    """A virtual network."""
    async with open_virtual_network() as network:
        yield network
