"""The four bytes that begin every RTCP packet (RFC 3550 6.4.1), and the types that they name."""

import struct

SENDER_REPORT = 200
RECEIVER_REPORT = 201
SOURCE_DESCRIPTION = 202
BYE = 203
TRANSPORT_FEEDBACK = 205  # RFC 4585 6.1
PAYLOAD_FEEDBACK = 206

# The formats of transport feedback, and then of payload feedback.
NACK_FORMAT, TRANSPORT_WIDE_FORMAT = 1, 15
PLI_FORMAT, FIR_FORMAT, REMB_FORMAT = 1, 4, 15

VERSION = 0x80
PADDING_FLAG = 0x20
MAX_COUNT = 31
HEADER = struct.Struct("!BBH")


class RtcpError(ValueError):
    """The bytes are not an RTCP packet."""


def frame(packet_type: int, count: int, body: bytes) -> bytes:
    """Put the RTCP header before a body, which is padded with zeros to a whole word.

    In a feedback packet, ``count`` is the feedback message type (FMT).
    """
    body += bytes(-len(body) % 4)
    return HEADER.pack(VERSION | count, packet_type, len(body) // 4) + body
