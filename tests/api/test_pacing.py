"""The pacer: what it spreads, what goes first, its bounds, and that it loses nothing."""

import pytest
import trio

from trio_rtc import ClosedError, EncodedFrame, open_peer_connection
from trio_rtc.testing import connect

from ..lab import hooks
from ..lab.media_kit import drain, open_flow, play, vp8_frame
from ..lab.peers import open_pair


@pytest.mark.parametrize("pacing", [True, False])
async def test_a_large_frame_is_spread_unless_pacing_is_off(net, pacing):
    async with open_flow(net, pacing=pacing) as flow:
        with hooks.capture(net) as packets:
            flow.sender.send_frame(sent := vp8_frame(0, 100_000))
        assert (len(packets) < 20) if pacing else (len(packets) > 80)
        with trio.fail_after(0.5):
            assert (await flow.track.frames.receive()).data == sent.data


def test_pacing_must_be_a_bool():
    with pytest.raises(TypeError, match="pacing"):
        open_peer_connection(pacing="no")


async def test_audio_and_a_small_stream_do_not_wait_for_a_keyframe(net):
    async with open_pair(net) as pair:
        large, small, audio = map(pair.a.add_track, ("video", "video", "audio"))
        await connect(pair.a, pair.b)
        tracks = [await pair.b.accept_track() for _ in range(3)]
        start = trio.current_time()
        large.send_frame(vp8_frame(0, 200_000))
        small.send_frame(vp8_frame(0, 2000))
        audio.send_frame(EncodedFrame(data=b"sound", timestamp=0))
        times = []
        for track in reversed(tracks):
            await track.frames.receive()
            times.append(trio.current_time() - start)
        assert times[0] == pytest.approx(0.02, abs=0.001)
        assert times[1] < 0.04 and times[2] > 0.1


async def test_a_repair_overtakes_the_video_that_waits(net):
    async with open_flow(net) as flow:
        count = iter(range(1000))
        with hooks.tap(net, lambda packet: len(packet.data) > 1000 and next(count) == 1):
            flow.sender.send_frame(vp8_frame(0, 3000))
            flow.sender.send_frame(vp8_frame(1, 300_000))
            start = trio.current_time()
            await flow.track.frames.receive()
            repaired = trio.current_time() - start
            await flow.track.frames.receive()
        assert repaired < 0.07 and trio.current_time() - start > 0.15


@pytest.mark.parametrize("feedback", [("nack", "rtx", "twcc"), ()])
async def test_a_source_far_above_its_share_is_soon_hardly_delayed(net, feedback):
    async with open_flow(net, feedback=feedback) as flow, trio.open_nursery() as nursery:
        flow.sender.set_bitrate_range(maximum=100_000)
        start, delays = trio.current_time(), []
        nursery.start_soon(play, flow.sender, [vp8_frame(n, 20_000) for n in range(90)])
        for number in range(90):
            await flow.track.frames.receive()
            delays.append(trio.current_time() - start - number / 30)
        assert max(delays) < 0.4 and max(delays[-15:]) < 0.06


async def test_the_queue_is_bounded_in_time_on_a_path_that_is_too_slow(net):
    async with open_flow(net, feedback=("twcc", "rtx", "pli")) as flow:
        net.set_link(flow.host_a, delay=0.01, bits_per_second=200_000)
        await play(flow.sender, [vp8_frame(n, 800) for n in range(60)])
        before = flow.outbound.payload_bytes
        flow.sender.send_frame(vp8_frame(60, 500_000))
        await trio.sleep(1.5)
        assert flow.outbound.payload_bytes - before > 500_000


async def test_video_leaves_in_time_even_if_audio_takes_all_of_the_pace(net):
    async with open_pair(net) as pair, trio.open_nursery() as nursery:
        audio, video = pair.a.add_track("audio"), pair.a.add_track("video")
        await connect(pair.a, pair.b)
        net.set_link(pair.host_a, delay=0.01, bits_per_second=100_000)
        sound = [EncodedFrame(data=bytes(400), timestamp=1600 * n) for n in range(200)]
        nursery.start_soon(play, audio, sound)
        await play(video, [vp8_frame(n, 1000) for n in range(90)])
        await trio.sleep(1.6)
        assert pair.a.get_stats().outbound_rtp[1].packets == 90


async def test_no_packet_waits_a_step_beyond_the_bound(net):
    async def check(count):
        await trio.sleep(1.501)
        assert pair.a.get_stats().outbound_rtp[1].packets >= count

    async with open_pair(net) as pair, trio.open_nursery() as nursery:
        audio, video = pair.a.add_track("audio"), pair.a.add_track("video")
        await connect(pair.a, pair.b)
        net.set_link(pair.host_a, delay=0.01, bits_per_second=100_000)
        for number in range(40):
            audio.send_frame(EncodedFrame(data=bytes(1200), timestamp=4800 * number))
            video.send_frame(vp8_frame(number, 1000))
            nursery.start_soon(check, number + 1)
            await trio.sleep(0.053)


async def test_a_graceful_close_does_not_wait_for_video_that_is_sent_meanwhile(net):
    async def keep_sending():
        with pytest.raises(ClosedError):
            await play(flow.sender, [vp8_frame(n, 6000) for n in range(600)])

    async with open_flow(net) as flow, trio.open_nursery() as nursery:
        net.set_link(flow.host_a, delay=0.01, bits_per_second=1_000_000)
        nursery.start_soon(keep_sending)
        await trio.sleep(3)
        with trio.fail_after(1.6):
            await flow.a.aclose()


@pytest.mark.slow
async def test_the_queue_is_bounded_in_bytes(net):
    async with open_flow(net) as flow:
        for number in range(6):
            flow.sender.send_frame(vp8_frame(number, 1_000_000))
        assert 2_000_000 < flow.outbound.payload_bytes < 2_500_000
        assert flow.outbound.packets_dropped == 0
        flow.a.close()


@pytest.mark.parametrize("ending", ["close", "aclose", "stop"])
async def test_ending_loses_no_video_that_waits(net, ending):
    async with open_flow(net) as flow:
        sent = [vp8_frame(number, 40_000) for number in range(5)]
        for frame in sent:
            flow.sender.send_frame(frame)
        start = trio.current_time()
        if ending == "aclose":
            await flow.a.aclose()
            assert 0.1 < trio.current_time() - start < 1  # at the pacer's pace
        elif ending == "close":
            flow.a.close()
        else:
            flow.sender.transceiver.stop()
        assert [frame.data for frame in await drain(flow.track.frames)] == [f.data for f in sent]
        assert flow.track.muted and flow.outbound.packets_dropped == 0


async def test_video_that_waits_when_the_peer_closes_is_counted(net):
    async with open_flow(net) as flow:
        flow.sender.send_frame(vp8_frame(0, 200_000))
        flow.b.close()
        await trio.sleep(1)
        assert flow.outbound.packets_dropped > 100
        assert (flow.outbound.packets + flow.outbound.packets_dropped) * 1184 > 200_000


@pytest.mark.slow
async def test_a_4k_keyframe_is_repaired_from_the_history(net):
    async with open_flow(net) as flow, trio.open_nursery() as nursery:
        net.set_link(flow.host_b, delay=0.1, loss=0.02)
        flow.sender.send_frame(sent := vp8_frame(0, 2_000_000))
        nursery.start_soon(play, flow.sender, map(vp8_frame, range(1, 20)))
        assert (await flow.track.frames.receive()).data == sent.data
        assert flow.outbound.nack_count > 0
