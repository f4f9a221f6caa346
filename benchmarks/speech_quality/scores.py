"""The figures of each link, from the recordings of its calls."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pesq
import pystoi

from ..rig import EndpointError
from .alignment import SCORING_RATE, Sound
from .calls import Call
from .hearing import Hearing, Sentence, hear
from .sound import Recording, Speech

_WORST_PESQ = 1.0


def stoi_of(sentence: Sentence) -> float:
    return float(pystoi.stoi(sentence.said, sentence.aligned, SCORING_RATE))


def pesq_of(sentence: Sentence) -> float:
    if not sentence.as_heard.any():
        return _WORST_PESQ
    try:
        return float(pesq.pesq(SCORING_RATE, sentence.said, sentence.as_heard, "wb"))
    except (pesq.NoUtterancesError, pesq.BufferTooShortError):
        return _WORST_PESQ


def score_sentences(sentences: Sequence[Sentence]) -> tuple[dict[str, Any], list[Sound]]:
    """Each sentence's scores, and its sound to be transcribed."""
    figures = {"stoi": list(map(stoi_of, sentences)), "pesq": list(map(pesq_of, sentences))}
    return figures, [sentence.as_heard for sentence in sentences]


def _hear(speech_file: Path, call: Call) -> Hearing:
    recording = Recording.load(call.recording)
    if not len(recording.samples):
        raise EndpointError("the listener heard nothing")
    return hear(Speech.load(speech_file), recording, call.spoken_at + call.extra_delay)


def score_call(speech_file: Path, call: Call) -> tuple[dict[str, Any], list[Sound]]:
    hearing = _hear(speech_file, call)
    figures, clips = score_sentences(hearing.sentences)
    return call.figures | figures | hearing.timing, clips


def delays(speech_file: Path, calls: Sequence[Call]) -> list[float]:
    return [_hear(speech_file, call).timing["delay_ms"] for call in calls]
