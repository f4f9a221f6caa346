"""RED's wire format, and which packets its blocks stand for."""

import attrs
import pytest

from trio_rtc import Codec, RtpPacket
from trio_rtc._proto.payload import PayloadError
from trio_rtc._proto.payload.red import MAX_BLOCKS, RedWriter, parse_red, recover

OPUS = Codec("audio/opus", 48000, channels=2)
TONES = Codec("audio/telephone-event", 48000)
# RFC 2198 3: blocks of type 111 that are 1920 and 960 ticks old, then the primary's header.
WIRE = bytes.fromhex("ef1e0003 ef0f0002 6f") + b"oneto" + b"three"


def test_the_wire_format():
    assert parse_red(WIRE) == [(111, 1920, b"one"), (111, 960, b"to"), (111, 0, b"three")]
    writer = RedWriter()
    stream = [(65535, 2**32 - 960, b"one"), (0, 0, b"to"), (1, 960, b"three")]
    first, _, last = [writer.wrap(111, *packet, 2, 1200) for packet in stream]
    assert (first, last) == (None, WIRE)


@pytest.mark.parametrize(
    "bad", [b"", WIRE[:3], WIRE[:8], WIRE[:13], b"\xef\0\0\0" * (MAX_BLOCKS + 1) + b"\x6f"]
)
def test_a_malformed_payload_is_refused(bad):
    with pytest.raises(PayloadError):
        parse_red(bad)


@pytest.mark.parametrize(
    ("older", "room", "blocks"),
    [
        ((1, 960, bytes(10)), 39, 2),
        ((1, 960, bytes(10)), 38, 1),
        ((1, 960, bytes(10)), 24, 0),
        ((0, 960, bytes(10)), 2000, 1),  # another packet came between
        ((1, 960, bytes(1024)), 2000, 1),
        ((1, 2880 - 2**14 + 2**32, bytes(10)), 2000, 1),
        ((1, 2880, bytes(10)), 2000, 1),
    ],
)
def test_only_the_packets_just_before_are_repeated_and_only_if_they_fit(older, room, blocks):
    writer = RedWriter()
    writer.wrap(111, *older, 0, room)
    writer.wrap(111, 2, 1920, bytes(10), 0, room)
    payload = writer.wrap(111, 3, 2880, bytes(10), 2, room)
    assert (len(parse_red(payload)) - 1 if payload else 0) == blocks


def sound(number, frame):
    """Both counts start just before they wrap."""
    return RtpPacket(
        payload=bytes([0x78, frame]),
        sequence_number=(number - 2) % 2**16,
        timestamp=(frame - 2) * 960 % 2**32,
        codec=OPUS,
    )


def tone(number, frame):
    return attrs.evolve(sound(number, frame), codec=TONES)


def padding(number):
    return attrs.evolve(sound(number, 0), payload=b"")


def recovered(primary, blocks, received):
    numbers = {packet.sequence_number for packet in received}
    recent = [packet for packet in received if packet.payload]
    return recover(primary, blocks, recent, lambda number: number not in numbers)


@pytest.mark.parametrize(
    ("recent", "primary", "repeated", "found"),
    [
        pytest.param([sound(0, 0), sound(1, 1)], (2, 2), [0, 1], [], id="nothing lost"),
        pytest.param([sound(0, 0)], (3, 3), [1, 2], [(1, 1), (2, 2)], id="two lost"),
        pytest.param([sound(0, 0)], (5, 5), [3, 4], [(3, 3), (4, 4)], id="a longer burst"),
        pytest.param([sound(0, 0)], (4, 4), [2], [(2, 2)], id="from two back"),
        pytest.param([sound(0, 0), sound(2, 2)], (3, 3), [1], [(1, 1)], id="past one that came"),
        pytest.param([sound(0, 0)], (2, 12), [0, 1], [(1, 1)], id="before a pause"),
        pytest.param([sound(0, 0)], (3, 22), [20, 21], [(1, 20), (2, 21)], id="after a pause"),
        pytest.param([sound(0, 0), tone(2, 1)], (3, 2), [1], [(1, 1)], id="before a tone"),
        pytest.param([sound(0, 0), tone(1, 1)], (2, 9), [8], [], id="never sent, for a tone"),
        pytest.param([sound(0, 0), sound(3, 3)], (2, 2), [1], [(1, 1)], id="in a late packet"),
        pytest.param(
            [sound(0, 0), *map(padding, range(2, 40))], (40, 2), [1], [(1, 1)], id="before padding"
        ),
        pytest.param([sound(5, 5)], (6, 6), [4, 5], [], id="before the stream began"),
        pytest.param([sound(0, 0)], (3, 3), [2, 2, 3], [(2, 2)], id="repeated twice"),
        pytest.param([sound(0, 0)], (200, 200), [199], [(199, 199)], id="after an outage"),
    ],
)
def test_a_block_gets_the_number_of_its_packet(recent, primary, repeated, found):
    blocks = [(111, (primary[1] - n) * 960, sound(0, n).payload) for n in [*repeated, primary[1]]]
    assert recovered(sound(*primary), blocks, recent) == [sound(*each) for each in found]


def test_empty_blocks_and_those_of_another_codec_are_passed_over():
    blocks = [(0, 1920, b"pcmu"), (111, 960, b""), (111, 0, b"x")]
    assert recovered(sound(3, 3), blocks, [sound(0, 0)]) == []
