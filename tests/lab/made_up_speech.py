"""Sound with the rhythm of speech, for testing what scores speech without a model to speak it."""

import numpy as np


def syllables(seconds, rate, seed=1):
    """Four bursts a second of a buzz whose pitch wanders, so that no two parts are alike."""
    t = np.arange(round(seconds * rate)) / rate
    turns = np.arange(0, seconds + 0.1, 0.1)
    pitch = np.interp(t, turns, np.random.default_rng(seed).uniform(100, 220, len(turns)))
    phase = 2 * np.pi * np.cumsum(pitch) / rate
    buzz = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 30))
    return (0.2 * buzz * np.sin(4 * np.pi * t) ** 2).astype(np.float32)
