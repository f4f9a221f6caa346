"""On a slow link with a long queue, transfers back off rather than feed on the queue."""

import pytest
import trio

import trio_rtc
from trio_rtc.testing import connect

from ..lab.peers import add_host


@pytest.mark.slow
async def test_two_transfers_share_a_slow_link_with_little_loss(net):
    bottleneck = add_host(net, bits_per_second=200_000)
    stats = []

    async def transfer():
        async with (
            trio_rtc.open_peer_connection(network=add_host(net)) as a,
            trio_rtc.open_peer_connection(network=bottleneck) as b,
        ):
            channel = a.create_data_channel("bulk")
            await connect(a, b)
            with trio.move_on_after(150):
                for _ in range(2000):
                    await channel.send(bytes(4000))
                await channel.wait_flushed()
            stats.append((a.get_stats().ice, b.get_stats().ice))
            a.close()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(transfer)
        await trio.sleep(2)
        nursery.start_soon(transfer)

    for sender, receiver in stats:
        assert receiver.bytes_received * 8 / 150 > 200_000 / 3
        assert receiver.packets_received > 0.92 * sender.packets_sent
