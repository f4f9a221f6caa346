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
    (framing.TRANSPORT_FEEDBACK, GenericNack.FORMAT): GenericNack.parse,
    (framing.TRANSPORT_FEEDBACK, TransportFeedback.FORMAT): TransportFeedback.parse,
    (framing.PAYLOAD_FEEDBACK, PictureLoss.FORMAT): PictureLoss.parse,
    (framing.PAYLOAD_FEEDBACK, FullIntraRequest.FORMAT): FullIntraRequest.parse,
    (framing.PAYLOAD_FEEDBACK, MaximumBitrate.FORMAT): MaximumBitrate.parse,
}


def parse_compound(data: bytes) -> list[Packet]:
    """The packets of the types that we use. Raises `RtcpError` if any of those is malformed."""
    packets, at = [], 0
    try:
        while at < len(data):
            first, packet_type, words = HEADER.unpack_from(data, at)
            start = at + HEADER.size
            at = end = start + 4 * words
            if first & 0xC0 != framing.VERSION or end > len(data):
                raise RtcpError("a packet's version or length is wrong")
            if first & framing.PADDING_FLAG:
                if not 0 < data[end - 1] <= end - start:
                    raise RtcpError("the padding's length is wrong")
                end -= data[end - 1]
            packet = _parse(packet_type, first & framing.MAX_COUNT, data[start:end])
            if packet is not None:
                packets.append(packet)
    except struct.error:
        raise RtcpError("a packet is cut short") from None
    return packets


def _parse(packet_type: int, count: int, body: bytes) -> Packet | None:
    if packet_type in (framing.SENDER_REPORT, framing.RECEIVER_REPORT):
        return Report.parse(count, body, from_sender=packet_type == framing.SENDER_REPORT)
    if packet_type == framing.BYE:
        return Bye.parse(count, body)
    parse = _FEEDBACK.get((packet_type, count))
    return parse(body) if parse else None
