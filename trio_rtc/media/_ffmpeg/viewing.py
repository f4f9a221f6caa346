"""What a player does to a source's pictures, beyond decoding them.

Cropping, deinterlacing and transparency are dealt with here. The video encoder does the rest for
any frame (see `pictures`), once this module has put what the container says into the frame.
"""

import io
from typing import Any, cast

import av
from av.codec.context import Flags2

from .._containers import ebml
from .colour import FULL_RANGE, UNSPECIFIED, matrix_of, needs_mapping
from .filters import FilterChain
from .pictures import Turning, turning_filters

_CROPPING_FORMATS = {"mov", "matroska"}
_VIDEO_ELEMENT = 0x18538067, 0x1654AE6B, 0xAE, 0xE0  # Matroska's Segment, Tracks, TrackEntry, Video
_CROP_ELEMENTS = 0x54CC, 0x54DD, 0x54BB, 0x54AA  # left, right, top and bottom
_ASPECT_ERROR = 0.01  # less than this is not worth transcoding for


def _find_cropping(stream: av.VideoStream) -> list[int]:
    """PyAV doesn't tell a container's cropping, but it does copy it to a new container."""
    header = io.BytesIO()
    if _CROPPING_FORMATS.intersection(stream.container.format.name.split(",")):
        try:
            with av.open(header, "w", format="matroska") as scratch:
                scratch.add_stream_from_template(stream, opaque=True)
                scratch.start_encoding()
        except (av.FFmpegError, ValueError):  # Matroska can't hold the codec
            pass
    video = ebml.find(header.getvalue(), *_VIDEO_ELEMENT)
    return [int.from_bytes(ebml.find(video, side)) for side in _CROP_ELEMENTS]


def first_picture(context: av.VideoCodecContext, packet: "av.Packet[Any]") -> av.VideoFrame | None:
    """Decode a keyframe by itself, and leave the decoder ready to start again."""
    flags = context.flags2
    context.flags2 |= Flags2.show_all  # After a recovery point, it would wait for a whole picture.
    try:
        return next(iter(context.decode(packet) + context.decode(None)), None)
    except av.FFmpegError:
        return None
    finally:
        context.flags2 = flags
        if context.is_open:
            context.flush_buffers()


class Viewing:
    def __init__(self, stream: av.VideoStream) -> None:
        self._context = context = stream.codec_context
        self._chain = FilterChain()
        self._is_interlaced = False
        self._turning = Turning()
        # Only where the container overrules the codec, whose own values may change on the way.
        self._aspect = None
        if stream.sample_aspect_ratio != context.sample_aspect_ratio:
            self._aspect = stream.sample_aspect_ratio
        self._colours = None
        if context.codec.canonical_name == "vp8" and context.colorspace != UNSPECIFIED:
            self._colours = context.colorspace, context.color_range
        self._cropping = _find_cropping(stream)

    def needs_nothing(self, keyframe: "av.Packet[Any]") -> bool:
        """Whether a peer that gets only the packets, from this one on, sees what a player shows."""
        bare = cast(av.VideoCodecContext, av.CodecContext.create(self._context.name, "r"))
        bare.extradata, bare.thread_count = self._context.extradata, 1
        shown, seen = first_picture(self._context, keyframe), first_picture(bare, keyframe)
        if shown is None or seen is None:
            return True  # Nothing better could be made of it.
        self._label(shown)
        aspect = float(self._aspect or self._context.sample_aspect_ratio or 1)
        is_full = shown.color_range == FULL_RANGE
        return not (
            abs(aspect - 1) > _ASPECT_ERROR
            or any(self._cropping)
            or shown.interlaced_frame
            or turning_filters(shown)
            or needs_mapping(shown)
            or matrix_of(shown) != matrix_of(seen)
            or is_full != (seen.color_range == FULL_RANGE)
            # Firefox ignores the range. But many cameras are set to it, and must not need a codec.
            or (is_full and self._context.codec.canonical_name not in ("h264", "hevc"))
        )

    def prepare(self, frame: av.VideoFrame) -> list[av.VideoFrame]:
        """Interlaced pictures come out one late."""
        self._label(frame)
        self._is_interlaced |= frame.interlaced_frame
        filters = ["bwdif=mode=send_frame:deint=interlaced"] * self._is_interlaced
        left, right, top, bottom = self._cropping
        if any(self._cropping) and left + right < frame.width and top + bottom < frame.height:
            filters.append(f"crop=iw-{left + right}:ih-{top + bottom}:{left}:{top}:exact=1")
        if self._aspect:
            filters.append(f"setsar={self._aspect}:max=65535")
        filters += self._turning.inherited_by(frame)
        if frame.format.has_palette or any(each.is_alpha for each in frame.format.components):
            filters += ["format=gbrap", "premultiply=inplace=1", "format=gbrp"]  # over black
        return self._chain.run(frame, filters) if filters else [frame]

    def drain(self) -> list[av.VideoFrame]:
        return self._chain.drain()

    def _label(self, frame: av.VideoFrame) -> None:
        if self._colours is not None:
            frame.colorspace, frame.color_range = self._colours
