"""The clip that every sender loops: a panning texture with grain, which can use any bitrate."""

import functools
from fractions import Fraction
from pathlib import Path
from typing import TypeAlias

import av
import numpy as np
from numpy.typing import NDArray

WIDTH, HEIGHT, FPS = 640, 360, 30
LENGTH = 2 * FPS
_CLOCK_RATE = 90000

Plane: TypeAlias = NDArray[np.uint8]


@functools.cache
def pictures() -> list[Plane]:
    """Each is 4:2:0, with the luma in its first `HEIGHT` rows and no colour."""
    rng = np.random.default_rng(1)
    texture = rng.integers(40, 215, (60, 100)).repeat(8, 0).repeat(8, 1)
    made = []
    for number in range(LENGTH):
        angle = np.pi * number / FPS
        left, top = int(50 + 45 * np.sin(angle)), int(50 + 45 * np.cos(angle))
        picture = np.full((HEIGHT * 3 // 2, WIDTH), 128, np.uint8)
        grain = rng.normal(0, 3, (HEIGHT, WIDTH))
        picture[:HEIGHT] = texture[top : top + HEIGHT, left : left + WIDTH] + grain
        made.append(picture)
    return made


def luma(number: int) -> Plane:
    return pictures()[number % LENGTH][:HEIGHT]


def frame(number: int) -> av.VideoFrame:
    made = av.VideoFrame.from_ndarray(pictures()[number % LENGTH], "yuv420p")
    made.pts, made.time_base = number * _CLOCK_RATE // FPS, Fraction(1, _CLOCK_RATE)
    return made


def write_y4m(path: Path) -> None:
    header = f"YUV4MPEG2 W{WIDTH} H{HEIGHT} F{FPS}:1 Ip A1:1 C420jpeg\n".encode()
    path.write_bytes(header + b"".join(b"FRAME\n" + each.tobytes() for each in pictures()))
