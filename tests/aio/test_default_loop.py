"""Real sockets on the system's own loop, which on Windows is the proactor."""

import asyncio
import time
import types

import pytest
import trio

from trio_rtc import aio

from .loops import in_real_time, run
from .pairs import echo_once, join, open_channels, open_local

TICK = 1 / 64


def test_one_loop_after_another():
    for _ in range(2):
        assert run(echo_once(), None) == "ping"
        assert not trio.lowlevel.in_trio_run()


@in_real_time
async def test_leaving_delivers_what_was_queued():
    messages = [bytes([number]) * 20_000 for number in range(20)]
    async with open_local() as b:
        async with open_local() as a:
            near, far = await join(a, b)
            for message in messages:
                await near.send(message)
        assert [message async for message in far] == messages
        assert await b.wait_ended() == "peer-closed"


@in_real_time
async def test_a_timeout_loses_nothing():
    async with open_channels() as (near, far):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(far.receive(), 0.02)
        await near.send("late")
        assert await far.receive() == "late"


def test_times_are_fine_where_the_loops_clock_is_coarse(monkeypatch):
    monotonic = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() // TICK * TICK)
    monkeypatch.setattr(time, "get_clock_info", lambda _: types.SimpleNamespace(resolution=TICK))

    async def main():
        async with open_local() as a, open_local() as b:
            sender = a.add_track("audio")
            await aio.testing.connect(a, b)
            packets, times = (await b.accept_track()).packets, []
            before = time.monotonic()
            for number in range(20):
                sender.send_frame(aio.EncodedFrame(data=b"\xf8\xff\xfe", timestamp=960 * number))
                times.append((await packets.receive()).received_at)
            assert before - 0.05 <= times[0] <= times[-1] <= time.monotonic() + 0.05
            assert len(set(times)) == len(times)

    run(main(), None)
