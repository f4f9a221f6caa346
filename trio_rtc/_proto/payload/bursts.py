"""Cuts a batch of one source's packets into bursts.

A router does this once for all its viewers. Each of their senders then does for a whole burst what
it would do for one packet, and parses nothing.
"""

from collections.abc import Iterable

from ..._model.media import RtpPacket
from ..demux import total_size
from .base import PayloadFormat, read_picture_id

_MAX_PACKETS = 64  # as many as one system call takes


class Burst:
    """Consecutive packets of one frame, which differ only in their payloads and the last's marker.

    None is empty, and each is `PayloadFormat.is_ordinary`.
    """

    __slots__ = ("longest", "packets", "payloads", "picture_id", "size", "tl0")

    def __init__(self, packets: list[RtpPacket], form: type[PayloadFormat] | None) -> None:
        self.packets = packets
        self.payloads = payloads = [packet.payload for packet in packets]
        self.size = total_size(payloads)
        self.longest = max(map(len, payloads))
        last = payloads[-1]
        picture_at, tl0_at = form.picture_fields(last) if form else (0, 0)
        self.picture_id = read_picture_id(last, picture_at) if picture_at else None
        self.tl0 = last[tl0_at] if tl0_at else None


def find_bursts(
    packets: Iterable[RtpPacket], form: type[PayloadFormat] | None
) -> list[Burst | RtpPacket]:
    """The same packets in the same order. Those that fit no burst stay as they are."""
    found: list[list[RtpPacket] | RtpPacket] = []
    for packet in packets:
        run = found[-1] if found else None
        if not packet.payload or (form is not None and not form.is_ordinary(packet.payload)):
            found.append(packet)
        elif isinstance(run, list) and len(run) < _MAX_PACKETS and _continues(run[-1], packet):
            run.append(packet)
        else:
            found.append([packet])
    return [Burst(each, form) if isinstance(each, list) else each for each in found]


def _continues(last: RtpPacket, packet: RtpPacket) -> bool:
    return (
        packet.sequence_number - last.sequence_number & 0xFFFF == 1
        and packet.timestamp == last.timestamp
        and not last.marker
        and packet.codec is last.codec
        and packet.extensions == last.extensions
        and packet.csrcs == last.csrcs
    )
