"""SDP fragments (RFC 8840), which carry trickled candidates and ICE restarts in a PATCH."""

import re
from collections.abc import Sequence
from typing import Self

import attrs

from .. import NegotiationError

SDP_TYPE = "application/sdp"
FRAGMENT_TYPE = "application/trickle-ice-sdpfrag"

_END = "a=end-of-candidates"
_ICE_LINES = ("a=ice-ufrag:", "a=ice-pwd:", "a=candidate:", _END)


def _lines(text: str) -> list[str]:
    lines = (line.rstrip("\0").strip() for line in re.split(r"[\r\n]+", text.replace("\ufeff", "")))
    return [line for line in lines if line]


def _value(lines: Sequence[str], prefix: str) -> str | None:
    values = (line[len(prefix) :] for line in lines if line.lower().startswith(prefix))
    return next((value.strip() for value in values), None)


def _split(sdp: str) -> tuple[list[str], list[list[str]]]:
    """The session's lines and each section's."""
    blocks: list[list[str]] = [[]]
    for line in _lines(sdp):
        if line.lower().startswith("m="):
            blocks.append([])
        blocks[-1].append(line)
    return blocks[0], blocks[1:]


def _join(lines: Sequence[str]) -> str:
    return "".join(f"{line}\r\n" for line in lines)


def _is_live(section: Sequence[str]) -> bool:
    return section[0].split()[1:2] != ["0"] or _value(section, "a=bundle-only") is not None


def _tagged(session: Sequence[str], sections: Sequence[list[str]]) -> list[str]:
    """The section that describes the transport: the BUNDLE tag, or else the first live one."""
    live = [section for section in sections if _is_live(section)]
    tag = (_value(session, "a=group:bundle") or "").split()[:1]
    return next((s for s in live if [_value(s, "a=mid:")] == tag), live[0] if live else [])


def live_sections(sdp: str) -> list[bool]:
    return [_is_live(section) for section in _split(sdp)[1]]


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
    def parse(cls, text: str) -> Self:
        """Read a fragment or a whole description, or raise `NegotiationError`."""
        session, sections = _split(text)
        for line in (line for block in (session, *sections) for line in block):
            if line[1:2] != "=":
                raise NegotiationError(f"{line[:40]!r} is not a line of SDP")
        # Some clients write a fragment's m= line with port 0.
        lines = [*(_tagged(session, sections) or next(iter(sections), [])), *session]
        if not any(line.lower().startswith(_ICE_LINES) for line in lines):
            raise NegotiationError("the SDP fragment has neither ICE credentials nor candidates")
        return cls(
            _value(lines, "a=ice-ufrag:"),
            _value(lines, "a=ice-pwd:"),
            tuple(line[2:] for line in lines if line.lower().startswith("a=candidate:")),
            _value(lines, _END) is not None,
        )

    def serialize(self, sdp: str) -> str:
        """Write the fragment, with the ``m=`` line, mid and options of our description ``sdp``."""
        session, sections = _split(sdp)
        kept = ("a=ice-lite", "a=ice-options:", "a=group:BUNDLE", "m=", "a=mid:")
        head = [line for line in (*session, *_tagged(session, sections)) if line.startswith(kept)]
        return _join([*head, *self._credentials(), *self._candidates()])

    def put_into(self, sdp: str) -> str:
        """The peer's description ``sdp`` as it would be after this ICE restart."""
        if not (self.ufrag and self.password):
            raise NegotiationError("an ICE restart needs both a=ice-ufrag and a=ice-pwd")
        session, sections = _split(sdp)
        tagged = _tagged(session, sections)
        lines = []
        for block in (session, *sections):
            lines += [line for line in block if not line.lower().startswith(_ICE_LINES)]
            if block is session:
                lines += self._credentials()
            elif block is tagged:
                lines += self._candidates()
        return _join(lines)

    def _credentials(self) -> list[str]:
        return [f"a=ice-ufrag:{self.ufrag}", f"a=ice-pwd:{self.password}"]

    def _candidates(self) -> list[str]:
        return [*(f"a={text}" for text in self.candidates), *([_END] if self.complete else [])]
