"""Stand-ins for speech. A word is one syllable, and its pitch says which word it is."""

import numpy as np

from tests.lab.caller import RATE

PITCHES = {"one": 500, "two": 900, "three": 1300, "boom": 1700, "cough": 2300}
SYLLABLE = RATE // 4


def speech(words, level=0.3):
    time = np.arange(SYLLABLE) / RATE
    shape = level * np.hanning(SYLLABLE)
    syllables = [shape * np.sin(2 * np.pi * PITCHES[word] * time) for word in words.split()]
    return np.concatenate(syllables).astype(np.float32)


def silence(seconds):
    return np.zeros(round(seconds * RATE), np.float32)


def hiss(seconds, level):
    return np.random.default_rng(1).normal(0, level, round(seconds * RATE)).astype(np.float32)


def hum(seconds, level):
    time = np.arange(round(seconds * RATE)) / RATE
    wave = sum(np.sin(2 * np.pi * 60 * harmonic * time) / harmonic for harmonic in range(1, 20))
    return (level * wave / wave.std()).astype(np.float32)


def recognize(samples):
    """The words in sound from `speech`. A cough is no word."""
    frames = samples[: len(samples) // 320 * 320].reshape(-1, 320)
    spectra = np.abs(np.fft.rfft(frames)) / 160
    strengths = spectra[:, [pitch * 320 // RATE for pitch in PITCHES.values()]]
    words, in_word = [], False
    for strength in strengths:
        if not in_word and strength.max() > 0.15:
            words.append(list(PITCHES)[strength.argmax()])
        in_word = strength.max() > (0.08 if in_word else 0.15)
    return " ".join(word for word in words if word != "cough")
