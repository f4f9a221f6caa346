"""STUN's numbers (RFC 8489 18, RFC 8445 16, RFC 8656 17 to 19) and attribute encodings."""

import functools
import ipaddress
import struct
from enum import IntEnum
from typing import TypeAlias

Address: TypeAlias = tuple[str, int]  # a canonical IP address, with no zone, and a port

MAGIC_COOKIE = b"\x21\x12\xa4\x42"
_PORT_MASK = 0x2112
_ADDRESS_HEAD = struct.Struct("!xBH")
_ADDRESS_SIZES = {1: 4, 2: 16}  # by family
_CACHED_ADDRESSES = 1024


class StunError(ValueError):
    """The bytes are not a well-formed STUN message or attribute."""


class MessageClass(IntEnum):
    """The values are the class bits in their place in the message type."""

    REQUEST = 0x000
    INDICATION = 0x010
    SUCCESS = 0x100
    ERROR = 0x110


class Method(IntEnum):
    BINDING = 0x001
    ALLOCATE = 0x003
    REFRESH = 0x004
    SEND = 0x006
    DATA = 0x007
    CREATE_PERMISSION = 0x008
    CHANNEL_BIND = 0x009


class Attribute(IntEnum):
    MAPPED_ADDRESS = 0x0001
    USERNAME = 0x0006
    MESSAGE_INTEGRITY = 0x0008
    ERROR_CODE = 0x0009
    UNKNOWN_ATTRIBUTES = 0x000A
    CHANNEL_NUMBER = 0x000C
    LIFETIME = 0x000D
    XOR_PEER_ADDRESS = 0x0012
    DATA = 0x0013
    REALM = 0x0014
    NONCE = 0x0015
    XOR_RELAYED_ADDRESS = 0x0016
    REQUESTED_ADDRESS_FAMILY = 0x0017
    EVEN_PORT = 0x0018
    REQUESTED_TRANSPORT = 0x0019
    DONT_FRAGMENT = 0x001A
    MESSAGE_INTEGRITY_SHA256 = 0x001C
    XOR_MAPPED_ADDRESS = 0x0020
    RESERVATION_TOKEN = 0x0022
    PRIORITY = 0x0024
    USE_CANDIDATE = 0x0025
    ADDITIONAL_ADDRESS_FAMILY = 0x8000
    ALTERNATE_DOMAIN = 0x8003
    SOFTWARE = 0x8022
    ALTERNATE_SERVER = 0x8023
    FINGERPRINT = 0x8028
    ICE_CONTROLLED = 0x8029
    ICE_CONTROLLING = 0x802A
    GOOG_NETWORK_INFO = 0xC057  # These two are libwebrtc's.
    RETRANSMIT_COUNT = 0xFF00


class ErrorCode(IntEnum):
    TRY_ALTERNATE = 300
    BAD_REQUEST = 400
    UNAUTHENTICATED = 401
    FORBIDDEN = 403
    UNKNOWN_ATTRIBUTE = 420
    ALLOCATION_MISMATCH = 437
    STALE_NONCE = 438
    ADDRESS_FAMILY_NOT_SUPPORTED = 440
    WRONG_CREDENTIALS = 441
    UNSUPPORTED_TRANSPORT_PROTOCOL = 442
    PEER_ADDRESS_FAMILY_MISMATCH = 443
    ALLOCATION_QUOTA_REACHED = 486
    ROLE_CONFLICT = 487
    SERVER_ERROR = 500
    INSUFFICIENT_CAPACITY = 508


def pack_uint32(value: int) -> bytes:
    return value.to_bytes(4)


def pack_error(code: ErrorCode) -> bytes:
    """An ERROR-CODE value, whose reason phrase is the code's name."""
    return bytes((0, 0, *divmod(code, 100))) + code.name.replace("_", " ").title().encode()


def unpack_error(value: bytes) -> tuple[int, str]:
    if len(value) < 4:
        raise StunError("ERROR-CODE is too short")
    return (value[2] & 7) * 100 + value[3], value[4:].decode(errors="replace").rstrip("\0")


def pack_xor_address(address: Address, transaction_id: bytes) -> bytes:
    packed = _pack_ip(address[0])
    head = _ADDRESS_HEAD.pack(1 if len(packed) == 4 else 2, address[1] ^ _PORT_MASK)
    return head + _mask(packed, transaction_id)


def unpack_address(value: bytes, transaction_id: bytes | None) -> Address:
    """Read an address, which is of the XOR kind if a transaction ID is given."""
    if len(value) < 4 or _ADDRESS_SIZES.get(value[1]) != len(value) - 4:
        raise StunError("an address has an unknown family or the wrong length")
    port: int = _ADDRESS_HEAD.unpack_from(value)[1]
    if transaction_id is None:
        return _unpack_ip(value[4:]), port
    return _unpack_ip(_mask(value[4:], transaction_id)), port ^ _PORT_MASK


def _mask(packed: bytes, transaction_id: bytes) -> bytes:
    mask = (MAGIC_COOKIE + transaction_id)[: len(packed)]
    return (int.from_bytes(packed) ^ int.from_bytes(mask)).to_bytes(len(packed))


# These are cached because the ipaddress module would take as long as all the rest of the work on a
# connectivity check or a relayed datagram.
@functools.lru_cache(_CACHED_ADDRESSES)
def _pack_ip(text: str) -> bytes:
    return ipaddress.ip_address(text).packed


@functools.lru_cache(_CACHED_ADDRESSES)
def _unpack_ip(packed: bytes) -> str:
    return str(ipaddress.ip_address(packed))
