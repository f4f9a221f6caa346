"""The rules of docs/closing.md for senders, tracks and transceivers."""

import pytest
import trio

import trio_rtc
from trio_rtc import ClosedError, ConnectionFailedError, Goodbye, Limits, TrackState
from trio_rtc.testing import connect

from ..lab.media_kit import VP8, VP9, drain, open_flow, packet, play, returns, vp8_frame
from ..lab.peers import (
    Call,
    add_host,
    open_connected_pair,
    open_pair,
    start_blocked,
    wait_for_state,
)

WAITS = object()


async def we_close(net, ours, theirs, their_host):
    ours.close()


async def they_close(net, ours, theirs, their_host):
    theirs.close()
    await wait_for_state(ours, dtls_state="closed")


async def ice_fails(net, ours, theirs, their_host):
    net.set_link(their_host, loss=1)
    await wait_for_state(ours, ice_state="failed")
    await trio.sleep(Limits().recovery_time / 2)


async def session_fails(net, ours, theirs, their_host):
    net.set_link(their_host, loss=1)
    await wait_for_state(ours, dtls_state="failed")


async def check(call, expected):
    await trio.sleep(1)
    if expected is WAITS:
        assert call.blocked
    else:
        with pytest.raises(expected):
            await call.result()


@pytest.mark.parametrize("channel", ["packets", "frames", "dtmf"])
@pytest.mark.parametrize(
    ("end", "expected"),
    [
        (we_close, ClosedError),
        (they_close, trio.EndOfChannel),
        (ice_fails, WAITS),
        (session_fails, ConnectionFailedError),
    ],
)
async def test_a_blocked_receive_and_a_later_one(net, nursery, channel, end, expected):
    async with open_flow(net) as flow:
        receive = getattr(flow.track, channel).receive
        call = await start_blocked(nursery, receive)
        await end(net, flow.b, flow.a, flow.host_a)
        await check(call, expected)
        await check(Call(nursery, receive), expected)
        assert flow.track.ended == (expected is not WAITS)
        flow.track.request_keyframe()


@pytest.mark.parametrize(("channel", "count"), [("packets", 6), ("frames", 2)])
@pytest.mark.parametrize(
    ("end", "error"), [(they_close, trio.EndOfChannel), (session_fails, ConnectionFailedError)]
)
async def test_what_is_buffered_comes_before_the_end(net, channel, count, end, error):
    async with open_flow(net) as flow:
        await play(flow.sender, [vp8_frame(0), vp8_frame(1)])
        await end(net, flow.b, flow.a, flow.host_a)
        receive = getattr(flow.track, channel).receive
        assert all([await receive() for _ in range(count)])
        with pytest.raises(error):
            await receive()


async def test_a_track_that_was_not_accepted_comes_before_the_end(net):
    async with open_pair(net) as pair:
        sender = pair.a.add_track("video")
        await connect(pair.a, pair.b)
        await play(sender, [vp8_frame(0)])
        await they_close(net, pair.b, pair.a, None)
        assert len(await drain((await pair.b.accept_track()).frames)) == 1
        with pytest.raises(trio_rtc.PeerClosedError):
            await pair.b.accept_track()


@pytest.mark.parametrize("end", [they_close, ice_fails, session_fails])
async def test_a_sender_drops_counts_and_waits_after_any_end_but_ours(net, nursery, end):
    async with open_flow(net) as flow:
        request = await start_blocked(nursery, flow.sender.wait_keyframe_request)
        unready = await start_blocked(nursery, flow.a.add_track("audio").wait_ready)
        await end(net, flow.a, flow.b, flow.host_b)
        flow.sender.send_rtp(packet(0))
        flow.sender.send_frame(vp8_frame(0))
        assert (flow.outbound.packets, flow.outbound.packets_dropped) == (0, 2)
        await check(request, WAITS)
        await check(unready, WAITS)
        assert not await returns(flow.sender.wait_ready)
        assert flow.sender.transceiver.direction == "sendrecv"


@pytest.mark.parametrize("how", ["close", "stop"])
async def test_close_and_stop_end_the_sender(net, nursery, how):
    async with open_flow(net, "audio") as flow:
        sender, transceiver = flow.sender, flow.sender.transceiver
        waits = [sender.wait_keyframe_request, transceiver.rtcp.receive]
        calls = [await start_blocked(nursery, wait) for wait in waits]
        sender.send_rtp(packet(0))
        flow.a.close() if how == "close" else transceiver.stop()
        for call in [*calls, Call(nursery, sender.wait_ready)]:
            await check(call, ClosedError)
        for function in [
            lambda: sender.send_rtp(packet(1)),
            lambda: sender.send_frame(vp8_frame(0)),
            lambda: sender.send_dtmf("1"),
            lambda: sender.set_codec(VP8),
            lambda: transceiver.set_direction("inactive"),
            lambda: transceiver.set_codec_preferences([]),
        ]:
            with pytest.raises(ClosedError):
                function()
        transceiver.stop()
        assert (transceiver.direction, flow.outbound.packets) == ("stopped", 1)
        assert Goodbye(ssrc=flow.inbound.ssrc, rid=None) in await drain(flow.track.transceiver.rtcp)


async def test_our_close_discards_what_was_buffered_and_keeps_the_stats(net):
    async with open_flow(net) as flow:
        await play(flow.sender, [vp8_frame(0)])
        flow.b.close()
        with pytest.raises(ClosedError):
            await flow.track.packets.receive()
        assert flow.inbound.packets == 3


async def test_a_stopped_transceiver_ends_its_own_track_and_mutes_then_ends_the_peers(net):
    async with open_pair(net) as pair:
        pair.a.create_data_channel("keeps the transport")
        ours = pair.a.add_transceiver("video")
        theirs = pair.b.add_track("video")
        await connect(pair.a, pair.b)
        await play(theirs, [vp8_frame(0)])
        far = await pair.b.accept_track()
        states = far.watch_state()
        assert await anext(states) == TrackState(muted=True, ended=False)
        ours.sender.send_frame(vp8_frame(0))
        assert await anext(states) == TrackState(muted=False, ended=False)
        near = await pair.a.accept_track()
        ours.stop()
        assert len([frame async for frame in near.frames]) == 1
        assert await anext(states) == TrackState(muted=True, ended=False)
        await connect(pair.a, pair.b)
        assert [state async for state in states] == [TrackState(muted=True, ended=True)]
        assert len([frame async for frame in far.frames]) == 1
        with pytest.raises(ClosedError):
            theirs.send_frame(vp8_frame(1))
        stats = pair.a.get_stats()
        assert [stream.packets for stream in stats.inbound_rtp + stats.outbound_rtp] == [3, 3]


async def test_a_recycled_section_carries_a_new_track(net):
    async with open_connected_pair(net) as flow:
        sender = flow.a.add_track("video")
        await connect(flow.a, flow.b)
        for number in range(3):
            sender.transceiver.stop()
            await connect(flow.a, flow.b)
            sender = flow.a.add_track("audio")
            await connect(flow.a, flow.b)
            sender.send_rtp(packet(number))
            track = await flow.b.accept_track()
            assert (await track.packets.receive()).payload == packet(number).payload
        assert flow.a.local_description.sdp.count("\nm=") == 2
        assert flow.a.transceivers == (sender.transceiver,)


async def test_inactive_only_mutes_and_the_same_track_resumes(net):
    async with open_flow(net) as flow:
        await play(flow.sender, [vp8_frame(0)])
        flow.sender.transceiver.set_direction("inactive")
        await connect(flow.a, flow.b)
        assert (flow.track.muted, flow.track.ended) == (True, False)
        await play(flow.sender, [vp8_frame(1)])
        assert not await returns(flow.sender.wait_ready)
        flow.sender.transceiver.set_direction("sendonly")
        await connect(flow.a, flow.b)
        await flow.sender.wait_keyframe_request()
        await play(flow.sender, [vp8_frame(2, keyframe=True)])
        assert not flow.track.muted
        assert [frame.keyframe for frame in await drain(flow.track.frames)] == [True, True]
        assert not await returns(flow.b.accept_track)


async def test_silence_mutes(net):
    async with open_flow(net) as flow:
        await play(flow.sender, [vp8_frame(0)])
        await trio.sleep(4)
        assert not flow.track.muted
        await trio.sleep(3)
        assert flow.track.muted


@pytest.mark.parametrize("reused", [False, True])
async def test_a_rolled_back_offer_ends_its_track(net, reused):
    async with open_pair(net) as pair:
        if reused:
            pair.b.add_track("video")
        pair.a.add_track("video")
        pair.b.set_remote_description(pair.a.set_local_description())
        track = await pair.b.accept_track()
        pair.b.set_remote_description(trio_rtc.SessionDescription("rollback"))
        assert [item async for item in track.packets] == []
        assert [t.remote_track for t in pair.b.transceivers] == [None] * reused


async def test_closing_the_channel_wakes_its_reader_and_frees_the_queue(net, nursery):
    async with open_flow(net) as flow:
        call = await start_blocked(nursery, flow.track.frames.receive)
        await flow.track.frames.aclose()
        await check(call, ClosedError)
        await play(flow.sender, [vp8_frame(0)])
        assert flow.inbound.packets_dropped == 3


async def test_a_cancelled_receive_consumes_nothing(net):
    async with open_flow(net) as flow:
        await play(flow.sender, [vp8_frame(0)])
        with trio.CancelScope() as scope:
            scope.cancel()
            await flow.track.frames.receive()
        assert (await flow.track.frames.receive()).keyframe


@pytest.mark.parametrize("how", ["closed", "replaced", "their offer"])
async def test_senders_carry_on_to_a_new_peer(net, nursery, how):
    async with (
        open_pair(net) as pair,
        trio_rtc.open_peer_connection(network=add_host(net), codecs=[VP9, VP8]) as c,
    ):
        sender = pair.a.add_track("video")
        pair.b.add_track("video").transceiver.set_codec_preferences([VP8])
        await connect(pair.a, pair.b)
        old_track = await pair.a.accept_track()
        await play(sender, [vp8_frame(0)])
        request = await start_blocked(nursery, sender.wait_keyframe_request)
        reply = c.add_track("video")
        if how == "closed":
            await they_close(net, pair.a, pair.b, None)
        if how != "their offer":
            pair.a.restart_ice(new_peer=True)
            assert not await returns(pair.a.accept_track)
        await (connect(c, pair.a) if how == "their offer" else connect(pair.a, c))
        await request.result()
        await sender.wait_ready()
        assert len(sender.codecs) == 2
        for source, receiver in [(sender, c), (reply, pair.a)]:
            source.set_codec(VP8)
            source.send_frame(vp8_frame(1, keyframe=True))
            track = await receiver.accept_track()
            assert (await track.frames.receive()).keyframe
        assert sender.transceiver.remote_track is track is not old_track
        assert [item async for item in old_track.packets] == []
        assert pair.a.get_stats().outbound_rtp[0].packets == 6
        pair.a.close()
        with pytest.raises(ClosedError):
            await old_track.packets.receive()


def test_getters_work_after_trio_has_returned():
    async def main():
        async with trio_rtc.testing.open_virtual_network() as net, open_flow(net) as flow:
            await play(flow.sender, [vp8_frame(0)])
        return flow

    flow = trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    assert (flow.track.kind, flow.track.ended, flow.track.muted) == ("video", True, True)
    assert flow.b.transceivers == (flow.track.transceiver,)
    assert "ended" in repr(flow.track)
    assert "stopped" in repr(flow.sender.transceiver)
    assert (flow.sender.codec, flow.inbound.packets) == (VP8, 3)
    flow.track.request_keyframe()
    flow.sender.transceiver.stop()
    with pytest.raises(ClosedError):
        flow.sender.send_frame(vp8_frame(1))
    with pytest.raises(ClosedError):
        flow.track.set_latency(1)
