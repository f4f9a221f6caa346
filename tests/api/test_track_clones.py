"""Several readers of one remote track."""

import gc
import tracemalloc

import pytest
import trio

from trio_rtc import ClosedError, Limits

from ..lab.media_kit import drain, open_flow, packet, play, returns, vp8_frame


async def send(flow, numbers):
    for number in numbers:
        flow.sender.send_rtp(packet(number))
        await trio.sleep(0.02)
    await trio.sleep(0.1)


def payloads(numbers):
    return [packet(number).payload for number in numbers]


async def test_each_reader_gets_everything_in_its_own_way(net):
    async with open_flow(net) as flow:
        sent = [vp8_frame(number) for number in range(6)]
        await play(flow.sender, sent[:3])
        clone = flow.track.clone()
        second = clone.clone()
        await play(flow.sender, sent[3:])
        assert (clone.id, clone.kind) == (flow.track.id, "video")
        assert clone.transceiver.remote_track is flow.track
        assert len(await drain(flow.track.packets)) == flow.inbound.packets
        for reader in clone, second:
            assert [f.data for f in await drain(reader.frames)] == [f.data for f in sent]
        assert (flow.inbound.packets_dropped, flow.outbound.pli_count) == (0, 0)


@pytest.mark.parametrize("mode", ["packets", "frames"])
async def test_a_clone_starts_where_its_original_is(net, mode):
    async with open_flow(net, "audio") as flow:
        await send(flow, range(5))
        for _ in range(2):
            await getattr(flow.track, mode).receive()
        clone = flow.track.clone()
        await send(flow, range(5, 8))
        assert [frame.data for frame in await drain(clone.frames)] == payloads(range(2, 8))


async def test_a_clone_in_the_middle_of_video_asks_for_a_keyframe(net):
    async with open_flow(net) as flow:
        await play(flow.sender, map(vp8_frame, range(3)))
        await drain(flow.track.frames)
        await returns(flow.sender.wait_keyframe_request)
        assert not await returns(flow.sender.wait_keyframe_request)
        flow.track.clone()
        assert await returns(flow.sender.wait_keyframe_request)


async def test_a_track_may_be_read_only_through_its_clones(net):
    async with open_flow(net, limits=Limits(track_buffer_packets=10)) as flow:
        first = flow.track.clone()
        for number in range(20):
            await play(flow.sender, [vp8_frame(number)])
            await first.frames.receive()
        await returns(flow.sender.wait_keyframe_request)
        assert not await returns(flow.sender.wait_keyframe_request)
        late = flow.track.clone()
        assert await returns(flow.sender.wait_keyframe_request)
        assert await drain(late.packets) == []
        assert flow.inbound.packets_dropped == 0


async def test_a_forgotten_clone_asks_for_no_keyframes(net):
    async with open_flow(net) as flow:
        await play(flow.sender, map(vp8_frame, range(3)))
        await drain(flow.track.frames)
        clone = flow.track.clone()
        await play(flow.sender, [vp8_frame(3)])
        await clone.frames.receive()
        del clone
        gc.collect()
        await play(flow.sender, map(vp8_frame, range(4, 150)))
        assert flow.outbound.pli_count <= 2


async def test_a_reader_that_is_slow_or_closed_costs_the_others_nothing(net):
    async with open_flow(net, "audio", limits=Limits(track_buffer_packets=10)) as flow:
        slow, closed, heard = flow.track.clone(), flow.track.clone(), []
        await send(flow, [0])
        await closed.packets.receive()
        await closed.packets.aclose()
        for number in range(1, 30):
            heard.append(await flow.track.packets.receive())
            await send(flow, [number])
        assert [each.payload for each in heard] == payloads(range(29))
        assert [each.payload for each in await drain(slow.packets)] == payloads(range(20, 30))
        assert flow.inbound.packets_dropped == 20
        with pytest.raises(ClosedError):
            await closed.packets.receive()


async def test_a_clone_has_its_own_latency_tones_and_state(net):
    async with open_flow(net, "audio") as flow:
        flow.track.set_latency(0.5)
        clone = flow.track.clone()
        assert clone.latency == 0.5
        clone.set_latency(0)
        assert flow.track.latency == 0.5
        states = clone.watch_state()
        assert (await anext(states)).muted
        await send(flow, [0])
        assert not (await anext(states)).muted
        flow.sender.send_dtmf("5")
        for track in flow.track, clone:
            assert (await track.dtmf.receive()).tone == "5"


async def test_clones_end_with_the_track(net):
    async with open_flow(net, "audio") as flow:
        early = flow.track.clone()
        await send(flow, range(3))
        await flow.a.aclose()
        await trio.sleep(0.1)
        for clone in early, flow.track.clone():
            assert [frame.data async for frame in clone.frames] == payloads(range(3))
        flow.b.close()
        with pytest.raises(ClosedError):
            await flow.track.clone().packets.receive()


async def test_clones_that_are_forgotten_hold_nothing(net):
    async with open_flow(net, "audio") as flow:
        await send(flow, range(100))
        tracemalloc.start()
        try:
            for _ in range(300):
                flow.track.clone()
            gc.collect()
            flow.track.clone()
            gc.collect()
            assert tracemalloc.get_traced_memory()[0] < 100_000
        finally:
            tracemalloc.stop()
