"""The DNS message format (RFC 1035 4.1), as far as a multicast querier needs it (RFC 6762 18).

Only address records are decoded. The rest, such as the NSEC records that browsers add, are
stepped over by their length.
"""

import ipaddress
import struct

import attrs

_HEADER = struct.Struct("!HHHHHH")
_QUESTION = struct.Struct("!HH")
_RECORD = struct.Struct("!HHIH")
_A, _AAAA = 1, 28
_ADDRESS_SIZES = {_A: 4, _AAAA: 16}
_INTERNET = 1
_CLASS_MASK = 0x7FFF  # the top bit means "cache flush" (RFC 6762 10.2)
_RESPONSE = 0x8000
_OPCODE_AND_RCODE = 0x780F  # both must be zero (RFC 6762 18.3 and 18.11)
_POINTER = 0xC0
_MAX_LABEL_SIZE = 63
_MAX_NAME_SIZE = 255
# Compression pointers followed in one name. The limit keeps parsing linear in the message's length.
_MAX_POINTERS = 16


class MdnsError(ValueError):
    """The bytes are not a well-formed DNS message, or the text is not a DNS name."""


@attrs.frozen
class AddressRecord:
    name: bytes  # as `encode_name` gives it
    address: str


def encode_name(name: str) -> bytes:
    """The wire form in lower case, which is also the form in which names are compared."""
    labels = name.removesuffix(".").encode(errors="replace").lower().split(b".")
    size = sum(len(label) + 1 for label in labels) + 1
    if size > _MAX_NAME_SIZE or not all(0 < len(label) <= _MAX_LABEL_SIZE for label in labels):
        raise MdnsError(f"{name!r} is not a DNS name")
    return b"".join(bytes([len(label)]) + label for label in labels) + b"\0"


def serialize_query(name: bytes, *, ipv6: bool) -> bytes:
    """A query for a name's A or AAAA record, to be answered by multicast.

    It has a single question, because not every responder reads a second one.
    """
    question = _QUESTION.pack(_AAAA if ipv6 else _A, _INTERNET)
    return _HEADER.pack(0, 0, 1, 0, 0, 0) + name + question


def parse_response(data: bytes) -> list[AddressRecord]:
    """The address records in a response, except those with a TTL of 0. A query gives none."""
    if len(data) < _HEADER.size:
        raise MdnsError("shorter than a DNS header")
    _, flags, questions, *record_counts = _HEADER.unpack_from(data)
    if not flags & _RESPONSE or flags & _OPCODE_AND_RCODE:
        return []
    offset = _HEADER.size
    for _ in range(questions):
        offset = _read_name(data, offset)[1] + _QUESTION.size
    records = []
    for _ in range(sum(record_counts)):
        name, offset = _read_name(data, offset)
        if offset + _RECORD.size > len(data):
            raise MdnsError("a record is cut short")
        kind, dns_class, time_to_live, size = _RECORD.unpack_from(data, offset)
        offset += _RECORD.size + size
        if offset > len(data):
            raise MdnsError("a record's data is cut short")
        is_address = _ADDRESS_SIZES.get(kind) == size and dns_class & _CLASS_MASK == _INTERNET
        if is_address and time_to_live:  # a time of zero is a goodbye (RFC 6762 10.1)
            address = ipaddress.ip_address(data[offset - size : offset])
            records.append(AddressRecord(name, str(address)))
    return records


def _read_name(data: bytes, offset: int) -> tuple[bytes, int]:
    """A name with its pointers followed, and the offset of what comes after it."""
    name = b""
    end = pointers = 0
    while offset < len(data) and len(name) < _MAX_NAME_SIZE and pointers <= _MAX_POINTERS:
        size = data[offset]
        if size == 0:
            return name + b"\0", end or offset + 1
        if size >= _POINTER and offset + 1 < len(data):
            end = end or offset + 2
            offset = (size - _POINTER) << 8 | data[offset + 1]
            pointers += 1
        elif size <= _MAX_LABEL_SIZE:
            name += bytes([size]) + data[offset + 1 : offset + 1 + size].lower()
            offset += 1 + size
        else:
            break
    raise MdnsError("a name is malformed, cut short or circular")
