"""Whisper for speech to text, and Piper for text to speech.

Each model runs in a worker thread, one job at a time, and calls take their turns in order. A job
that has begun runs to its end, so the size of each is bounded.
"""

import json
import re
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import transformers
import trio
from huggingface_hub import hf_hub_download
from piper import PiperConfig, PiperVoice

from .listening import RATE, Samples

VOICES = "rhasspy/piper-voices"
NO_SPEECH = 0.6  # Whisper's own default limit on the probability that a sound holds no words
TOKENS_PER_SECOND = 12  # more than anyone says; this stops a model that repeats itself
# Each model gets half the cores. One whose threads must share a core is many times slower.
THREADS = max(1, torch.get_num_threads() // 2)


class Whisper:
    def __init__(self, name: str, language: str) -> None:
        """``name`` is a model on the Hugging Face hub, or a folder."""
        torch.set_num_threads(THREADS)
        transformers.logging.set_verbosity_error()  # or it warns at every utterance
        self._processor = transformers.WhisperProcessor.from_pretrained(name)
        self._model = transformers.WhisperForConditionalGeneration.from_pretrained(
            name, dtype=torch.float32
        )
        config = self._model.generation_config
        self._options = {"language": language} if config.is_multilingual else {}
        self._start = torch.tensor([[config.decoder_start_token_id]])
        self._no_speech = config.no_timestamps_token_id - 1
        self._limiter = trio.CapacityLimiter(1)
        # The first run is slow, and shows a wrong language. Neither should wait for a caller.
        self._decode(self._encode(np.zeros(RATE, np.float32)), seconds=0)

    async def transcribe(self, speech: Samples) -> str:
        return await trio.to_thread.run_sync(self._transcribe, speech, limiter=self._limiter)

    def _transcribe(self, speech: Samples) -> str:
        encoded = self._encode(speech)
        # Whisper makes words up for a cough or a slammed door, so ask first whether there are any.
        with torch.inference_mode():
            first = self._model(encoder_outputs=encoded, decoder_input_ids=self._start).logits[0, 0]
        if first.softmax(-1)[self._no_speech] > NO_SPEECH:
            return ""
        text = self._decode(encoded, seconds=len(speech) / RATE)
        return text if re.search(r"\w", text) else ""

    def _encode(self, speech: Samples) -> object:
        features = self._processor(speech, sampling_rate=RATE, return_tensors="pt").input_features
        with torch.inference_mode():
            return self._model.get_encoder()(features)

    def _decode(self, encoded: object, seconds: float) -> str:
        limit = 8 + round(seconds * TOKENS_PER_SECOND)
        with torch.inference_mode():
            [tokens] = self._model.generate(
                encoder_outputs=encoded, max_new_tokens=limit, **self._options
            )
        return str(self._processor.decode(tokens, skip_special_tokens=True)).strip()


class Piper:
    def __init__(self, name: str) -> None:
        """``name`` is a voice on the hub, or an .onnx file with its .onnx.json beside it."""
        path = Path(name) if name.endswith(".onnx") else _download_voice(name)
        config = PiperConfig.from_dict(json.loads(Path(f"{path}.json").read_bytes()))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        self._voice = PiperVoice(onnxruntime.InferenceSession(path.read_bytes(), options), config)
        self._limiter = trio.CapacityLimiter(1)
        self._synthesize("Hello.")  # The first run is slow.

    async def synthesize(self, sentence: str) -> tuple[Samples, int]:
        return await trio.to_thread.run_sync(self._synthesize, sentence, limiter=self._limiter)

    def _synthesize(self, sentence: str) -> tuple[Samples, int]:
        rate: int = self._voice.config.sample_rate
        parts = [chunk.audio_float_array for chunk in self._voice.synthesize(sentence)]
        breath = np.zeros(rate // 8, np.float32)
        # Piper's sound peaks at full scale, where the codec would clip it.
        return 0.7 * np.concatenate([*parts, breath]), rate


def _download_voice(name: str) -> Path:
    match = re.fullmatch(r"(([a-z]+)_[A-Z]+)-(\w+)-(\w+)", name)
    if match is None:
        raise ValueError(f"{name} is neither an .onnx file nor a name like en_US-ljspeech-medium")
    locale, language, speaker, quality = match.groups()
    path = f"{language}/{locale}/{speaker}/{quality}/{name}.onnx"
    hf_hub_download(VOICES, f"{path}.json")
    return Path(hf_hub_download(VOICES, path))
