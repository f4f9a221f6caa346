import pytest
from aiortc import rtp as aiortc_rtp
from hypothesis import given
from hypothesis import strategies as st

from trio_rtc._proto.rtp.header import (
    HeaderWriter,
    RtpError,
    pad_empty,
    parse_csrcs,
    parse_extensions,
    parse_header,
    strip_padding,
)

u16, u32 = st.integers(0, 2**16 - 1), st.integers(0, 2**32 - 1)
one_byte = st.dictionaries(st.integers(1, 14), st.binary(min_size=1, max_size=16))
two_byte = st.dictionaries(st.integers(1, 255), st.binary(max_size=255), max_size=4)
FIXED = "90600001 00000002 00000003"


@given(
    st.tuples(st.integers(0, 255), u16, u32, u32),
    one_byte | two_byte,
    st.none() | st.integers(1, 20),
    u16,
    st.lists(u32, max_size=15),
)
def test_round_trip(fields, elements, transport_id, number, csrcs):
    writer = HeaderWriter(elements, transport_id, csrcs)
    data = writer.write(*fields, number) + b"payload"
    assert parse_header(data)[1:] == (*fields, writer.size)
    assert data[writer.size :] == b"payload"
    assert parse_csrcs(data) == tuple(csrcs)
    numbered = {} if transport_id is None else {transport_id: number.to_bytes(2)}
    assert parse_extensions(data, writer.size) == elements | numbered


@given((one_byte | two_byte).filter(bool))
def test_aiortc_agrees_on_both_forms(elements):
    profile, body = aiortc_rtp.pack_header_extensions(list(elements.items()))
    block = profile.to_bytes(2) + (len(body) // 4).to_bytes(2) + body
    assert HeaderWriter(elements).write(96, 1, 2, 3, 0) == bytes.fromhex(FIXED) + block


@given(st.sampled_from(["", "b1", FIXED + "bede0002", FIXED + "10000002"]), st.binary(max_size=40))
def test_bad_bytes_raise_only_our_error(prefix, rest):
    data = bytes.fromhex(prefix) + rest
    try:
        size = parse_header(data)[-1]
        assert sum(map(len, parse_extensions(data, size).values())) < size <= len(data)
        assert len(parse_csrcs(data)) == data[0] & 15
        assert len(strip_padding(data[size:])) < len(data) - size
    except RtpError:
        pass


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        ("bede0002 0010aa00 21bbcc00", {1: b"\xaa", 2: b"\xbb\xcc"}),
        ("bede0002 10aaf000 21bbcc00", {1: b"\xaa"}),
        ("bede0001 10aa25bb", {1: b"\xaa"}),
        ("100f0002 01000002 01aa0000", {1: b"", 2: b"\xaa"}),
        ("10000001 0109aabb", {}),
        ("abcd0001 10aa0000", {}),
    ],
    ids=["padding", "id 15", "overrun", "two-byte", "two-byte overrun", "other profile"],
)
def test_extension_blocks(block, expected):
    data = bytes.fromhex(FIXED + block) + bytes(20)
    assert parse_extensions(data, parse_header(data)[-1]) == expected


def test_an_empty_packet_is_all_padding():
    header, payload = pad_empty(HeaderWriter({}).write(96, 1, 2, 3, 0))
    packet = aiortc_rtp.RtpPacket.parse(header + payload)
    assert (packet.payload, packet.padding_size) == (b"", 4)
    assert strip_padding(payload) == b""
