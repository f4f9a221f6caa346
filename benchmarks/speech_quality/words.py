"""Counts the words that a transcript has wrong."""

import re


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
