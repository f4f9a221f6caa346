"""Whole transfers over bad, slow and shared paths."""

import random

import pytest
import trio

import trio_rtc
from trio_rtc.testing import connect

from ..lab.peers import DELAY, Call, add_host, open_connected_pair, open_pair, wait_for_state


def pieces(total, size):
    data = random.Random(0).randbytes(total)
    return [data[start : start + size] for start in range(0, total, size)]


async def send_and_close(channel, messages):
    for message in messages:
        await channel.send(message)
    await channel.wait_flushed()
    channel.close()


async def transfer(sender, receiver, messages):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(send_and_close, sender, messages)
        received = [message async for message in receiver]
    assert received == messages
    assert receiver.closed_cleanly


@pytest.mark.slow
async def test_5_mb_arrives_through_loss_reordering_and_duplication(net):
    async with open_connected_pair(net) as pair:
        net.set_link(pair.host_a, delay=DELAY, jitter=0.02, loss=0.1, duplication=0.05)
        await transfer(pair.channel_a, pair.channel_b, pieces(5_000_000, 16_384))
        assert pair.a.get_stats().sctp.retransmissions > 400


async def test_every_datagram_fits_a_1280_byte_path(net):
    async with open_connected_pair(net) as pair:
        net.set_link(pair.host_a, delay=DELAY, mtu=1280)
        await transfer(pair.channel_a, pair.channel_b, pieces(600_000, 262_144))
        assert pair.a.get_stats().sctp.retransmissions == 0


async def test_a_last_fragment_that_overflows_the_window_arrives_when_the_reader_resumes(net):
    limits = trio_rtc.Limits(max_message_size=30_000, receive_buffer_size=60_000)
    for size in range(18_600, 20_200, 400):  # somewhere here, the third one's end doesn't fit
        async with open_connected_pair(net, limits=limits) as pair:
            messages = pieces(5 * size, size)
            for message in messages:
                await pair.channel_a.send(message)
            await trio.sleep(60)
            assert pair.channel_a.buffered_amount > 0
            with trio.fail_after(1):
                assert [await pair.channel_b.receive() for _ in messages] == messages


async def test_10_mb_queued_then_closed_arrives_and_the_id_waits_for_the_reset(net):
    async with open_connected_pair(net, limits=trio_rtc.Limits(send_buffer_size=11 << 20)) as pair:
        messages = pieces(10_000_000, 100_000)
        for message in messages:
            pair.channel_a.send_nowait(message)
        pair.channel_a.close()
        assert pair.a.create_data_channel("at once").id != pair.channel_a.id
        assert [await pair.channel_b.receive() for _ in messages] == messages
        net.set_link(pair.host_b, delay=1)
        with pytest.raises(trio.EndOfChannel):
            await pair.channel_b.receive()
        assert pair.a.create_data_channel("before the reply").id != pair.channel_a.id
        await pair.channel_a.aclose()
        assert pair.a.create_data_channel("after the reply").id == pair.channel_a.id


@pytest.mark.slow
async def test_70_000_ordered_messages_arrive(net):
    async with open_connected_pair(net) as pair:
        await transfer(pair.channel_a, pair.channel_b, pieces(280_000, 4))


async def test_200_messages_arrive_after_the_senders_block_is_left(net):
    async with trio_rtc.open_peer_connection(network=add_host(net)) as receiver:
        async with trio_rtc.open_peer_connection(network=add_host(net)) as sender:
            channel = sender.create_data_channel("last words")
            await connect(sender, receiver)
            for message in pieces(200_000, 1000):
                await channel.send(message)
        theirs = await receiver.accept_data_channel()
        assert [message async for message in theirs] == pieces(200_000, 1000)
        assert theirs.closed_cleanly


async def test_a_sender_whose_peer_is_killed_learns_of_it(net, nursery):
    async with open_connected_pair(net) as pair:
        sending = Call(nursery, send_and_close, pair.channel_a, pieces(3_000_000, 16_384))
        await pair.channel_b.receive()
        net.set_link(pair.host_b, loss=1)
        with trio.fail_after(8):
            await wait_for_state(pair.a, ice_state="disconnected")
        with pytest.raises(trio_rtc.ConnectionFailedError, match="ICE"):
            await sending.result()


@pytest.mark.parametrize("outage", [20, 500])
async def test_a_transfer_resumes_promptly_after_an_outage(net, nursery, outage):
    async with open_connected_pair(net, limits=trio_rtc.Limits(recovery_time=600)) as pair:
        moving = Call(nursery, transfer, pair.channel_a, pair.channel_b, pieces(300_000, 16_384))
        await trio.sleep(0.05)
        net.set_link(pair.host_b, loss=1)
        await trio.sleep(outage)
        net.set_link(pair.host_b, delay=DELAY)
        if pair.a.ice_state == "failed":
            pair.a.restart_ice()
            await connect(pair.a, pair.b)
        async for state in pair.a.watch_state():
            if state.connection_state == "connected":
                break
        with trio.fail_after(1):
            await moving.result()


async def test_the_first_echo_takes_under_five_round_trips(net):
    async with open_pair(net) as pair, trio.open_nursery() as nursery:
        start = trio.current_time()
        ours = pair.a.create_data_channel("echo")
        nursery.start_soon(connect, pair.a, pair.b)
        nursery.start_soon(ours.send, "ping")
        theirs = await pair.b.accept_data_channel()
        await theirs.send(await theirs.receive())
        await ours.receive()
        assert trio.current_time() - start < 5 * 4 * DELAY


async def flood(channel):
    while True:
        await channel.send(bytes(16_384))


async def transfer_for_ever(source, destination, task_status):
    async with (
        trio_rtc.open_peer_connection(network=source) as sender,
        trio_rtc.open_peer_connection(network=destination) as receiver,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(flood, sender.create_data_channel("bulk"))
        await connect(sender, receiver)
        channel = await receiver.accept_data_channel()
        task_status.started(lambda: receiver.get_stats().data_channels[0].bytes_received)
        async for _ in channel:
            pass


@pytest.mark.slow
@pytest.mark.parametrize("head_start", [0, 3])
async def test_two_transfers_each_get_a_third_of_a_bottleneck(net, head_start):
    rate, seconds = 2_000_000, 10
    shared = add_host(net, bits_per_second=rate)
    async with trio.open_nursery() as nursery:
        meters = []
        for _ in range(2):
            meters.append(await nursery.start(transfer_for_ever, add_host(net), shared))
            await trio.sleep(head_start)
        before = [meter() for meter in meters]
        await trio.sleep(seconds)
        for meter, start in zip(meters, before, strict=True):
            assert (meter() - start) * 8 / seconds > rate / 3
        nursery.cancel_scope.cancel()
