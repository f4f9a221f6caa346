"""What a reader of video gets while packets are lost, late or out of order."""

import itertools

import pytest
import trio

from ..lab import hooks
from ..lab.media_kit import drain, open_flow, play, vp8_frame
from ..lab.peers import DELAY, Call


def dropping(net, flow, lost):
    """Drop the sender's large datagrams whose place in line is among ``lost``."""
    places, ips = itertools.count(), hooks.addresses(flow.host_a)

    def drop(packet):
        return packet.source[0] in ips and len(packet.data) > 600 and next(places) in lost

    return hooks.tap(net, drop)


def contents(frames):
    return [(frame.data, frame.follows_gap) for frame in frames]


@pytest.mark.parametrize(("round_trip", "loss"), [(0.01, 0.2), (0.1, 0.2), (0.3, 0.1)])
async def test_frames_wait_for_their_repair(net, nursery, round_trip, loss):
    async with open_flow(net) as flow:
        reader = Call(nursery, drain, flow.track.frames, 3)
        frames = [vp8_frame(n, 2000) for n in range(120)]
        net.set_link(flow.host_b)
        net.set_link(flow.host_a, delay=round_trip / 2)
        await play(flow.sender, frames[:1])
        net.set_link(flow.host_a, delay=round_trip / 2, loss=loss)
        await play(flow.sender, frames[1:-10])
        net.set_link(flow.host_a, delay=round_trip / 2)
        await play(flow.sender, frames[-10:])
        assert contents(await reader.result()) == contents(frames)
        assert (flow.track.latency, flow.inbound.pli_count) == (0.2, 0)


@pytest.mark.parametrize("latency", [None, 0.2])
async def test_a_repair_behind_a_full_queue_is_awaited_unless_a_latency_is_set(net, latency):
    async with open_flow(net) as flow, trio.open_nursery() as nursery:
        if latency is not None:
            flow.track.set_latency(latency)
        reader = Call(nursery, drain, flow.track.frames, 3)
        net.set_link(flow.host_a, delay=0.35)
        with dropping(net, flow, {4}):
            await play(flow.sender, map(vp8_frame, range(10)))
        assert len(await reader.result()) == (10 if latency is None else 9)


@pytest.mark.parametrize("lost", [1, 3, 25])
async def test_the_start_of_a_stream_is_recovered(net, lost):
    async with open_flow(net) as flow:
        frame = vp8_frame(0, 30_000 + 200 * lost)
        with dropping(net, flow, range(lost)):
            flow.sender.send_frame(frame)
            with trio.fail_after(1):
                assert contents([await flow.track.frames.receive()]) == contents([frame])
        await trio.sleep(0.1)
        asked = flow.inbound.nack_count
        await trio.sleep(1)
        assert (flow.inbound.nack_count, flow.inbound.pli_count) == (asked, 0)


async def test_reordering_alone_causes_few_requests(net, nursery):
    async with open_flow(net) as flow:
        reader = Call(nursery, drain, flow.track.frames)
        net.set_link(flow.host_a, delay=DELAY, jitter=0.04)
        await play(flow.sender, [vp8_frame(n, 6000) for n in range(30)])
        while_learning = flow.inbound.nack_count
        await play(flow.sender, [vp8_frame(n, 6000) for n in range(30, 120)])
        assert len(await reader.result()) == 120
        assert flow.inbound.nack_count - while_learning <= 3
        assert flow.inbound.packets_lost == 0
