"""The H.264 payload format (RFC 6184), modes 0 and 1. Frames are Annex B access units."""

from collections.abc import Sequence
from types import MappingProxyType

from .base import BitReader, PayloadError
from .nal import NalFormat, read_bits
from .nal import join_units as join_units
from .nal import split_units as split_units

_IDR, _SPS, _PPS = 5, 7, 8  # H.264 table 7-1
_PRIORITY = 0x60
_INTERLEAVED = (25, 26, 27, 29)  # RFC 6184 table 1
_INTRA_SLICE = 2  # H.264 table 7-6

# H.264 7.3.2.1.1: the profiles whose SPS has chroma_format_idc.
_HIGH_PROFILES = frozenset({44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244})


class H264(NalFormat):
    __slots__ = ()

    HEADER_SIZE = 1
    TYPE_SHIFT = 0
    TYPE_MASK = 0x1F
    SLICES = range(1, _IDR + 1)
    KEY_SLICES = range(_IDR, _IDR + 1)
    CLOSING_SLICES = range(_IDR, _IDR + 1)
    SETS = MappingProxyType({_SPS: "sprop-parameter-sets", _PPS: "sprop-parameter-sets"})
    PPS = _PPS
    SEI = 6
    DELIMITER = 9
    FILLER = 12
    UNITS = range(1, 24)
    AGGREGATE = 24  # STAP-A
    FRAGMENT = 28  # FU-A

    @classmethod
    def _aggregate_header(cls, units: Sequence[bytes]) -> bytes:
        return bytes((cls.AGGREGATE | max(unit[0] & _PRIORITY for unit in units),))

    @classmethod
    def _set_id(cls, unit: bytes) -> int:
        bits = read_bits(unit[1:16])
        if cls.type_of(unit) == _SPS:
            bits.read(24)
        return bits.read_golomb()

    @classmethod
    def _unwrap(cls, payload: bytes) -> bytes:
        if cls.type_of(payload) in _INTERLEAVED:
            raise PayloadError("the H.264 packets are of interleaved mode")
        return b""  # RFC 6184 5.4: 0, 30 and 31 are to be ignored

    @classmethod
    def _is_intra(cls, unit: bytes) -> bool:
        bits = read_bits(unit[1:12])
        try:
            bits.read_golomb()  # first_mb_in_slice
            return bits.read_golomb() % 5 == _INTRA_SLICE
        except PayloadError:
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
    sps = next((unit for unit in split_units(keyframe) if H264.type_of(unit) == _SPS), b"")
    bits = read_bits(sps[1:512])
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
