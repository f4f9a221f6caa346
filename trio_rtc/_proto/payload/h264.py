"""The H.264 payload format (RFC 6184), modes 0 and 1. Frames are Annex B access units."""

from collections.abc import Iterator, Sequence

from .base import BitReader, PayloadError, PayloadFormat, split_evenly

# NAL unit types: H.264 table 7-1, then RFC 6184 table 1.
_SLICE, _IDR, _SEI, _SPS, _PPS, _DELIMITER, _FILLER = 1, 5, 6, 7, 8, 9, 12
_STAP_A, _FU_A = 24, 28
_TYPE, _PRIORITY = 0x1F, 0x60
_FU_START, _FU_END = 0x80, 0x40

_SHORT_START_CODE = b"\0\0\1"
_START_CODE = b"\0\0\0\1"

_MAX_PARAMETER_SETS_SIZE = 4096  # cameras and browsers send under 100 bytes
# H.264 7.3.2.1.1: the profiles whose SPS has chroma_format_idc.
_HIGH_PROFILES = frozenset({44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244})


def split_units(data: bytes) -> list[bytes]:
    """The NAL units of an Annex B byte stream."""
    lead, *units = data.split(_SHORT_START_CODE)
    if lead.strip(b"\0"):
        raise PayloadError("an H.264 frame must be in Annex B form, beginning with a start code")
    return [stripped for unit in units if (stripped := unit.rstrip(b"\0"))]


def join_units(units: Sequence[bytes]) -> bytes:
    return _START_CODE.join([b"", *units])


def parameter_sets(units: Sequence[bytes]) -> list[bytes]:
    return [unit for unit in units if unit[0] & _TYPE in (_SPS, _PPS)]


def _aggregate(units: list[bytes]) -> bytes:
    if len(units) == 1:
        return units[0]
    header = _STAP_A | max(unit[0] & _PRIORITY for unit in units)
    return bytes((header,)) + b"".join([len(unit).to_bytes(2) + unit for unit in units])


def _fragment(unit: bytes, max_size: int) -> Iterator[bytes]:
    indicator, kind = unit[0] & ~_TYPE | _FU_A, unit[0] & _TYPE
    first, *middle, last = split_evenly(unit, max_size - 2, 1)
    yield bytes((indicator, _FU_START | kind)) + first
    header = bytes((indicator, kind))
    for piece in middle:
        yield header + piece
    yield bytes((indicator, _FU_END | kind)) + last


def _aggregated_units(payload: bytes) -> Iterator[bytes]:
    offset = 1
    while offset < len(payload):
        end = offset + 2 + int.from_bytes(payload[offset : offset + 2])
        if end > len(payload):
            raise PayloadError("an H.264 STAP-A is cut short")
        if end > offset + 2:
            yield payload[offset + 2 : end]
        offset = end


def _reassemble(payloads: Sequence[bytes]) -> list[bytes]:
    units: list[bytes] = []
    pieces: list[bytes] = []
    for payload in payloads:
        kind = payload[0] & _TYPE if payload else 0
        if kind == _FU_A and len(payload) >= 2:
            if bool(payload[1] & _FU_START) == bool(pieces):
                raise PayloadError("the start or the end of an H.264 unit is missing")
            if not pieces:
                pieces.append(bytes((payload[0] & ~_TYPE | payload[1] & _TYPE,)))
            pieces.append(payload[2:])
            if payload[1] & _FU_END:
                units.append(b"".join(pieces))
                pieces = []
        elif pieces:
            break
        elif kind == _STAP_A:
            units.extend(_aggregated_units(payload))
        elif 0 < kind < _STAP_A:
            units.append(payload)
        elif _STAP_A < kind < 30:  # RFC 6184 5.4: 0, 30 and 31 are to be ignored
            raise PayloadError(f"H.264 packet type {kind} is cut short or of interleaved mode")
    if pieces:
        raise PayloadError("the end of an H.264 unit is missing")
    return units


def _unit_heads(payload: bytes) -> list[tuple[int, bool]]:
    """For each unit that begins here, its type and whether first_mb_in_slice would be 0."""
    if len(payload) < 2:
        return []
    kind = payload[0] & _TYPE
    if kind == _FU_A:
        return [(payload[1] & _TYPE, payload[2:3] >= b"\x80")] if payload[1] & _FU_START else []
    try:
        units = list(_aggregated_units(payload)) if kind == _STAP_A else [payload]
    except PayloadError:
        return []
    return [(unit[0] & _TYPE, unit[1:2] >= b"\x80") for unit in units]


class H264(PayloadFormat):
    """The H.264 format. It remembers the latest SPS and PPS that it has seen.

    Both when packetizing and when depacketizing, it adds them to a keyframe that lacks them.
    """

    __slots__ = ("_aggregates", "_parameter_sets")

    def __init__(self, *, aggregates: bool = True) -> None:
        self._aggregates = aggregates
        self._parameter_sets: dict[int, list[bytes]] = {_SPS: [], _PPS: []}

    def _with_parameter_sets(self, units: list[bytes]) -> list[bytes]:
        kinds = {unit[0] & _TYPE for unit in units}
        for kind in kinds & self._parameter_sets.keys():
            found = [unit for unit in units if unit[0] & _TYPE == kind]
            if sum(map(len, found)) <= _MAX_PARAMETER_SETS_SIZE:
                self._parameter_sets[kind] = found
        if _IDR not in kinds or _SPS in kinds:
            return units
        at = int(units[0][0] & _TYPE == _DELIMITER)
        pps = [] if _PPS in kinds else self._parameter_sets[_PPS]
        return [*units[:at], *self._parameter_sets[_SPS], *pps, *units[at:]]

    def packetize(self, data: bytes, max_size: int, picture_id: int) -> list[bytes]:
        payloads: list[bytes] = []
        group: list[bytes] = []
        room = 0
        for unit in self._with_parameter_sets(split_units(data)):
            kind = unit[0] & _TYPE
            if kind in (_DELIMITER, _FILLER) or not 0 < kind < _STAP_A:
                continue
            if group and (len(unit) + 2 > room or not self._aggregates):
                payloads.append(_aggregate(group))
                group = []
            if len(unit) > max_size:
                # Mode 0 has no fragments, but browsers take them, and nothing else could be sent.
                payloads.extend(_fragment(unit, max_size))
                continue
            room = (room if group else min(max_size, 0xFFFF) - 1) - len(unit) - 2
            group.append(unit)
        if group:
            payloads.append(_aggregate(group))
        return payloads

    def depacketize(self, payloads: Sequence[bytes]) -> bytes:
        units = self._with_parameter_sets(_reassemble(payloads))
        # Some cameras send parameter sets as if they were a frame.
        if not any(_SLICE <= unit[0] & _TYPE <= _IDR for unit in units):
            return b""
        return join_units(units)

    @staticmethod
    def starts_frame(payload: bytes) -> bool:
        for kind, first_slice in _unit_heads(payload)[:1]:
            return first_slice if kind in (_SLICE, _IDR) else _SEI <= kind <= _DELIMITER
        return False

    @classmethod
    def starts_stream(cls, payload: bytes) -> bool:
        # RFC 7742 6.2: the parameter sets come in the stream, and an SPS precedes these two.
        return cls.starts_frame(payload) and _unit_heads(payload)[0][0] not in (_PPS, _IDR)

    @staticmethod
    def starts_keyframe(payload: bytes) -> bool:
        heads = _unit_heads(payload)
        return any(kind == _SPS or (kind == _IDR and first) for kind, first in heads)

    @staticmethod
    def is_keyframe(data: bytes) -> bool:
        offset = 0
        while 2 < (offset := data.find(_SHORT_START_CODE, offset) + 3) < len(data):
            if _SLICE <= data[offset] & _TYPE <= _IDR:
                return data[offset] & _TYPE == _IDR
        return False


def _read_signed(bits: BitReader) -> int:
    code = bits.read_golomb()
    return (code + 1) // 2 if code & 1 else -(code // 2)


def _read_chroma_format(bits: BitReader) -> int:
    chroma_format = bits.read_golomb()
    if chroma_format == 3:
        bits.read(1)  # separate_colour_plane_flag
    bits.read_golomb()  # the two bit depths
    bits.read_golomb()
    bits.read(1)
    if bits.read(1):  # seq_scaling_matrix_present_flag
        for index in range(12 if chroma_format == 3 else 8):
            if not bits.read(1):
                continue
            scale = 8
            for _ in range(16 if index < 6 else 64):
                if not (scale := (scale + _read_signed(bits)) % 256):
                    break
    return chroma_format


def _skip_picture_order(bits: BitReader) -> None:
    order_type = bits.read_golomb()
    if order_type == 0:
        bits.read_golomb()
    elif order_type == 1:
        bits.read(1)
        bits.read_golomb()
        bits.read_golomb()
        for _ in range(bits.read_golomb()):
            bits.read_golomb()


def picture_size(keyframe: bytes) -> tuple[int, int]:
    """The width and height in a keyframe's SPS (H.264 7.3.2.1.1)."""
    sps = next((unit for unit in split_units(keyframe) if unit[0] & _TYPE == _SPS), b"")
    bits = BitReader(sps[1:512].replace(b"\0\0\3", b"\0\0"))
    profile = bits.read(24) >> 16
    bits.read_golomb()  # seq_parameter_set_id
    chroma_format = _read_chroma_format(bits) if profile in _HIGH_PROFILES else 1
    bits.read_golomb()  # log2_max_frame_num_minus4
    _skip_picture_order(bits)
    bits.read_golomb()  # max_num_ref_frames
    bits.read(1)
    width, height = 16 * (bits.read_golomb() + 1), 16 * (bits.read_golomb() + 1)
    fields = 2 - bits.read(1)
    height *= fields
    bits.read(fields)  # mb_adaptive_frame_field_flag, direct_8x8_inference_flag
    if bits.read(1):  # frame_cropping_flag
        width -= (bits.read_golomb() + bits.read_golomb()) * (2 if chroma_format in (1, 2) else 1)
        height -= (bits.read_golomb() + bits.read_golomb()) * fields * (1 + (chroma_format == 1))
    if width <= 0 or height <= 0:
        raise PayloadError("an H.264 SPS crops away the whole picture")
    return width, height
