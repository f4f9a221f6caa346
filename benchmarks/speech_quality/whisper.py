"""Transcripts by Whisper."""

from collections.abc import Sequence

import numpy as np
import transformers
from numpy.typing import NDArray

from .alignment import SCORING_RATE

_MAX_TOKENS = 80  # four sentences take about 55, and a model that repeats itself takes any number


class Whisper:
    def __init__(self, name: str, *, download: bool = False) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        where = {"local_files_only": not download}
        self._processor = transformers.WhisperProcessor.from_pretrained(name, **where)
        self._model = transformers.WhisperForConditionalGeneration.from_pretrained(name, **where)

    def transcribe(self, clips: Sequence[NDArray[np.float32]]) -> list[str]:
        """Each clip is of English, and no longer than 30 s."""
        options = {"language": "en"} if self._model.generation_config.is_multilingual else {}
        inputs = self._processor(list(clips), sampling_rate=SCORING_RATE, return_tensors="pt")
        tokens = self._model.generate(**inputs, max_new_tokens=_MAX_TOKENS, **options)
        return self._processor.batch_decode(tokens, skip_special_tokens=True)
