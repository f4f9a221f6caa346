"""STUN (RFC 8489), with the methods and attributes of ICE (RFC 8445) and TURN (RFC 8656)."""

from .credentials import LongTermCredentials, long_term_key
from .message import HEADER_SIZE, Message, is_stun, new_transaction_id, restamp
from .transaction import Transaction
from .values import (
    Address,
    Attribute,
    ErrorCode,
    MessageClass,
    Method,
    StunError,
    pack_error,
    pack_uint32,
    pack_xor_address,
)

__all__ = [
    "HEADER_SIZE",
    "Address",
    "Attribute",
    "ErrorCode",
    "LongTermCredentials",
    "Message",
    "MessageClass",
    "Method",
    "StunError",
    "Transaction",
    "is_stun",
    "long_term_key",
    "new_transaction_id",
    "pack_error",
    "pack_uint32",
    "pack_xor_address",
    "restamp",
]
