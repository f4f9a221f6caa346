"""One bound on a connection's memory, as data channels and a router meet it."""

import pytest
import trio

from trio_rtc import Limits, sfu
from trio_rtc.testing import connect

from ..lab.media_kit import drain, play, vp8_frame
from ..lab.memory import MIB, traced
from ..lab.peers import open_connected_pair, open_pair

SMALL = Limits(max_message_size=30_000, max_memory=MIB)


@pytest.mark.parametrize(
    ("value", "error"), [(4 * MIB - 1, ValueError), (0, ValueError), (1e9, TypeError)]
)
def test_the_limit_must_have_room_for_messages(value, error):
    with pytest.raises(error, match="max_memory"):
        Limits(max_memory=value)


async def open_channels(pair, count):
    near = [pair.a.create_data_channel(str(number)) for number in range(count)]
    return near, [await pair.b.accept_data_channel() for _ in near]


@pytest.mark.slow
async def test_an_echo_that_is_not_read_waits_and_then_loses_nothing(net):
    received = []

    async def write(channel):
        for number in range(10):
            await channel.send(bytes([number]) * 30_000)

    async def echo(channel):
        for _ in range(10):
            await channel.send(await channel.receive())

    async def read(channel):
        for number in range(10):
            assert await channel.receive() == bytes([number]) * 30_000
            received.append(channel)

    async with open_connected_pair(net, limits=SMALL) as pair, trio.open_nursery() as nursery:
        near, far = await open_channels(pair, 7)
        with traced() as usage:
            for ours, theirs in zip(near, far, strict=True):
                nursery.start_soon(write, ours)
                nursery.start_soon(echo, theirs)
            await trio.sleep(10)
        assert usage.peak < 2 * SMALL.max_memory  # for both ends
        pair.channel_b.send_nowait("A small message on an idle channel need not wait.")
        for channel in near:
            nursery.start_soon(read, channel)
    assert len(received) == 7 * 10


async def test_channels_that_wait_for_room_are_served_in_turn(net):
    limits, order = Limits(max_message_size=65_000, max_memory=MIB), []

    async def write(channel):
        for _ in range(6):
            await channel.send(bytes(65_000))
            order.append(channel.label)

    async with open_connected_pair(net, limits=limits) as pair:
        near, far = await open_channels(pair, 7)
        await trio.sleep(1)
        async with trio.open_nursery() as nursery:
            for ours, theirs in zip(near, far, strict=True):
                nursery.start_soon(write, ours)
                nursery.start_soon(drain, theirs, 5)
    assert len(order) == 7 * 6
    assert len(set(order[:14])) == 7


async def test_closing_a_channel_makes_room_for_one_that_waits(net):
    limits = Limits(max_message_size=65_000, max_memory=MIB)
    async with open_connected_pair(net, limits=limits) as pair:
        near, far = await open_channels(pair, 7)
        for channel in near[:-1] * 3:
            with trio.move_on_after(1):
                await channel.send(bytes(65_000))
        with pytest.raises(trio.WouldBlock):
            near[-1].send_nowait(bytes(65_000))
        for channel in far[:-1]:
            channel.close()
        with trio.fail_after(10):
            await near[-1].send(bytes(65_000))
            assert await far[-1].receive() == bytes(65_000)


@pytest.mark.slow
async def test_a_publication_counts_against_its_publisher_and_can_still_be_joined(net):
    async with (
        open_pair(net, limits=SMALL) as up,
        open_pair(net) as down,
        sfu.open_router() as router,
    ):
        camera, screen = up.a.add_track("video"), down.a.add_track("video")
        await connect(up.a, up.b)
        await connect(down.a, down.b)
        publication = router.publish(await up.b.accept_track())
        await camera.wait_ready()
        with traced() as usage:
            await play(camera, (vp8_frame(number, 12_000) for number in range(120)))
            await trio.sleep(4)  # for the sender's history to expire
        assert usage.held < SMALL.max_memory
        router.subscribe(publication, screen)
        await trio.sleep(1)
        await play(camera, [vp8_frame(120, keyframe=True), vp8_frame(121)])
        frames = await drain((await down.b.accept_track()).frames)
        assert [frame.data for frame in frames] == [
            vp8_frame(0, 12_000).data,
            vp8_frame(120, keyframe=True).data,
            vp8_frame(121).data,
        ]
