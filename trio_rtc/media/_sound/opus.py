"""libopus, called directly.

FFmpeg's wrapper can't decode in-band FEC, decodes only to 48 kHz, and fixes an encoder's settings
when it opens. The bindings on offer need a libopus from the system, or bring a second copy. So we
call the one that PyAV has loaded.
"""

import ctypes
import ctypes.util
import enum
import functools
import sys
from collections.abc import Iterator
from ctypes import c_char_p, c_int, c_int32, c_void_p
from pathlib import Path

import av

RATES = (8000, 12_000, 16_000, 24_000, 48_000)  # at which it takes and gives samples
MAX_DTX_SIZE = 2  # a packet this short holds no sound, and need not be sent
_MAX_PACKET_SIZE = 1100  # leaves room for the headers in one datagram
_APPLICATION_AUDIO = 2049

AUTO, SIGNAL_VOICE, NARROWBAND = -1000, 3001, 1101


class Setting(enum.IntEnum):
    """The requests of ``opus_encoder_ctl``, from opus_defines.h."""

    BITRATE = 4002
    MAX_BANDWIDTH = 4004
    VBR = 4006
    COMPLEXITY = 4010
    INBAND_FEC = 4012
    PACKET_LOSS_PERC = 4014
    DTX = 4016
    FORCE_CHANNELS = 4022
    SIGNAL = 4024
    RESET_STATE = 4028


def rate_for(sample_rate: int) -> int:
    """The lowest of `RATES` that loses nothing of sound at this rate."""
    return next((rate for rate in RATES if rate >= sample_rate), RATES[-1])


def _places() -> Iterator[str | None]:
    # Except on Windows, a symbol is also looked up in the libraries that a module links to.
    yield sys.modules[av.Codec.__module__].__file__
    yield from map(str, Path(av.__file__).parents[1].glob("av.libs/*opus*"))
    yield ctypes.util.find_library("opus")


@functools.cache
def library() -> ctypes.PyDLL:
    """Its calls keep the GIL. They are short, and getting it back from a thread can take 5 ms."""
    for place in filter(None, _places()):
        try:
            found = ctypes.PyDLL(place)
            found.opus_encode.argtypes = c_void_p, c_char_p, c_int, c_void_p, c_int32
        except (OSError, AttributeError):
            continue
        found.opus_encoder_init.argtypes = c_void_p, c_int32, c_int, c_int
        found.opus_encoder_ctl.argtypes = c_void_p, c_int  # and one variadic argument
        found.opus_decoder_init.argtypes = c_void_p, c_int32, c_int
        found.opus_decode.argtypes = c_void_p, c_char_p, c_int32, c_void_p, c_int, c_int
        return found
    raise ValueError("Opus is not available: this build of PyAV has no libopus")


def _check(result: int) -> int:
    if result < 0:
        raise ValueError(f"libopus reported error {result}")
    return result


def _allocate(size: int) -> "ctypes.Array[ctypes.c_double]":
    return (ctypes.c_double * (size // 8 + 1))()  # aligned, and freed with its owner


class Encoder:
    def __init__(self, rate: int, channels: int) -> None:
        self._library = library()
        self._sample_size = 2 * channels
        self._state = _allocate(self._library.opus_encoder_get_size(channels))
        self._packet = ctypes.create_string_buffer(_MAX_PACKET_SIZE)
        _check(self._library.opus_encoder_init(self._state, rate, channels, _APPLICATION_AUDIO))

    def set(self, setting: Setting, value: int) -> bool:
        """False if this version of libopus does not know the value."""
        result: int = self._library.opus_encoder_ctl(self._state, setting, c_int32(value))
        return result == 0

    def encode(self, samples: bytes) -> bytes:
        count, packet = len(samples) // self._sample_size, self._packet
        size = self._library.opus_encode(self._state, samples, count, packet, _MAX_PACKET_SIZE)
        return ctypes.string_at(packet, _check(size))


class Decoder:
    def __init__(self, rate: int, channels: int) -> None:
        self._library = library()
        self._sample_size = 2 * channels
        self._state = _allocate(self._library.opus_decoder_get_size(channels))
        self._samples = _allocate(0)
        self._room = 0
        _check(self._library.opus_decoder_init(self._state, rate, channels))

    def decode(self, packet: bytes | None, count: int, fec: bool = False) -> bytes:
        """``count`` samples of the packet, of the frame before it (``fec``), or of concealment.

        Raises `ValueError` if the packet is malformed.
        """
        if count > self._room:
            self._samples, self._room = _allocate(count * self._sample_size), count
        size, samples = len(packet or b""), self._samples
        count = self._library.opus_decode(self._state, packet, size, samples, count, fec)
        return ctypes.string_at(samples, _check(count) * self._sample_size)
