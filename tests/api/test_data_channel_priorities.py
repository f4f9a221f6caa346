"""A channel's priority reaches the peer, and keeps its messages quick beside an upload."""

import pytest
import trio

from trio_rtc.testing import connect

from ..lab.peers import open_connected_pair, open_pair


async def test_both_ends_know_the_priority(net):
    async with open_connected_pair(net) as pair:
        assert pair.channel_a.priority == pair.channel_b.priority == "low"
        for priority in "very-low", "low", "medium", "high":
            ours = pair.a.create_data_channel("x", priority=priority)
            assert ours.priority == (await pair.b.accept_data_channel()).priority == priority


@pytest.mark.parametrize(("priority", "error"), [("urgent", ValueError), (512, TypeError)])
async def test_a_bad_priority_is_named(net, priority, error):
    async with open_pair(net) as pair:
        with pytest.raises(error, match="priority"):
            pair.a.create_data_channel("x", priority=priority)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "uploader_opens"), [(1000, True), (16_384, True), (65_536, False)]
)
async def test_a_round_trip_stays_short_beside_an_upload(net, size, uploader_opens):
    async def upload(channel):
        while True:
            await channel.send(bytes(size))

    async def download(channel):
        async for message in channel:
            received.append(len(message))

    async def echo(channel):
        async for message in channel:
            await channel.send(message)

    received, round_trips = [], []
    async with open_pair(net) as pair, trio.open_nursery() as nursery:
        net.set_link(pair.host_a, delay=0.01, bits_per_second=2e6)
        file = pair.a.create_data_channel("file")
        await connect(pair.a, pair.b)
        nursery.start_soon(download, await pair.b.accept_data_channel())
        opener, acceptor = (pair.a, pair.b) if uploader_opens else (pair.b, pair.a)
        control = opener.create_data_channel("control", priority="high")
        nursery.start_soon(echo, await acceptor.accept_data_channel())
        nursery.start_soon(upload, file)
        start = trio.current_time()
        while (sent_at := trio.current_time()) < start + 7:
            await control.send("ping")
            await control.receive()
            round_trips.append(trio.current_time() - sent_at)
            await trio.sleep(0.037)
        nursery.cancel_scope.cancel()
    assert max(round_trips) < 0.1
    assert 8 * (sum(received) + size) / 7 > 0.8 * 2e6
