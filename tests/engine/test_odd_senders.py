"""Peers whose packets are partly wrong: what is usable is used, and the rest is explained once."""

import pytest

from trio_rtc import RtpPacket
from trio_rtc._proto import rtcp
from trio_rtc._proto.rtcp.framing import frame
from trio_rtc._proto.rtp.header import parse_extensions, parse_header

from .scripted import KEYFRAME, MID, OUR_SSRC, TWCC, Peer, section

REQUEST = rtcp.PictureLoss(7, OUR_SSRC).serialize()
SHORT_REPORT = frame(201, 1, bytes(4))  # It counts a block that it lacks.
EMPTY_FEEDBACK = frame(205, 15, bytes(8))
BAD_PADDING = b"\xa0\xc9\x00\x01\x00\x00\x00\x09"


@pytest.mark.parametrize(
    "compound",
    [
        SHORT_REPORT + REQUEST,
        REQUEST + EMPTY_FEEDBACK,
        BAD_PADDING + REQUEST,
        REQUEST + bytes(8),
        REQUEST + b"\x80",
        REQUEST + REQUEST[:-4],
    ],
)
def test_a_keyframe_request_is_heard_beside_a_malformed_packet(compound):
    peer = Peer(section(0))
    peer.rtcp(compound)
    assert peer.transceivers[0].sender.keyframe_wanted


@pytest.mark.parametrize("type", ["pli", "fir"])
@pytest.mark.parametrize("named", ["nothing", "our reports", "a stranger"])
def test_a_keyframe_request_that_names_no_stream_is_for_the_video_that_we_send(type, named):
    peer = Peer(section(0), section(1))
    peer.send([1])
    peer.rtp(5, 1, {MID: b"0"})
    peer.wait(0.2)
    (reporter,) = {report.ssrc for report in peer.heard(rtcp.Report) if report.blocks}
    ssrc = {"nothing": 0, "our reports": reporter, "a stranger": 5}[named]
    pli, fir = rtcp.PictureLoss(ssrc, ssrc), rtcp.FullIntraRequest(ssrc, ((ssrc, 1),))
    peer.rtcp((pli if type == "pli" else fir).serialize())
    wanted = [each.sender.keyframe_wanted for each in peer.transceivers]
    assert wanted == [named != "a stranger", False]


def test_packets_that_are_too_large_are_explained_once(caplog):
    peer = Peer(section(0))
    for number in range(100):
        peer.rtp(7, number, payload=KEYFRAME + bytes(4000 * (number % 2)))
    (record,) = caplog.records
    assert record.levelname == "WARNING" and "MTU" in record.getMessage()


@pytest.mark.parametrize("one_passes", [False, True])
def test_media_that_never_authenticates_is_explained_once(caplog, one_passes):
    peer = Peer(section(0))
    if one_passes:
        peer.rtp(7, 1)
    peer.receive([b"\x80\x60" + bytes(100)] * 100)
    assert ["authentication" in text for text in caplog.messages] == ([] if one_passes else [True])


@pytest.mark.parametrize("agreed", [True, False])
def test_a_nack_goes_alone_if_reduced_size_was_agreed(agreed):
    peer = Peer(section(0, reduced_size_rtcp=agreed))
    for sequence in (1, 3):
        peer.rtp(5, sequence, {MID: b"0"})
    peer.wait(0.05)
    firsts = {datagram[:2] for datagram in peer.sent}
    assert (b"\x81\xcd" in firsts) == agreed
    assert any(2 in nack.sequences for nack in peer.heard(rtcp.GenericNack))


@pytest.mark.parametrize("pacing", [True, False])
@pytest.mark.parametrize(("arriving", "repairs"), [(True, 2), (False, 10)])
def test_a_peer_that_keeps_asking_gets_repairs_until_it_reports_them(pacing, arriving, repairs):
    def is_repair(datagram):
        return datagram[1] & 0x7F == 97 and len(datagram) > 900

    peer, arrivals, sequence, count = Peer(section(0), pacing=pacing), rtcp.ArrivalLog(), None, 0
    peer.transceivers[0].sender.stream.take_filler = lambda large: None  # Probes look like repairs.
    for number in range(20):
        peer.send([number])
        peer.wait(0.05)
        for datagram in (each for each in peer.sent if not 192 <= each[1] < 224):
            _, _, first, _, _, size = parse_header(datagram)
            sequence = sequence or first
            count += is_repair(datagram)
            if arriving or not is_repair(datagram):
                arrivals.add(parse_extensions(datagram, size)[TWCC], peer.now)
        peer.sent.clear()
        for report in arrivals.take_reports(7, OUR_SSRC):
            peer.rtcp(report.serialize())
        peer.rtcp(rtcp.GenericNack(7, OUR_SSRC, (sequence,)).serialize())
    assert count == repairs if arriving else count >= repairs


def test_the_estimate_follows_the_busy_stream_when_each_has_its_own_report():
    peer = Peer(section(0), section(1))
    busy, thin = (transceiver.sender for transceiver in peer.transceivers)
    for second in range(6):
        for number in range(100 * second, 100 * second + 100):
            peer.send([number])
            thin.send_packet(RtpPacket(payload=b"x", sequence_number=number, timestamp=0), peer.now)
            peer.wait(0.01)
        for sender, lost in ((thin, 0), (busy, 80)):
            block = rtcp.ReportBlock(sender.stream.ssrc, lost, 0, 0, 0, 0, 0)
            peer.rtcp(rtcp.Report(7, None, (block,)).serialize())
    assert peer.router.allocator.estimate(peer.now) < 700_000
