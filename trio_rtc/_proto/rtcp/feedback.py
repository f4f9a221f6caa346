"""NACK and PLI (RFC 4585 6), FIR (RFC 5104 4.3.1) and REMB (draft-alvestrand-rmcat-remb-03).

Each ``parse`` takes the packet's body, and raises `struct.error` if it is too short.
`parse_compound` turns that into `RtcpError`.
"""

import struct
from typing import Self

import attrs

from .framing import (
    FIR_FORMAT,
    NACK_FORMAT,
    PAYLOAD_FEEDBACK,
    PLI_FORMAT,
    REMB_FORMAT,
    TRANSPORT_FEEDBACK,
    frame,
)

_SOURCES = struct.Struct("!II")
_NACK_ENTRY = struct.Struct("!HH")
_FIR_ENTRY = struct.Struct("!IB3x")
_REMB = struct.Struct("!II4sI")
_REMB_NAME = b"REMB"
_MANTISSA_BITS = 18

# Entries read from one NACK. Each names up to 17 packets, so this is more than we keep.
MAX_NACK_ENTRIES = 256


@attrs.frozen
class GenericNack:
    sender_ssrc: int
    ssrc: int
    sequences: tuple[int, ...]

    @classmethod
    def parse(cls, body: bytes) -> Self:
        sender_ssrc, ssrc = _SOURCES.unpack_from(body)
        sequences = []
        entries = body[_SOURCES.size :][: MAX_NACK_ENTRIES * _NACK_ENTRY.size]
        for first, mask in _NACK_ENTRY.iter_unpack(entries):
            sequences.append(first)
            sequences += [first + 1 + n & 0xFFFF for n in range(mask.bit_length()) if mask >> n & 1]
        return cls(sender_ssrc, ssrc, tuple(sequences))

    def serialize(self) -> bytes:
        entries: list[list[int]] = []
        for sequence in self.sequences:
            if entries and (bit := sequence - entries[-1][0] - 1 & 0xFFFF) < 16:
                entries[-1][1] |= 1 << bit
            else:
                entries.append([sequence, 0])
        body = b"".join([_NACK_ENTRY.pack(*entry) for entry in entries])
        sources = _SOURCES.pack(self.sender_ssrc, self.ssrc)
        return frame(TRANSPORT_FEEDBACK, NACK_FORMAT, sources + body)


@attrs.frozen
class PictureLoss:
    sender_ssrc: int
    ssrc: int

    @classmethod
    def parse(cls, body: bytes) -> Self:
        return cls(*_SOURCES.unpack_from(body))

    def serialize(self) -> bytes:
        return frame(PAYLOAD_FEEDBACK, PLI_FORMAT, _SOURCES.pack(self.sender_ssrc, self.ssrc))


@attrs.frozen
class FullIntraRequest:
    sender_ssrc: int
    # Each is an SSRC and a command sequence number, which stays the same when a request is
    # repeated.
    requests: tuple[tuple[int, int], ...]

    @classmethod
    def parse(cls, body: bytes) -> Self:
        sender_ssrc, _ = _SOURCES.unpack_from(body)
        return cls(sender_ssrc, tuple(_FIR_ENTRY.iter_unpack(body[_SOURCES.size :])))

    def serialize(self) -> bytes:
        body = b"".join([_FIR_ENTRY.pack(*request) for request in self.requests])
        return frame(PAYLOAD_FEEDBACK, FIR_FORMAT, _SOURCES.pack(self.sender_ssrc, 0) + body)


@attrs.frozen
class MaximumBitrate:
    sender_ssrc: int
    bitrate: int
    ssrcs: tuple[int, ...]

    @classmethod
    def parse(cls, body: bytes) -> Self | None:
        """Parse a REMB. Return None for other application layer feedback with the same FMT."""
        if body[_SOURCES.size : _SOURCES.size + 4] != _REMB_NAME:
            return None
        sender_ssrc, _, _, word = _REMB.unpack_from(body)
        mantissa, exponent = word & (1 << _MANTISSA_BITS) - 1, word >> _MANTISSA_BITS & 0x3F
        ssrcs = struct.unpack_from(f"!{word >> 24}I", body, _REMB.size)
        return cls(sender_ssrc, mantissa << exponent, ssrcs)

    def serialize(self) -> bytes:
        exponent = max(0, self.bitrate.bit_length() - _MANTISSA_BITS)
        word = len(self.ssrcs) << 24 | exponent << _MANTISSA_BITS | self.bitrate >> exponent
        body = _REMB.pack(self.sender_ssrc, 0, _REMB_NAME, word)
        body += struct.pack(f"!{len(self.ssrcs)}I", *self.ssrcs)
        return frame(PAYLOAD_FEEDBACK, REMB_FORMAT, body)
