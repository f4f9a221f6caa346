"""Checks the pictures that a program sends, and copies them into the form that encoders take.

A frame may say how it is to be shown: turned, mirrored, with pixels that aren't square, or in other
colours. A peer can't be told most of that, so it is applied to the pixels. What we encode is always
upright, with square pixels, in the limited range and the matrix of BT.601, which is all VP8 has.
"""

import math
import struct
from collections.abc import Sequence

import av
import numpy
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import Colorspace, Interpolation, VideoReformatter

from .colour import BT601, mapping_table, matrix_of, needs_mapping, to_bt601
from .filters import FilterChain

_MAX_SIDE = 8192  # every software encoder takes this
_ARRAY_FORMATS = {(): "gray", (1,): "gray", (3,): "rgb24", (4,): "rgba"}  # by the rest of the shape
# A picture is sharp if scaling it to three quarters and back leaves this mean square error, which
# is about what a coarse quantizer does to it.
_SHARP_ERROR = 50
# It must end a chain, since other filters don't expect a size that each frame decides.
_SQUARE_PIXELS = f"scale=w='clip(round(iw*sar),1,max(iw,{_MAX_SIDE}))':h=ih:eval=frame"
_RIGHT_ANGLE_ERROR = 0.01

Size = tuple[int, int]


def as_frame(picture: object) -> av.VideoFrame:
    """A frame as it is, or a copy of an array."""
    if isinstance(picture, av.VideoFrame):
        return picture
    if not isinstance(picture, numpy.ndarray):
        raise TypeError(f"expected an av.VideoFrame or a NumPy array, not {type(picture).__name__}")
    if picture.dtype != numpy.uint8:
        raise TypeError(f"a picture's array must be of uint8, not {picture.dtype}")
    layout = _ARRAY_FORMATS.get(picture.shape[2:])
    if layout is None or picture.ndim < 2 or not picture.size:
        raise ValueError(
            "a picture's shape must be (height, width, 3) for RGB, (height, width, 4) for RGBA"
            f" or (height, width) for grey, not {picture.shape}"
        )
    pixels = numpy.array(
        picture.reshape(picture.shape[:2]) if layout == "gray" else picture, order="C"
    )
    return av.VideoFrame.from_numpy_buffer(pixels, layout)


def fit(size: Size, scale: float, min_side: int) -> Size:
    """A size that an encoder takes: scaled, within bounds, and with even sides."""
    scale *= _MAX_SIDE / max(_MAX_SIDE, *size)
    width, height = (max(min_side, int(side * scale) & ~1) for side in size)
    return width, height


def is_sharp(frame: av.VideoFrame) -> bool:
    """Whether the picture loses more by scaling than by a coarse quantizer, as text does."""
    size = fit((frame.width, frame.height), 1, 2)
    copier = PictureCopier()
    original = copier.copy(frame, size)
    blurred = copier.copy(copier.copy(original, fit(size, 3 / 4, 2)), size)
    before, after = (each.to_ndarray()[: size[1] : 4] for each in (original, blurred))
    return bool(numpy.square(before.astype(numpy.float32) - after).mean() > _SHARP_ERROR)


def _display_matrix(frame: av.VideoFrame) -> tuple[float, ...]:
    """A pixel at (x, y) is shown at (ax + cy, bx + dy). This is a, b, c and d."""
    try:
        # `frame.side_data` would keep the frame in memory until the next garbage collection.
        found = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    except ValueError:  # PyAV 18.0, if the frame has side data that it has no name for
        angle = math.radians(frame.rotation)
        return math.cos(angle), -math.sin(angle), math.sin(angle), math.cos(angle)
    return (1, 0, 0, 1) if found is None else struct.unpack_from("=2i4x2i", bytes(found))


def turning_filters(frame: av.VideoFrame) -> list[str]:
    """The filters that turn and mirror a picture as its display matrix says."""
    a, b, c, d = _display_matrix(frame)
    straight, across = abs(a) + abs(d), abs(b) + abs(c)
    if across <= _RIGHT_ANGLE_ERROR * straight:
        return ["hflip"] * (a < 0) + ["vflip"] * (d < 0)
    if straight <= _RIGHT_ANGLE_ERROR * across:
        return ["transpose=" + (("cclock_flip", "cclock"), ("clock", "clock_flip"))[c < 0][b < 0]]
    return ["vflip"] * (a * d < b * c) + [f"rotate={math.atan2(b, a)}"]


class Turning:
    """H.264 and H.265 may say how to turn a keyframe, and mean the pictures after it too."""

    def __init__(self) -> None:
        self._filters: list[str] = []

    def inherited_by(self, frame: av.VideoFrame) -> list[str]:
        """The filters that a stream's next picture needs, though it doesn't say so itself."""
        if (own := turning_filters(frame)) or frame.key_frame:
            self._filters = own
            return []
        return self._filters


class PictureCopier:
    """The caller's frame may be shared with others, so it is never changed."""

    def __init__(self) -> None:
        self._reformatter = VideoReformatter()
        self._turning = FilterChain()
        self._mapping = FilterChain()

    def upright(self, frame: av.VideoFrame, inherited: Sequence[str] = ()) -> av.VideoFrame:
        """The picture in the shape that a player would give it. `Turning` gives ``inherited``."""
        if not frame.format.components:  # It is in a graphics card's memory.
            frame = self._reformatter.reformat(frame, format="yuv420p")
        # FFmpeg's scaler refuses colours that it doesn't know, even if it is not to change them.
        colours = f"setparams=colorspace={matrix_of(frame)}"
        if not needs_mapping(frame):
            colours += ":color_primaries=unknown:color_trc=unknown"
        filters = [colours, *inherited, *turning_filters(frame), _SQUARE_PIXELS]
        return self._turning.run(frame, filters)[-1]

    def copy(self, frame: av.VideoFrame, size: Size) -> av.VideoFrame:
        """Copy an `upright` picture into 4:2:0 and ordinary colours. The copy may be changed."""
        if needs_mapping(frame):
            filters = [f"scale={size[0]}:{size[1]}", "format=rgb48le", "setpts=N", "haldclut"]
            table = mapping_table(frame.color_trc, frame.color_primaries)
            frame = self._mapping.run(frame, filters, table)[-1]
        matrix = BT601 if frame.format.is_rgb else matrix_of(frame)
        converted = self._reformatter.reformat(
            frame,
            *size,
            "yuv420p",
            dst_colorspace=Colorspace.ITU601 if matrix == BT601 else None,
            interpolation=Interpolation.BICUBIC,
            dst_color_range="MPEG",
            threads=1,
        )
        return av.VideoFrame.from_ndarray(to_bt601(converted.to_ndarray(), matrix), "yuv420p")
