"""The attribute lines of one level of a description, and how a bad one is reported.

If the connection depends on the bad line, the description is refused with an error that gives the
line's number. If the line is only a hint, such as one candidate among several, it is logged and
skipped, because devices get such lines wrong and still work.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..._log import get_logger
from ..._model.errors import NegotiationError

logger = get_logger("trio_rtc.sdp")

_QUOTED_LENGTH = 80
_NAME_END = re.compile(r"\s?:|\s")
_PASSWORD = re.compile("(?<=ice-pwd).*", re.IGNORECASE)


class Line(NamedTuple):
    number: int
    text: str
    value: str  # after "a=name:", or after "m=" or "b="

    def error(self, cause: str) -> NegotiationError:
        return NegotiationError(f"SDP line {self.number} ({self._quoted()}): {cause}")

    def skip(self, cause: str) -> None:
        logger.info("skipping SDP line %d (%s): %s", self.number, self._quoted(), cause)

    def _quoted(self) -> str:
        return repr(_PASSWORD.sub("", self.text[:_QUOTED_LENGTH]))


class Attributes:
    """Attribute lines by name. Names are matched without case. ``b=`` lines are kept apart."""

    __slots__ = ("_lines", "bandwidths")

    def __init__(self) -> None:
        self.bandwidths: list[Line] = []
        self._lines: dict[str, list[Line]] = {}

    def add(self, number: int, text: str) -> None:
        name, *rest = _NAME_END.split(text[2:].lstrip(), 1)
        value = "".join(rest)
        self._lines.setdefault(name.lower(), []).append(Line(number, text, value.strip()))

    def __contains__(self, name: str) -> bool:
        return name in self._lines

    def all(self, name: str) -> list[Line]:
        return self._lines.get(name, [])

    def stated(self, name: str) -> list[Line]:
        """The lines of this name that have a value. Some devices write attributes with none."""
        return [line for line in self.all(name) if line.value]

    def required(self, name: str, pattern: re.Pattern[str], expected: str) -> str | None:
        """The value of this name, or None. Raises if the value doesn't match.

        Of several lines the last counts, as in Chromium.
        """
        for line in self.stated(name)[-1:]:
            if not pattern.fullmatch(line.value):
                raise line.error(f"expected {expected}")
            return line.value
        return None

    def number(self, name: str, allowed: range) -> int | None:
        for line in self.stated(name):
            return parse_number(line, line.value, name, allowed)
        return None

    def hints(self, name: str, pattern: re.Pattern[str]) -> Iterator[re.Match[str]]:
        """Match each line of this name against the pattern, and skip those that don't match."""
        for line in self.all(name):
            if match := pattern.fullmatch(line.value):
                yield match
            else:
                line.skip(f"malformed {name}")


def parse_number(line: Line, text: str, what: str, allowed: range) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 20 and int(text) in allowed):
        raise line.error(f"{what} must be a number from {allowed[0]} to {allowed[-1]}")
    return int(text)
