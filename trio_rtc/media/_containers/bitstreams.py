"""What a container needs to know about a codec's frames. Bad ones raise `PayloadError`."""

from collections.abc import Hashable

from ..._model.media import Codec
from ..._proto.payload import av1
from ..._proto.payload.formats import format_class, picture_size
from ..._proto.payload.nal import NalFormat, split_units

_AV1_DELIMITER = b"\x12\x00"


def _nal_format(codec: Codec) -> type[NalFormat] | None:
    found = format_class(codec)
    return found if found is not None and issubclass(found, NalFormat) else None


def has_units(codec: Codec) -> bool:
    """Whether it is H.264 or H.265."""
    return _nal_format(codec) is not None


def configuration(codec: Codec, keyframe: bytes) -> Hashable:
    """A value that changes whenever a container's description of the stream has to.

    It is empty for a frame that lacks its parameter sets.
    """
    if (nal := _nal_format(codec)) is not None:
        return frozenset(unit for unit in split_units(keyframe) if nal.type_of(unit) in nal.SETS)
    if format_class(codec) is av1.Av1:
        return av1.sequence_header(keyframe)
    return picture_size(codec, keyframe)


def as_stored(codec: Codec, frame: bytes) -> bytes:
    """A frame as MP4 and Matroska hold it. Parameter sets stay in it."""
    if has_units(codec):
        return b"".join([len(unit).to_bytes(4) + unit for unit in split_units(frame)])
    return frame.removeprefix(_AV1_DELIMITER) if format_class(codec) is av1.Av1 else frame
