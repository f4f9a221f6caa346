"""No table grows while tracks, channels and restarts come and go."""

import gc
from collections import Counter, deque

import pytest

from trio_rtc._engine.channels import table
from trio_rtc._engine.forwarding.feed import Feed
from trio_rtc._engine.media import router
from trio_rtc._proto.srtp import replay_lists

from ..lab.media_kit import VP8, packet
from ..lab.peers import exchange, open_connected_pair

ROUNDS = 24


async def come_and_go(pair, number):
    sender = pair.a.add_transceiver("audio", direction="sendonly").sender
    if number % 4 == 0:
        pair.a.restart_ice()
    await exchange(pair.a, pair.b)
    await pair.a.wait_connected()
    await sender.wait_ready()
    track = await pair.b.accept_track()
    sender.send_rtp(packet(number))
    assert (await track.packets.receive()).payload == packet(number).payload
    async with pair.a.create_data_channel("brief") as channel:
        await channel.send("hello")
        assert await (await pair.b.accept_data_channel()).receive() == "hello"
    sender.transceiver.stop()
    await exchange(pair.a, pair.b)


def table_sizes():
    """The lengths of the containers in all the library's objects, by class and attribute."""
    gc.collect()
    sizes = Counter()
    for item in gc.get_objects():
        kind = type(item)
        if str(kind.__module__).startswith("trio_rtc") and not isinstance(item, type):
            sizes[kind.__name__] += 1
            slots = [name for base in kind.__mro__ for name in getattr(base, "__slots__", ())]
            for name in [*getattr(item, "__dict__", ()), *slots]:
                if isinstance(
                    value := getattr(item, name, None), dict | list | set | deque | tuple
                ):
                    sizes[f"{kind.__name__}.{name}"] += len(value)
    return sizes


@pytest.mark.interpreted
@pytest.mark.slow
async def test_no_table_keeps_an_entry_for_what_has_ended(net, monkeypatch):
    monkeypatch.setattr(router, "MAX_EARLIER_STREAMS", 2)
    monkeypatch.setattr(table, "MAX_CLOSED_STATS", 2)
    monkeypatch.setattr(replay_lists, "MAX_WINDOWS", 4)
    async with open_connected_pair(net) as pair:
        for number in range(ROUNDS):
            await come_and_go(pair, number)
        before = table_sizes()
        for number in range(ROUNDS, 2 * ROUNDS):
            await come_and_go(pair, number)
        growth = table_sizes() - before
    # These fill up later: the buckets of retired SSRCs, the estimator's latest packets, the trace's
    # events and the timetable's void entries, whose bounds have tests of their own.
    del growth["Timetable._heap"]
    del growth["ReplayLists._retired"], growth["QueueMeter._arrivals"], growth["Events._items"]
    assert {name: count for name, count in growth.items() if count >= ROUNDS // 4} == {}


def test_a_publication_forgets_layers_that_were_renamed_long_ago():
    feed = Feed("video", ["0"], None, lambda rid: None)
    for number in range(100):
        feed.deliver([packet(number, rid=str(number), codec=VP8)], 1.0 + number)
    assert list(feed.layers) == [str(number) for number in range(68, 100)]
