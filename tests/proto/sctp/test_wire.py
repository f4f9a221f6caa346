from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trio_rtc._proto.sctp import packet as wire
from trio_rtc._proto.sctp.chunks import ForwardTsn, Init, ReconfigResponse, ResetRequest, Sack
from trio_rtc._proto.sctp.packet import CommonHeader, SctpParseError
from trio_rtc._proto.serial import UINT32, unwrap

from .pipe import PORT, chunks_of, make_table

CAPTURES = Path(__file__).parents[2] / "data" / "wire"
I_DATA = 64

u16, u32 = st.integers(0, 2**16 - 1), st.integers(0, 2**32 - 1)
pairs = st.lists(st.tuples(u16, u16)).map(tuple)
values = st.one_of(
    st.builds(
        Init,
        tag=u32.filter(bool),
        a_rwnd=u32,
        outbound_streams=u16.filter(bool),
        inbound_streams=u16.filter(bool),
        initial_tsn=u32,
        extensions=st.binary(),
        forward_tsn=st.booleans(),
        zero_checksum=st.booleans(),
        cookie=st.none() | st.binary(),
    ),
    st.builds(Sack, u32, u32, pairs, st.lists(u32).map(tuple)),
    st.builds(ForwardTsn, u32, pairs),
    st.builds(ResetRequest, u32, u32, u32, st.lists(u16).map(tuple)),
    st.builds(ReconfigResponse, u32, u32),
)


def captured_init(browser):
    return bytes.fromhex((CAPTURES / f"{browser}-sctp-init.hex").read_text())


@settings(derandomize=True)
@given(values)
def test_values_survive_the_wire(value):
    packet = CommonHeader(1, 2, 3).seal(wire.chunk(42, value.serialize()))
    assert len(packet) % 4 == 0
    ((kind, data),) = chunks_of(packet)
    assert (kind, type(value).parse(data)) == (42, value)


@pytest.mark.parametrize("kind", [Init, Sack, ForwardTsn, ResetRequest, ReconfigResponse])
@settings(derandomize=True, max_examples=60)
@given(data=st.binary(max_size=64))
def test_any_bytes_are_a_value_or_our_error(kind, data):
    try:
        value = kind.parse(data)
    except SctpParseError:
        return
    assert kind.parse(value.serialize()) == value


@pytest.mark.parametrize(("browser", "window"), [("chromium", 5 << 20), ("firefox", 16 << 20)])
def test_a_browsers_init_is_understood_and_its_checksum_reproduced(browser, window):
    packet = captured_init(browser)
    assert CommonHeader(PORT, PORT, 0).seal(packet[wire.HEADER_SIZE :]) == packet
    init = Init.parse(chunks_of(packet)[0][1])
    assert (init.a_rwnd, init.supports_forward_tsn, init.can_reset) == (window, True, True)
    assert not init.zero_checksum


@pytest.mark.parametrize("browser", ["chromium", "firefox"])
def test_a_browsers_init_is_answered_with_our_own_tag_and_no_i_data(browser):
    table, packet = make_table("client"), captured_init(browser)
    theirs = Init.parse(chunks_of(packet)[0][1])
    table.receive([packet], 0.0)
    init_packet, answer_packet = table.transmit(0.0)
    ((kind, value),) = chunks_of(answer_packet)
    ours, answer = Init.parse(chunks_of(init_packet)[0][1]), Init.parse(value)
    assert kind == wire.INIT_ACK
    assert answer_packet == CommonHeader(PORT, PORT, theirs.tag).seal(answer_packet[12:])
    assert (answer.tag, answer.initial_tsn) == (ours.tag, ours.initial_tsn)
    assert I_DATA not in answer.extensions + ours.extensions


def test_a_packet_with_any_byte_changed_is_dropped_and_counted():
    table, packet = make_table("client"), captured_init("chromium")
    table.transmit(0.0)
    damaged = [packet[:i] + bytes([packet[i] ^ 1]) + packet[i + 1 :] for i in range(len(packet))]
    table.receive([*damaged, b"", packet[:12]], 0.0)
    assert table.transmit(0.0) == []
    assert table.dropped == len(packet) + 2


@pytest.mark.parametrize(
    ("tsn", "near", "unwrapped"),
    [(5, 3, 5), (1, 2**32 - 1, 2**32 + 1), (2**32 - 1, 2**32 + 1, 2**32 - 1), (2**32 - 1, 0, -1)],
)
def test_a_tsn_unwraps_to_the_nearest(tsn, near, unwrapped):
    assert unwrap(tsn, near, UINT32) == unwrapped
