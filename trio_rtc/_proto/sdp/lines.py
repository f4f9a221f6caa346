"""The attribute lines of one level of a description, and how a bad one is reported.

If the connection depends on the bad line, the description is refused with an error that gives the
line's number. If the line is only a hint, such as one candidate among several, it is logged and
skipped, because devices get such lines wrong and still work.
"""

import re
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import NamedTuple

from ..._log import get_logger
from ..._model.errors import NegotiationError

logger = get_logger("trio_rtc.sdp")

_QUOTED_LENGTH = 80
_MAX_SKIPS_LOGGED = 16  # for one level
_MAX_NAME_LENGTH = 32  # We read no attribute whose name is longer.
_NAME_END = re.compile(r"\s?:|\s")
SPACE = re.compile(r"\s")
_PASSWORD = re.compile("(?<=ice-pwd).*", re.IGNORECASE)
_value_of = itemgetter(2)

# The attributes that we read. No others are kept.
_NAMES = frozenset(
    {"group", "mid", "bundle-only", "sendrecv", "sendonly", "recvonly", "inactive"}
    | {"ice-ufrag", "ice-pwd", "ice-lite", "ice-options", "candidate", "end-of-candidates"}
    | {"fingerprint", "setup", "tls-id", "sctp-port", "sctpmap", "max-message-size"}
    | {"rtpmap", "fmtp", "rtcp-fb", "rtcp-mux", "rtcp-mux-only", "rtcp-rsize", "ptime", "maxptime"}
    | {"extmap", "extmap-allow-mixed", "msid", "ssrc", "ssrc-group", "rid", "simulcast"}
)


class Line(NamedTuple):
    number: int
    text: str
    value: str  # after "a=name:", or after "m=" or "b="

    def error(self, cause: str) -> NegotiationError:
        return NegotiationError(f"SDP line {self.number} ({self.quoted()}): {cause}")

    def quoted(self) -> str:
        return repr(_PASSWORD.sub("", self.text[:_QUOTED_LENGTH]))


class Attributes:
    """Attribute lines by name. Names are matched without case. ``b=`` lines have the name "b=".

    A line is kept as a plain tuple, which is quicker to make and which the garbage collector skips.
    """

    __slots__ = ("_lines", "_skips")

    def __init__(self) -> None:
        self._lines: dict[str, list[tuple[int, str, str]]] = {}
        self._skips = 0

    def add(self, number: int, text: str) -> None:
        name, _, value = text[2:].partition(":")
        if name not in _NAMES:
            rest = text[2:].lstrip()
            end = _NAME_END.search(rest, 0, _MAX_NAME_LENGTH)
            name, value = (rest[: end.start()], rest[end.end() :]) if end else (rest, "")
            if (name := name.lower()) not in _NAMES:
                return
        self._lines.setdefault(name, []).append((number, text, value.strip()))

    def add_bandwidth(self, number: int, text: str) -> None:
        self._lines.setdefault("b=", []).append((number, text, text[2:].strip()))

    def __contains__(self, name: str) -> bool:
        return name in self._lines

    def all(self, name: str) -> Iterable[Line]:
        return map(Line._make, self._lines[name]) if name in self._lines else ()

    def count(self, name: str) -> int:
        return len(self._lines.get(name, ()))

    def forget(self, name: str) -> None:
        self._lines.pop(name, None)

    def last_number(self, name: str) -> int:
        """Of the last line of this name, or 0."""
        return self._lines[name][-1][0] if name in self._lines else 0

    def stated(self, name: str, *, last_first: bool = False) -> Iterable[Line]:
        """The lines of this name that have a value. Some devices write attributes with none."""
        if (lines := self._lines.get(name)) is None:
            return ()
        return map(Line._make, filter(_value_of, reversed(lines) if last_first else lines))

    def required(self, name: str, pattern: re.Pattern[str], expected: str) -> str | None:
        """The value of this name, or None. Raises if the value doesn't match.

        Of several lines the last counts, as in Chromium.
        """
        for line in self.stated(name, last_first=True):
            if not pattern.fullmatch(line.value):
                raise line.error(f"expected {expected}")
            return line.value
        return None

    def number(self, name: str, allowed: range) -> int | None:
        for line in self.stated(name):
            return parse_number(line, line.value, name, allowed)
        return None

    def hints(self, name: str, pattern: re.Pattern[str]) -> Iterator[re.Match[str] | None]:
        """Match each line of this name against the pattern. One that is skipped gives None."""
        for line in self._lines.get(name, ()):
            match = pattern.fullmatch(line[2])
            if match is None and self._skips < _MAX_SKIPS_LOGGED:
                self.skip(Line(*line), f"malformed {'bandwidth' if name == 'b=' else name}")
            yield match

    def skip(self, line: Line, cause: str) -> None:
        if self._skips < _MAX_SKIPS_LOGGED:
            logger.info("skipping SDP line %d (%s): %s", line.number, line.quoted(), cause)
        self._skips += 1


def parse_number(line: Line, text: str, what: str, allowed: range) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 20 and int(text) in allowed):
        raise line.error(f"{what} must be a number from {allowed[0]} to {allowed[-1]}")
    return int(text)
