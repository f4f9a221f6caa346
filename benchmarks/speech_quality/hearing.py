"""What one call's listener heard of each sentence, and when."""

from typing import NamedTuple

import numpy as np

from .alignment import BLOCK, SCORING_RATE, Sound, cut, find
from .sound import RATE, Recording, Speech, resample

_MARGIN = 0.12  # seconds of the pause that are kept on each side of a sentence
_MIN_CORRELATION = 0.4  # under this, a sentence was not found, and says nothing about the delay
_FULL_SCALE = 32_768


class Sentence(NamedTuple):
    said: Sound
    aligned: Sound
    as_heard: Sound

    @property
    def found(self) -> bool:
        most = np.linalg.norm(self.said) * np.linalg.norm(self.aligned)
        return bool(self.said @ self.aligned > _MIN_CORRELATION * most)


class Hearing(NamedTuple):
    sentences: list[Sentence]
    timing: dict[str, float]


def sentences_of(speech: Speech) -> list[tuple[float, Sound]]:
    """The second at which each starts, and its sound."""
    sound, found = resample(speech.samples / _FULL_SCALE, RATE, SCORING_RATE), []
    for start, end in speech.spans + np.array([-_MARGIN, _MARGIN]):
        blocks = round((end - start) * SCORING_RATE / BLOCK)
        found.append((start, cut(sound, round(start * SCORING_RATE), blocks * BLOCK)))
    return found


def hear(speech: Speech, recording: Recording, spoken_at: float) -> Hearing:
    heard = resample(recording.samples / _FULL_SCALE, RATE, SCORING_RATE)
    sentences, delays = [], []
    for start, said in sentences_of(speech):
        # A stack's pts may run a little ahead of the clock, so the search starts early.
        earliest = spoken_at + start - recording.origin - 0.5
        match = find(said, heard, round(earliest * SCORING_RATE))
        sentences.append(Sentence(said, match.aligned(heard), match.as_heard(heard)))
        if not sentences[-1].found:
            continue
        said_at = spoken_at + start + np.arange(0, len(said), BLOCK) / SCORING_RATE
        delays += list((recording.heard_at(match.positions / SCORING_RATE) - said_at)[match.spoken])
    late = recording.handed_at - recording.places - recording.origin
    late = late[recording.handed_at >= min(spoken_at + speech.spans[0, 0], recording.handed_at[-1])]
    timing = {
        "delay_ms": np.median(delays) if delays else np.nan,
        "late_median_ms": np.median(late),
        "late_p99_ms": np.percentile(late, 99),
    }
    return Hearing(sentences, {name: 1000 * float(value) for name, value in timing.items()})
