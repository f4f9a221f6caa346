"""Finds a sentence in a recording whose time may have been stretched.

One cross-correlation finds the sentence as a whole. Then each 40 ms block of it gets its own
position, by the Viterbi path that has the most correlation less a price for each jump. The price
keeps a block that was lost from being matched with some other sound that happens to resemble it.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

SCORING_RATE = 16_000
BLOCK = 640
_MAX_DELAY = 2 * SCORING_RATE
_MAX_STRETCH = 3200  # each way from where the sentence as a whole is
_JUMP_PRICE = 1.5  # in blocks that match perfectly
_QUIET = 0.03  # of the loudest block's amplitude

Sound: TypeAlias = NDArray[np.float32]


class Match(NamedTuple):
    """Where each block of a sentence starts in the recording, and whether it has speech."""

    positions: NDArray[np.intp]
    spoken: NDArray[np.bool_]

    def aligned(self, heard: Sound) -> Sound:
        return np.concatenate([cut(heard, position, BLOCK) for position in self.positions])

    def as_heard(self, heard: Sound) -> Sound:
        first, last = self.positions[[0, -1]]
        return cut(heard, first, max(last - first, 0) + BLOCK)


def cut(sound: Sound, start: int, length: int) -> Sound:
    """A stretch of the sound, which is silent beyond both its ends."""
    piece = np.zeros(length, np.float32)
    found = sound[max(0, start) : max(0, start + length)]
    piece[max(0, -start) :][: len(found)] = found
    return piece


def _correlate(pieces: Sound, within: Sound) -> Sound:
    """At each position where the piece fits wholly, along the last axis."""
    size = 1 << (within.shape[-1] - 1).bit_length()
    products = np.fft.irfft(np.fft.rfft(pieces, size).conj() * np.fft.rfft(within, size))
    return products[..., : within.shape[-1] - pieces.shape[-1] + 1]


def _best_path(scores: Sound) -> NDArray[np.intp]:
    totals = [scores[0]]
    for row in scores[1:]:
        totals.append(row + np.maximum(totals[-1], totals[-1].max() - _JUMP_PRICE))
    path = [totals.pop().argmax()]
    for total in reversed(totals):
        path.append(path[-1] if total[path[-1]] >= total.max() - _JUMP_PRICE else total.argmax())
    return np.array(path[::-1])


def find(sentence: Sound, heard: Sound, earliest: int) -> Match:
    """The sentence is a whole number of blocks, and starts within 2 s after `earliest`."""
    whole = _correlate(sentence, cut(heard, earliest, len(sentence) + _MAX_DELAY))
    first = earliest + int(whole.argmax()) - _MAX_STRETCH
    region = cut(heard, first, len(sentence) + 2 * _MAX_STRETCH)
    blocks = sentence.reshape(-1, BLOCK)
    around = sliding_window_view(region, BLOCK + 2 * _MAX_STRETCH)[::BLOCK]
    levels = np.linalg.norm(blocks, axis=1)
    quiet = _QUIET * levels.max()
    heard_levels = np.sqrt(np.abs(_correlate(np.ones(BLOCK, np.float32), around**2)))
    scale = np.maximum(levels, quiet)[:, None] * np.maximum(heard_levels, quiet)
    shifts = _best_path(_correlate(blocks, around) / scale)
    return Match(first + BLOCK * np.arange(len(blocks)) + shifts, levels > quiet)
