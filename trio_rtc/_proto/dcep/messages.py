"""DATA_CHANNEL_OPEN and DATA_CHANNEL_ACK (RFC 8832 5)."""

import struct
from typing import Final, Self

import attrs

from ..._model.states import PRIORITY_WEIGHTS, Priority

PPID_DCEP: Final = 50
PPID_STRING: Final = 51
PPID_BINARY: Final = 53
PPID_STRING_EMPTY: Final = 56
PPID_BINARY_EMPTY: Final = 57

ACK: Final = b"\x02"
MAX_TEXT_SIZE: Final = 0xFFFF  # of a label or a protocol, in UTF-8

_OPEN_TYPE: Final = 3
# Message type, channel type, priority, reliability parameter, label length, protocol length.
_OPEN: Final = struct.Struct("!BBHIHH")
_RELIABLE: Final = 0
_LIMITED_RETRANSMISSIONS: Final = 1
_LIMITED_LIFETIME: Final = 2
_UNORDERED: Final = 0x80
_PRIORITIES: Final = {
    name: 128 * weight for name, weight in PRIORITY_WEIGHTS.items()
}  # RFC 8831 6.4


class DcepParseError(ValueError):
    """The message is not a usable DATA_CHANNEL_OPEN."""


def is_ack(message: bytes) -> bool:
    """Whether this is a DATA_CHANNEL_ACK. It is one byte long, but some peers pad it to four."""
    return message.startswith(ACK)


def is_open(ppid: int, message: bytes) -> bool:
    """Whether this is meant as a DATA_CHANNEL_OPEN, be it well formed or not."""
    return ppid == PPID_DCEP and message.startswith(bytes([_OPEN_TYPE]))


def _nearest_priority(number: int) -> Priority:
    if not number:
        return "low"  # Stacks without priorities send zero, and mean nothing by it.
    return min(_PRIORITIES, key=lambda name: abs(_PRIORITIES[name] - number))


@attrs.frozen(kw_only=True)
class Open:
    """A DATA_CHANNEL_OPEN. At most one of ``max_retransmits`` and ``lifetime_ms`` is set."""

    label: str
    protocol: str = ""
    ordered: bool = True
    max_retransmits: int | None = None
    lifetime_ms: int | None = None
    priority: Priority = "low"

    @classmethod
    def parse(cls, message: bytes) -> Self:
        if len(message) < _OPEN.size or message[0] != _OPEN_TYPE:
            raise DcepParseError("the message is not DATA_CHANNEL_OPEN")
        _, channel_type, priority, limit, label_size, protocol_size = _OPEN.unpack_from(message)
        reliability = channel_type & ~_UNORDERED
        if reliability not in (_RELIABLE, _LIMITED_RETRANSMISSIONS, _LIMITED_LIFETIME):
            raise DcepParseError(f"unknown channel type {channel_type:#04x}")
        label_end = _OPEN.size + label_size
        if label_end + protocol_size > len(message):
            raise DcepParseError("the label and protocol are longer than the message")
        return cls(
            label=message[_OPEN.size : label_end].decode(errors="replace"),
            protocol=message[label_end : label_end + protocol_size].decode(errors="replace"),
            ordered=not channel_type & _UNORDERED,
            max_retransmits=limit if reliability == _LIMITED_RETRANSMISSIONS else None,
            lifetime_ms=limit if reliability == _LIMITED_LIFETIME else None,
            priority=_nearest_priority(priority),
        )

    def serialize(self) -> bytes:
        channel_type, limit = _RELIABLE, 0
        if self.max_retransmits is not None:
            channel_type, limit = _LIMITED_RETRANSMISSIONS, self.max_retransmits
        elif self.lifetime_ms is not None:
            channel_type, limit = _LIMITED_LIFETIME, self.lifetime_ms
        if not self.ordered:
            channel_type |= _UNORDERED
        label, protocol = self.label.encode(), self.protocol.encode()
        sizes = (len(label), len(protocol))
        header = _OPEN.pack(_OPEN_TYPE, channel_type, _PRIORITIES[self.priority], limit, *sizes)
        return header + label + protocol
