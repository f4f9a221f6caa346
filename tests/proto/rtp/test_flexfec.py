"""FlexFEC's wire format, and what its decoder recovers."""

import random

import pytest

from trio_rtc._proto.rtp.flexfec import (
    MAX_EQUATIONS,
    WINDOW_SIZE,
    FecDecoder,
    FecEncoder,
    Parity,
    packet_of,
    symbol_of,
)
from trio_rtc._proto.rtp.header import HeaderWriter, RtpError

START = "10e0 0003 00000005 01000000 00000007 fffe"


@pytest.mark.parametrize(
    ("offsets", "mask"),
    [
        ([0, 14], "c001"),
        ([0, 15, 45], "4000 c0000001"),
        ([1, 46, 108], "2000 00000000 c000000000000001"),
    ],
)
def test_each_size_of_mask_has_the_layout_of_the_draft(offsets, mask):
    data = bytes.fromhex(START + mask + "616200")
    parity = Parity.parse(data)
    assert (parity.ssrc, parity.base, parity.offsets, parity.size) == (7, 0xFFFE, offsets, 3)
    assert parity.serialize() == data
    assert packet_of(parity.symbol, 7, 9, 15).hex() == "90e00009000000050000000761" + "6200"


@pytest.mark.parametrize(
    "text",
    [
        START[:-2],
        START,
        START + "c0",
        START + "8000",
        START + "4000 c000",
        START + "4000 00000000 4000000000000000",
        "90" + START[2:] + "c000",
        "50" + START[2:] + "c000",
        START.replace("01000000", "02000000") + "c000",
    ],
)
def test_other_headers_are_refused(text):
    with pytest.raises(RtpError):
        Parity.parse(bytes.fromhex(text))


def test_extensions_that_change_in_flight_count_as_zero():
    header = HeaderWriter({1: b"mid", 2: b"abcdefghi"}, 3).write(96, 1, 2, 3, 0x1234)
    cleared = HeaderWriter({1: b"mid", 2: b"abcdefg\0\0"}, 3).write(96, 1, 2, 3, 0)
    assert packet_of(symbol_of(header, b"x\0", {2: 7, 3: 0}), 3, 1, 1500) == cleared + b"x\0"


@pytest.mark.parametrize("seed", range(4))
def test_nearly_all_losses_are_recovered_exactly_in_any_order(seed):
    rng, encoder, decoder = random.Random(seed), FecEncoder(7), FecDecoder()
    sent, wire = {}, []
    for count in range(1000):
        sequence = 65000 + (count ^ 1) + 200 * (count // 500) & 0xFFFF
        header = HeaderWriter({}).write(rng.randrange(256), sequence, count, 7, 0)
        payload = rng.randbytes(rng.randrange(40))
        sent[sequence], symbol = header + payload, symbol_of(header, payload, {})
        encoder.add(sequence, symbol, len(payload), count / 200)
        wire.append((sequence, symbol))
        if count % 3 == 2:
            wire.append(encoder.take_parity(count / 200).serialize())
    had, recovered = set(), 0
    for _, item in sorted(enumerate(wire), key=lambda pair: pair[0] + 4 * rng.random()):
        if rng.random() < 0.1:
            continue
        if isinstance(item, bytes):
            found = decoder.add_parity(Parity.parse(item))
        else:
            found = decoder.add_packet(*item)
            had.add(item[0])
        for sequence, symbol in found:
            assert sequence not in had
            assert packet_of(symbol, 7, sequence, 1500) == sent[sequence]
            had.add(sequence)
            recovered += 1
    assert recovered > 70
    assert len(sent) - len(had) < 10


def test_equations_that_each_lack_two_packets_are_solved_together():
    decoder = FecDecoder()
    assert decoder.add_parity(Parity(7, 10, [0, 1], 1 ^ 2, 0)) == []
    assert decoder.add_parity(Parity(7, 11, [0, 1], 2 ^ 4, 0)) == []
    found = decoder.add_parity(Parity(7, 10, [0, 1, 2], 1 ^ 2 ^ 4, 0))
    assert sorted(found) == [(10, 1), (11, 2), (12, 4)]


def test_a_flood_of_parity_leaves_a_bounded_decoder():
    rng, decoder = random.Random(1), FecDecoder()
    for count in range(1500):
        base = rng.randrange(65536) if count % 500 == 0 else count // 8 + rng.randrange(100)
        decoder.add_parity(Parity(7, base, sorted(rng.sample(range(109), 20)), count, 0))
        assert len(decoder._equations) <= MAX_EQUATIONS
        assert len(decoder._known) <= WINDOW_SIZE
