"""The totals of a process, through the lives of its connections."""

import asyncio
import gc
import sys
import threading
import time
import weakref

import attrs
import pytest
import trio

import trio_rtc
import trio_rtc.aio
from trio_rtc import get_process_stats
from trio_rtc.testing import connect

from ..lab.media_kit import open_flow, play, vp8_frame
from ..lab.peers import DELAY, open_connected_pair, open_pair, wait_for_state


def counters(stats):
    flat = {}
    for name, value in attrs.asdict(stats).items():
        if name != "connections":
            items = value.items() if isinstance(value, dict) else [(None, value)]
            flat |= {key or name: count for key, count in items}
    return flat


def growth(before):
    old = counters(before)
    return {k: v - old[k] for k, v in counters(get_process_stats()).items() if v != old[k]}


async def test_the_totals_are_the_sum_of_the_connections_before_and_after_close(net):
    before = get_process_stats()
    async with open_flow(net, limits=trio_rtc.Limits(track_buffer_packets=4)) as flow:
        await play(flow.sender, [vp8_frame(n, 500) for n in range(10)])
        await trio.sleep(1.5)
        assert get_process_stats().connections["connected"] == before.connections["connected"] + 2
        assert growth(before)["reader-behind"] == 6  # though nobody has called get_stats
    ends = flow.a.get_stats().ice, flow.b.get_stats().ice
    expected = {"connections_opened": 2, "reader-behind": 6}
    for name in ("packets_sent", "packets_received", "bytes_sent", "bytes_received"):
        expected[name] = sum(getattr(end, name) for end in ends)
    assert growth(before) == expected
    assert get_process_stats().connections == before.connections


async def test_a_failure_counts_once_however_it_ends(net):
    before = get_process_stats()
    async with open_connected_pair(net) as pair:
        net.set_link(pair.host_a, loss=1)
        await wait_for_state(pair.a, connection_state="failed")
        pair.a.close()
        assert await pair.b.wait_ended() == "failed"
        assert get_process_stats().connections["failed"] == before.connections["failed"] + 1
    async with open_pair(net) as pair:
        pair.a.create_data_channel("test")
        net.set_link(pair.host_a, loss=1)
        with pytest.raises(trio_rtc.ConnectionFailedError):
            await connect(pair.a, pair.b)
        await trio.sleep(5)
    failures = get_process_stats().failures
    new = {code: count - before.failures[code] for code, count in failures.items()}
    assert {code: count for code, count in new.items() if count} == {"path-lost": 2, "no-path": 2}


async def test_a_blocked_loop_counts_once_for_all_its_connections(net, autojump_clock):
    before = get_process_stats().lag_time
    async with open_flow(net) as flow:
        await play(flow.sender, [vp8_frame(0, 500)])
        autojump_clock.jump(3)
        await trio.sleep(1)
        during = get_process_stats().lag_time
    assert 2.8 < during - before <= 3
    assert get_process_stats().lag_time == during


async def test_the_totals_keep_nothing_of_a_closed_connection(net):
    async with open_flow(net) as flow:
        await play(flow.sender, [vp8_frame(0, 500)])
        get_process_stats()
    references = weakref.ref(flow.a), weakref.ref(flow.b)
    del flow
    await trio.sleep(1)
    gc.collect()
    assert [reference() for reference in references] == [None, None]


async def test_a_thread_never_sees_a_counter_go_down(net):
    seen, done, interval = [], threading.Event(), sys.getswitchinterval()

    def scrape():
        while not done.is_set() and len(seen) < 20_000:
            seen.append(get_process_stats())
            time.sleep(0.0001)

    thread = threading.Thread(target=scrape)
    sys.setswitchinterval(0.00001)
    thread.start()
    try:
        for _ in range(8):
            async with open_flow(net) as flow:
                net.set_link(flow.host_a, delay=DELAY, duplication=0.5)
                await play(flow.sender, [vp8_frame(n, 500) for n in range(10)])
    finally:
        done.set()
        thread.join()
        sys.setswitchinterval(interval)
    readings = [counters(stats) for stats in (*seen, get_process_stats())]
    assert len({reading["packets_sent"] for reading in readings}) > 8
    for name in readings[0]:
        values = [reading[name] for reading in readings]
        assert values == sorted(values), name


def test_it_counts_the_connections_of_asyncio_too():
    async def main():
        async with trio_rtc.aio.open_peer_connection():
            return await asyncio.to_thread(trio_rtc.aio.get_process_stats)

    before = get_process_stats()
    assert asyncio.run(main()).connections["new"] == before.connections["new"] + 1
    assert growth(before) == {"connections_opened": 1}
