"""Splits a compound RTCP packet (RFC 3550 6.1), or a reduced-size one (RFC 5506)."""

import struct
from collections.abc import Callable
from typing import TypeAlias

from . import framing
from .feedback import FullIntraRequest, GenericNack, MaximumBitrate, PictureLoss
from .framing import HEADER, RtcpError
from .reports import Bye, Report
from .transport_wide import TransportFeedback

Packet: TypeAlias = (
    Report | Bye | GenericNack | PictureLoss | FullIntraRequest | MaximumBitrate | TransportFeedback
)

_FEEDBACK: dict[tuple[int, int], Callable[[bytes], Packet | None]] = {
    (framing.TRANSPORT_FEEDBACK, framing.NACK_FORMAT): GenericNack.parse,
    (framing.TRANSPORT_FEEDBACK, framing.TRANSPORT_WIDE_FORMAT): TransportFeedback.parse,
    (framing.PAYLOAD_FEEDBACK, framing.PLI_FORMAT): PictureLoss.parse,
    (framing.PAYLOAD_FEEDBACK, framing.FIR_FORMAT): FullIntraRequest.parse,
    (framing.PAYLOAD_FEEDBACK, framing.REMB_FORMAT): MaximumBitrate.parse,
}


class PartlyMalformedError(RtcpError):
    """A compound packet has a fault. ``packets`` are those of its parts that have none."""

    def __init__(self, fault: str, packets: list[Packet]) -> None:
        super().__init__(fault)
        self.packets = packets


def parse_compound(data: bytes) -> list[Packet]:
    """The packets of the types that we use. Raises `PartlyMalformedError` for any fault."""
    packets: list[Packet] = []
    at, fault = 0, None
    while at < len(data):
        start = at + HEADER.size
        if start > len(data):
            raise PartlyMalformedError("a header is cut short", packets)
        first, packet_type, words = HEADER.unpack_from(data, at)
        at = end = start + 4 * words
        if first & 0xC0 != framing.VERSION or end > len(data):
            raise PartlyMalformedError("a packet's version or length is wrong", packets)
        try:
            if first & framing.PADDING_FLAG:
                if not 0 < data[end - 1] <= end - start:
                    raise RtcpError("the padding's length is wrong")
                end -= data[end - 1]
            if packet := _parse(packet_type, first & framing.MAX_COUNT, data[start:end]):
                packets.append(packet)
        except struct.error:
            fault = "a packet is cut short"
        except RtcpError as error:
            fault = str(error)
    if fault is not None:
        raise PartlyMalformedError(fault, packets)
    return packets


def _parse(packet_type: int, count: int, body: bytes) -> Packet | None:
    if packet_type in (framing.SENDER_REPORT, framing.RECEIVER_REPORT):
        return Report.parse(count, body, from_sender=packet_type == framing.SENDER_REPORT)
    if packet_type == framing.BYE:
        return Bye.parse(count, body)
    parse = _FEEDBACK.get((packet_type, count))
    return parse(body) if parse else None
