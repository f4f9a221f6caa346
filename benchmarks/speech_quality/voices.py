"""Speaks the script with Piper. As a program, it does all that needs the model hub.

python -m benchmarks.speech_quality.voices FILE SENTENCES [WHISPER]
"""

import itertools
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig

from .sentences import LEAD_IN, SENTENCES
from .sound import RATE, Speech, resample

_VOICES = ("ljspeech", "john")
_PAUSE, _TAIL = 0.4, 1.5  # seconds; the tail lets every stack hand over the last sentence
_PEAK, _ROOM_NOISE = 16_000, 8
_WITHOUT_CHANCE = SynthesisConfig(noise_scale=0, noise_w_scale=0)


def _load(name: str) -> PiperVoice:
    model = f"en/en_US/{name}/medium/en_US-{name}-medium.onnx"
    files = (hf_hub_download("rhasspy/piper-voices", file) for file in (model, f"{model}.json"))
    return PiperVoice.load(*files)


def speak(sentences: int) -> Speech:
    voices = itertools.cycle([_load(name) for name in _VOICES])
    parts, spans = [], []
    for text, voice in zip(LEAD_IN + SENTENCES[:sentences], voices, strict=False):
        chunks = [chunk.audio_float_array for chunk in voice.synthesize(text, _WITHOUT_CHANCE)]
        said = resample(np.concatenate(chunks), voice.config.sample_rate, RATE)
        start = sum(map(len, parts))
        spans.append((start / RATE, (start + len(said)) / RATE))
        parts += [_PEAK * said, np.zeros(round(_PAUSE * RATE))]
    samples = np.concatenate([*parts, np.zeros(round(_TAIL * RATE))])
    samples += np.random.default_rng(1).normal(0, _ROOM_NOISE, len(samples))
    return Speech(samples.astype(np.int16), np.array(spans[len(LEAD_IN) :]))


def main(path: str, sentences: str, whisper: str | None = None) -> None:
    speak(int(sentences)).save(Path(path))
    if whisper:
        from .whisper import Whisper

        Whisper(whisper, download=True)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except OSError as error:
        sys.exit(str(error))
