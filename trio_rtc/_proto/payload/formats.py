"""Finds a codec's payload format."""

from ..._model.codecs import is_interleaved, lacks_fragments
from ..._model.media import Codec
from . import av1, h264, h265, vp8, vp9
from .audio import Audio
from .base import PayloadError, PayloadFormat
from .nal import NalFormat

_VIDEO_FORMATS: dict[str, type[PayloadFormat]] = {
    "video/vp8": vp8.Vp8,
    "video/vp9": vp9.Vp9,
    "video/h264": h264.H264,
    "video/h265": h265.H265,
    "video/av1": av1.Av1,
}
_NAL_FORMATS: list[type[NalFormat]] = [h264.H264, h265.H265]
_SDP_SETS = frozenset([name for each in _NAL_FORMATS for name in each.SETS.values()])
_PICTURE_SIZES = {
    "video/vp8": vp8.picture_size,
    "video/vp9": vp9.picture_size,
    "video/h264": h264.picture_size,
    "video/h265": h265.picture_size,
    "video/av1": av1.picture_size,
}


def format_class(codec: Codec) -> type[PayloadFormat] | None:
    name = codec.mime_type.lower()
    if name == "video/h265" and is_interleaved(codec):
        return None
    return Audio if name.startswith("audio/") else _VIDEO_FORMATS.get(name)


def format_for(codec: Codec) -> PayloadFormat:
    """A new instance of the codec's format, for one stream in one direction."""
    found = format_class(codec)
    if found is None:
        raise PayloadError(
            f"there is no payload format for {codec.mime_type!r}: it works as packets only"
        )
    if found is h264.H264:
        return h264.H264(aggregates=not lacks_fragments(codec))
    return found()


def starts_stream(codec: Codec | None, payload: bytes) -> bool:
    """Whether this can be a stream's first payload. It is true if we can't tell."""
    found = None if codec is None else format_class(codec)
    if codec is None or found is None or not payload or found.starts_stream(payload):
        return True
    # With the parameter sets in the SDP, nothing need come before the first picture.
    return not _SDP_SETS.isdisjoint(codec.parameters) and found.starts_frame(payload)


def starts_keyframe(codec: Codec, payload: bytes) -> bool:
    """Whether a decoder can start at this payload."""
    found = format_class(codec)
    return found is not None and found.starts_keyframe(payload)


def picture_size(codec: Codec, keyframe: bytes) -> tuple[int, int]:
    """The width and height of a keyframe, in one of the five video codecs."""
    return _PICTURE_SIZES[codec.mime_type.lower()](keyframe)
