"""An ICE candidate and its text form (RFC 8839 5.1, with ``tcptype`` from RFC 6544 4.5)."""

import ipaddress
import re
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple, Self, TypeAlias, TypeVar, get_args

import attrs

from .errors import NegotiationError
from .signalling import IceCandidate

MAX_HELD = 256  # How many candidates `HeldCandidates` keeps. Beyond it the oldest is dropped.

_END = ("", "end-of-candidates", "a=end-of-candidates")

CandidateType: TypeAlias = Literal["host", "srflx", "prflx", "relay"]
TcpType: TypeAlias = Literal["active", "passive", "so"]

# Several times the longest line that a browser writes, and room for the longest name and ufrag.
MAX_CANDIDATE_LENGTH = 2048

_PREFIX = re.compile(r"(?:a=)?(?:candidate:)?", re.IGNORECASE)
_TOKEN = re.compile(r"[!-~]+")
_HOST_NAME = re.compile(r"[a-z0-9_.-]{1,253}")
_T = TypeVar("_T", bound=str)


@attrs.frozen
class Candidate:
    """An ICE candidate: a transport address at which an agent may be reachable.

    ``protocol`` is in lower case, and may be one that we don't speak. ``address`` is an IP address
    in its canonical form, or a name in lower case.
    """

    foundation: str
    component: int
    protocol: str
    priority: int
    address: str
    port: int
    type: CandidateType
    related_address: str | None = attrs.field(default=None, kw_only=True)
    related_port: int | None = attrs.field(default=None, kw_only=True)
    tcp_type: TcpType | None = attrs.field(default=None, kw_only=True)
    # The "ufrag" extension, by which browsers say which generation a candidate belongs to.
    username_fragment: str | None = attrs.field(default=None, kw_only=True, eq=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read one, with or without ``a=`` and ``candidate:``, or raise NegotiationError."""
        try:
            return cls._from_fields(_split(text))
        except ValueError as error:
            raise NegotiationError(f"bad candidate {text[:120]!r}: {error}") from None

    @classmethod
    def _from_fields(cls, fields: list[str]) -> Self:
        foundation, component, protocol, priority, address, port, _, kind = fields[:8]
        names = (name.lower() for name in fields[8::2])
        extensions = dict(zip(names, fields[9::2], strict=False))
        related_address, related_port = _related(extensions)
        tcp_type = extensions.get("tcptype")
        return cls(
            foundation,
            _number("component", component, 256),
            protocol.lower(),
            _number("priority", priority, 2**32 - 1),
            _address(address),
            _number("port", port, 65535),
            _choice("type", kind, get_args(CandidateType)),
            related_address=related_address,
            related_port=related_port,
            tcp_type=_choice("tcptype", tcp_type, get_args(TcpType)) if tcp_type else None,
            username_fragment=extensions.get("ufrag"),
        )

    def serialize(self) -> str:
        """The form that follows ``a=`` in SDP, and that is trickled."""
        text = (
            f"candidate:{self.foundation} {self.component} {self.protocol} {self.priority}"
            f" {self.address} {self.port} typ {self.type}"
        )
        if self.related_address is not None:
            text += f" raddr {self.related_address} rport {self.related_port or 0}"
        if self.tcp_type is not None:
            text += f" tcptype {self.tcp_type}"
        return text


def _split(text: str) -> list[str]:
    if len(text) > MAX_CANDIDATE_LENGTH:
        raise ValueError(f"it is longer than {MAX_CANDIDATE_LENGTH} characters")
    fields = _PREFIX.sub("", text.lstrip("\ufeff").strip(), count=1).split()
    if len(fields) > 6 and fields[5].lower() == "typ":
        fields.insert(0, "")  # some cameras leave the foundation empty
    if len(fields) < 8 or fields[6].lower() != "typ":
        raise ValueError("expected 'foundation component transport priority address port typ TYPE'")
    if not all(_TOKEN.fullmatch(field) for field in fields if field):
        raise ValueError("it holds a character that is not printable ASCII")
    return fields


def _number(what: str, text: str, largest: int) -> int:
    if not (text.isdigit() and int(text) <= largest):
        raise ValueError(f"the {what} {text[:40]!r} is not a number from 0 to {largest}")
    return int(text)


def _choice(what: str, text: str, choices: tuple[_T, ...]) -> _T:
    for choice in choices:
        if choice == text.lower():
            return choice
    raise ValueError(f"the {what} {text[:40]!r} is not one of {', '.join(choices)}")


def _address(text: str) -> str:
    if ":" in text:
        # A zone names one of the peer's interfaces, and means nothing here.
        address = ipaddress.IPv6Address(text.strip("[]").partition("%")[0])
        return str(address.ipv4_mapped or address)
    if text.replace(".", "").isdigit():
        return str(ipaddress.IPv4Address(text))
    if not _HOST_NAME.fullmatch(text.lower()):
        raise ValueError(f"{text[:40]!r} is neither an IP address nor a host name")
    return text.lower()


def _related(extensions: dict[str, str]) -> tuple[str | None, int | None]:
    """Read ``raddr`` and ``rport``. They are only diagnostic, so bad ones are ignored."""
    try:
        return _address(extensions["raddr"]), _number("rport", extensions["rport"], 65535)
    except (KeyError, ValueError):
        return None, None


class Trickled(NamedTuple):
    """A trickled candidate (RFC 8838), with the m= section and the ICE generation that it names."""

    candidate: Candidate | None  # None is the end of candidates
    mid: str | None = None
    position: int | None = None
    ufrag: str | None = None

    @classmethod
    def parse(cls, value: IceCandidate | None) -> "Trickled":
        if value is None:
            return cls(None)
        text = value.candidate.replace("\ufeff", "").strip()
        candidate = None if text in _END else Candidate.parse(text)
        ufrag = value.username_fragment or (candidate.username_fragment if candidate else None)
        # No description has a mid or ufrag of over 256 characters. Cutting them to 257 bounds the
        # memory of a held candidate, and one that was too long still matches nothing.
        mid = value.sdp_mid and value.sdp_mid[:257]
        return cls(candidate, mid, value.sdp_mline_index, ufrag and ufrag[:257])


class HeldCandidates:
    """Trickled candidates that came before the description or credentials that they belong to."""

    def __init__(self) -> None:
        self._held: list[Trickled] = []

    def hold(self, trickled: Trickled) -> None:
        self._held = [*self._held, trickled][-MAX_HELD:]

    def __iter__(self) -> Iterator[Trickled]:
        return iter(self._held)

    def copy(self) -> "HeldCandidates":
        other = HeldCandidates()
        other._held = self._held
        return other

    def release(self, accept: Callable[[Trickled], bool]) -> None:
        """Offer each to ``accept``, oldest first, and keep those that it refuses."""
        self._held = [each for each in self._held if not accept(each)]
