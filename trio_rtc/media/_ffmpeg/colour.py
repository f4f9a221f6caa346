"""Brings pictures to the matrix of BT.601, and HDR and wide gamuts to ordinary video's colours.

FFmpeg's scaler could do both. But it changes the matrix by way of RGB, which is slow or else
darkens the picture, and it takes seconds to prepare for HDR at each size of picture.
"""

import functools
from typing import Any

import av
import numpy
from numpy.typing import NDArray

_Values = NDArray[numpy.float64]

# Numbers of ITU-T H.273, which FFmpeg uses too.
UNSPECIFIED = 2
BT601 = 6
LIMITED_RANGE, FULL_RANGE = 1, 2  # FFmpeg's own
_PQ, _HLG = 16, 18  # transfer functions
_BT2020, _DCI_P3, _DISPLAY_P3 = 9, 11, 12  # primaries; BT.2020's matrix has that number too

# Each matrix's shares of red and of blue in luma.
_LUMA = {1: (0.2126, 0.0722), 4: (0.3, 0.11), BT601: (0.299, 0.114), 7: (0.212, 0.087)}
_LUMA[_BT2020] = 0.2627, 0.0593
_CONSTANT_LUMINANCE = 10  # a rare form of BT.2020's

_P3_TO_BT709 = (1.2249, -0.2249, 0), (-0.0421, 1.0421, 0), (-0.0196, -0.0786, 1.0983)
_TO_BT709 = {  # in linear light
    _BT2020: ((1.6605, -0.5876, -0.0728), (-0.1246, 1.1329, -0.0083), (-0.0182, -0.1006, 1.1187)),
    _DCI_P3: _P3_TO_BT709,
    _DISPLAY_P3: _P3_TO_BT709,
}
_GAMMA = 2.4  # of a display for ordinary video (BT.1886)
_WHITE, _PEAK = 203, 1000  # cd/m2: HDR's reference white (BT.2408), and the usual brightest
_LEVEL = 6  # the table has the square of this many steps for each of red, green and blue


def matrix_of(frame: av.VideoFrame) -> int:
    """As in FFmpeg, a picture that names no matrix has BT.601's."""
    matrix = _BT2020 if frame.colorspace == _CONSTANT_LUMINANCE else frame.colorspace
    return matrix if matrix in _LUMA else BT601


def _from_rgb(matrix: int) -> _Values:
    red, blue = _LUMA[matrix]
    luma = numpy.array([red, 1 - red - blue, blue])
    u, v = ((0, 0, 1) - luma) / (1 - blue), ((1, 0, 0) - luma) / (1 - red)
    return numpy.array([219 * luma, 112 * u, 112 * v])


def to_bt601(planes: NDArray[Any], matrix: int) -> NDArray[Any]:
    """Convert 4:2:0 in the limited range. Grey is the same in all, so only chroma has an effect."""
    if matrix == BT601:
        return planes
    weights = (_from_rgb(BT601) @ numpy.linalg.inv(_from_rgb(matrix)))[:, 1:].tolist()
    height, width = len(planes) * 2 // 3, planes.shape[1]
    u, v = planes[height:].reshape(2, -1).astype(numpy.float32) - 128
    lift, u, v = (numpy.rint(a * u + b * v).astype(numpy.int16) for a, b in weights)
    luma = planes[:height].reshape(-1, 2, width) + lift.repeat(2).reshape(-1, 1, width)
    whole = numpy.concatenate([luma.ravel(), u + 128, v + 128])
    return numpy.asarray(whole.clip(0, 255), numpy.uint8).reshape(planes.shape)


def needs_mapping(frame: av.VideoFrame) -> bool:
    return frame.color_trc in (_PQ, _HLG) or frame.color_primaries in _TO_BT709


def _pq_light(signal: _Values) -> _Values:
    """BT.2100 table 4."""
    power = signal ** (1 / 78.84375)
    share = numpy.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)
    return numpy.asarray(10_000 * share ** (1 / 0.1593017578125))


def _pq_signal(light: _Values | float) -> _Values:
    power = (numpy.asarray(light) / 10_000) ** 0.1593017578125
    return numpy.asarray(((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375)


def _roll_off(light: _Values) -> _Values:
    """Leave all but highlights as they are, and bring the peak down to white (BT.2390's EETF)."""
    peak = _pq_signal(_PEAK)
    signal, white = _pq_signal(light) / peak, _pq_signal(_WHITE) / peak
    knee = 1.5 * white - 0.5
    rest = ((1 - signal) / (1 - knee)).clip(0)
    return _pq_light(peak * numpy.where(signal < knee, signal, white - (white - knee) * rest**3))


def _hlg_light(signal: _Values) -> _Values:
    """BT.2100 table 5."""
    upper = (numpy.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = numpy.where(signal <= 0.5, signal**2 / 3, upper)
    return numpy.asarray(
        _PEAK * scene * (scene * _from_rgb(_BT2020)[0] / 219).sum(1, keepdims=True) ** 0.2
    )


@functools.lru_cache(maxsize=4)
def mapping_table(transfer: int, primaries: int) -> av.VideoFrame:
    """For FFmpeg's ``haldclut`` filter, which mixes up its channels unless they are packed."""
    steps = numpy.linspace(0, 1, _LEVEL**2)
    signal = numpy.stack(numpy.meshgrid(steps, steps, steps, indexing="ij")[::-1], -1)
    signal = signal.reshape(-1, 3)
    to_light = {_PQ: _pq_light, _HLG: _hlg_light}.get(transfer)
    light = signal**_GAMMA if to_light is None else to_light(signal) / _WHITE
    matrix = _TO_BT709.get(_BT2020 if primaries == UNSPECIFIED else primaries)
    if matrix is not None:
        light = numpy.einsum("ij,nj->ni", matrix, light).clip(0)
    if to_light is not None:
        brightest = light.max(1, keepdims=True).clip(1e-9) * _WHITE
        light *= _roll_off(brightest) / brightest
    pixels = (light.clip(0, 1) ** (1 / _GAMMA) * 0xFFFF).round().astype(numpy.uint16)
    table = av.VideoFrame.from_ndarray(pixels.reshape(_LEVEL**3, _LEVEL**3, 3), "rgb48le")
    table.pts = 0
    return table
