"""A message with a lifetime leaves the queue on time, whatever is stuck ahead of it."""

import pytest
import trio

from trio_rtc import Limits

from ..lab.peers import open_connected_pair

LIMITS = Limits(max_message_size=65536, receive_buffer_size=131072)


@pytest.mark.parametrize("ahead", ["half a message", "the channel's opening", "nothing"])
@pytest.mark.parametrize("pause", [0, 0.2, 5])
async def test_messages_expire_while_the_window_is_shut(net, ahead, pause):
    async with open_connected_pair(net, limits=LIMITS) as pair:
        if ahead != "the channel's opening":
            channel = pair.a.create_data_channel("brief", max_packet_lifetime=0.5)
        for _ in range(2 if ahead == "half a message" else 3):
            await pair.channel_a.send(bytes(50_000))
        await trio.sleep(2)
        if ahead == "half a message":
            await channel.send(bytes(60_000))
        elif ahead == "the channel's opening":
            channel = pair.a.create_data_channel("brief", max_packet_lifetime=0.5)
        await trio.sleep(pause)
        await channel.send("x" * 60_000)
        await trio.sleep(0.45)
        assert channel.buffered_amount >= 20_000
        await trio.sleep(0.07)
        assert channel.buffered_amount < 100  # at most the opening

        for _ in range(2 if ahead == "half a message" else 3):
            await pair.channel_b.receive()
        far = await pair.b.accept_data_channel()
        await trio.sleep(10)
        await channel.send("fresh")
        await channel.aclose()
        assert [message async for message in far if isinstance(message, str)] == ["fresh"]
