"""Encodes sound in packets, as the peer has asked for them."""

import math
from collections.abc import Callable
from typing import NamedTuple, cast

import av

from ..._model.media import Codec
from .._ffmpeg.codecs import Names, require_names
from . import opus
from .opus import Setting
from .pcm import SILENT_LEVEL, Shape, SteadyResampler, level, to_frame

_CHANNEL_BITRATE = 40_000
# The upper limit leaves room in one RTP packet for the peaks of a variable bitrate.
_BITRATES = range(6000, 256_001)
# Up to this bitrate the sound is taken for speech. It gets a third of the encoder's full effort.
_SPEECH_BITRATE, _SPEECH_COMPLEXITY, _FULL_COMPLEXITY = 48_000, 5, 10
_FEC, _FEC_UNLESS_MUSIC = 1, 2
_LEAST_LOSS = 0.005
# Only Opus's speech mode has FEC, and libopus changes to it when told of at least 6% loss.
_LOSS_PERCENTS = 6, 30

_PACKET_TIMES = (0.01, 0.02, 0.04, 0.06)  # that Opus has as single frames
_SETTLING_TIME = 0.2  # of silence, after which the encoder holds no more sound
_DTX_INTERVAL = 0.4  # RFC 6716 2.1.9
_VOICE_LEVEL, _VOICE_FLAG = 50, 0x80  # RFC 6464 3


class EncodedSound(NamedTuple):
    data: bytes
    level: int  # as RFC 6464 writes it
    age: float  # seconds from its start to the end of the samples that were last given


class Options(NamedTuple):
    """What the application has asked for."""

    channels: int
    bitrate: int | None = None
    dtx: bool | None = None

    def check(self) -> None:
        if self.channels not in (1, 2):
            raise ValueError(f"channels must be 1 or 2, not {self.channels!r}")
        if self.bitrate is not None and self.bitrate not in _BITRATES:
            raise ValueError(f"bitrate must be from 6000 to 256000, not {self.bitrate!r}")


def _packet_time(ptime: float | None, maxptime: float | None) -> float:
    """The length of packet that comes nearest to the peer's wishes without exceeding them."""
    wanted = min(ptime or 0.02, maxptime or math.inf) + 1e-6
    return max((time for time in _PACKET_TIMES if time <= wanted), default=_PACKET_TIMES[0])


def _number(codec: Codec, name: str) -> int | None:
    text = codec.parameters.get(name, "")
    return int(text) if text.isdecimal() and len(text) < 10 else None


class _OpusEncoding:
    """Follows the peer's parameters (RFC 7587 6.1), and the loss that it reports."""

    def __init__(self, shape: Shape, options: Options) -> None:
        self._encoder = opus.Encoder(*shape)
        self._options = options
        self._wants_fec = False
        self._percent = 0
        self.encode = self._encoder.encode
        self.dtx = False

    def configure(self, codec: Codec) -> None:
        options, choose = self._options, self._encoder.set
        # Peers that don't mention stereo get what the application gives: all can decode it.
        channels = 1 if _number(codec, "stereo") == 0 else options.channels
        bitrate = int(options.bitrate or _CHANNEL_BITRATE * channels)
        bitrate = max(min(bitrate, _number(codec, "maxaveragebitrate") or bitrate), _BITRATES[0])
        playback_rate = opus.rate_for(_number(codec, "maxplaybackrate") or opus.RATES[-1])
        is_speech = bitrate <= _SPEECH_BITRATE
        self.dtx = _number(codec, "usedtx") == 1 if options.dtx is None else bool(options.dtx)
        self._wants_fec = _number(codec, "useinbandfec") == 1
        choose(Setting.BITRATE, bitrate)
        choose(Setting.FORCE_CHANNELS, 1 if channels == 1 else opus.AUTO)
        choose(Setting.MAX_BANDWIDTH, opus.NARROWBAND + opus.RATES.index(playback_rate))
        choose(Setting.VBR, _number(codec, "cbr") != 1)
        choose(Setting.COMPLEXITY, _SPEECH_COMPLEXITY if is_speech else _FULL_COMPLEXITY)
        choose(Setting.DTX, self.dtx)
        # It is the speech mode that tells a voice from the noise behind it.
        choose(Setting.SIGNAL, opus.SIGNAL_VOICE if self.dtx and is_speech else opus.AUTO)
        choose(Setting.INBAND_FEC, _FEC * self._wants_fec)
        if self._wants_fec and not is_speech:
            choose(Setting.INBAND_FEC, _FEC_UNLESS_MUSIC)  # from libopus 1.4 on

    def expect_loss(self, loss: float) -> None:
        least, most = _LOSS_PERCENTS
        percent = 0 if loss < _LEAST_LOSS else min(max(round(100 * loss), least), most)
        if percent != self._percent:
            self._percent = percent
            self._encoder.set(Setting.PACKET_LOSS_PERC, percent)


def _open_telephone(names: Names) -> Callable[[bytes], bytes]:
    context = cast(av.AudioCodecContext, av.CodecContext.create(names.encoder, "w"))
    context.sample_rate, context.format, context.layout = names.sample_rate, "s16", "mono"
    shape = Shape(names.sample_rate, 1)
    return lambda samples: b"".join(map(bytes, context.encode(to_frame(samples, shape))))


class Encoding:
    """Encodes samples of one shape, at one of Opus's rates, in one codec.

    Once silence has settled, its last packet is repeated and nothing is encoded.
    """

    def __init__(self, shape: Shape, codec: Codec, options: Options, packet_time: float) -> None:
        self.names = require_names(codec)
        self.shape = shape
        self.packet_time = packet_time
        self._opus: _OpusEncoding | None = None
        self._resampler: SteadyResampler | None = None
        if self.names.canonical == "opus":
            self._opus = _OpusEncoding(shape, options)
            self._encode: Callable[[bytes], bytes] = self._opus.encode
        else:
            self._resampler = SteadyResampler(Shape(self.names.sample_rate, 1))
            self._encode = _open_telephone(self.names)
        self._size = shape.size(packet_time)
        self._zeros = bytes(self._size)
        self._samples = b""
        self._last = b""
        self._silent_time = 0.0
        self._unsent_time = 0.0
        self.configure(codec)

    def configure(self, codec: Codec) -> None:
        """Take new parameters for the same codec."""
        self.codec = codec
        self._silent_time = 0.0
        if self._opus is not None:
            self._opus.configure(codec)

    @property
    def holds_sound(self) -> bool:
        """Whether sound is waiting for the rest of its packet."""
        return any(self._samples)

    def encode(self, samples: bytes, loss: float = 0.0) -> list[EncodedSound]:
        """The packets that these samples complete. ``loss`` is the share that the peer misses."""
        if self._opus is not None:
            self._opus.expect_loss(loss)
        packets: list[EncodedSound] = []
        samples, size = self._samples + samples, self._size
        while len(samples) >= size:
            piece, age, samples = samples[:size], self.shape.seconds(len(samples)), samples[size:]
            if piece != self._zeros:
                self._silent_time, loudness = 0.0, level(piece)
                data = self._encode_piece(piece)
            else:
                data, loudness = self._encode_silence(), SILENT_LEVEL
            if self._is_worth_sending(data):
                packets.append(
                    EncodedSound(data, loudness | _VOICE_FLAG * (loudness < _VOICE_LEVEL), age)
                )
        self._samples = samples
        return packets

    def _encode_piece(self, piece: bytes) -> bytes:
        if (resampler := self._resampler) is not None:
            piece = resampler.convert(piece, self.shape, resampler.shape.size(self.packet_time))
        return self._encode(piece)

    def _encode_silence(self) -> bytes:
        if self._silent_time < _SETTLING_TIME:
            self._last = self._encode_piece(self._zeros)
        elif self._opus is not None and self._opus.dtx:
            self._last = bytes((self._last[0] & 0xFC,))  # RFC 6716 3.2.1: a frame of no bytes
        self._silent_time += self.packet_time
        return self._last

    def _is_worth_sending(self, data: bytes) -> bool:
        """With DTX, only the first packet of a pause is, and then one now and then."""
        if self._opus is None or not self._opus.dtx or len(data) > opus.MAX_DTX_SIZE:
            self._unsent_time = math.inf
            return True
        self._unsent_time += self.packet_time
        if self._unsent_time < _DTX_INTERVAL:
            return False
        self._unsent_time = 0.0
        return True


class Encodings:
    """Keeps the encoding that suits the samples, the codec and the peer's packet times."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._encoding: Encoding | None = None
        self._times: tuple[float | None, float | None] = None, None

    def find(
        self, shape: Shape, codec: Codec, times: tuple[float | None, float | None]
    ) -> Encoding:
        """Raises `ValueError` if there is no encoder for the codec."""
        encoding = self._encoding
        if encoding is not None and encoding.shape == shape and times == self._times:
            if codec is encoding.codec:
                return encoding
            if require_names(codec) == encoding.names:
                encoding.configure(codec)
                return encoding
        self._encoding = Encoding(shape, codec, self._options, _packet_time(*times))
        self._times = times
        return self._encoding
