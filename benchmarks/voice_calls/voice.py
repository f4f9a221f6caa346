"""The callers' voice, what the codec alone costs for it, and whether packets hold it."""

import functools
import time
from collections.abc import Sequence

import av
import numpy as np
from numpy.typing import NDArray

from .timing import CLOCK_RATE, PACKET_TICKS, PACKET_TIME

LOOP_SECONDS = 2
_BITRATE = 40_000
# A vowel's first three formants, in Hz, and how far each swings.
_FORMANTS = ((550, 200), (1500, 500), (2600, 250))
_CHECK_RATE, _BLOCK_PACKETS = 8000, 5
_MIN_LEVEL, _MIN_CORRELATION = 0.25, 0.6


def _wave() -> NDArray[np.int16]:
    """Changing vowels on a changing pitch, with breath. Its end joins its start."""
    turn = np.linspace(0, 2 * np.pi, LOOP_SECONDS * CLOCK_RATE, endpoint=False)
    pitch = 140 + 25 * np.sin(turn) + 10 * np.sin(5 * turn)
    phase = 2 * np.pi * np.cumsum(pitch) / CLOCK_RATE
    centres = [mid + swing * np.sin((3 + n) * turn + n) for n, (mid, swing) in enumerate(_FORMANTS)]
    wave = np.zeros_like(turn)
    for harmonic in range(1, 45):
        gain = sum(1 / (1 + ((harmonic * pitch - centre) / 120) ** 2) for centre in centres)
        wave += (gain + 0.1) / harmonic**0.5 * np.sin(harmonic * phase)
    syllables = 1 + 0.3 * np.sin(8 * turn)
    breath = np.random.default_rng(1).normal(0, 100, len(turn))
    return (3000 * syllables * wave / wave.std() + breath).astype(np.int16)


def _open_encoder() -> av.AudioCodecContext:
    encoder = av.CodecContext.create("libopus", "w")
    encoder.sample_rate, encoder.layout, encoder.format = CLOCK_RATE, "mono", "s16"
    encoder.bit_rate, encoder.options = _BITRATE, {"application": "voip"}
    return encoder


def encode(wave: NDArray[np.int16]) -> list[bytes]:
    encoder, encoded = _open_encoder(), []
    for piece in wave.reshape(-1, 1, PACKET_TICKS):
        frame = av.AudioFrame.from_ndarray(piece, "s16", "mono")
        frame.sample_rate = CLOCK_RATE
        encoded += map(bytes, encoder.encode(frame))
    return encoded


@functools.cache
def packets() -> list[bytes]:
    """One loop. It is the second that the encoder saw, so that the join is smooth."""
    twice = encode(np.tile(_wave(), 2))
    return twice[len(twice) // 2 :]


def codec_cost(loops: int) -> float:
    """The share of a core that one call's decoding, resampling and encoding take."""
    decoder, encoder = av.CodecContext.create("libopus", "r"), _open_encoder()
    decoder.layout = "mono"
    down = av.AudioResampler("s16", "mono", 16_000)
    up = av.AudioResampler("s16", "mono", CLOCK_RATE, PACKET_TICKS)
    work, start = packets() * loops, time.thread_time()
    for packet in work:
        [decoded] = decoder.decode(av.Packet(packet))
        for heard in down.resample(decoded):
            for frame in up.resample(heard):
                encoder.encode(frame)
    return (time.thread_time() - start) / (len(work) * PACKET_TIME)


def _decode(payloads: Sequence[bytes]) -> NDArray[np.float32]:
    decoder = av.CodecContext.create("libopus", "r")
    resampler = av.AudioResampler("flt", "mono", _CHECK_RATE)
    frames = (frame for payload in payloads for frame in decoder.decode(av.Packet(payload)))
    parts = [part for frame in (*frames, None) for part in resampler.resample(frame)]
    return np.concatenate([np.zeros(0, np.float32), *(part.to_ndarray()[0] for part in parts)])


@functools.cache
def _loop() -> NDArray[np.float32]:
    return _decode(packets() * 2)[-LOOP_SECONDS * _CHECK_RATE :]


def find_voice(payloads: Sequence[bytes]) -> list[bool]:
    """Whether each of a call's packets holds the voice, but for a last incomplete block."""
    loop, sound = _loop(), _decode(payloads)
    size = round(_BLOCK_PACKETS * PACKET_TIME * _CHECK_RATE)
    if len(sound) < size:
        return []
    blocks = sound[: len(sound) // size * size].reshape(-1, size)

    def slide(pieces: NDArray[np.float32], along: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.fft.irfft(np.fft.rfft(pieces, len(along)).conj() * np.fft.rfft(along))

    products = slide(blocks, loop) / np.sqrt(slide(np.ones(size, np.float32), loop**2))
    # The encoder's high-pass filter turns the phase, so a match may be upside down.
    alike = np.abs(products).max(axis=1) > _MIN_CORRELATION * np.linalg.norm(blocks, axis=1)
    loud = blocks.reshape(len(blocks), _BLOCK_PACKETS, -1).std(axis=2) >= _MIN_LEVEL * loop.std()
    return (loud & alike[:, None]).ravel().tolist()
