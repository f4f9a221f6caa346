"""Sender and receiver reports, source descriptions and BYE (RFC 3550 6.4 to 6.6).

Each ``parse`` takes the count field and the body, and raises `struct.error` if the body is too
short. `parse_compound` turns that into `RtcpError`.
"""

import struct
from typing import Self

import attrs

from .framing import BYE, RECEIVER_REPORT, SENDER_REPORT, SOURCE_DESCRIPTION, frame

_SSRC = struct.Struct("!I")
_INFO = struct.Struct("!QIII")
_BLOCK = struct.Struct("!IIIIII")
_CNAME_ITEM = 1
_LOST_LIMIT = 1 << 23  # the field is 24 bits, signed


@attrs.frozen
class ReportBlock:
    ssrc: int
    fraction_lost: int  # 256ths
    packets_lost: int
    highest_sequence: int
    jitter: int  # ticks of the codec's clock
    last_report: int  # the middle 32 bits of the last sender report's NTP time
    delay: int  # since that report, in 65536ths of a second

    @classmethod
    def parse(cls, data: bytes, at: int) -> Self:
        ssrc, loss, *rest = _BLOCK.unpack_from(data, at)
        return cls(ssrc, loss >> 24, (loss + _LOST_LIMIT & 0xFF_FFFF) - _LOST_LIMIT, *rest)

    def serialize(self) -> bytes:
        lost = max(-_LOST_LIMIT, min(self.packets_lost, _LOST_LIMIT - 1))
        return _BLOCK.pack(
            self.ssrc,
            self.fraction_lost << 24 | lost & 0xFF_FFFF,
            self.highest_sequence & 0xFFFF_FFFF,
            min(self.jitter, 0xFFFF_FFFF),
            self.last_report,
            min(self.delay, 0xFFFF_FFFF),
        )


@attrs.frozen
class SenderInfo:
    ntp_time: int
    timestamp: int
    packets: int
    payload_bytes: int


@attrs.frozen
class Report:
    """A sender report if it has ``info``, otherwise a receiver report."""

    ssrc: int
    info: SenderInfo | None = None
    blocks: tuple[ReportBlock, ...] = ()

    @classmethod
    def parse(cls, count: int, body: bytes, *, from_sender: bool) -> Self:
        (ssrc,) = _SSRC.unpack_from(body)
        info = SenderInfo(*_INFO.unpack_from(body, _SSRC.size)) if from_sender else None
        at = _SSRC.size + (_INFO.size if from_sender else 0)
        blocks = [ReportBlock.parse(body, at + n * _BLOCK.size) for n in range(count)]
        return cls(ssrc, info, tuple(blocks))

    def serialize(self) -> bytes:
        body, info = _SSRC.pack(self.ssrc), self.info
        if info is not None:
            counts = (info.packets & 0xFFFF_FFFF, info.payload_bytes & 0xFFFF_FFFF)
            body += _INFO.pack(info.ntp_time, info.timestamp, *counts)
        body += b"".join([block.serialize() for block in self.blocks])
        return frame(SENDER_REPORT if info else RECEIVER_REPORT, len(self.blocks), body)


@attrs.frozen
class Bye:
    ssrcs: tuple[int, ...]

    @classmethod
    def parse(cls, count: int, body: bytes) -> Self:
        return cls(struct.unpack_from(f"!{count}I", body))

    def serialize(self) -> bytes:
        return frame(BYE, len(self.ssrcs), b"".join(map(_SSRC.pack, self.ssrcs)))


def source_description(ssrc: int, cname: str) -> bytes:
    """The SDES packet with our CNAME, which every compound packet must hold.

    There is no parser for SDES, because we use nothing in the peer's.
    """
    name = cname.encode()
    item = bytes([_CNAME_ITEM, len(name)]) + name
    return frame(SOURCE_DESCRIPTION, 1, _SSRC.pack(ssrc) + item + b"\0")
