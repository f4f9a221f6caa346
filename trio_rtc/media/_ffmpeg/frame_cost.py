"""Predicts the size of the next frame at each quantizer, before it is encoded.

Only a keyframe can be encoded twice, and at one quantizer a cut can cost thirty times as much as
the frame before it. So each picture is measured first, in two ways:

- Its *detail* is what it would cost as a keyframe, from the spectra of a sample of its blocks.
- Its *novelty* is the share of that which motion doesn't explain: near 0 for a still picture and
  about 1 for a cut. FFmpeg's MPEG-4 encoder finds it, as the cheapest search for motion at hand.

A frame then costs a share of its detail, which is learnt from the frames before it and moved by a
change of novelty. If its quantizer is finer than that of the picture it is predicted from, it also
pays the difference in detail.
"""

from fractions import Fraction
from typing import Any, cast

import av
import numpy
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from .pictures import Size, fit

Curve = NDArray[numpy.float64]  # a value for each quantizer
Pixels = NDArray[Any]  # a picture's planes, with no padding

_BLOCK = 8
_SAMPLED_SHARE, _MIN_SAMPLE, _MAX_SAMPLE = 1 / 14, 64, 256  # of the blocks
_MAX_COEFFICIENT = 255 * _BLOCK
_INDEXES = numpy.arange(_BLOCK)
_DCT = numpy.cos(numpy.pi * numpy.outer(_INDEXES, _INDEXES + 0.5) / _BLOCK) / 2
_DCT[0] /= numpy.sqrt(2)
_INVERSE_DCT = _DCT.T.copy()
_PROBE_PIXELS = 640 * 360
_PROBE_QUANTIZER, _PROBE_STEP = 8, 16.0

# These are fitted to camera video, animation, text and noise.
_BITS_PER_BLOCK = 1.8  # of a keyframe, however flat
_MIN_NOVELTY = 0.05  # stands for grain, which the probe is too coarse to see
_MIN_SHARE, _MAX_SHARE = 0.002, 2.0
_STEEPNESS, _MIN_SLOPE = 1.2, 0.3  # the share falls as this power of the step, down to this
_REFINING = 0.7  # of the difference in detail
_LEARNING = 0.35
_SETTLING = 0.25  # how fast the reference becomes as coarse as the frames, at least


class _Detail:
    """Estimates a keyframe's bits at each step, for pictures of one size."""

    def __init__(self, size: Size, steps: Curve) -> None:
        width, height = size
        self._blocks = width * height / _BLOCK**2
        count = min(max(round(self._blocks * _SAMPLED_SHARE), _MIN_SAMPLE), _MAX_SAMPLE)
        random = numpy.random.default_rng(0)  # off the grid, and the same for every picture
        rows = random.integers(0, height - _BLOCK + 1, (count, 1, 1)) + _INDEXES[:, None]
        columns = random.integers(0, width - _BLOCK + 1, (count, 1, 1)) + _INDEXES
        self._places = rows * width + columns
        ratios = numpy.arange(_MAX_COEFFICIENT + 1) / steps[:, None]
        self._bits: Curve = 0.6 * numpy.log2(1 + (4 * ratios) ** 2)  # for a value of each size

    def measure(self, pixels: Pixels) -> Curve:
        spectra = _DCT @ pixels.take(self._places).astype(float) @ _INVERSE_DCT
        values = numpy.abs(spectra.reshape(len(spectra), -1)[:, 1:]) + 0.5
        counts = numpy.bincount(values.astype(numpy.intp).ravel())
        # A matrix product this large could wake the threads of the BLAS library.
        bits = numpy.einsum("qv,v->q", self._bits[:, : len(counts)], counts / len(spectra))
        return cast(Curve, (bits + _BITS_PER_BLOCK) * self._blocks)


class _Novelty:
    def __init__(self, size: Size) -> None:
        self._size = fit(size, min(1, (_PROBE_PIXELS / (size[0] * size[1])) ** 0.5), 16)
        self._size = min(self._size[0], 4096), min(self._size[1], 4096)  # MPEG-4 has a limit
        self._reformatter = VideoReformatter()
        self._detail = _Detail(self._size, numpy.array([_PROBE_STEP]))
        probe = av.CodecContext.create("mpeg4", "w")
        probe.width, probe.height = self._size
        probe.pix_fmt, probe.time_base, probe.thread_count = "yuv420p", Fraction(1, 30), 1
        probe.qmin = probe.qmax = _PROBE_QUANTIZER
        probe.gop_size = 1 << 30
        # Unless it is told to experiment, it makes a keyframe every 600 frames.
        probe.options = {"strict": "experimental", "sc_threshold": "1000000000"}
        self._probe = probe

    def measure(self, picture: av.VideoFrame, detail: float) -> float:
        """``detail`` is the picture's, at the probe's step."""
        if (picture.width, picture.height) != self._size:
            picture = self._reformatter.reformat(picture, *self._size, threads=1)
            detail = float(self._detail.measure(picture.to_ndarray())[0])
        return (
            8 * sum(packet.size for packet in self._probe.encode(picture)) / detail + _MIN_NOVELTY
        )


class FrameCost:
    """For one stream of one size. ``steps`` are the quantizers' steps, for an orthonormal DCT."""

    def __init__(self, size: Size, steps: Curve) -> None:
        self._steps = steps
        self._detail_meter, self._novelty_meter = _Detail(size, steps), _Novelty(size)
        self._detail: Curve = numpy.ones_like(steps)
        self._novelty = 1.0
        self._keyframe_scale = 1.0
        self._share: float | None = None  # of the detail, at the usual novelty
        self._usual_novelty = 1.0
        self._reference = float(
            steps[-1]
        )  # the step of the picture that the next is predicted from

    def measure(self, picture: av.VideoFrame, pixels: Pixels) -> None:
        self._detail = self._detail_meter.measure(pixels)
        detail = float(numpy.interp(_PROBE_STEP, self._steps, self._detail))
        self._novelty = self._novelty_meter.measure(picture, detail)

    def predict(self, keyframe: bool) -> Curve:
        detail = self._detail * self._keyframe_scale
        if keyframe:
            return detail
        share = self._expected_share()
        known = max(1 - self._novelty, 0.0)
        slope = numpy.maximum((self._reference / self._steps) ** (_STEEPNESS * known), _MIN_SLOPE)
        refining = numpy.maximum(detail - numpy.interp(self._reference, self._steps, detail), 0)
        return detail * numpy.minimum(share * slope, _MAX_SHARE) + _REFINING * known * refining

    def learn(self, quantizer: int, bits: int, keyframe: bool) -> None:
        error = max(bits, 1) / float(self.predict(keyframe)[quantizer])
        step = float(self._steps[quantizer])
        if keyframe:
            self._keyframe_scale *= error
            self._share = None if self._share is None else self._share / error
            self._reference = step
            return
        share = self._expected_share() * error ** (1 if self._share is None else _LEARNING)
        self._share = min(max(share, _MIN_SHARE), _MAX_SHARE)
        self._usual_novelty = self._novelty
        settling = 1.0 if step < self._reference else min(max(self._share, _SETTLING), 1.0)
        self._reference *= (step / self._reference) ** settling

    def _expected_share(self) -> float:
        if self._share is None:
            return self._novelty
        gain, rise = self._share / self._usual_novelty, self._novelty - self._usual_novelty
        if rise <= 0:
            return gain * self._novelty
        # What was learnt of a small novelty says little about a large one.
        return self._share + rise * float(gain ** (self._usual_novelty / self._novelty))
