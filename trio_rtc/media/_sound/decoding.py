"""A decoder for each audio codec, which can also stand in for a packet that never came."""

from typing import Protocol, cast

import av

from ..._model.media import Codec
from ..._proto.payload.audio import opus_samples
from ..._proto.payload.base import PayloadError
from .._ffmpeg.codecs import Names, find_names
from . import opus
from .pcm import Shape, from_frame
from .waveform import Concealer

TICKS = 48_000  # in a second. Lengths and positions in a stream are counted in these.
TELEPHONE_BYTE = 6  # ticks: G.711 and G.722 both take 64 kbit/s
_LONGEST_PACKET = TICKS // 5  # RFC 3551 4.2

_FIRST_CELT = 16  # RFC 6716 3.1: the configurations from here on have no FEC
_OPUS_CODE, _OPUS_STEREO = 0x03, 0x04


class Decoding(Protocol):
    shape: Shape

    def length(self, packet: bytes) -> int:
        """In ticks, or 0 if the packet is malformed."""

    def fec_length(self, packet: bytes) -> int:
        """How much of the sound before it the packet repeats."""

    def decode(self, packet: bytes, length: int, fec: bool) -> bytes:
        """Raises `ValueError` if the packet is malformed."""

    def conceal(self, length: int) -> bytes:
        """``length`` is a multiple of 2.5 ms."""


class _OpusDecoding:
    def __init__(self, wanted: Shape) -> None:
        self.shape = Shape(opus.rate_for(wanted.rate), wanted.channels)
        self._decoder = opus.Decoder(*self.shape)
        self._sample_ticks = TICKS // self.shape.rate

    def length(self, packet: bytes) -> int:
        try:
            return opus_samples(packet)
        except PayloadError:
            return 0

    def fec_length(self, packet: bytes) -> int:
        toc, code = packet[0], packet[0] & _OPUS_CODE
        if toc >> 3 >= _FIRST_CELT or len(packet) <= opus.MAX_DTX_SIZE:
            return 0
        length = opus_samples(bytes((toc & ~_OPUS_CODE,)))
        if code > 1:  # The first frame is harder to find. Without FEC, libopus conceals.
            return length
        # RFC 6716 4.2.3: each channel has a bit for each 20 ms, and then its LBRR flag.
        bits = max(length // 960, 1) + 1
        flags = 0x100 >> bits | (0x100 >> 2 * bits if toc & _OPUS_STEREO else 0)
        return length if packet[1] & flags else 0

    def decode(self, packet: bytes, length: int, fec: bool) -> bytes:
        return self._decoder.decode(packet, length // self._sample_ticks, fec)

    def conceal(self, length: int) -> bytes:
        return self._decoder.decode(None, length // self._sample_ticks)


class _TelephoneDecoding:
    def __init__(self, names: Names) -> None:
        self.shape = Shape(names.sample_rate, 1)
        self._context = cast(av.AudioCodecContext, av.CodecContext.create(names.decoder, "r"))
        self._context.sample_rate, self._context.layout = names.sample_rate, "mono"
        self._concealer = Concealer(self.shape)

    def length(self, packet: bytes) -> int:
        length = len(packet) * TELEPHONE_BYTE
        return length if length <= _LONGEST_PACKET else 0

    def fec_length(self, packet: bytes) -> int:
        return 0

    def decode(self, packet: bytes, length: int, fec: bool) -> bytes:
        try:
            frames = self._context.decode(av.Packet(packet))
        except av.FFmpegError as error:
            raise ValueError(str(error)) from error
        return self._concealer.hear(b"".join([from_frame(frame, 1) for frame in frames]))

    def conceal(self, length: int) -> bytes:
        return self._concealer.conceal(length * self.shape.rate // TICKS)


class Decodings:
    """One stream's decoders. Opus decodes straight to the shape wanted, or to the nearest."""

    def __init__(self, wanted: Shape) -> None:
        self._wanted = wanted
        self._opened: dict[Names, Decoding] = {}
        self._codec: Codec | None = None
        self._decoding: Decoding | None = None

    def find(self, codec: Codec | None) -> Decoding | None:
        if codec is not self._codec:
            names = find_names(codec)
            if names is not None and names.sample_rate and names not in self._opened:
                is_opus = names.canonical == "opus"
                self._opened[names] = (
                    _OpusDecoding(self._wanted) if is_opus else _TelephoneDecoding(names)
                )
            self._codec, self._decoding = codec, names and self._opened.get(names)
        return self._decoding
