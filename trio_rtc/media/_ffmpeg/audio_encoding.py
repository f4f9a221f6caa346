"""Resamples sound, and encodes it in packets of 20 ms."""

from typing import cast

import av

from ..._model.media import Codec
from .codecs import Names, layout_for, require_names

SAMPLE_RATE = 48_000
PACKET_SAMPLES = 960
_TELEPHONE_PACKET_SIZE = 160  # G.711 and G.722 both take 64 kbit/s
_CHANNEL_BITRATE = 40_000
# The upper limit leaves room in one RTP packet for the peaks of a variable bitrate.
_BITRATES = range(6000, 256_001)


def audio_frame(samples: bytes, channels: int, sample_rate: int) -> av.AudioFrame:
    """A frame that holds these interleaved 16-bit samples."""
    count = len(samples) // (2 * channels)
    frame = av.AudioFrame(format="s16", layout=layout_for(channels), samples=count)
    frame.planes[0].update(samples)
    frame.sample_rate = sample_rate
    return frame


class Resampler:
    """Converts frames to interleaved 16-bit samples. Their format, layout and rate may change."""

    def __init__(self, channels: int, sample_rate: int = SAMPLE_RATE) -> None:
        self._channels = channels
        self._layout = layout_for(channels)
        self._sample_rate = sample_rate
        self._input: tuple[str, str, int] | None = None
        self._resampler: av.AudioResampler | None = None

    def reset(self) -> None:
        """Forget the few samples that the filter holds back."""
        self._resampler = None

    def to_bytes(self, frame: av.AudioFrame) -> bytes:
        if not isinstance(frame, av.AudioFrame):
            raise TypeError(f"expected an av.AudioFrame, not {type(frame).__name__}")
        if frame.sample_rate <= 0:
            raise ValueError("the frame's sample_rate is not set")
        if not frame.samples:
            return b""
        output: list[av.AudioFrame] = []
        kind = frame.format.name, frame.layout.name, frame.sample_rate
        if self._resampler is None or kind != self._input:
            if self._resampler is not None:
                output += self._resampler.resample(None)
            self._input = kind
            self._resampler = av.AudioResampler("s16", self._layout, self._sample_rate)
        output += self._resampler.resample(frame)
        size = 2 * self._channels
        return b"".join([bytes(part.planes[0])[: part.samples * size] for part in output])


class AudioEncoding:
    """Takes 20 ms of samples at 48 kHz at a time, for whichever codec is current."""

    def __init__(self, channels: int, bitrate: int | None) -> None:
        self._layout = layout_for(channels)
        if bitrate is not None and bitrate not in _BITRATES:
            raise ValueError(f"bitrate must be from 6000 to 256000, not {bitrate!r}")
        self.packet_size = 2 * channels * PACKET_SAMPLES
        self._channels = channels
        self._bitrate = bitrate or _CHANNEL_BITRATE * channels
        self._names: Names | None = None
        self._context: av.AudioCodecContext | None = None
        self._samples = 0
        self._encoded = bytearray()

    def encode(self, samples: bytes, codec: Codec) -> list[bytes]:
        """Encode 20 ms of samples into one packet, or at first none, while the resampler fills."""
        names = require_names(codec)
        if self._context is None or names != self._names:
            self._names, self._context = names, self._open(names)
            self._encoded.clear()
        frame = audio_frame(samples, self._channels, SAMPLE_RATE)
        frame.pts = self._samples
        self._samples += PACKET_SAMPLES
        packets = [bytes(packet) for packet in self._context.encode(frame)]
        if names.canonical == "opus":
            return packets
        self._encoded += b"".join(packets)
        if len(self._encoded) < _TELEPHONE_PACKET_SIZE:
            return []
        packet = bytes(self._encoded[:_TELEPHONE_PACKET_SIZE])
        del self._encoded[:_TELEPHONE_PACKET_SIZE]
        return [packet]

    def _open(self, names: Names) -> av.AudioCodecContext:
        context = cast(av.AudioCodecContext, av.CodecContext.create(names.encoder, "w"))
        context.sample_rate, context.format, context.layout = names.sample_rate, "s16", "mono"
        if names.canonical == "opus":
            context.layout, context.bit_rate = self._layout, self._bitrate
            context.options = {"frame_duration": "20", "vbr": "constrained"}
        return context
