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
# Sound with no more than this bitrate and sampling rate is taken for speech.
_SPEECH_BITRATE, _SPEECH_RATE = 48_000, 24_000
# With this many bits, speech scores almost as well at the low complexity, for a third of the work.
_AMPLE_BITRATE = 32_000
_LOW_COMPLEXITY, _FULL_COMPLEXITY = 1, 10
_FEC, _FEC_UNLESS_MUSIC = 1, 2
_LEAST_LOSS = 0.005
# Only the speech mode has FEC, and libopus changes to it when told of at least 6% loss.
_LOSS_PERCENTS = 6, 30

_PACKET_TIMES = (0.01, 0.02, 0.04, 0.06)  # that Opus has as single frames
_SETTLING_TIME = 0.2  # of silence, after which the encoder holds no more sound
_DTX_INTERVAL = 0.4  # RFC 6716 2.1.9
_CELT_10_MS, _CELT_20_MS, _COUNTED_FRAMES = 30 << 3, 31 << 3, 3  # RFC 6716 3.1
_SILENT_FRAME = b"\xff\xfe"  # its first symbol is the silence flag (RFC 6716 4.3)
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
        self._rate = shape.rate
        self._percent = 0
        self.encode = self._encoder.encode
        self.dtx = self.cbr = False

    def configure(self, codec: Codec) -> None:
        options, choose = self._options, self._encoder.set
        # Peers that don't mention stereo get what the application gives: all can decode it.
        channels = 1 if _number(codec, "stereo") == 0 else options.channels
        bitrate = int(options.bitrate or _CHANNEL_BITRATE * channels)
        bitrate = max(min(bitrate, _number(codec, "maxaveragebitrate") or bitrate), _BITRATES[0])
        playback_rate = opus.rate_for(_number(codec, "maxplaybackrate") or opus.RATES[-1])
        is_speech = bitrate <= _SPEECH_BITRATE and self._rate <= _SPEECH_RATE
        self.dtx = _number(codec, "usedtx") == 1 if options.dtx is None else bool(options.dtx)
        wants_fec = _number(codec, "useinbandfec") == 1
        choose(Setting.BITRATE, bitrate)
        choose(Setting.FORCE_CHANNELS, 1 if channels == 1 else opus.AUTO)
        choose(Setting.MAX_BANDWIDTH, opus.NARROWBAND + opus.RATES.index(playback_rate))
        self.cbr = _number(codec, "cbr") == 1
        choose(Setting.VBR, not self.cbr)
        is_easy = is_speech and bitrate >= _AMPLE_BITRATE
        choose(Setting.COMPLEXITY, _LOW_COMPLEXITY if is_easy else _FULL_COMPLEXITY)
        choose(Setting.DTX, self.dtx)
        choose(Setting.SIGNAL, opus.SIGNAL_VOICE if is_speech else opus.AUTO)
        choose(Setting.INBAND_FEC, _FEC * wants_fec)
        if wants_fec and bitrate > _SPEECH_BITRATE:
            choose(Setting.INBAND_FEC, _FEC_UNLESS_MUSIC)  # from libopus 1.4 on

    def fall_silent(self, packet_time: float) -> bytes:
        """A packet of exact silence, which the speech mode can't make. Both ends start afresh."""
        self._encoder.set(Setting.RESET_STATE, 0)
        if packet_time < 0.02:
            return bytes((_CELT_10_MS,)) + _SILENT_FRAME
        count = round(packet_time / 0.02)
        header = (_CELT_20_MS,) if count == 1 else (_CELT_20_MS | _COUNTED_FRAMES, count)
        return bytes(header) + _SILENT_FRAME * count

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

    Once silence has settled, one packet is repeated and nothing is encoded.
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
        self._silence: bytes | None = None  # the packet to repeat
        self._silent_time = 0.0
        self._unsent_time = 0.0
        self.configure(codec)

    def configure(self, codec: Codec) -> None:
        """Take new parameters for the same codec."""
        self.codec = codec
        self._silent_time, self._silence = 0.0, None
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
                self._silent_time, self._silence, loudness = 0.0, None, level(piece)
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
        if self._silence is not None:
            return self._silence
        data = self._encode_piece(self._zeros)
        self._silent_time += self.packet_time
        if self._silent_time >= _SETTLING_TIME:
            if self._opus is not None and not self._opus.cbr:
                data = self._opus.fall_silent(self.packet_time)
            self._silence = data
        return data

    def _is_pause(self, data: bytes) -> bool:
        return len(data) <= opus.MAX_DTX_SIZE or self._silence is not None

    def _is_worth_sending(self, data: bytes) -> bool:
        """With DTX, only the first packet of a pause is, and then one now and then."""
        if self._opus is None or not self._opus.dtx or not self._is_pause(data):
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
