"""What the payload formats of H.264 (RFC 6184) and H.265 (RFC 7798) share.

A frame is an Annex B access unit: NAL units, each after a start code. On the wire a unit travels
alone, in an aggregate with others, or in fragments. The two codecs differ in the size of a unit's
header and in the numbers of its types, which a subclass of `NalFormat` supplies.

A decoder needs *parameter sets* before it can start. Browsers repeat them in every keyframe, but
cameras may send them once, as a frame of their own, or only in the SDP. So a format remembers the
latest, and adds them to a keyframe that lacks them.
"""

import base64
import binascii
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import ClassVar

from ..._model.codecs import text_parameter
from .base import (
    MAX_FRAME_UNITS,
    TOO_MANY_UNITS,
    BitReader,
    PayloadError,
    PayloadFormat,
    split_evenly,
)

_SHORT_START_CODE = b"\0\0\1"
_START_CODE = b"\0\0\0\1"
_FU_START, _FU_END = 0x80, 0x40

# Of the remembered sets, and of the units that wait for a picture. Cameras send about 100 bytes.
MAX_KEPT_SIZE = 4096
MAX_KEPT_SETS = 64
# RFC 6184 5.1 warns against relying on the marker bit, which some senders set after every slice.
# Where it is in doubt, a picture has ended if nothing more has come for this many seconds.
SLICE_WAIT = 0.2
_HEAD_SIZE = 256  # how much of a unit is read to tell whether a decoder can start there
_AGGREGATE_BYTES = 16  # that count as a unit
_SET_COST = 4  # in units
_MAX_SEI = 16  # units before a picture that are searched for a recovery point
_RECOVERY_POINT = 6  # the SEI message of H.264 D.2.8 and H.265 D.3.8


def split_units(data: bytes, most: int = -1) -> list[bytes]:
    """The NAL units of an Annex B byte stream. If there are over ``most``, the last is the rest."""
    lead, *units = data.split(_SHORT_START_CODE, most)
    if lead.strip(b"\0"):
        raise PayloadError("the frame must be in Annex B form, beginning with a start code")
    return [stripped for unit in units if (stripped := unit.rstrip(b"\0"))]


def join_units(units: Sequence[bytes]) -> bytes:
    return _START_CODE.join([b"", *units])


def read_bits(body: bytes) -> BitReader:
    """A reader of a unit's body, without its emulation prevention bytes."""
    return BitReader(body.replace(b"\0\0\3", b"\0\0"))


def has_recovery_point(body: bytes) -> bool:
    """Whether an SEI unit says that decoding may start at its picture (H.264 7.3.2.3.1)."""
    data = iter(body.replace(b"\0\0\3", b"\0\0"))

    def read_number() -> int:
        number = 0
        while (byte := next(data, 0)) == 0xFF:
            number += byte
        return number + byte

    for _ in range(16):
        if read_number() == _RECOVERY_POINT:
            return True
        size = read_number()
        next(islice(data, size, size), None)
    return False


class NalFormat(PayloadFormat):
    __slots__ = ("_aggregates", "_sets", "_units", "_waiting")

    HEADER_SIZE: ClassVar[int]
    TYPE_SHIFT: ClassVar[int]  # where the type is in a header's first byte
    TYPE_MASK: ClassVar[int]
    # Types of unit
    SLICES: ClassVar[range]
    KEY_SLICES: ClassVar[range]  # of a picture that is made from no other
    CLOSING_SLICES: ClassVar[range]  # and after which no picture refers to an earlier one
    SETS: ClassVar[Mapping[int, str]]  # in decoding order, each with its parameter in the SDP
    PPS: ClassVar[int]
    SEI: ClassVar[int]
    DELIMITER: ClassVar[int]
    FILLER: ClassVar[int]
    UNITS: ClassVar[range]  # all but the payload format's own
    # Types of payload
    AGGREGATE: ClassVar[int]
    FRAGMENT: ClassVar[int]

    def __init__(self, *, aggregates: bool = True) -> None:
        self._aggregates = aggregates
        self._units = 0
        self._sets: dict[tuple[int, int], bytes] = {}  # by type and id
        self._waiting: list[bytes] = []  # what came as a frame without a picture

    # What differs between the codecs

    @classmethod
    @abstractmethod
    def _aggregate_header(cls, units: Sequence[bytes]) -> bytes: ...

    @classmethod
    @abstractmethod
    def _set_id(cls, unit: bytes) -> int: ...

    @classmethod
    @abstractmethod
    def _unwrap(cls, payload: bytes) -> bytes:
        """A payload of a type that isn't one of the usual three, as one that is. May be empty."""

    @classmethod
    @abstractmethod
    def _is_intra(cls, unit: bytes) -> bool:
        """Whether a slice that isn't of `KEY_SLICES` is known to be made from no other picture."""

    # Units

    @classmethod
    def type_of(cls, unit: bytes) -> int:
        return unit[0] >> cls.TYPE_SHIFT & cls.TYPE_MASK

    @classmethod
    def _with_type(cls, header: bytes, kind: int) -> bytes:
        first = header[0] & ~(cls.TYPE_MASK << cls.TYPE_SHIFT) | kind << cls.TYPE_SHIFT
        return bytes((first,)) + header[1 : cls.HEADER_SIZE]

    @classmethod
    def _is_first_slice(cls, unit: bytes) -> bool:
        # H.264's first_mb_in_slice is 0, or H.265's first_slice_segment_in_pic_flag is 1.
        return unit[cls.HEADER_SIZE : cls.HEADER_SIZE + 1] >= b"\x80"

    @classmethod
    def _split(cls, data: bytes, most: int = -1) -> list[bytes]:
        return [unit for unit in split_units(data, most) if len(unit) >= cls.HEADER_SIZE]

    @classmethod
    def _opens_stream(cls, units: Iterable[bytes]) -> bool | None:
        """Whether a decoder can start at the first picture in these. None if there is no picture.

        Some encoders make a key picture only once, or never. They mark recovery points, from which
        the picture is whole at once or after a sweep, or just repeat their parameter sets before an
        intra picture.
        """
        recovers = has_sets = False
        searched = 0
        for unit in units:
            kind = cls.type_of(unit)
            if kind in cls.SLICES:
                is_key = kind in cls.KEY_SLICES or recovers or (has_sets and cls._is_intra(unit))
                return is_key and cls._is_first_slice(unit)
            if kind == cls.SEI and (searched := searched + 1) <= _MAX_SEI:
                recovers = recovers or has_recovery_point(unit[cls.HEADER_SIZE : _HEAD_SIZE])
            has_sets = has_sets or (kind in cls.SETS and kind != cls.PPS)
        return True if recovers else None

    # Parameter sets

    def note_parameters(self, parameters: Mapping[str, str]) -> None:
        for name in dict.fromkeys(self.SETS.values()):
            for text in text_parameter(parameters, name).split(",", 2 * MAX_KEPT_SETS):
                try:
                    unit = base64.b64decode(text + "==")  # Some cameras leave out the padding.
                except (binascii.Error, ValueError):
                    continue
                self.remember(self._split(_START_CODE + unit))

    def remember(self, units: Iterable[bytes]) -> None:
        """Keep the parameter sets among these."""
        sets = self._sets
        kinds = [(self.type_of(unit), unit) for unit in units if len(unit) <= MAX_KEPT_SIZE]
        for kind, unit in [each for each in kinds if each[0] in self.SETS][-2 * MAX_KEPT_SETS :]:
            self._units += _SET_COST
            try:
                key = kind, self._set_id(unit)
            except PayloadError:
                key = kind, 0
            sets.pop(key, None)
            sets[key] = unit
            while len(sets) > MAX_KEPT_SETS or sum(map(len, sets.values())) > MAX_KEPT_SIZE:
                del sets[next(iter(sets))]

    def note_late(self, payload: bytes) -> None:
        # Once we have sets, late ones may be older than those.
        if not (self.slice_kind(payload) >= 0 or self.is_fragment(payload) or self.has_parameters):
            self.remember(self.units_begun(payload))

    @property
    def has_parameters(self) -> bool:
        return {kind for kind, _ in self._sets} >= self.SETS.keys()

    def parameter_sets(self) -> list[bytes]:
        return [self._sets[key] for key in sorted(self._sets)]

    def _completed(self, units: list[bytes]) -> list[bytes]:
        """A frame's units, with any parameter sets that it needs. Empty if it has no picture."""
        self.remember(units)
        kinds = {self.type_of(unit) for unit in units}
        if not any(kind in self.SLICES for kind in kinds):
            # They belong to the next picture, whatever their timestamp says.
            for unit in units:
                if (kind := self.type_of(unit)) in self.SETS or kind == self.SEI:
                    self._waiting.append(unit)
            if sum(map(len, self._waiting)) > MAX_KEPT_SIZE:
                self._waiting = []
            return []
        at = int(self.type_of(units[0]) == self.DELIMITER)
        if self._waiting:
            kinds.update(map(self.type_of, self._waiting))
            units[at:at], self._waiting = self._waiting, []
        if not kinds >= self.SETS.keys() and self._opens_stream(units):
            known = dict.fromkeys(self.parameter_sets())
            units[at:] = [*known, *[unit for unit in units[at:] if unit not in known]]
        return units

    # Frames to payloads

    def packetize(self, data: bytes, max_size: int, picture_id: int) -> list[bytes]:
        return self.pack(self._completed(self._split(data)), max_size)

    def pack(self, units: Iterable[bytes], max_size: int) -> list[bytes]:
        payloads: list[bytes] = []
        group: list[bytes] = []
        room = 0
        for unit in units:
            kind = self.type_of(unit)
            if kind in (self.DELIMITER, self.FILLER) or kind not in self.UNITS:
                continue
            if group and (len(unit) + 2 > room or not self._aggregates):
                payloads.append(self._aggregate(group))
                group = []
            if len(unit) > max_size:
                # H.264's mode 0 has no fragments, but browsers take them, and nothing else fits.
                payloads.extend(self._fragment(unit, max_size))
                continue
            room = (room if group else min(max_size, 0xFFFF) - self.HEADER_SIZE) - len(unit) - 2
            group.append(unit)
        if group:
            payloads.append(self._aggregate(group))
        return payloads

    @classmethod
    def _aggregate(cls, units: list[bytes]) -> bytes:
        if len(units) == 1:
            return units[0]
        sized = [len(unit).to_bytes(2) + unit for unit in units]
        return b"".join([cls._aggregate_header(units), *sized])

    @classmethod
    def _fragment(cls, unit: bytes, max_size: int) -> Iterator[bytes]:
        indicator, kind = cls._with_type(unit, cls.FRAGMENT), cls.type_of(unit)
        first, *middle, last = split_evenly(unit, max_size - cls.HEADER_SIZE - 1, cls.HEADER_SIZE)
        yield indicator + bytes((_FU_START | kind,)) + first
        header = indicator + bytes((kind,))
        for piece in middle:
            yield header + piece
        yield indicator + bytes((_FU_END | kind,)) + last

    # Payloads to frames

    def depacketize(self, payloads: Sequence[bytes]) -> bytes:
        # Some cameras send several units, start codes and all, as if they were one.
        units = self._split(join_units(self._reassemble(payloads)), MAX_FRAME_UNITS + 1)
        self._units += len(units)
        if len(units) > MAX_FRAME_UNITS:
            raise PayloadError(TOO_MANY_UNITS)
        units = self._completed(units)
        return join_units(units) if units else b""

    def take_units(self) -> int:
        units, self._units = self._units, 0
        return units

    @classmethod
    def _plain(cls, payload: bytes, *, wrapped: bool = False) -> tuple[int, bytes]:
        """A payload as a unit, an aggregate or a fragment, and its type. -1 if it holds nothing."""
        if payload.startswith((_SHORT_START_CODE, _START_CODE)):
            payload = payload.partition(_SHORT_START_CODE)[2]
        if len(payload) < cls.HEADER_SIZE:
            return -1, b""
        kind = cls.type_of(payload)
        if kind == cls.FRAGMENT:
            if len(payload) == cls.HEADER_SIZE:
                raise PayloadError("a fragment of a NAL unit is cut short")
        elif kind != cls.AGGREGATE and kind not in cls.UNITS:
            return (-1, b"") if wrapped else cls._plain(cls._unwrap(payload), wrapped=True)
        return kind, payload

    @classmethod
    def _aggregated_units(cls, payload: bytes) -> Iterator[bytes]:
        offset = cls.HEADER_SIZE
        while size := int.from_bytes(payload[offset : offset + 2]):  # Zeros are padding.
            offset += 2 + size
            if offset > len(payload):
                raise PayloadError("an aggregate of NAL units is cut short")
            if size >= cls.HEADER_SIZE:
                yield payload[offset - size : offset]

    def _reassemble(self, payloads: Sequence[bytes]) -> list[bytes]:
        units: list[bytes] = []
        pieces: list[bytes] = []
        at, fragment = self.HEADER_SIZE, self.FRAGMENT
        for payload in payloads:
            if len(payload) <= at or payload[0] >> self.TYPE_SHIFT & self.TYPE_MASK != fragment:
                kind, payload = self._plain(payload)
                if kind != fragment:
                    if pieces:
                        break
                    if kind == self.AGGREGATE:
                        # What is cut short, or holds nothing, is work too.
                        self._units += len(payload) // _AGGREGATE_BYTES
                        units.extend(self._aggregated_units(payload))
                        if len(units) > MAX_FRAME_UNITS:
                            raise PayloadError(TOO_MANY_UNITS)
                    elif payload:
                        units.append(payload)
                    continue
            flags = payload[at]
            if bool(flags & _FU_START) == bool(pieces):
                raise PayloadError("the start or the end of a NAL unit is missing")
            if not pieces:
                pieces.append(self._with_type(payload, flags & self.TYPE_MASK))
            pieces.append(payload[at + 1 :])
            if flags & _FU_END:
                units.append(b"".join(pieces))
                pieces = []
        if pieces:
            raise PayloadError("the end of a NAL unit is missing")
        return units

    # Looking at one payload

    @classmethod
    def slice_kind(cls, payload: bytes) -> int:
        """The type of the one slice that this holds, or holds a part of. Otherwise -1.

        Nearly every payload is such, and this spares it the parsing that the others need.
        """
        at = cls.HEADER_SIZE
        if len(payload) <= at or not (payload[0] or payload[1]):  # It may begin with a start code.
            return -1
        kind = payload[0] >> cls.TYPE_SHIFT & cls.TYPE_MASK
        if kind == cls.FRAGMENT:
            kind = payload[at] & cls.TYPE_MASK
        return kind if kind in cls.SLICES else -1

    @classmethod
    def is_ordinary(cls, payload: bytes) -> bool:
        return (kind := cls.slice_kind(payload)) >= 0 and kind not in cls.KEY_SLICES

    @classmethod
    def units_begun(cls, payload: bytes) -> list[bytes]:
        """The units that begin in this payload. The last may be cut short. Never raises."""
        at = cls.HEADER_SIZE
        try:
            kind, payload = cls._plain(payload)
            if kind == cls.AGGREGATE:
                return list(cls._aggregated_units(payload))
        except PayloadError:
            return []
        if kind == cls.FRAGMENT:
            if not payload[at] & _FU_START:
                return []
            kind = payload[at] & cls.TYPE_MASK
            payload = cls._with_type(payload, kind) + payload[at + 1 :]
        if kind in cls.SLICES:
            return [payload]
        return cls._split(_START_CODE + payload)

    @classmethod
    def kinds_in(cls, payload: bytes) -> list[int]:
        """The types of the units that this payload holds, or holds a part of. Never raises."""
        if cls.is_fragment(payload):
            return [payload[cls.HEADER_SIZE] & cls.TYPE_MASK]
        return [cls.type_of(unit) for unit in cls.units_begun(payload)]

    @classmethod
    def is_fragment(cls, payload: bytes) -> bool:
        return len(payload) > cls.HEADER_SIZE and cls.type_of(payload) == cls.FRAGMENT

    @classmethod
    def ends_unit(cls, payload: bytes) -> bool:
        return not cls.is_fragment(payload) or bool(payload[cls.HEADER_SIZE] & _FU_END)

    @classmethod
    def begins_slice(cls, payload: bytes) -> bool:
        return any(cls.type_of(unit) in cls.SLICES for unit in cls.units_begun(payload))

    @classmethod
    def continues_picture(cls, payload: bytes) -> bool:
        """Whether this holds a part of a picture, and isn't the first to."""
        for unit in cls.units_begun(payload):
            if cls.type_of(unit) in cls.SLICES:
                return not cls._is_first_slice(unit)
        return any(kind in cls.SLICES for kind in cls.kinds_in(payload))

    @classmethod
    def precedes_picture(cls, payload: bytes) -> bool:
        kinds = cls.kinds_in(payload) if cls.slice_kind(payload) < 0 else []
        return bool(kinds) and all(k in cls.SETS or k in (cls.SEI, cls.DELIMITER) for k in kinds)

    @classmethod
    def starts_key_picture(cls, payload: bytes) -> bool:
        return any(cls.type_of(unit) in cls.KEY_SLICES for unit in cls.units_begun(payload))

    @classmethod
    def starts_frame(cls, payload: bytes) -> bool:
        for unit in cls.units_begun(payload)[:1]:
            kind = cls.type_of(unit)
            if kind in cls.SLICES:
                return cls._is_first_slice(unit)
            return kind in cls.SETS or kind in (cls.SEI, cls.DELIMITER)
        return False

    @classmethod
    def starts_stream(cls, payload: bytes) -> bool:
        # RFC 7742 6.2: the parameter sets come in the stream. SEI may come before or after them.
        if not cls.starts_frame(payload):
            return False
        kind = next((kind for kind in cls.kinds_in(payload) if kind != cls.SEI), None)
        if kind in (next(iter(cls.SETS)), cls.DELIMITER):
            return True
        return kind is not None and kind not in cls.SETS and not cls.starts_keyframe(payload)

    @classmethod
    def starts_keyframe(cls, payload: bytes) -> bool:
        units = cls.units_begun(payload)
        if (opens := cls._opens_stream(units)) is not None:
            return opens
        return any(kind in cls.SETS and kind != cls.PPS for kind in map(cls.type_of, units))

    # Looking at one frame

    @classmethod
    def _heads(cls, data: bytes) -> Iterator[bytes]:
        """The start of each unit, which may run on into the next."""
        offset = 0
        while 2 < (offset := data.find(_SHORT_START_CODE, offset) + 3) < len(data):
            yield data[offset : offset + _HEAD_SIZE].partition(_SHORT_START_CODE)[0] or b"\xff"

    @classmethod
    def is_keyframe(cls, data: bytes) -> bool:
        return bool(cls._opens_stream(cls._heads(data)))

    @classmethod
    def is_open(cls, keyframe: bytes) -> bool:
        kinds = map(cls.type_of, cls._heads(keyframe))
        return next((kind for kind in kinds if kind in cls.SLICES), -1) not in cls.CLOSING_SLICES
