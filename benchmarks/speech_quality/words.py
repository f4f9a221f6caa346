"""Counts the words that a recogniser gets wrong."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .alignment import Sound
from .sentences import SENTENCES

_CLIP_SENTENCES = 4  # Whisper takes as long over one sentence as over 30 s
_MAX_MISCOUNT = 4  # words; a sentence has at least twice as many


def words(text: str) -> list[str]:
    return re.findall(r"[\w']+", text.lower())


def word_errors(said: str, transcript: str) -> int:
    """Words changed, added and left out, but no more than were said: a model may run on."""
    expected, found = words(said), words(transcript)
    row = list(range(len(found) + 1))
    for count, word in enumerate(expected, 1):
        above, row = row, [count]
        for n, other in enumerate(found):
            row.append(min(above[n] + (word != other), above[n + 1] + 1, row[n] + 1))
    return min(row[-1], len(expected))


def score_words(
    heard: Sequence[Sound], transcribe: Callable[[Sequence[Sound]], list[str]]
) -> dict[str, Any]:
    """Transcribe the sentences several at a time, and singly where one was skipped or repeated."""
    said = SENTENCES[: len(heard)]
    groups = [slice(n, n + _CLIP_SENTENCES) for n in range(0, len(heard), _CLIP_SENTENCES)]
    texts = transcribe([np.concatenate(heard[group]) for group in groups])
    pairs: list[tuple[str, str]] = []
    for group, text in zip(groups, texts, strict=True):
        together = " ".join(said[group])
        if abs(len(words(text)) - len(words(together))) <= _MAX_MISCOUNT:
            pairs.append((together, text))
        else:
            pairs += zip(said[group], transcribe(heard[group]), strict=True)
    return {
        "word_errors": sum(word_errors(*pair) for pair in pairs) / len(words(" ".join(said))),
        "transcripts": [text for _, text in pairs],
    }
