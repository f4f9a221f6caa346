"""Windows is asked for fine timers for as long as something is open."""

import sys

import pytest
import trio.testing

from trio_rtc import open_peer_connection
from trio_rtc._runtime import resolution


class Winmm:
    def __init__(self):
        self.periods = []
        self.timeBeginPeriod, self.timeEndPeriod = self.periods.append, self.periods.remove


async def test_each_request_is_taken_back_however_the_block_ends(net, monkeypatch):
    winmm = Winmm()
    await trio.testing.wait_all_tasks_blocked()
    with monkeypatch.context() as patch, pytest.raises(KeyError):
        patch.setattr(resolution, "_winmm", lambda: winmm)
        async with open_peer_connection(network=net.add_host()):
            await trio.testing.wait_all_tasks_blocked()
            assert winmm.periods == [1]
            raise KeyError
    assert winmm.periods == []


def test_only_windows_is_asked():
    assert hasattr(resolution._winmm(), "timeBeginPeriod") == (sys.platform == "win32")
