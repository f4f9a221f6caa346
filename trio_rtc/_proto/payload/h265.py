"""The H.265 payload format (RFC 7798), as one stream in decoding order. Frames are in Annex B."""

from collections.abc import Sequence
from types import MappingProxyType

from .base import BitReader, PayloadError, SwitchPoint
from .nal import NalFormat, read_bits, split_units

_VPS, _SPS, _PPS = 32, 33, 34  # H.265 table 7-1
_PACI = 50
_SUB_LAYER_ACCESS = range(2, 6)  # TSA and STSA pictures
_FORBIDDEN, _LAYER, _TEMPORAL_ID = 0x8000, 0x01F8, 0x0007  # RFC 7798 1.1.4
_PROFILE_BITS, _LEVEL_BITS = 88, 8  # H.265 7.3.3


class H265(NalFormat):
    __slots__ = ()

    HEADER_SIZE = 2
    TYPE_SHIFT = 1
    TYPE_MASK = 0x3F
    SLICES = range(32)
    KEY_SLICES = range(16, 22)  # BLA, IDR and CRA
    CLOSING_SLICES = range(17, 21)  # those of them that no RASL picture can follow
    SETS = MappingProxyType({_VPS: "sprop-vps", _SPS: "sprop-sps", _PPS: "sprop-pps"})
    PPS = _PPS
    SEI = 39
    DELIMITER = 35
    FILLER = 38
    UNITS = range(48)
    AGGREGATE = 48
    FRAGMENT = 49

    @classmethod
    def _aggregate_header(cls, units: Sequence[bytes]) -> bytes:
        headers = [int.from_bytes(unit[:2]) for unit in units]
        header = cls.AGGREGATE << 9 | max(each & _FORBIDDEN for each in headers)
        for field in (_LAYER, _TEMPORAL_ID):
            header |= min(each & field for each in headers)
        return header.to_bytes(2)

    @classmethod
    def _set_id(cls, unit: bytes) -> int:
        bits, kind = read_bits(unit[2:256]), cls.type_of(unit)
        if kind == _SPS:
            _skip_to_id(bits)
        return bits.read(4) if kind == _VPS else bits.read_golomb()

    @classmethod
    def _unwrap(cls, payload: bytes) -> bytes:
        if cls.type_of(payload) != _PACI:
            return b""
        # RFC 7798 4.4.4: the type of what it carries, and the size of an extension before that.
        fields = int.from_bytes(payload[2:4])
        kind, start = fields >> 9 & cls.TYPE_MASK, 4 + (fields >> 4 & 0x1F)
        if start > len(payload) or kind == _PACI:
            raise PayloadError("an H.265 PACI packet is cut short or holds another")
        return cls._with_type(payload, kind) + payload[start:]

    @classmethod
    def _is_intra(cls, unit: bytes) -> bool:
        return False  # Its encoders make a CRA picture where H.264's make a plain intra one.

    @classmethod
    def temporal_layer(cls, payload: bytes) -> tuple[int, SwitchPoint]:
        if len(payload) < 3 or payload[1] & _TEMPORAL_ID <= 1:
            return 0, None
        accessible = any(kind in _SUB_LAYER_ACCESS for kind in cls.kinds_in(payload))
        return (payload[1] & _TEMPORAL_ID) - 1, "this" if accessible else None


def _skip_to_id(bits: BitReader) -> None:
    """Read an SPS up to sps_seq_parameter_set_id (H.265 7.3.2.2.1)."""
    bits.read(4)
    sub_layers = bits.read(3)
    bits.read(1 + _PROFILE_BITS + _LEVEL_BITS)
    present = [(bits.read(1), bits.read(1)) for _ in range(8 if sub_layers else 0)]
    for profile, level in present[:sub_layers]:
        bits.read(profile * _PROFILE_BITS + level * _LEVEL_BITS)


def picture_size(keyframe: bytes) -> tuple[int, int]:
    """The width and height in a keyframe's SPS."""
    sps = next((unit for unit in split_units(keyframe) if H265.type_of(unit) == _SPS), b"")
    bits = read_bits(sps[2:512])
    _skip_to_id(bits)
    bits.read_golomb()
    chroma_format = bits.read_golomb()
    if chroma_format == 3:
        bits.read(1)  # separate_colour_plane_flag
    width, height = bits.read_golomb(), bits.read_golomb()
    if bits.read(1):  # conformance_window_flag
        width -= (bits.read_golomb() + bits.read_golomb()) * (2 if chroma_format in (1, 2) else 1)
        height -= (bits.read_golomb() + bits.read_golomb()) * (2 if chroma_format == 1 else 1)
    if width <= 0 or height <= 0:
        raise PayloadError("an H.265 SPS crops away the whole picture")
    return width, height
