import pytest
from aiortc import rtp as theirs
from hypothesis import given
from hypothesis import strategies as st

from trio_rtc._proto.rtcp import (
    Bye,
    FullIntraRequest,
    GenericNack,
    MaximumBitrate,
    PictureLoss,
    Report,
    ReportBlock,
    RtcpError,
    SenderInfo,
    parse_compound,
    source_description,
)
from trio_rtc._proto.rtcp.framing import frame

u8, u16, u32 = (st.integers(0, 2**bits - 1) for bits in (8, 16, 32))


def tuples(elements, size=31):
    return st.lists(elements, max_size=size).map(tuple)


blocks = st.builds(ReportBlock, u32, u8, st.integers(-(2**23), 2**23 - 1), u32, u32, u32, u32)
infos = st.builds(SenderInfo, st.integers(0, 2**64 - 1), u32, u32, u32)
sequences = st.builds(
    lambda first, offsets: tuple((first + n) % 2**16 for n in sorted(offsets)),
    u16,
    st.sets(st.integers(0, 100)),
)
bitrates = st.builds(lambda m, e: m << e, st.integers(0, 2**18 - 1), st.integers(0, 40))
packets = st.one_of(
    st.builds(Report, u32, st.none() | infos, tuples(blocks, 3)),
    st.builds(Bye, tuples(u32)),
    st.builds(GenericNack, u32, u32, sequences),
    st.builds(PictureLoss, u32, u32),
    st.builds(FullIntraRequest, u32, tuples(st.tuples(u32, u8), 3)),
    st.builds(MaximumBitrate, u32, bitrates, tuples(u32, 3)),
)
framed = st.builds(frame, st.integers(200, 207), st.sampled_from([0, 1, 4, 15]), st.binary())


@given(st.lists(packets, max_size=4))
def test_round_trip(compound):
    assert parse_compound(b"".join(packet.serialize() for packet in compound)) == compound


@given(st.binary() | framed | packets.map(lambda p: p.serialize()), st.integers(0, 40), u8)
def test_bad_bytes_raise_only_our_error(data, at, byte):
    try:
        assert len(parse_compound(data[:at] + bytes([byte]) + data[at + 1 :])) <= len(data)
    except RtcpError:
        pass


@pytest.mark.parametrize(
    ("ours", "packet"),
    [
        (
            Report(1, SenderInfo(2**63, 3, 4, 5), (ReportBlock(6, 7, -8, 9, 10, 11, 12),)),
            theirs.RtcpSrPacket(
                1,
                theirs.RtcpSenderInfo(2**63, 3, 4, 5),
                [theirs.RtcpReceiverInfo(6, 7, -8, 9, 10, 11, 12)],
            ),
        ),
        (Report(1), theirs.RtcpRrPacket(1)),
        (Bye((1, 2)), theirs.RtcpByePacket([1, 2])),
        (GenericNack(1, 2, (5, 6, 21, 22)), theirs.RtcpRtpfbPacket(1, 1, 2, [5, 6, 21, 22])),
        (PictureLoss(1, 2), theirs.RtcpPsfbPacket(1, 1, 2)),
        (
            MaximumBitrate(1, 4_160_000, (2, 3)),
            theirs.RtcpPsfbPacket(15, 1, 0, theirs.pack_remb_fci(4_160_000, [2, 3])),
        ),
    ],
)
def test_aiortc_writes_the_same_bytes(ours, packet):
    assert ours.serialize() == bytes(packet)


@pytest.mark.parametrize("cname", ["a", "ab", "abc", "abcd"])
def test_aiortc_reads_our_source_description(cname):
    [packet] = theirs.RtcpPacket.parse(source_description(9, cname))
    assert packet.chunks == [theirs.RtcpSourceInfo(9, [(1, cname.encode())])]


def test_unknown_types_and_padding_are_passed_over():
    padded = bytes.fromhex("a1ce0003 00000001 00000002 00000004")
    others = frame(207, 0, b"extended") + frame(206, 15, bytes(8) + b"LNTF") + frame(205, 3, b"")
    assert parse_compound(others + padded) == [PictureLoss(1, 2)]
