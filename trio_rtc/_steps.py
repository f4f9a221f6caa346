"""Long computations that their caller may pause, such as reading a description of 100,000 lines.

Such a function is a generator. It yields the cost of what it has just done, and returns its result.
It changes nothing that others can see, so it may also be abandoned. `finish` runs one at once, and
``_turns.in_turns`` lets other tasks run meanwhile.
"""

import re
from collections.abc import Generator, Iterator
from typing import TypeAlias, TypeVar

_T = TypeVar("_T")

Steps: TypeAlias = Generator[int, None, _T]

# Costs, of which one is a few microseconds.
LINE, FORMAT, CANDIDATE, SECTION, PIECE = 1, 8, 8, 30, 300

_PIECE_SIZE = 8192  # characters


def finish(steps: Steps[_T]) -> _T:
    try:
        while True:
            next(steps)
    except StopIteration as stop:
        result: _T = stop.value
        return result


def pieces(text: str, separator: re.Pattern[str]) -> Iterator[tuple[str, int]]:
    """``text`` cut at some of its separators, so that each piece is quick to split, with costs."""
    start = 0
    while start < len(text):
        found = separator.search(text, start + _PIECE_SIZE)
        end = found.start() if found else len(text)
        yield text[start:end], LINE + PIECE * (end - start) // _PIECE_SIZE
        start = end
