"""Opens FFmpeg's video encoders for live use: no look-ahead, no B-frames, and few threads."""

import bisect
import ctypes
import os
import sys
from collections.abc import Mapping
from fractions import Fraction
from typing import cast

import attrs
import av

from .codecs import VIDEO_CODECS
from .colour import BT601, LIMITED_RANGE
from .pictures import Size
from .scheduling import keep_priority

_PIXEL_FORMATS = ("yuv420p", "nv12")  # what every peer can decode, if the encoder takes it
_SMALL, _HD = 640 * 480, 1280 * 720  # pixels
_MAX_THREADS = 4
_KEYFRAME_INTERVAL = 3000  # frames, which any encoder accepts; peers ask when they need one
_NEVER = str(1 << 24)
_SMALL_SLICE = 1000  # bytes
CAN_HURRY = ("libvpx", "libx264")  # the others are at their fastest already
# Low delay at a constant rate. One layer and a limit to its quality keep its frames more even.
# But with one layer SVT-AV1 4.1, which PyAV had until 18.1.1, overshoots after each keyframe.
_SVT_LEVELS = 2 if av.__version__ in ("18.0.0", "18.1.0") else 0
_SVT_PARAMETERS = f"pred-struct=1:rc=2:rtc=1:hierarchical-levels={_SVT_LEVELS}:min-qp=10"
_X265_PARAMETERS = "log-level=none:info=0:keyint=-1:open-gop=0:repeat-headers=1:frame-threads=1"


@attrs.frozen
class Setup:
    """All that an encoder is opened with, other than its bitrate."""

    encoder: str
    size: Size
    options: Mapping[str, str] = attrs.field(factory=dict)  # the user's, which win over ours
    hurried: bool = False  # whether speed matters more than usual
    small_slices: bool = False  # whether each slice must fit in a packet


def find_encoder(name: str) -> av.Codec:
    try:
        encoder = av.Codec(name, "w")
    except ValueError:
        raise ValueError(f"this build of FFmpeg has no encoder named {name!r}") from None
    if encoder.canonical_name not in VIDEO_CODECS:
        raise ValueError(
            f"the encoder {name!r} makes {encoder.canonical_name},"
            " not VP8, VP9, H.264, H.265 or AV1"
        )
    return encoder


def _count_threads(pixels: int) -> int:
    """libvpx's threads spin while they wait for each other, which on busy cores costs many times
    the work itself. So only pictures that one core can't keep up with get more."""
    if pixels <= _HD:
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min((cores or 1) // 2, _MAX_THREADS))


def _quieten_svt() -> None:
    """The variable is the only way to keep SVT-AV1's banner off stderr."""
    level = os.environ.setdefault("SVT_LOG", "1")
    if sys.platform == "win32":  # Its C runtime is not Python's, and has its own environment.
        ctypes.CDLL("msvcrt")._wputenv(f"SVT_LOG={level}")


def _live_options(setup: Setup, pixels: int, threads: int) -> dict[str, str]:
    vpx = {"deadline": "realtime", "lag-in-frames": "0", "qmin": "5", "qmax": "63"}
    vpx["g"] = vpx["keyint_min"] = _NEVER  # when they are equal, a cut doesn't make a keyframe
    match setup.encoder:
        case "libvpx":
            # Smaller pictures get more effort. -3 would double the work, for half a decibel.
            speeds = (-10, -12, -16) if setup.hurried else (-4, -6, -10)
            speed = speeds[bisect.bisect_left((_SMALL, _HD), pixels)]
            # With no minimum rate it doesn't refresh blocks at a quantizer of its own choice.
            return {**vpx, "cpu-used": str(speed), "noise-sensitivity": "0", "minrate": "0"}
        case "libvpx-vp9":
            return {**vpx, "cpu-used": "8", "row-mt": "1"}
        case "libx264":
            slices = f":slice-max-size={_SMALL_SLICE}" if setup.small_slices else ""
            return {
                "preset": "superfast" if setup.hurried else "veryfast",
                "tune": "zerolatency",
                "profile": "baseline",  # constrained: a decoder of any negotiated profile takes it
                "forced-idr": "1",
                "g": _NEVER,
                "sc_threshold": "0",
                "qmin": "10",
                "x264-params": "log=0" + slices,  # it would warn at each change of bitrate
            }
        case "libx265":
            pools = "none" if threads == 1 else threads
            return {
                "preset": "ultrafast",
                "tune": "zerolatency",
                "forced-idr": "1",
                "x265-params": f"{_X265_PARAMETERS}:pools={pools}",
            }
        case "libsvtav1":
            _quieten_svt()
            return {"preset": "11", "svtav1-params": f"{_SVT_PARAMETERS}:lp={threads}"}
    return {}


def open_context(
    setup: Setup, bitrate: int, frame_rate: int, buffer_bits: int
) -> av.VideoCodecContext:
    """Open an encoder at a constant bitrate. Raises `ValueError` if it refuses."""
    encoder = find_encoder(setup.encoder)
    formats = [each.name for each in encoder.video_formats or ()]
    context = cast(av.VideoCodecContext, av.CodecContext.create(encoder, "w"))
    context.width, context.height = setup.size
    context.pix_fmt = (
        next((f for f in _PIXEL_FORMATS if f in formats or not formats), None) or formats[0]
    )
    if not av.VideoFormat(context.pix_fmt).is_rgb:
        context.colorspace, context.color_range = BT601, LIMITED_RANGE  # or Chromium assumes BT.709
    context.framerate, context.time_base = Fraction(frame_rate), Fraction(1, frame_rate)
    context.bit_rate, context.gop_size, context.max_b_frames = bitrate, _KEYFRAME_INTERVAL, 0
    pixels = context.width * context.height
    context.thread_count = _count_threads(pixels)
    rate = {"minrate": str(bitrate), "maxrate": str(bitrate), "bufsize": str(buffer_bits)}
    if setup.encoder == "libsvtav1":  # it refuses a maximum beside a constant rate
        rate.clear()
    context.options = {
        **rate,
        **_live_options(setup, pixels, context.thread_count),
        **setup.options,
    }
    try:
        with keep_priority():
            context.open()
    except av.FFmpegError as error:
        raise ValueError(
            f"the encoder {setup.encoder!r} could not be opened for {context.width} x"
            f" {context.height} pixels with the options {dict(setup.options)}: {error.strerror}"
        ) from error
    if unknown := sorted(setup.options.keys() & context.options.keys()):
        context.encode(None)
        raise ValueError(f"the encoder {setup.encoder!r} has no option {unknown[0]!r}")
    return context
