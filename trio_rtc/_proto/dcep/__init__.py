"""The Data Channel Establishment Protocol (RFC 8832), and the payload identifiers (RFC 8831 8)."""

from .messages import (
    ACK,
    MAX_TEXT_SIZE,
    PPID_BINARY,
    PPID_BINARY_EMPTY,
    PPID_DCEP,
    PPID_STRING,
    PPID_STRING_EMPTY,
    DcepParseError,
    Open,
    is_ack,
    is_open,
)

__all__ = [
    "ACK",
    "MAX_TEXT_SIZE",
    "PPID_BINARY",
    "PPID_BINARY_EMPTY",
    "PPID_DCEP",
    "PPID_STRING",
    "PPID_STRING_EMPTY",
    "DcepParseError",
    "Open",
    "is_ack",
    "is_open",
]
