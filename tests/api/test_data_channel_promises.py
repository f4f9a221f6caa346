"""What the sender is told, and the receiver gets, when the receiver is not ready for a channel."""

import pytest
import trio

import trio_rtc
from trio_rtc import Limits

from ..lab.peers import open_connected_pair


async def test_a_channel_that_the_peer_refuses_confirms_nothing(net):
    async with open_connected_pair(net, limits=Limits(max_data_channels=2)) as pair:
        pair.b.create_data_channel("takes the last place", negotiated_id=50)
        refused = pair.a.create_data_channel("refused")
        refused.send_nowait("precious")
        with pytest.raises(trio_rtc.PeerClosedError):
            await refused.wait_flushed()
        assert not refused.closed_cleanly


async def test_a_label_too_long_for_the_peers_buffer_holds_up_no_other_channel(net):
    limits = Limits(max_message_size=4096, receive_buffer_size=16_384)
    async with open_connected_pair(net, limits=limits) as pair:
        refused = pair.a.create_data_channel("x" * 9000)
        for _ in range(10):
            refused.send_nowait(bytes(4000))
        await trio.sleep(5)
        with trio.fail_after(60):
            await pair.channel_a.send("still here")
            assert await pair.channel_b.receive() == "still here"
        assert refused.state == "closed"


@pytest.mark.parametrize("max_retransmits", [0, 2])
async def test_a_slow_reader_does_not_use_up_retransmissions(net, max_retransmits):
    limits = Limits(max_message_size=10_000, receive_buffer_size=50_000)
    messages = [bytes([number]) * 10_000 for number in range(20)]
    async with open_connected_pair(net, limits=limits) as pair:
        near = pair.a.create_data_channel("lossy", max_retransmits=max_retransmits)
        for message in messages:
            await near.send(message)
        near.close()
        received = []
        async for message in await pair.b.accept_data_channel():
            received.append(message[0])
            await trio.sleep(1)
        assert received == list(range(20))


async def test_a_negotiated_channel_closed_before_we_create_it_keeps_its_messages(net):
    async with open_connected_pair(net) as pair:
        near = pair.a.create_data_channel("early", negotiated_id=9)
        await near.send("precious")
        await near.wait_flushed()
        near.close()
        await trio.sleep(1)
        far = pair.b.create_data_channel("late", negotiated_id=9)
        with trio.fail_after(60):
            assert [message async for message in far] == ["precious"]
