"""What the stats say of calls whose troubles are staged, so that the right answer is known."""

import json
import pickle
from collections import Counter

import attrs
import pytest
import trio

from trio_rtc import Codec, EncodedFrame, Limits, sfu
from trio_rtc.testing import connect

from ..lab import hooks
from ..lab.media_kit import FRAME_TIME, drain, open_flow, packet, play, vp8_frame
from ..lab.peers import DELAY, Call, open_connected_pair, open_pair


def sound(number):
    return EncodedFrame(data=b"\x78" + bytes(60), timestamp=960 * number)


def losing_media(net, flow):
    ips = hooks.addresses(flow.host_a)
    return hooks.tap(net, lambda each: each.source[0] in ips and len(each.data) > 600)


@pytest.mark.parametrize("reading", ["nothing", "packets", "frames", "clones", "router"])
async def test_frames_and_freezes_are_the_same_however_a_track_is_read(net, nursery, reading):
    async with open_flow(net, feedback=()) as flow, sfu.open_router() as router:
        if reading == "router":
            router.publish(flow.track)
        elif reading == "clones":
            Call(nursery, drain, flow.track.clone().frames)
            Call(nursery, drain, flow.track.clone().packets)
        elif reading != "nothing":
            Call(nursery, drain, getattr(flow.track, reading))
        frames = [vp8_frame(n, 1500, keyframe=n in (0, 60)) for n in range(100)]
        await play(flow.sender, frames[:40])
        with losing_media(net, flow):
            await play(flow.sender, frames[40:41])
        await play(flow.sender, frames[41:59])
        assert flow.b.get_stats().timestamp - flow.inbound.last_frame_at > 0.6
        await play(flow.sender, frames[59:])
        assert flow.inbound.frame_rate == flow.outbound.frame_rate == pytest.approx(30, abs=1)
    got, sent = flow.inbound, flow.outbound
    assert (got.frames, got.keyframes, got.width, got.height) == (99, 2, 640, 480)
    assert (sent.frames, sent.keyframes, sent.width, sent.height) == (100, 2, 640, 480)
    assert (got.freezes, got.freeze_time) == (1, pytest.approx(21 * FRAME_TIME, abs=0.01))
    assert got.codec.mime_type == sent.codec.mime_type == "video/VP8"
    assert (got.pauses, got.played_time, got.retransmitted_packets, sent.freezes) == (
        0,
        *[None] * 3,
    )


@pytest.mark.parametrize(("delay", "freezes"), [(0.01, 0), (0.15, 1)])
async def test_a_repair_is_counted_at_both_ends_and_freezes_only_if_slow(net, delay, freezes):
    async with open_flow(net, feedback=("nack", "rtx")) as flow:
        net.set_link(flow.host_a, delay=delay)
        await play(flow.sender, [vp8_frame(n, 1000) for n in range(40)])
        with losing_media(net, flow):
            await play(flow.sender, [vp8_frame(40, 1000)])
        await play(flow.sender, [vp8_frame(n, 1000) for n in range(41, 70)])
        await trio.sleep(0.5)
    got, sent = flow.inbound, flow.outbound
    assert (got.frames, got.packets_lost, got.freezes) == (70, 1, freezes)
    assert (got.retransmitted_packets, got.retransmitted_bytes) == (1, 1004)
    assert sent.retransmitted_bytes == 1004 * sent.retransmitted_packets > 0


async def test_an_outage_is_a_pause_and_a_freeze(net):
    async with open_flow(net) as flow:
        await play(flow.sender, [vp8_frame(n, 500) for n in range(30)])
        net.set_link(flow.host_a, loss=1)
        await play(flow.sender, [vp8_frame(30, 500)])
        await trio.sleep(15)
        assert flow.inbound.frame_rate == flow.outbound.frame_rate == 0
        net.set_link(flow.host_a, delay=DELAY)
        await play(flow.sender, [vp8_frame(480, 500, keyframe=True)])
    got = flow.inbound
    assert (got.pauses, got.freezes) == (1, 1)
    assert got.pause_time == got.freeze_time == pytest.approx(15, abs=0.1)


@pytest.mark.slow
async def test_parity_is_counted_at_both_ends(net):
    async with open_flow(net) as flow:
        net.set_link(flow.host_a, delay=0.15)
        flow.a.restart_ice()  # so that the long round trip is known
        await connect(flow.a, flow.b)
        net.set_link(flow.host_a, delay=0.15, loss=0.05)
        await play(flow.sender, [vp8_frame(n) for n in range(300)])
        net.set_link(flow.host_a, delay=0.15)
        await play(flow.sender, [vp8_frame(n) for n in range(300, 360)])
        await trio.sleep(1)
    got, sent = flow.inbound, flow.outbound
    assert 0.85 * sent.fec_packets < got.fec_packets < sent.fec_packets
    assert (got.frames, got.packets, got.red_recovered) == (360, sent.packets, None)
    assert 0 < got.fec_recovered == got.packets_lost - got.retransmitted_packets


async def test_redundant_audio_is_counted_and_a_key_press_leaves_the_codec(net):
    async with open_flow(net, "audio") as flow:
        net.set_link(flow.host_a, delay=DELAY, loss=0.1)
        for number in range(250):
            flow.sender.send_frame(sound(number))
            await trio.sleep(0.02)
        got, sent = flow.inbound, flow.outbound
        assert got.red_recovered > 5
        assert sent.payload_bytes - sent.redundant_bytes == 250 * 61 < sent.payload_bytes
        assert got.payload_type == sent.payload_type
        flow.sender.send_dtmf("1")
        await trio.sleep(1)
    assert flow.inbound.codec.mime_type == flow.outbound.codec.mime_type == "audio/opus"
    assert (got.frames, got.freezes, got.concealed_time, got.fec_packets) == (None,) * 4


async def test_a_narrow_link_shows_in_the_estimate_the_target_and_the_pacer(net):
    async with open_flow(net) as flow:
        assert (flow.a.get_stats().estimated_bitrate, flow.outbound.target_bitrate) == (None, None)
        net.set_link(flow.host_a, delay=DELAY, bits_per_second=500_000)
        await play(flow.sender, [vp8_frame(n, 1500) for n in range(90)])
        before = flow.outbound
        flow.sender.send_frame(vp8_frame(90, 30_000, keyframe=True))
        await trio.sleep(0.1)
        assert flow.outbound.pacer_delay == pytest.approx(0.1)
        await trio.sleep(1)
        stats, after = flow.a.get_stats(), flow.outbound
        assert 300_000 < stats.estimated_bitrate == flow.a.estimated_bitrate < 700_000
        assert after.target_bitrate == flow.sender.estimated_bitrate
        waited = after.total_pacer_delay - before.total_pacer_delay
        assert waited / (after.packets - before.packets) == pytest.approx(0.2, abs=0.1)
        assert after.pacer_delay == 0
    assert flow.a.get_stats().estimated_bitrate == stats.estimated_bitrate
    assert flow.outbound.target_bitrate == after.target_bitrate


async def test_what_a_sender_drops_has_its_reason(net):
    async with open_pair(net) as pair:
        sender = pair.a.add_track("video")
        sender.send_frame(vp8_frame(0))
        await connect(pair.a, pair.b)
        sender.send_frame(attrs.evolve(vp8_frame(0), codec=Codec("video/unknown", 90000)))
        sender.send_frame(attrs.evolve(vp8_frame(0), codec=Codec("video/AV1", 90000), data=b"\xff"))
        sender.send_rtp(packet(0, payload=bytes(1600)))
        sender.send_rtp(packet(1))
        sender.send_rtp(packet(1))
    (sent,) = pair.a.get_stats().outbound_rtp
    reasons = ["not-ready", "unsupported-codec", "malformed", "too-large", "duplicate"]
    assert (sent.drops, sent.packets_dropped) == (dict.fromkeys(reasons, 1), 5)


async def test_what_a_receiver_drops_has_its_reason(net):
    async with open_flow(net, limits=Limits(track_buffer_packets=10), feedback=()) as flow:
        for host in (flow.host_a, flow.host_b):
            net.set_link(host, delay=DELAY, mtu=9000)
        with hooks.capture(net) as seen:
            await play(flow.sender, [vp8_frame(n, 1000) for n in range(15)])
        real = next(each for each in seen if len(each.data) > 1000)
        forged = real.data[:2] + bytes([real.data[2] + 1]) + real.data[3:]
        for data in (real.data, forged, b"\xf0junk", real.data + bytes(1100)):
            hooks.inject(net, real.source, real.destination, data)
        hooks.inject(net, (real.source[0], 9), real.destination, real.data)
        await trio.sleep(0.1)
        await drain(flow.track.frames)
        assert flow.inbound.drops == {"reader-behind": 5}
        with hooks.tap(net, lambda each: len(each.data) > 1000 and each.data[1] > 0x7F):
            await play(flow.sender, [vp8_frame(15, 3000)])
        await play(flow.sender, [vp8_frame(16, 1000)])
        await drain(flow.track.frames)
        await flow.track.frames.aclose()
        await play(flow.sender, [vp8_frame(17, 1000)])
        stats = flow.b.get_stats()
    reasons = ["duplicate", "unauthentic", "malformed", "too-large", "unknown-address"]
    assert (stats.ice.drops, stats.ice.packets_dropped) == (dict.fromkeys(reasons, 1), 5)
    assert stats.inbound_rtp[0].drops == {
        "reader-behind": 5,
        "incomplete-frame": 2,
        "reader-closed": 1,
    }
    assert stats.drops == Counter(stats.ice.drops) + Counter(stats.inbound_rtp[0].drops)


async def test_dropped_records_keep_their_reason_after_the_session(net):
    async with open_connected_pair(net) as pair:
        with hooks.capture(net) as seen:
            await pair.channel_a.send(bytes(500))
            await pair.channel_b.receive()
        real = next(each for each in seen if len(each.data) > 500)
        for data in (real.data, real.data[:-1] + bytes([real.data[-1] ^ 1]), real.data[:5]):
            hooks.inject(net, real.source, real.destination, data)
        await trio.sleep(0.1)
        pair.a.close()
        await pair.b.wait_ended()
        assert pair.b.get_stats().drops == {"duplicate": 1, "unauthentic": 1, "malformed": 1}


async def test_the_w3c_report_refers_to_itself_and_keeps_its_ids(net):
    async with open_flow(net, name="call") as flow:
        kept, closed = (
            flow.a.create_data_channel("a", protocol="p"),
            flow.a.create_data_channel("b"),
        )
        await connect(flow.a, flow.b)
        await kept.send("hello")
        await closed.aclose()
        await play(flow.sender, [vp8_frame(n, 1000) for n in range(60)])
        first, theirs = flow.a.get_stats().to_w3c(), flow.b.get_stats().to_w3c()
        await trio.sleep(2)
        second = flow.a.get_stats().to_w3c()
    stats = flow.a.get_stats()
    assert (stats.name, pickle.loads(pickle.dumps(stats))) == ("call", stats)
    assert hash(stats.outbound_rtp[0]) and json.dumps(stats.to_dict(), allow_nan=False)
    assert first.keys() == second.keys() >= stats.to_w3c().keys()
    assert second["transport"]["timestamp"] - first["transport"]["timestamp"] == pytest.approx(2000)
    for report in (first, theirs, stats.to_w3c()):
        assert json.loads(json.dumps(report, allow_nan=False)) == report
        for key, entry in report.items():
            assert entry["id"] == key and None not in entry.values()
            assert all(value in report for name, value in entry.items() if name.endswith("Id"))
    counts = first["peer-connection"]
    assert (counts["dataChannelsOpened"], counts["dataChannelsClosed"]) == (2, 1)
    types = {entry["type"] for entry in (*first.values(), *theirs.values())}
    assert len(types) == 12  # all of W3C's but media-source and media-playout


async def test_the_w3c_report_of_a_new_connection_has_what_little_is_known(net):
    async with open_pair(net) as pair:
        pair.a.create_data_channel("a")
        report = pair.a.get_stats().to_w3c()
    assert (report["transport"]["dtlsState"], report["transport"]["iceRole"]) == ("new", "unknown")
    assert len(report) == 4
