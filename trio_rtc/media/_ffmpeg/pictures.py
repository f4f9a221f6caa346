"""Checks the pictures that a program sends, and copies them into the form that encoders take."""

import av
import numpy
from av.video.reformatter import Interpolation, VideoReformatter

_MAX_SIDE = 8192  # every software encoder takes this
_ARRAY_FORMATS = {(): "gray", (1,): "gray", (3,): "rgb24", (4,): "rgba"}  # by the rest of the shape
# A picture is sharp if scaling it to three quarters and back leaves this mean square error, which
# is about what a coarse quantizer does to it.
_SHARP_ERROR = 50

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


class PictureCopier:
    def __init__(self) -> None:
        self._reformatter = VideoReformatter()

    def copy(self, frame: av.VideoFrame, size: Size) -> av.VideoFrame:
        """Copy a picture into 4:2:0.

        We set fields of the frame that we encode, and the caller's frame may be shared with others.
        """
        converted = self._reformatter.reformat(
            frame,
            *size,
            "yuv420p",
            interpolation=Interpolation.BICUBIC,
            dst_color_range="MPEG",
            threads=1,
        )
        return av.VideoFrame.from_ndarray(converted.to_ndarray(), "yuv420p")
