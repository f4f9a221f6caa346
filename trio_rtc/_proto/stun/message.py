"""The STUN message format, MESSAGE-INTEGRITY and FINGERPRINT (RFC 8489 5, 14.5 and 14.7)."""

import hmac
import os
import struct
import zlib
from collections.abc import Sequence
from typing import Self

import attrs

from ..demux import ABOVE_STUN
from .values import (
    MAGIC_COOKIE,
    Address,
    Attribute,
    MessageClass,
    StunError,
    pack_xor_address,
    unpack_address,
    unpack_error,
)

HEADER_SIZE = 20

_HEADER = struct.Struct("!HH4s12s")
_ATTRIBUTE = struct.Struct("!HH")
_CLASSES = {member.value: member for member in MessageClass}
_INTEGRITY = Attribute.MESSAGE_INTEGRITY.value
_INTEGRITY_SIZE = 24
_FINGERPRINT = Attribute.FINGERPRINT.value
_FINGERPRINT_SIZE = 8
_FINGERPRINT_MASK = 0x5354554E
_INTEGRITY_HEAD = _ATTRIBUTE.pack(_INTEGRITY, 20)
_FINGERPRINT_HEAD = _ATTRIBUTE.pack(_FINGERPRINT, 4)
_SEAL_SIZE = _INTEGRITY_SIZE + _FINGERPRINT_SIZE
_MAX_MODEL_SIZE = 256  # A browser's check has about 100 bytes.
_FIRST_OPTIONAL = 0x8000
# RFC 3489 servers add SOURCE-ADDRESS and the like, which a client ignores (RFC 5389 12.1).
_UNDERSTOOD = frozenset(Attribute) | {0x0002, 0x0004, 0x0005, 0x000B}


def is_stun(datagram: bytes) -> bool:
    """Whether this looks like STUN, rather than anything else that shares the port."""
    return len(datagram) >= HEADER_SIZE and datagram < ABOVE_STUN and datagram[4:8] == MAGIC_COOKIE


def new_transaction_id() -> bytes:
    return os.urandom(12)


@attrs.define
class Message:
    """One message. ``attributes`` leaves out MESSAGE-INTEGRITY and FINGERPRINT.

    The typed getters return None for an absent attribute and raise StunError for a malformed one.
    """

    method: int
    message_class: MessageClass
    transaction_id: bytes = attrs.field(factory=new_transaction_id)
    attributes: Sequence[tuple[int, bytes]] = ()
    # Of a parsed message: all its bytes up to the end of MESSAGE-INTEGRITY, if it has one.
    _signed: bytes = attrs.field(default=b"", init=False, eq=False, repr=False)

    @classmethod
    def parse(cls, data: bytes) -> Self:
        """Read a message and check its FINGERPRINT, if it has one, or raise StunError."""
        if len(data) < HEADER_SIZE:
            raise StunError("shorter than a STUN header")
        bits, length, cookie, transaction_id = _HEADER.unpack_from(data)
        if bits >> 14 or cookie != MAGIC_COOKIE:
            raise StunError("not a STUN header")
        if length != len(data) - HEADER_SIZE or length % 4:
            raise StunError("the length field does not match the message")
        method = (bits & 0xF) | (bits >> 1 & 0x70) | (bits >> 2 & 0xF80)
        attributes, signed = _parse_attributes(data)
        message = cls(method, _CLASSES[bits & 0x110], transaction_id, attributes)
        message._signed = signed
        return message

    def serialize(self, key: bytes | None = None, *, fingerprint: bool = True) -> bytes:
        """The bytes to send, with MESSAGE-INTEGRITY if a key is given."""
        method = self.method
        bits = (method & 0xF) | (method & 0x70) << 1 | (method & 0xF80) << 2 | self.message_class
        body = b"".join(
            [
                _ATTRIBUTE.pack(kind, len(value)) + value + bytes(-len(value) % 4)
                for kind, value in self.attributes
            ]
        )
        if key is not None:
            head = _HEADER.pack(
                bits, len(body) + _INTEGRITY_SIZE, MAGIC_COOKIE, self.transaction_id
            )
            body += _INTEGRITY_HEAD + hmac.digest(key, head + body, "sha1")
        length = len(body) + (_FINGERPRINT_SIZE if fingerprint else 0)
        data = _HEADER.pack(bits, length, MAGIC_COOKIE, self.transaction_id) + body
        if fingerprint:
            data += _FINGERPRINT_HEAD + _fingerprint(data)
        return data

    @property
    def has_integrity(self) -> bool:
        return bool(self._signed)

    @property
    def model(self) -> bytes:
        """A parsed message in the form that `restamp` takes, or nothing if it is long."""
        signed = self._signed
        return signed + bytes(_FINGERPRINT_SIZE) if len(signed) < _MAX_MODEL_SIZE else b""

    def verify(self, key: bytes) -> bool:
        """Whether a parsed message has a MESSAGE-INTEGRITY made with this key."""
        signed = self._signed
        if not signed:
            return False
        # The HMAC is computed with a length field that ends at MESSAGE-INTEGRITY.
        covered = signed[:2] + (len(signed) - HEADER_SIZE).to_bytes(2) + signed[4:-_INTEGRITY_SIZE]
        return hmac.compare_digest(hmac.digest(key, covered, "sha1"), signed[-20:])

    def get(self, attribute: int) -> bytes | None:
        """The attribute's first value."""
        for kind, value in self.attributes:
            if kind == attribute:
                return value
        return None

    def get_uint32(self, attribute: int) -> int | None:
        value = self.get(attribute)
        if value is None:
            return None
        if len(value) != 4:
            raise StunError(f"attribute {attribute:#06x} is not 4 bytes long")
        return int.from_bytes(value)

    def get_address(self, attribute: int) -> Address | None:
        """A plain address, as in MAPPED-ADDRESS or ALTERNATE-SERVER."""
        value = self.get(attribute)
        return None if value is None else unpack_address(value, None)

    def get_xor_address(self, attribute: int) -> Address | None:
        value = self.get(attribute)
        return None if value is None else unpack_address(value, self.transaction_id)

    def get_error(self) -> tuple[int, str] | None:
        """The error code and the sender's reason phrase."""
        value = self.get(Attribute.ERROR_CODE)
        return None if value is None else unpack_error(value)

    def unknown_attributes(self) -> list[int]:
        """The comprehension-required attributes that we don't know (RFC 8489 6.3)."""
        return [
            kind
            for kind, _ in self.attributes
            if kind < _FIRST_OPTIONAL and kind not in _UNDERSTOOD
        ]


def restamp(
    model: bytes, transaction_id: bytes, key: bytes, mapped: Address | None = None
) -> bytes:
    """The same message with another transaction ID, signed afresh.

    ``model`` ends in MESSAGE-INTEGRITY and FINGERPRINT. ``mapped`` is its XOR-MAPPED-ADDRESS, which
    for IPv6 depends on the ID.
    """
    body = model[HEADER_SIZE:-_SEAL_SIZE]
    if mapped is not None and ":" in mapped[0]:
        old, new = pack_xor_address(mapped, model[8:20]), pack_xor_address(mapped, transaction_id)
        body = body.replace(old, new, 1)
    rest = MAGIC_COOKIE + transaction_id + body
    covered = model[:2] + (len(body) + _INTEGRITY_SIZE).to_bytes(2) + rest
    data = model[:4] + rest + _INTEGRITY_HEAD + hmac.digest(key, covered, "sha1")
    return data + _FINGERPRINT_HEAD + _fingerprint(data)


def _parse_attributes(data: bytes) -> tuple[tuple[tuple[int, bytes], ...], bytes]:
    attributes = []
    signed = b""
    offset = HEADER_SIZE
    while offset < len(data):
        kind, length = _ATTRIBUTE.unpack_from(data, offset)
        end = offset + 4 + length
        if end > len(data):
            raise StunError("an attribute runs past the end of the message")
        if kind == _FINGERPRINT:
            if data[offset + 4 :] != _fingerprint(data[:offset]) or length != 4:
                raise StunError("FINGERPRINT is wrong, or is not last")
        elif signed:
            pass  # anybody could have added what follows MESSAGE-INTEGRITY
        elif kind == _INTEGRITY:
            if end - offset != _INTEGRITY_SIZE:
                raise StunError("MESSAGE-INTEGRITY is not 20 bytes long")
            signed = data[:end]
        else:
            attributes.append((kind, data[offset + 4 : end]))
        offset = end + -length % 4
    return tuple(attributes), signed


def _fingerprint(data: bytes) -> bytes:
    return (zlib.crc32(data) ^ _FINGERPRINT_MASK).to_bytes(4)
