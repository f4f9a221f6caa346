"""SDP fragments (RFC 8840), which carry trickled candidates and ICE restarts in a PATCH.

The text may be long, so it is read in steps.
"""

import re
from collections.abc import Sequence
from typing import Self

import attrs

from .. import NegotiationError
from .._steps import LINE, Steps, pieces

SDP_TYPE = "application/sdp"
FRAGMENT_TYPE = "application/trickle-ice-sdpfrag"

_END = "a=end-of-candidates"
_ICE_LINES = ("a=ice-ufrag:", "a=ice-pwd:", "a=candidate:", _END)
_LINE_END = re.compile(r"[\r\n]")
_NAMED = re.compile(r"a=(?:ice-ufrag:|ice-pwd:|mid:|bundle-only|group:bundle|end-of-candidates)")


@attrs.define
class _Block:
    """The session's lines or a section's. ``values`` has the first of each `_NAMED` attribute."""

    kept: list[str] = attrs.Factory(list)  # all but those of ICE
    candidates: list[str] = attrs.Factory(list)
    values: dict[str, str] = attrs.Factory(dict)

    @property
    def is_live(self) -> bool:
        return self.kept[0].split(None, 2)[1:2] != ["0"] or "a=bundle-only" in self.values


@attrs.define
class _Text:
    session: _Block
    sections: list[_Block]
    stray: str | None  # the first line that is not SDP

    def tagged(self) -> Steps[_Block | None]:
        """The section that describes the transport: the BUNDLE tag, or else the first live one."""
        tag, first = self.session.values.get("a=group:bundle", "").split(None, 1)[:1], None
        for section in self.sections:
            if section.is_live and [section.values.get("a=mid:")] == tag:
                return section
            first = first or (section if section.is_live else None)
            yield LINE
        return first


def _split(sdp: str) -> Steps[_Text]:
    blocks, stray = [_Block()], None
    for piece, cost in pieces(sdp, _LINE_END):
        lines = _LINE_END.split(piece.replace("\ufeff", ""))
        for line in filter(None, [each.rstrip("\0").strip() for each in lines]):
            start = line[:20].lower()
            if start.startswith("m="):
                blocks.append(_Block())
            elif named := _NAMED.match(start):
                blocks[-1].values.setdefault(named[0], line[named.end() :].strip())
            elif start.startswith("a=candidate:"):
                blocks[-1].candidates.append(line[2:])
            elif start[1:2] != "=":
                stray = stray or line
            if not start.startswith(_ICE_LINES):
                blocks[-1].kept.append(line)
        yield cost + LINE * len(lines) // 2
    return _Text(blocks[0], blocks[1:], stray)


def _join(lines: Sequence[str]) -> str:
    return "\r\n".join([*lines, ""])


def live_sections(sdp: str) -> Steps[list[bool]]:
    return [section.is_live for section in (yield from _split(sdp)).sections]


def with_mux_only(sdp: str) -> str:
    """Add ``a=rtcp-mux-only`` to one of our descriptions, as RFC 9725 4.4.1 asks."""
    return re.sub(r"a=rtcp-mux\r\n(?!a=rtcp-mux-only)", r"\g<0>a=rtcp-mux-only\r\n", sdp)


def in_one_stream(sdp: str) -> str:
    """Put the tracks of our offer that name no stream in the first that is named (RFC 9725 4.4.2).

    If none is, they share the connection's default stream, whose id is its CNAME.
    """
    cname = re.search(r" cname:(\w+)", sdp)
    if cname is None:
        return sdp
    named = re.search(rf"^a=msid:(?!- |{cname[1]} )(\S+)", sdp, re.MULTILINE)
    line = f"\na=msid:{(named or cname)[1]} "
    return sdp.replace("\na=msid:- ", line).replace(f"\na=msid:{cname[1]} ", line)


@attrs.frozen
class SdpFragment:
    """The ICE attributes of one transport."""

    ufrag: str | None
    password: str | None = attrs.field(repr=False)
    candidates: tuple[str, ...]
    complete: bool

    @classmethod
    def parse(cls, text: str) -> Steps[Self]:
        """Read a fragment or a whole description, or raise `NegotiationError`."""
        split = yield from _split(text)
        if split.stray is not None:
            raise NegotiationError(f"{split.stray[:40]!r} is not a line of SDP")
        # Some clients write a fragment's m= line with port 0.
        section = (yield from split.tagged()) or next(iter(split.sections), _Block())
        values = split.session.values | section.values
        candidates = (*section.candidates, *split.session.candidates)
        if not candidates and values.keys().isdisjoint(_ICE_LINES):
            raise NegotiationError("the SDP fragment has neither ICE credentials nor candidates")
        return cls(values.get("a=ice-ufrag:"), values.get("a=ice-pwd:"), candidates, _END in values)

    def serialize(self, sdp: str) -> Steps[str]:
        """Write the fragment, with the ``m=`` line, mid and options of our description ``sdp``."""
        split = yield from _split(sdp)
        lines = (*split.session.kept, *((yield from split.tagged()) or _Block()).kept)
        kept = ("a=ice-lite", "a=ice-options:", "a=group:BUNDLE", "m=", "a=mid:")
        head = [line for line in lines if line.startswith(kept)]
        return _join([*head, *self._credentials(), *self._candidates()])

    def put_into(self, sdp: str) -> Steps[str]:
        """The peer's description ``sdp`` as it would be after this ICE restart."""
        if not (self.ufrag and self.password):
            raise NegotiationError("an ICE restart needs both a=ice-ufrag and a=ice-pwd")
        split = yield from _split(sdp)
        tagged = yield from split.tagged()
        lines = [*split.session.kept, *self._credentials()]
        for section in split.sections:
            lines += section.kept
            if section is tagged:
                lines += self._candidates()
        return _join(lines)

    def _credentials(self) -> list[str]:
        return [f"a=ice-ufrag:{self.ufrag}", f"a=ice-pwd:{self.password}"]

    def _candidates(self) -> list[str]:
        return [*(f"a={text}" for text in self.candidates), *([_END] if self.complete else [])]
