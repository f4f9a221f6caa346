"""The one way out: its order, what a packet is given as it leaves, and that there is no other."""

import math

import attrs
import pytest
import trio

from trio_rtc import EncodedFrame, RtpPacket, open_peer_connection
from trio_rtc._engine.egress import Egress
from trio_rtc._proto import rtcp
from trio_rtc._proto.bandwidth import SentLog
from trio_rtc._proto.demux import RTCP_SECOND_BYTES, RTP_FIRST_BYTES
from trio_rtc._proto.rtp.header import parse_extensions, parse_header
from trio_rtc._proto.stun import is_stun
from trio_rtc.testing import connect

from ..lab import hooks
from .scripted import KEYFRAME, OUR_SSRC, TWCC, VP8, Peer, section


def queue(peer, number, sequence, payload=b"plaintext"):
    packet = RtpPacket(payload=payload, sequence_number=sequence, timestamp=0)
    peer.transceivers[number].sender.send_packet(packet, peer.now)


def transport_number(datagram):
    return int.from_bytes(parse_extensions(datagram, parse_header(datagram)[5])[TWCC])


def nack(peer, datagram):
    request = rtcp.GenericNack(5, OUR_SSRC, (parse_header(datagram)[2],)).serialize()
    peer.router.receive([peer.sender.protect_rtcp(request)], peer.now)


def protocol(datagram):
    if datagram[:1] not in RTP_FIRST_BYTES:
        return "dtls"
    return "rtcp" if datagram[1:2] in RTCP_SECOND_BYTES else "rtp"


@pytest.mark.interpreted
def test_rtp_is_numbered_encrypted_timed_and_counted_only_as_it_leaves(monkeypatch):
    peer, times, log = Peer(section(0), section(1)), [], SentLog.sent
    monkeypatch.setattr(SentLog, "sent", lambda *args: (times.append(args[2]), log(*args)))
    for number, sequence in (0, 1), (1, 1), (0, 2):
        queue(peer, number, sequence)
    assert (peer.sent, times, peer.router.stats()[1][0].packets) == ([], [], 0)
    peer.egress.flush(0.25)
    assert [transport_number(datagram) for datagram in peer.sent] == [1, 2, 3]
    assert (times, [each.packets for each in peer.router.stats()[1]]) == ([0.25] * 3, [2, 1])
    assert not any(b"plaintext" in datagram for datagram in peer.sent)


def test_a_sequence_number_that_is_queued_twice_leaves_once_and_takes_one_number():
    peer = Peer(section(0))
    for sequence, payload in (1, b"a"), (1, b"b"), (2, b"c"):
        queue(peer, 0, sequence, payload)
    peer.egress.flush(0.0)
    assert [transport_number(datagram) for datagram in peer.sent] == [1, 2]
    assert peer.router.stats()[1][0].packets_dropped == 1


@pytest.mark.parametrize("rtx", [True, False])
def test_a_repair_gets_a_new_number_only_under_a_new_srtp_index(rtx):
    peer = Peer(section(0, (VP8 if rtx else attrs.evolve(VP8, rtx_payload_type=None),)))
    peer.send([1, 2])
    nack(peer, peer.sent[0])
    peer.egress.flush(0.0)
    first, _, repair = peer.sent
    if rtx:
        assert (transport_number(repair), parse_header(repair)[4]) == (3, OUR_SSRC + 1)
    else:
        assert repair == first


def test_what_waits_when_a_session_ends_never_reaches_the_next_peer():
    peer = Peer(section(0))
    queue(peer, 0, 1)
    peer.egress.queue_rtcp(rtcp.Report(1).serialize())
    peer.egress.reset()
    peer.router.next_session()
    peer.start(section(0))
    assert (peer.egress.flush(0.0), peer.sent) == (math.inf, [])


@pytest.fixture
async def call(net):
    hosts = net.add_host(), net.add_host()
    net.set_link(hosts[0], delay=0.01)
    async with (
        open_peer_connection(network=hosts[0]) as ours,
        open_peer_connection(network=hosts[1]) as theirs,
    ):
        yield net, hosts[0], ours, theirs


async def test_one_flush_sends_rtcp_then_rtp_then_sctp(call):
    net, _, ours, theirs = call
    channel, sender = ours.create_data_channel("data"), ours.add_track("video")
    await connect(ours, theirs)
    await channel.wait_open()
    await trio.sleep(1)
    egress = ours._driver._egress
    with hooks.capture(net) as packets:
        sender._sender.send_frame(EncodedFrame(data=KEYFRAME, timestamp=0), trio.current_time())
        egress.queue_rtcp(rtcp.Report(1).serialize())
        assert packets == []
        channel.send_nowait("this flushes")
    assert [protocol(packet.data) for packet in packets] == ["rtcp", "rtp", "dtls"]


async def test_a_budget_holds_a_channel_back_and_not_the_media(call):
    _, _, ours, theirs = call
    channel, sender = ours.create_data_channel("data"), ours.add_track("video")
    await connect(ours, theirs)
    far, track = await theirs.accept_data_channel(), await theirs.accept_track()
    ours._driver._egress.set_data_bitrates((16_000, 0), trio.current_time())
    for _ in range(100):
        await channel.send(bytes(1000))
    await trio.sleep(5)
    assert 10 <= theirs.get_stats().data_channels[0].messages_received <= 14
    sender.send_frame(EncodedFrame(data=KEYFRAME, timestamp=0))
    with trio.fail_after(0.011):
        assert (await track.frames.receive()).data == KEYFRAME
    assert [await far.receive() for _ in range(100)] == [bytes(1000)] * 100


@pytest.mark.interpreted
async def test_all_but_stun_leaves_through_flush_from_handshake_to_goodbye(call, monkeypatch):
    net, host, ours, theirs = call
    flushing, seen, flush = False, set(), Egress.flush

    def watched_flush(egress, now):
        nonlocal flushing
        flushing = True
        try:
            return flush(egress, now)
        finally:
            flushing = False

    def note(packet):
        if not is_stun(packet.data):
            seen.add((protocol(packet.data), flushing))

    monkeypatch.setattr(Egress, "flush", watched_flush)
    channel, video = ours.create_data_channel("data"), ours.add_track("video")
    audio = ours.add_track("audio")
    with hooks.tap(net, note):
        await connect(ours, theirs)
        net.set_link(host, delay=0.01, loss=0.1)
        audio.send_dtmf("1")
        for n in range(60):
            video.send_frame(EncodedFrame(data=KEYFRAME + bytes(5000), timestamp=3000 * n))
            await channel.send(bytes(3000))
            await trio.sleep(1 / 30)
        video.transceiver.stop()
        ours.close()
        await trio.sleep(1)
    assert any(stream.nack_count for stream in ours.get_stats().outbound_rtp)
    assert seen == {("dtls", True), ("rtcp", True), ("rtp", True)}


async def test_forwarding_leaves_the_reports_and_a_waiting_bundle_on_time(call):
    _, _, ours, theirs = call
    channel, sender = ours.create_data_channel("data"), ours.add_track("video")
    await connect(ours, theirs)
    far, track = await theirs.accept_data_channel(), await theirs.accept_track()
    await trio.sleep(1)
    for n in range(3):
        channel.send_nowait(str(n))
        sender.send_rtp(RtpPacket(payload=KEYFRAME, sequence_number=n, timestamp=0))
    with trio.fail_after(0.012):
        assert [await far.receive() for _ in range(3)] == ["0", "1", "2"]
    with trio.fail_after(0.11):
        assert (await track.transceiver.rtcp.receive()).packets == 3
