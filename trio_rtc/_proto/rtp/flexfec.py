"""Forward error correction, in the form of draft-ietf-payload-flexible-fec-scheme-03.

A *parity* is the XOR of some packets of one SSRC, which its mask names. Here each packet is a
little-endian integer, its *symbol*, so that a short one needs no padding.

The encoder's masks overlap. A parity covers every packet since the one before it, which repairs a
single loss at once, and about half of the older ones in a sliding window. A decoder that solves one
packet at a time, as libwebrtc's does, repairs most losses from that. Ours solves the equations
together, and repairs more.
"""

import random
import struct
from collections import deque
from collections.abc import Mapping
from typing import Self

import attrs

from ..serial import UINT16, serial_difference
from .header import FIXED_SIZE, RtpError, parse_extensions

MAX_HEADER_SIZE = 32
WINDOW_SIZE = 256  # packets that a decoder keeps
MAX_EQUATIONS = 64
_SYMBOL_WEIGHT = 2400  # bytes of memory, for a packet of 2048

# These extensions are set as a packet leaves. libwebrtc takes them as zero, from this byte on.
MUTABLE_EXTENSIONS = {
    "http://www.ietf.org/id/draft-holmer-rmcat-transport-wide-cc-extensions-01": 0,
    "http://www.webrtc.org/experiments/rtp-hdrext/transport-wide-cc-02": 0,
    "http://www.webrtc.org/experiments/rtp-hdrext/abs-send-time": 0,
    "http://www.webrtc.org/experiments/rtp-hdrext/video-timing": 7,
    "urn:ietf:params:rtp-hdrext:toffset": 0,
}

# A symbol begins with the flags, the second byte, the length past the fixed header and the
# timestamp. A parity has these, the count of SSRCs, the SSRC and the first sequence number.
_START_SIZE = 8
_FIXED = struct.Struct("!8sB3xIH")
_FLAGS = 0x3F  # The version's bits become R and F, for kinds of parity that no browser sends.
_MASK_PARTS = (15, 31, 63)  # bits; each follows one that is set if it is the last
_MAX_SPAN = sum(_MASK_PARTS)

_WINDOW_TIME = 0.3  # A later repair would be no sooner than a retransmission.
_PARITIES = 16  # that may cover one packet
# Bit n says whether a packet is in the nth parity after it. All are in the first. The next three
# tell any packet from its six neighbours, and the rest are arbitrary.
_CODES = tuple(
    1 | (1 + n % 7) << 1 | random.Random(n).getrandbits(_PARITIES - 4) << 4 for n in range(7 * 16)
)


def mutable_ids(extensions: Mapping[str, int]) -> dict[int, int]:
    """`MUTABLE_EXTENSIONS` by their negotiated ids."""
    return {n: MUTABLE_EXTENSIONS[u] for u, n in extensions.items() if u in MUTABLE_EXTENSIONS}


def symbol_of(header: bytes, payload: bytes, mutable: Mapping[int, int]) -> int:
    """``payload`` includes any padding."""
    data = bytearray(header)
    ends: dict[int, int] = {}
    elements = parse_extensions(header, len(header), ends)
    for number in elements.keys() & mutable.keys():
        size = len(elements[number][mutable[number] :])
        data[ends[number] - size : ends[number]] = bytes(size)
    data[0] &= _FLAGS
    data[2:4] = (len(header) + len(payload) - FIXED_SIZE).to_bytes(2)
    return int.from_bytes(data[:_START_SIZE] + data[FIXED_SIZE:] + payload, "little")


def packet_of(symbol: int, ssrc: int, sequence: int, max_size: int) -> bytes:
    """The RTP packet that a recovered symbol stands for. Raises `RtpError` if it can't be one."""
    size = _START_SIZE + int.from_bytes((symbol >> 16 & 0xFFFF).to_bytes(2, "little"))
    if symbol.bit_length() > 8 * size or size - _START_SIZE + FIXED_SIZE > max_size:
        raise RtpError("a recovered packet's length is wrong")
    data = symbol.to_bytes(size, "little")
    start = struct.pack("!BBH4sI", data[0] | 0x80, data[1], sequence, data[4:_START_SIZE], ssrc)
    return start + data[_START_SIZE:]


@attrs.frozen
class Parity:
    """``offsets`` ascend from ``base``. ``size`` is the longest length past the fixed header."""

    ssrc: int
    base: int
    offsets: list[int]
    symbol: int
    size: int

    @classmethod
    def parse(cls, payload: bytes) -> Self:
        if len(payload) < _FIXED.size:
            raise RtpError("the FEC header is cut short")
        start, count, ssrc, base = _FIXED.unpack_from(payload)
        if start[0] > _FLAGS or count != 1:
            raise RtpError("the FEC packet is not a mask over one SSRC")
        at, first, offsets = _FIXED.size, 0, []
        for bits in _MASK_PARTS:
            part = int.from_bytes(payload[at : (at := at + (bits + 1) // 8)])
            offsets += [first + n for n in range(bits) if part >> bits - 1 - n & 1]
            first += bits
            if part >> bits and offsets and at <= len(payload):
                symbol = int.from_bytes(start + payload[at:], "little")
                return cls(ssrc, base, offsets, symbol, len(payload) - at)
        raise RtpError("the FEC mask is empty or has no end")

    def serialize(self) -> bytes:
        data = self.symbol.to_bytes(_START_SIZE + self.size, "little")
        parts = [_FIXED.pack(data[:_START_SIZE], 1, self.ssrc, self.base)]
        mask, left = sum(1 << _MAX_SPAN - 1 - offset for offset in self.offsets), _MAX_SPAN
        for bits in _MASK_PARTS:
            left -= bits
            part, mask = divmod(mask, 1 << left)
            parts.append(((not mask) << bits | part).to_bytes((bits + 1) // 8))
            if not mask:
                break
        return b"".join(parts) + data[_START_SIZE:]


class FecEncoder:
    def __init__(self, ssrc: int) -> None:
        self._ssrc = ssrc
        self._packets = self._parities = 0
        # The sequence number, time, symbol and size, and the code with its first parity's number.
        self._window: deque[tuple[int, float, int, int, int, int]] = deque(maxlen=_MAX_SPAN)

    @property
    def count(self) -> int:
        """How many packets it holds."""
        return len(self._window)

    def add(self, sequence: int, symbol: int, size: int, now: float) -> None:
        """``size`` is the packet's length past its fixed header."""
        self._packets += 1
        code = _CODES[self._packets % len(_CODES)]
        self._window.append((sequence, now, symbol, size, code, self._parities))

    def take_parity(self, now: float) -> Parity | None:
        """None if it would cover nothing."""
        number, self._parities = self._parities, self._parities + 1
        if not self._window:
            return None
        # A forwarder's packets may be out of order, and its numbers may have gaps.
        last = self._window[-1][0]
        chosen = [
            (serial_difference(sequence, last, UINT16), symbol, size)
            for sequence, sent_at, symbol, size, code, first in self._window
            if code >> number - first & 1 and now - sent_at < _WINDOW_TIME
        ]
        newest = max((place for place, _, _ in chosen), default=0)
        places, total, longest = [], 0, 0
        for place, symbol, size in chosen:
            if newest - place < _MAX_SPAN:
                places.append(place)
                total, longest = total ^ symbol, max(longest, size)
        if not places:
            return None
        places.sort()
        offsets = [place - places[0] for place in places]
        return Parity(self._ssrc, last + places[0] & 0xFFFF, offsets, total, longest)


class FecDecoder:
    """Both methods return the sequence numbers and symbols of the packets that they recover.

    An equation is a mask of unknown packets, by ``sequence % WINDOW_SIZE``, and the XOR of their
    symbols. The equations are kept reduced: the lowest bit of each mask is in no other.
    """

    def __init__(self) -> None:
        self._newest = 0
        self._known: dict[int, int] = {}
        self._equations: list[tuple[int, int]] = []

    @property
    def held(self) -> int:
        """Bytes of memory, at most."""
        return (len(self._known) + len(self._equations)) * _SYMBOL_WEIGHT

    def add_packet(self, sequence: int, symbol: int) -> list[tuple[int, int]]:
        self._reach(sequence, sequence)
        slot = sequence % WINDOW_SIZE
        self._known[slot] = symbol
        if not any(mask >> slot & 1 for mask, _ in self._equations):
            return []
        return [found for found in self._solve(1 << slot, symbol) if found[0] != sequence]

    def add_parity(self, parity: Parity) -> list[tuple[int, int]]:
        self._reach(parity.base, parity.base + parity.offsets[-1] & 0xFFFF)
        slots = [(parity.base + offset) % WINDOW_SIZE for offset in parity.offsets]
        mask, symbol = sum(1 << slot for slot in slots if slot not in self._known), parity.symbol
        if not mask:
            return []
        for slot in slots:
            symbol ^= self._known.get(slot, 0)
        return self._solve(mask, symbol)

    def _reach(self, first: int, last: int) -> None:
        """Move the window to hold these numbers, and forget what falls out of it."""
        ahead = serial_difference(last, self._newest, UINT16)
        if (
            serial_difference(first, self._newest, UINT16) <= -WINDOW_SIZE
            or abs(ahead) > WINDOW_SIZE
        ):
            ahead = WINDOW_SIZE
        if ahead > 0:
            reused = 0
            for sequence in range(last - ahead + 1, last + 1):
                self._known.pop(sequence % WINDOW_SIZE, None)
                reused |= 1 << sequence % WINDOW_SIZE
            self._equations = [each for each in self._equations if not each[0] & reused]
            self._newest = last

    def _solve(self, mask: int, symbol: int) -> list[tuple[int, int]]:
        for other, value in self._equations:
            if mask & other & -other:
                mask, symbol = mask ^ other, symbol ^ value
        if not mask:
            return []
        pivot, found = mask & -mask, []
        reduced = [(m ^ mask, v ^ symbol) if m & pivot else (m, v) for m, v in self._equations]
        self._equations = []
        for other, value in [*reduced, (mask, symbol)]:
            if other & other - 1:
                self._equations.append((other, value))
            else:
                self._known[slot := other.bit_length() - 1] = value
                found.append((self._newest - (self._newest - slot) % WINDOW_SIZE & 0xFFFF, value))
        del self._equations[:-MAX_EQUATIONS]
        return found
