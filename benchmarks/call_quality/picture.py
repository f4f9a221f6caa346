"""Scores the pictures that the viewer displayed against the clip."""

import math
import statistics
from collections.abc import Iterable

import attrs
import av
import numpy as np
from numpy.typing import NDArray

from . import clip

STALE_TIME = 0.09  # the page looks every 0.1 s, so this is a picture that it saw twice
_BLOCK = 4
# Wang, Bovik, Sheikh and Simoncelli 2004, equation 13, for 8 bits.
_C1, _C2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2


@attrs.frozen
class Sample:
    """What was on display at ``time``, and for how long it had been. No ``luma`` is no picture."""

    time: float
    age: float
    luma: clip.Plane | None


def _block_means(plane: NDArray[np.number]) -> NDArray[np.float64]:
    return plane.reshape(clip.HEIGHT // _BLOCK, _BLOCK, -1, _BLOCK).mean(axis=(1, 3))


def _window_means(plane: NDArray[np.number]) -> NDArray[np.float64]:
    """Over windows of 8x8 pixels that overlap by half, so that they straddle a codec's blocks."""
    means = _block_means(plane)
    return (means[:-1, :-1] + means[1:, :-1] + means[:-1, 1:] + means[1:, 1:]) / 4


def ssim(one: clip.Plane, other: clip.Plane) -> float:
    x, y = one.astype(float), other.astype(float)
    mean_x, mean_y = _window_means(x), _window_means(y)
    squares, product = mean_x**2 + mean_y**2, mean_x * mean_y
    variances, covariance = _window_means(x * x + y * y) - squares, _window_means(x * y) - product
    scores = (2 * product + _C1) * (2 * covariance + _C2) / ((squares + _C1) * (variances + _C2))
    return float(scores.mean())


def _full_size(luma: clip.Plane) -> clip.Plane:
    small = av.VideoFrame.from_ndarray(luma, "gray")
    return small.reformat(clip.WIDTH, clip.HEIGHT, interpolation="BILINEAR").to_ndarray()


def score(samples: Iterable[Sample]) -> dict[str, float | None]:
    """The mean SSIM, in which a stale picture scores badly, and the PSNR of the mean error."""
    thumbnails = np.stack([_block_means(clip.luma(n)) for n in range(clip.LENGTH)])
    similarities, errors, showing, since = [], [], None, 0.0
    for sample in samples:
        if sample.luma is None:
            similarities.append(0.0)
            continue
        shown = _full_size(sample.luma)
        number = int(((thumbnails - _block_means(shown)) ** 2).sum(axis=(1, 2)).argmin())
        if number != showing:  # or it is frozen, even if it is sent again and again
            showing, since = number, sample.time - sample.age
        age = sample.time - since
        # Half way round the clip is as far as it gets from any frame.
        behind = min(round(age * clip.FPS), clip.LENGTH // 2) if age >= STALE_TIME else 0
        similarities.append(ssim(shown, clip.luma(number + behind)))
        errors.append(float(((shown.astype(float) - clip.luma(number)) ** 2).mean()))
    error = max(statistics.fmean(errors), 1 / 12) if errors else None  # at least rounding's own
    return {
        "ssim": round(statistics.fmean(similarities), 3) if similarities else None,
        "psnr_db": error and round(10 * math.log10(255**2 / error), 1),
    }
