"""The speech-quality benchmark's links, alignment and timing. tests/speech has its scores."""

import itertools
import time
from fractions import Fraction

import av
import numpy as np
import pytest

from benchmarks.speech_quality.alignment import BLOCK, SCORING_RATE, find
from benchmarks.speech_quality.hearing import hear
from benchmarks.speech_quality.links import DELAY, LINKS
from benchmarks.speech_quality.sentences import SENTENCES
from benchmarks.speech_quality.sound import RATE, Ear, Recording, Speech
from benchmarks.speech_quality.table import verdict
from benchmarks.speech_quality.words import score_words, word_errors
from tests.lab.made_up_speech import syllables

SENTENCE = syllables(3, SCORING_RATE)
OTHER = syllables(1, SCORING_RATE, seed=2)


@pytest.mark.parametrize(("name", "loss", "burst"), [("loss-10", 0.1, 1.11), ("burst-20", 0.2, 3)])
def test_a_link_loses_its_share_in_runs_of_its_length(name, loss, burst):
    fates, again = (list(itertools.islice(LINKS[name].fates(1), 50_000)) for _ in range(2))
    runs = [len(list(run)) for fate, run in itertools.groupby(fates) if fate is None]
    assert sum(runs) / len(fates) == pytest.approx(loss, rel=0.05)
    assert np.mean(runs) == pytest.approx(burst, rel=0.05)
    assert fates == again


def test_jitter_spreads_packets_over_60_ms():
    extra = np.array(list(itertools.islice(LINKS["jitter-60"].fates(1), 5000))) - DELAY
    assert np.percentile(extra, [0, 50, 100]) == pytest.approx([0, 0.03, 0.06], abs=0.002)


def test_alignment_follows_sound_that_is_stretched_and_shortened():
    pieces = OTHER, SENTENCE[:16_000], np.zeros(777), SENTENCE[16_000:32_000], SENTENCE[32_100:]
    heard = np.concatenate([*pieces, OTHER]).astype(np.float32)
    match = find(SENTENCE, heard, earliest=-3000)
    shifts = match.positions - BLOCK * np.arange(75) - len(OTHER)
    assert [shift for shift, _ in itertools.groupby(shifts)] == [0, 777, 677]
    assert match.aligned(heard) == pytest.approx(SENTENCE, abs=0.01)
    assert np.array_equal(match.as_heard(heard), np.concatenate(pieces[1:]))


def test_alignment_does_not_repair_a_loss_with_similar_sound():
    heard = SENTENCE.copy()
    heard[2 * BLOCK : 5 * BLOCK] = heard[40 * BLOCK : 42 * BLOCK] = 0
    assert np.array_equal(find(SENTENCE, heard, earliest=-8000).aligned(heard), heard)


def test_frames_are_placed_by_pts_with_silence_in_the_gaps():
    ear, before = Ear(), time.monotonic()
    for number in (5, 8, 6):
        frame = av.AudioFrame.from_ndarray(np.full((1, 1920), number, np.int16), "s16", "stereo")
        frame.pts, frame.time_base = 960 * number, Fraction(1, RATE)
        ear.hear(frame)
    recording = ear.recording()
    assert np.array_equal(recording.samples, np.repeat([5, 6, 0, 8], 960))
    assert recording.places == pytest.approx([0, 0.02, 0.06])
    assert before <= recording.handed_at[0] <= recording.handed_at[2] <= recording.handed_at[1]


def test_the_delay_includes_silence_that_the_stack_put_in():
    speech = Speech((30_000 * syllables(4, RATE)).astype(np.int16), np.array([[0.5, 3.5]]))
    samples = np.concatenate([np.zeros(round(0.04 * RATE), np.int16), speech.samples])
    places = np.arange(0, len(samples), 960) / RATE
    handed_at = 100.07 + places
    handed_at[::10] += 0.015
    timing = hear(speech, Recording(samples, places, handed_at), spoken_at=100).timing
    expected = {"delay_ms": 110, "late_median_ms": 0, "late_p99_ms": 15}
    assert timing == pytest.approx(expected, abs=0.1)


def test_other_speech_gives_no_delay():
    said, other = ((30_000 * syllables(4, RATE, seed)).astype(np.int16) for seed in (1, 2))
    places = np.arange(0, len(other), 960) / RATE
    hearing = hear(Speech(said, np.array([[0.5, 3.5]])), Recording(other, places, places), 0)
    assert np.isnan(hearing.timing["delay_ms"])


@pytest.mark.parametrize(
    ("transcript", "errors"),
    [(" close, the DOOR", 0), ("Close a door now.", 2), ("the door", 1), ("", 3), ("la " * 50, 3)],
)
def test_word_errors(transcript, errors):
    assert word_errors("Close the door.", transcript) == errors


def test_a_sentence_that_the_recogniser_skips_in_company_is_tried_alone():
    def transcribe(clips):
        """Each sample names a sentence. It skips the second in company, and always the fifth."""
        kept = ([n for n in clip if n != 4 and (n != 1 or len(clip) == 1)] for clip in clips)
        return [" ".join(SENTENCES[n] for n in numbers) for numbers in kept]

    figures = score_words([np.array([n]) for n in range(5)], transcribe)
    assert figures["transcripts"] == [*SENTENCES[:4], ""]
    assert figures["word_errors"] == pytest.approx(12 / 56)


def test_a_lead_counts_only_if_most_sentences_show_it():
    assert verdict([2] * 8, [1] * 8, ".1f") == "+1.0, better"
    assert verdict([1] * 8, [2] * 8, ".1f") == "-1.0, **worse**"
    assert verdict([5] * 4 + [1] * 4, [2] * 8, ".1f") == "+1.0, within the noise"
