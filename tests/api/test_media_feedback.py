"""Repair, keyframe requests, reports and the bitrate estimate, on bad virtual links."""

import time

import pytest
import trio

from trio_rtc import ClosedError, KeyframeRequest, Nack, ReceiverReport, SenderReport
from trio_rtc.testing import connect

from ..lab.media_kit import FRAME_TIME, drain, open_flow, packet, play, returns, vp8_frame
from ..lab.peers import DELAY, Call, open_pair


async def lose(net, flow, frames):
    net.set_link(flow.host_a, loss=1)
    await play(flow.sender, frames)
    net.set_link(flow.host_a, delay=DELAY)


@pytest.mark.parametrize("feedback", [["nack", "rtx"], ["nack"]], ids=["rtx", "plain"])
async def test_every_frame_survives_loss_reordering_and_duplication(net, nursery, feedback):
    async with open_flow(net, feedback=feedback) as flow:
        flow.track.set_latency(1.0)
        reader = Call(nursery, drain, flow.track.frames)
        frames = [vp8_frame(n) for n in range(150)]
        await play(flow.sender, frames[:1])
        net.set_link(flow.host_a, delay=DELAY, jitter=0.01, loss=0.1, duplication=0.05)
        await play(flow.sender, frames[1:-1])
        net.set_link(flow.host_a, delay=DELAY)
        await play(flow.sender, frames[-1:])
        assert [frame.data for frame in await reader.result()] == [frame.data for frame in frames]
        assert flow.inbound.packets == flow.outbound.packets
        assert flow.inbound.nack_count >= flow.outbound.nack_count / 1.2 > 10
        assert any(isinstance(m, Nack) for m in await drain(flow.sender.transceiver.rtcp))


async def test_a_forwarder_passes_on_its_own_repairs(net, nursery):
    async def forward():
        async for item in up.track.packets:
            down.sender.send_rtp(item)

    async with open_flow(net) as up, open_flow(net) as down, trio.open_nursery() as relay:
        relay.start_soon(forward)
        reader = Call(nursery, drain, down.track.frames)
        await play(up.sender, [vp8_frame(0)])
        await lose(net, up, [vp8_frame(1)])
        await play(up.sender, [vp8_frame(2)])
        assert [f.data for f in await reader.result()] == [vp8_frame(n).data for n in range(3)]
        relay.cancel_scope.cancel()


async def test_without_repair_frames_wait_for_the_latency_and_then_a_keyframe_is_asked_for(net):
    async with open_flow(net, feedback=["pli"]) as flow:
        flow.track.set_latency(0.5)
        await play(flow.sender, [vp8_frame(0)])
        await flow.track.frames.receive()
        await lose(net, flow, [vp8_frame(1)])
        flow.sender.send_frame(vp8_frame(2))
        frame = await flow.track.frames.receive()
        assert frame.follows_gap
        assert trio.current_time() - frame.received_at == pytest.approx(flow.track.latency)
        assert await returns(flow.sender.wait_keyframe_request)
        assert (flow.inbound.nack_count, flow.inbound.packets_lost) == (0, 3)


async def test_a_reader_of_frames_asks_until_a_keyframe_has_come_and_no_longer(net, nursery):
    async with open_flow(net) as flow:
        nursery.start_soon(drain, flow.track.frames)
        await play(flow.sender, map(vp8_frame, range(1, 21)))
        assert flow.outbound.pli_count == 2
        await play(flow.sender, [vp8_frame(n, keyframe=n == 21) for n in range(21, 60)])
        assert flow.outbound.pli_count == 2
        await trio.sleep(2)


@pytest.mark.parametrize("method", ["pli", "fir"])
async def test_keyframe_requests_are_latched_and_rate_limited(net, method):
    async with open_flow(net, feedback=[method]) as flow:
        await play(flow.sender, [vp8_frame(0)])
        assert not await returns(flow.sender.wait_keyframe_request)
        for _ in range(40):
            flow.track.request_keyframe()
            await trio.sleep(0.01)
        assert flow.outbound.pli_count == 1
        await trio.sleep(2)
        assert flow.outbound.pli_count == flow.inbound.pli_count == 2
        assert await returns(flow.sender.wait_keyframe_request)
        assert not await returns(flow.sender.wait_keyframe_request)
        request = KeyframeRequest(ssrc=flow.outbound.ssrc, type=method)
        assert (await drain(flow.sender.transceiver.rtcp)).count(request) == 2


async def test_a_keyframe_answers_the_request_that_was_waiting(net):
    async with open_flow(net) as flow:
        flow.track.request_keyframe()
        flow.track.request_keyframe()
        await flow.sender.wait_keyframe_request()
        flow.sender.send_frame(vp8_frame(0))
        assert not await returns(flow.sender.wait_keyframe_request)


async def test_a_shorter_latency_releases_the_frames_that_are_waiting(net):
    async with open_flow(net, "audio") as flow:
        flow.track.set_latency(30)
        for number in (0, 2):
            flow.sender.send_rtp(packet(number))
        assert len(await drain(flow.track.frames)) == 1
        flow.track.set_latency(0)
        flow.track.request_keyframe()
        assert [frame.follows_gap for frame in await drain(flow.track.frames)] == [True]
        assert flow.outbound.pli_count == 0


async def test_reports_give_the_sender_loss_jitter_and_the_round_trip(net):
    async with open_flow(net, "audio") as flow:
        assert flow.outbound.packets_lost is flow.outbound.round_trip_time is None
        for number in range(150):
            net.set_link(flow.host_a, delay=DELAY, loss=float(number % 10 == 3))
            flow.sender.send_rtp(packet(number))
            await trio.sleep(0.02)
        reports = await drain(flow.sender.transceiver.rtcp, 1.5)
        assert flow.outbound.packets_lost == flow.inbound.packets_lost == 15
        assert flow.outbound.round_trip_time == pytest.approx(4 * DELAY, abs=0.001)
        assert flow.outbound.jitter < 0.001
        assert all(isinstance(report, ReceiverReport) for report in reports)
        assert reports[1].fraction_lost == pytest.approx(0.1, abs=0.01)


async def test_sender_reports_put_audio_and_video_on_one_clock(net):
    async with open_pair(net) as pair:
        audio, video = pair.a.add_track("audio"), pair.a.add_track("video")
        await connect(pair.a, pair.b)
        heard, seen = await pair.b.accept_track(), await pair.b.accept_track()
        assert heard.wall_clock_time(0) is None
        audio.send_rtp(packet(0))
        await trio.sleep(0.25)
        await play(video, [vp8_frame(0)])
        await trio.sleep(1)
        sound = heard.wall_clock_time((await heard.packets.receive()).timestamp)
        picture = seen.wall_clock_time((await seen.frames.receive()).timestamp)
        assert picture - sound == pytest.approx(0.25, abs=0.001)
        assert sound == pytest.approx(time.time(), abs=3600)
        report = await heard.transceiver.rtcp.receive()
        assert isinstance(report, SenderReport)
        assert (report.packets, report.payload_bytes) == (1, 5)


async def test_an_encoder_that_follows_the_estimate_fits_a_narrow_link(net):
    async with open_flow(net) as flow:
        net.set_link(flow.host_b, delay=DELAY, bits_per_second=400_000)
        rates = []
        for number in range(450):
            rates.append(flow.sender.estimated_bitrate or 1_000_000)
            await play(flow.sender, [vp8_frame(number, int(rates[-1] * FRAME_TIME / 8))])
        assert 250_000 < sum(rates[150:]) / 300 < 420_000


async def test_video_senders_share_the_estimate(net):
    async with open_pair(net) as pair:
        one, other = pair.a.add_track("video"), pair.a.add_track("video")
        await connect(pair.a, pair.b)
        await play(one, map(vp8_frame, range(15)))
        alone = one.estimated_bitrate
        await play(other, map(vp8_frame, range(15)))
        assert one.estimated_bitrate == other.estimated_bitrate < 0.7 * alone


async def test_a_track_asks_its_sender_to_keep_under_a_bitrate(net):
    async with open_flow(net) as flow:
        for bad, error in [(0, ValueError), (-1, ValueError), (1e5, TypeError), (True, TypeError)]:
            with pytest.raises(error, match="bitrate"):
                flow.track.set_max_bitrate(bad)
        flow.track.set_max_bitrate(100_000)
        await play(flow.sender, map(vp8_frame, range(15)))
        assert flow.sender.estimated_bitrate <= 100_000
        flow.track.set_max_bitrate(None)
        await play(flow.sender, map(vp8_frame, range(15, 90)))
        assert flow.sender.estimated_bitrate > 300_000
        flow.b.close()
        with pytest.raises(ClosedError):
            flow.track.set_max_bitrate(None)


async def test_each_track_has_its_own_maximum_bitrate(net):
    async with open_pair(net) as pair:
        senders = pair.a.add_track("video"), pair.a.add_track("video")
        await connect(pair.a, pair.b)
        for bitrate in (60_000, 200_000):
            (await pair.b.accept_track()).set_max_bitrate(bitrate)
        for number in range(60):
            senders[0].send_frame(vp8_frame(number, 200))
            await play(senders[1], [vp8_frame(number, 700)])
        assert senders[0].estimated_bitrate <= 60_000
        assert 150_000 < senders[1].estimated_bitrate <= 200_000
