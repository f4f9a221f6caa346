"""Redundant audio (RED, RFC 2198): a payload that repeats earlier frames ahead of its own.

A redundant block has a timestamp but no sequence number. Senders nearly always repeat the packets
just before, and ours does nothing else. But DTMF or padding may have come between, or a sender may
reach further back. So a receiver finds a block's number from the frames on either side of it.
"""

import struct
from collections.abc import Callable, Sequence
from typing import TypeAlias

import attrs

from ..._model.media import NO_EXTENSIONS, RtpPacket
from ..serial import UINT16, UINT32, serial_difference
from .audio import duration_reader
from .base import PayloadError

# RFC 2198 3: a flag, 7 bits of payload type, 14 of timestamp offset and 10 of length.
_BLOCK_HEADER = struct.Struct("!I")
BLOCK_OVERHEAD = _BLOCK_HEADER.size
_FOLLOWS, _MAX_OFFSET, _MAX_LENGTH = 0x80, 0x3FFF, 0x3FF

MAX_BLOCKS = 32
_MAX_RECOVERED = 9  # from one packet, which bounds the work that it can cause
_MAX_HOLE = 64  # Of a longer run of missing packets, only the end is looked at.
_RING_SIZE = 8

# A payload type, the ticks by which it precedes the packet's timestamp, and the data. It is a tuple
# because a peer that sends RED at all sends it in every packet.
Block: TypeAlias = tuple[int, int, bytes]


def parse_red(payload: bytes) -> list[Block]:
    """The blocks in their order. The last is the primary, whose offset is 0."""
    count = 0
    while (at := count * BLOCK_OVERHEAD) < len(payload) and payload[at] & _FOLLOWS:
        count += 1
    if at >= len(payload) or count > MAX_BLOCKS:
        raise PayloadError(f"a RED payload's headers are cut short, or are over {MAX_BLOCKS}")
    blocks, start = [], at + 1
    for (header,) in _BLOCK_HEADER.iter_unpack(payload[:at]):
        end = start + (header & _MAX_LENGTH)
        blocks.append((header >> 24 & 0x7F, header >> 10 & _MAX_OFFSET, payload[start:end]))
        start = end
    if start > len(payload):
        raise PayloadError("a RED payload is shorter than its blocks")
    blocks.append((payload[at], 0, payload[start:]))
    return blocks


class RedWriter:
    """Adds to each of one stream's packets those that came just before it."""

    __slots__ = ("_ring",)

    def __init__(self) -> None:
        self._ring = [(-1, 0, b"")] * _RING_SIZE  # sequence numbers, timestamps and data

    def wrap(
        self, payload_type: int, sequence: int, timestamp: int, data: bytes, count: int, room: int
    ) -> bytes | None:
        """A payload of at most ``room`` bytes with up to ``count`` blocks. None if none fits."""
        ring = self._ring
        ring[sequence % _RING_SIZE] = sequence, timestamp, data
        headers, room = payload_type.to_bytes(), room - len(data) - 1
        for wanted in range(sequence - 1, sequence - 1 - count, -1):
            number, earlier, block = ring[wanted % _RING_SIZE]
            offset = timestamp - earlier & 0xFFFF_FFFF
            room -= BLOCK_OVERHEAD + len(block)
            fits = room >= 0 and 0 < offset <= _MAX_OFFSET and len(block) <= _MAX_LENGTH
            if number != wanted & 0xFFFF or not fits:
                break
            header = (_FOLLOWS | payload_type) << 24 | offset << 10 | len(block)
            headers, data = _BLOCK_HEADER.pack(header) + headers, block + data
        return headers + data if len(headers) > 1 else None


def recover(
    primary: RtpPacket,
    blocks: Sequence[Block],
    recent: Sequence[RtpPacket],
    lacks: Callable[[int], bool],
) -> list[RtpPacket]:
    """The missing packets that a RED packet's ``blocks`` hold, oldest first.

    ``recent`` are the stream's last few packets that had a payload, with those that were recovered.
    ``lacks`` says whether a sequence number is missing.
    """
    if (
        len(blocks) == 2
        and recent
        and recent[-1].codec is primary.codec
        and recent[-1].timestamp == primary.timestamp - blocks[0][1]
    ):
        return []  # It nearly always repeats just the packet that came last.
    *redundant, (primary_type, _, _) = blocks
    heard = {p.timestamp for p in recent if p.codec is primary.codec}
    lacking = {
        offset: data
        for payload_type, offset, data in redundant
        if payload_type == primary_type and (primary.timestamp - offset) % UINT32 not in heard
    }
    found: list[RtpPacket] = []
    for offset, data in sorted(lacking.items())[:_MAX_RECOVERED]:
        back = _packets_back(primary, offset, data, [*recent, *found], lacks) if data else None
        if back is not None:
            packet = attrs.evolve(
                primary,
                payload=data,
                sequence_number=(primary.sequence_number - back) % UINT16,
                timestamp=(primary.timestamp - offset) % UINT32,
                marker=False,  # RFC 2198 4: it is lost with the packet
                extensions=NO_EXTENSIONS,
                captured_at=_earlier(primary, offset),
            )
            found.insert(0, packet)
    return found


def _earlier(packet: RtpPacket, ticks: int) -> float | None:
    if packet.captured_at is None or packet.codec is None:
        return None
    return packet.captured_at - ticks / packet.codec.clock_rate


def _packets_back(
    primary: RtpPacket,
    offset: int,
    data: bytes,
    known: Sequence[RtpPacket],
    lacks: Callable[[int], bool],
) -> int | None:
    """How far before the primary a block's packet was, or None if no number is free for it."""
    sounds = [(0, 0)]  # how far each is before the primary, in packets and in ticks
    for packet in known:
        back = serial_difference(primary.sequence_number, packet.sequence_number, UINT16)
        if back > 0 and packet.codec == primary.codec:
            sounds.append((back, serial_difference(primary.timestamp, packet.timestamp, UINT32)))
    older = min((sound for sound in sounds if sound[1] >= offset), default=None)
    if older is None or older[1] == offset or primary.codec is None:
        return None
    newer = max(sound for sound in sounds if sound < older)
    hole = range(newer[0] + 1, older[0])[:_MAX_HOLE]
    free = [back for back in hole if lacks((primary.sequence_number - back) % UINT16)]
    ticks = duration_reader(primary.codec.mime_type)(data)
    if ticks * (len(free) + 1) == older[1] - newer[1] and (offset - newer[1]) % ticks == 0:
        return free[(offset - newer[1]) // ticks - 1]  # Frames like this one fill the hole.
    return free[0] if free else None
