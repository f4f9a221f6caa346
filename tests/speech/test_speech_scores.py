"""The speech-quality benchmark's scores fall with the damage done, and with nothing else."""

import numpy as np
import pytest

from benchmarks.speech_quality.alignment import SCORING_RATE, find
from benchmarks.speech_quality.hearing import Sentence
from benchmarks.speech_quality.scores import pesq_of, stoi_of
from tests.lab.made_up_speech import syllables

SAID = syllables(3, SCORING_RATE)


def scores(heard):
    match = find(SAID, heard, earliest=-SCORING_RATE // 2)
    sentence = Sentence(SAID, match.aligned(heard), match.as_heard(heard))
    return np.array([stoi_of(sentence), pesq_of(sentence)])


def losing(share):
    kept = np.random.default_rng(1).random(len(SAID) // 320) >= share
    return SAID * np.repeat(kept, 320)


def test_delay_and_level_cost_nothing():
    assert scores(0.5 * np.pad(SAID, (4321, 0))) == pytest.approx([1, 4.64], abs=0.01)


def test_more_loss_scores_lower_and_silence_lowest():
    each = [scores(losing(share)) for share in (0, 0.05, 0.2, 1)]
    assert (np.diff(each, axis=0) < 0).all()
    assert each[-1] == pytest.approx([0, 1])


def test_a_stall_costs_quality_but_not_intelligibility():
    stoi, pesq = scores(np.insert(SAID, 17_920, np.zeros(960)))
    assert stoi > 0.99
    assert pesq < 4.3
