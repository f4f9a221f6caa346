"""The corners of SCTP where stacks differ: skipping lost messages, and using a stream again."""

import random

import pytest
import trio

import trio_rtc
from tests.lab.signalling import connect
from tests.lab.waiting import eventually

KINDS = ("chromium", "firefox", "aiortc")
COUNT = 100
LAST = b"last"


def numbered(number):
    return bytes([number]) * (3000 if number % 4 == 0 else 700)


async def receive_until_last(receive):
    messages = []
    while (message := await receive()) != LAST:
        messages.append(message)
    return messages


@pytest.mark.parametrize("kind", KINDS)
async def test_an_ordered_unreliable_channel_skips_what_is_lost(open_peer, packet_loss, kind):
    peer = await open_peer(kind)
    sent = [numbered(number) for number in range(COUNT)]
    if kind == "aiortc":
        # When it skips half a message it also drops the whole ones behind it, then waits for them.
        sent = [message[:700] for message in sent]
    async with trio_rtc.open_peer_connection() as pc:
        lossy, sure = pc.create_data_channel("lossy", max_retransmits=0), pc.create_data_channel("")
        await connect(pc, peer, we_offer=True)
        await peer.channel("lossy")
        with packet_loss(0.1):
            for message in sent:
                await lossy.send(message)
                await sure.send(message[:1])
            await lossy.wait_flushed()
        await lossy.send(LAST)
        received = await receive_until_last(lambda: peer.receive("lossy"))
        assert COUNT / 3 < len(received) < COUNT
        assert received == [message for message in sent if message in received]
        assert [await peer.receive("") for _ in sent] == [message[:1] for message in sent]


@pytest.mark.parametrize("kind", KINDS)
async def test_the_peer_skips_what_it_lost_on_the_way_to_us(open_peer, packet_loss, kind):
    peer = await open_peer(kind)
    sent = [numbered(number) for number in range(COUNT)]
    async with trio_rtc.open_peer_connection() as pc:
        lossy, sure = pc.create_data_channel("lossy", max_retransmits=0), pc.create_data_channel("")
        await connect(pc, peer, we_offer=True)
        # Firefox stops skipping for good if a channel's ACK is lost along with its first message.
        await peer.send("lossy", b"first")
        assert await lossy.receive() == b"first"
        with packet_loss(0.05):
            for message in sent:
                await peer.send("lossy", message)
            await peer.send("", LAST)
            await sure.receive()
        await peer.close_channel("lossy")
        received = [message async for message in lossy]
        assert len(received) > COUNT / 3
        assert received == [message for message in sent if message in received]


@pytest.mark.parametrize("kind", KINDS)
async def test_one_stream_serves_channel_after_channel(open_peer, kind):
    peer = await open_peer(kind)
    async with trio_rtc.open_peer_connection() as pc:
        pc.create_data_channel("first", negotiated_id=100)
        await connect(pc, peer, we_offer=True)
        ids = set()
        for turn in range(6):
            channel = pc.create_data_channel(label := f"turn {turn}")
            await channel.send("ping")
            await peer.send(label, await peer.receive(label))
            assert await channel.receive() == "ping"
            if turn % 2:
                await peer.close_channel(label)
                assert [message async for message in channel] == []
            await channel.aclose()
            assert channel.state == "closed"
            await eventually(
                lambda at=label: peer.channel(at), lambda c: c["readyState"] == "closed"
            )
            ids.add(channel.id)
        assert len(ids) == 1


@pytest.mark.parametrize("kind", KINDS)
async def test_a_small_message_overtakes_a_large_one(open_peer, kind):
    peer = await open_peer(kind)
    async with trio_rtc.open_peer_connection() as pc:
        bulk, urgent = pc.create_data_channel("bulk"), pc.create_data_channel("", priority="high")
        await connect(pc, peer, we_offer=True)
        await peer.channel("bulk")
        await peer.channel("")
        sent = [random.Random(seed).randbytes(65_000) for seed in range(10)]
        for message in sent:
            bulk.send_nowait(message)
            # The first is more than the initial window, so it is still half sent.
            await trio.lowlevel.checkpoint()
            urgent.send_nowait(message[:10])
            assert await peer.receive("") == message[:10]
            assert await peer.receive("bulk") == message
        await bulk.wait_flushed()
