"""A track's waiting, room and feedback, against a scripted peer."""

import itertools

import attrs
import pytest

from trio_rtc._model import plan as plans
from trio_rtc._model.media import Codec
from trio_rtc._proto import rtcp
from trio_rtc._proto.rtp.flexfec import Parity, symbol_of
from trio_rtc._proto.rtp.header import HeaderWriter
from trio_rtc._proto.rtp.missing import MAX_REPAIR_TIME

from .scripted import ALL, KEYFRAME, MID, TWCC, VP8, Peer, section

SSRC, RTX_SSRC, FEC_SSRC, FEC = 10, 11, 12, 110
DELTA, MIDDLE = b"\x10\x11", bytes(1150)


class Stream:
    def __init__(self, mode="frames", **fields):
        self.peer = Peer(section(0, remote_sources=(plans.RemoteSource(SSRC, RTX_SSRC),), **fields))
        self.track = self.peer.transceivers[0].track
        if mode is not None:
            self.track.choose(mode, 0.0)
        self._rtx_numbers = itertools.count()

    def send(self, sequence, payload, timestamp=None, *, marker=True, rtx=False):
        timestamp = sequence if timestamp is None else timestamp
        if rtx:
            payload = sequence.to_bytes(2) + payload
            self.peer.rtp(RTX_SSRC, next(self._rtx_numbers), {}, 97, payload, timestamp, marker)
        else:
            self.peer.rtp(SSRC, sequence, {}, 96, payload, timestamp, marker)

    def frames(self):
        return [frame.timestamp for frame in iter(self.track.queue.take_frame, None)]

    @property
    def stats(self):
        return self.peer.router.stats()[0][0]


def test_a_hole_is_awaited_until_its_repair_is_given_up():
    stream = Stream()
    stream.send(1, KEYFRAME)
    stream.send(3, DELTA)
    stream.peer.wait(MAX_REPAIR_TIME - 0.01)
    assert (stream.frames(), stream.stats.pli_count) == ([1], 0)
    stream.peer.wait(0.2)
    assert (stream.frames(), stream.stats.pli_count) == ([3], 1)


def test_a_whole_keyframe_beyond_a_hole_ends_the_wait_after_the_usual_latency():
    stream = Stream()
    stream.send(1, KEYFRAME)
    stream.send(3, KEYFRAME, marker=False)
    stream.send(5, MIDDLE, 3)
    stream.peer.wait(0.5)
    assert stream.frames() == [1]
    stream.send(4, MIDDLE, 3, marker=False, rtx=True)
    assert stream.frames() == [3]
    stream.peer.sent.clear()
    stream.peer.wait(1)
    assert stream.peer.heard((rtcp.GenericNack, rtcp.PictureLoss)) == []
    stream.send(7, KEYFRAME)
    stream.peer.wait(0.19)
    assert stream.frames() == []
    stream.peer.wait(0.02)
    assert stream.frames() == [7]


def test_a_keyframe_that_is_being_repaired_is_not_asked_for_again():
    stream = Stream()
    stream.send(1, DELTA)
    stream.send(2, KEYFRAME, marker=False)
    for sequence in range(4, 16):
        stream.send(sequence, MIDDLE, 2, marker=False)
        stream.peer.wait(0.1)
    assert stream.stats.pli_count == 1
    stream.peer.wait(2)
    assert stream.stats.pli_count > 1


def test_a_stream_joined_inside_a_frame_soon_asks_for_a_keyframe():
    stream = Stream()
    stream.send(100, MIDDLE)
    stream.peer.wait(0.3)
    assert stream.stats.pli_count == 1


def test_lost_parameter_sets_at_the_start_are_recovered():
    h264 = plans.Format(96, Codec("video/H264", 90000), 97, ALL)
    stream = Stream(formats=(h264,))
    stream.send(3, b"\x65\x88", 0)
    stream.peer.wait(0.05)
    assert {1, 2} <= set(stream.peer.heard(rtcp.GenericNack)[0].sequences)
    stream.send(2, b"\x68\xce", 0, marker=False, rtx=True)
    stream.send(1, b"\x67\x42", 0, marker=False, rtx=True)
    stream.send(4, b"\x41\x88", 3000)
    assert stream.track.queue.take_frame().data.startswith(b"\0\0\0\1\x67")


def test_a_probe_is_no_media_and_no_drop_unless_it_brings_a_lost_packet():
    stream = Stream()
    stream.send(1, KEYFRAME, rtx=True)
    stream.send(2, DELTA)
    for sequence in (2, 2, 3, 3):
        stream.send(sequence, DELTA, rtx=True)
    stream.peer.rtp(RTX_SSRC, 100, {}, 97, b"")
    stream.peer.wait(2)
    assert stream.frames() == [1, 2, 3]
    stats = stream.stats
    assert (stats.packets, stats.packets_dropped, stats.nack_count) == (3, 0, 0)
    assert stream.peer.router.dropped == 0


@pytest.mark.parametrize("rtx", [True, False])
@pytest.mark.parametrize("mode", ["packets", "frames"])
def test_a_4k_keyframe_with_most_of_it_lost_fits_the_default_limits(mode, rtx):
    stream = Stream(mode)
    packets = [(n, MIDDLE if n else KEYFRAME, 0, n == 1799) for n in range(1800)]
    packets += [(n, DELTA + MIDDLE, n, True) for n in range(1800, 2300)]
    for sequence, payload, timestamp, marker in packets[::3]:
        stream.send(sequence, payload, timestamp, marker=marker)
    stream.peer.wait(0)
    asked = [n for nack in stream.peer.heard(rtcp.GenericNack) for n in nack.sequences]
    for sequence, payload, timestamp, marker in (packets[n] for n in [*asked[::-1], 2299]):
        stream.send(sequence, payload, timestamp, marker=marker, rtx=rtx)
    if mode == "frames":
        assert stream.frames() == [0, *range(1800, 2300)]
    else:
        assert len(stream.peer.read()) == len(packets)
    assert (stream.stats.packets_dropped, stream.stats.pli_count) == (0, 0)


def test_an_endless_frame_has_a_bound_of_its_own():
    stream = Stream("packets")
    for sequence in range(5000):
        stream.send(sequence, KEYFRAME, 0, marker=False)
    assert (len(stream.peer.read()), stream.stats.packets_dropped) == (4096, 904)


@pytest.mark.parametrize(
    ("rate", "payload", "reports"), [(300, KEYFRAME, 19), (100, KEYFRAME, 10), (100, b"", 20)]
)
def test_transport_feedback_is_more_frequent_at_high_rates_and_for_probes(rate, payload, reports):
    peer = Peer(section(0))
    for number in range(rate):
        peer.rtp(10, number, {MID: b"0", TWCC: number.to_bytes(2)}, payload=payload)
        peer.wait(1.001 / rate)
    assert len(peer.heard(rtcp.TransportFeedback)) == reports


def rembs(peer, seconds):
    """The REMBs sent while two tracks flow for this long."""
    for _ in range(round(seconds * 10)):
        number = round(peer.now * 10)
        for ssrc, mid in ((10, b"0"), (20, b"1")):
            peer.rtp(ssrc, number, {MID: mid}, timestamp=number * 9000)
        peer.wait(0.1)
    return [(remb.ssrcs, remb.bitrate) for remb in peer.heard(rtcp.MaximumBitrate)]


def test_limits_go_out_for_each_track_and_then_as_a_sum_and_are_repeated():
    peer = Peer(section(0), section(1))
    one, other = (transceiver.track for transceiver in peer.transceivers)
    assert rembs(peer, 2) == []
    one.set_max_bitrate(200_000, peer.now)
    other.set_max_bitrate(50_000, peer.now)
    assert rembs(peer, 2.5) == [((10,), 200_000), ((20,), 50_000), ((), 250_000)] * 3
    other.set_max_bitrate(None, peer.now)
    limited, lifted, total = rembs(peer, 0.5)
    assert limited == ((10,), 200_000)
    assert lifted[1] == total[1] > 900_000_000
    peer.wait(20)
    assert peer.router.timers.deadline == float("inf")


@pytest.mark.parametrize("remb", [True, False])
def test_a_peer_without_transport_feedback_gets_an_estimate_if_it_takes_remb(remb):
    formats = (attrs.evolve(VP8, feedback=frozenset({"remb"} if remb else ())),)
    peer = Peer(section(0, formats), section(1, formats))
    peer.transceivers[0].track.set_max_bitrate(200_000, 0.0)
    latest = dict(rembs(peer, 2))
    if remb:
        assert latest[10,] == 200_000 < latest[20,] < latest[()] < 2_000_000
    else:
        assert latest == {}
    peer.wait(20)
    assert peer.router.timers.deadline == float("inf")


def parity_of(*packets, ssrc=SSRC):
    """Over consecutive packets, each given as its sequence number and its payload."""
    symbol = 0
    for sequence, payload in packets:
        header = HeaderWriter({}).write(0x80 | 96, sequence, sequence, SSRC, 0)
        symbol ^= symbol_of(header, payload, {})
    size = max(len(payload) for _, payload in packets)
    return Parity(ssrc, packets[0][0], list(range(len(packets))), symbol, size).serialize()


@pytest.mark.parametrize("mode", ["frames", "packets"])
def test_a_recovered_packet_is_read_and_is_not_asked_for_again(mode):
    stream = Stream(mode, receive_fec_types=(FEC,))
    stream.send(1, KEYFRAME)
    stream.peer.rtp(FEC_SSRC, 1, {}, FEC, parity_of((1, KEYFRAME)))
    stream.send(3, DELTA)
    stream.peer.wait(0.01)
    assert stream.peer.heard(rtcp.GenericNack)
    stream.peer.rtp(FEC_SSRC, 2, {}, FEC, parity_of((2, DELTA + b"lost"), (3, DELTA)))
    stream.peer.wait(1)
    assert not stream.peer.heard(rtcp.GenericNack)
    if mode == "frames":
        assert stream.frames() == [1, 2, 3]
    else:
        packets = iter(stream.track.queue.take_packet, None)
        assert [packet.payload for packet in packets] == [KEYFRAME, DELTA, DELTA + b"lost"]
    assert stream.stats.packets_lost == 1


def test_packets_are_kept_for_recovery_only_while_parity_comes():
    stream = Stream(receive_fec_types=(FEC,))
    source = stream.track.sources[SSRC]
    stream.send(1, KEYFRAME)
    assert source.decoder is None
    stream.peer.rtp(FEC_SSRC, 1, {}, FEC, parity_of((1, KEYFRAME)))
    assert source.decoder is not None
    stream.peer.wait(3)
    stream.send(2, DELTA)
    assert source.decoder is None


GOOD = parity_of((2, DELTA))


@pytest.mark.parametrize(
    "payload",
    [
        GOOD[:19],
        parity_of((2, DELTA), ssrc=RTX_SSRC),
        parity_of((2, DELTA), ssrc=99),
        GOOD[:1] + bytes([FEC]) + GOOD[2:],
        GOOD[:2] + b"\xff\xff" + GOOD[4:],
        GOOD[:2] + b"\0\1" + GOOD[4:],
        b"\x0f" + GOOD[1:],
    ],
)
def test_bad_parity_is_dropped_and_counted(payload):
    stream = Stream(receive_fec_types=(FEC,))
    stream.send(1, KEYFRAME)
    stream.peer.rtp(FEC_SSRC, 1, {}, FEC, payload)
    assert (stream.frames(), stream.peer.router.dropped) == ([1], 1)


def test_a_track_with_no_reader_makes_no_room_for_a_large_frame():
    stream = Stream(None)
    for sequence in range(1100):
        stream.send(sequence, KEYFRAME, 0, marker=False)
    assert stream.stats.packets_dropped == 1100 - 1024
    stream.track.choose("packets", 0.0)
    for sequence in range(1100, 1200):
        stream.send(sequence, KEYFRAME, 0, marker=False)
    assert len(stream.peer.read()) == 1124


def test_a_picture_whose_slices_are_each_marked_waits_for_their_repair():
    h264 = plans.Format(96, Codec("video/H264", 90000), 97, ALL)
    stream = Stream(formats=(h264,))
    units = [b"\x67\x42", b"\x68\xce", b"\x65\x88", b"\x65\x44", b"\x65\x22"]
    for sequence in (1, 2, 3, 5):
        stream.send(sequence, units[sequence - 1], 0, marker=sequence > 2)
    stream.peer.wait(0.5)
    stream.send(4, units[3], 0, rtx=True)
    assert stream.frames() == []
    stream.peer.wait(0.25)
    assert stream.track.queue.take_frame().data.split(b"\0\0\0\1")[1:] == units


def test_each_section_has_its_own_report_and_a_keyframe_request_comes_with_one():
    def reported():
        return [[block.ssrc for block in report.blocks] for report in peer.heard(rtcp.Report)]

    peer = Peer(section(0), section(1))
    for ssrc, mid in ((10, b"0"), (20, b"1")):
        peer.rtp(ssrc, 1, {MID: mid})
    peer.wait(0.5)
    assert reported() == [[10], [20]]
    peer.transceivers[1].track.sources[20].request_keyframe(peer.now)
    assert reported() == [[20]]


def test_the_retransmission_stream_is_reported_on_after_its_source():
    def reported():
        peer.wait(1.0)
        reports = peer.heard(rtcp.Report)
        return [[block.ssrc for block in each.blocks] for each in reports if each.blocks], reports

    peer = Peer(section(0))
    for sequence in (1, 3):
        peer.rtp(10, sequence, {MID: b"0"})
    peer.rtp(11, 500, {MID: b"0"}, payload_type=97, payload=b"\x00\x02" + KEYFRAME)
    peer.rtp(11, 503, payload_type=97, payload=b"")  # a probe, after two that were lost
    ssrcs, reports = reported()
    assert ssrcs == [[10, 11]]
    (block,) = (block for each in reports for block in each.blocks if block.ssrc == 11)
    assert block == rtcp.ReportBlock(11, 128, 2, 503, 0, 0, 0)
    peer.rtp(10, 4)
    assert reported()[0] == [[10]]
