"""The telephone-event payload, which carries DTMF (RFC 4733 2.3)."""

import struct
from typing import Self

import attrs

from .base import PayloadError

DTMF_TONES = "0123456789*#ABCD"  # RFC 4733 3.2: a tone's index is its event code

_EVENT = struct.Struct("!BBH")


@attrs.frozen
class TelephoneEvent:
    event: int
    end: bool
    volume: int  # in dB below 0 dBm0, 0 to 63
    duration: int  # so far, in ticks of the clock

    @classmethod
    def parse(cls, payload: bytes) -> Self:
        """The first event in a payload."""
        if len(payload) < _EVENT.size:
            raise PayloadError(f"a telephone event has 4 bytes, not {len(payload)}")
        event, flags, duration = _EVENT.unpack_from(payload)
        return cls(event, flags >= 0x80, flags & 0x3F, duration)

    def serialize(self) -> bytes:
        return _EVENT.pack(self.event, self.end << 7 | self.volume, self.duration)
