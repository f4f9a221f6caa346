"""Text to `Sdp`: lines, sections and their transport (RFC 8866, 8839, 8841, 8842, 9143).

Reading is as lenient as is safe, since descriptions are pasted, stored and written by devices.
Unknown lines are ignored, and so is everything about a rejected section but its mid.
"""

import re
from typing import get_args

import attrs

from ..._model.candidate import Candidate
from ..._model.errors import NegotiationError
from ..._model.signalling import IceCredentials
from .description import DATA_FORMAT, ICE_OPTIONS, Sdp, Section, Setup, Transport
from .lines import Attributes, Line, parse_number
from .parse_rtp import read_direction, read_extensions, read_max_bitrate, read_rtp

# Chromium's largest section is about 6 kB in 200 lines, so these hold several hundred of them.
MAX_SDP_SIZE = 4 * 1024 * 1024
MAX_LINES = 100_000
MAX_SECTIONS = 1024
MAX_CANDIDATES = 256  # per section; further ones are skipped
MAX_FINGERPRINTS = 16

_DIGEST_SIZES = {"sha-1": 20, "sha-224": 28, "sha-256": 32, "sha-384": 48, "sha-512": 64}
_DEFAULT_SCTP_PORT = 5000
_PORTS = range(65536)

_VERSION = re.compile(r"[vV]=[^=]+")  # Any will do, but not with the next line run into it.
_WORD = re.compile(r"[!-~]{1,256}")
_FINGERPRINT = re.compile(r"(\S+)\s+([0-9A-Fa-f]{2}(?::[0-9A-Fa-f]{2}){0,255})")
_SETUP = re.compile("|".join(get_args(Setup)), re.IGNORECASE | re.ASCII)
_SIZE = re.compile(r"[0-9]{1,30}")
_SCTPMAP = re.compile(r"([0-9]{1,5})\s+(\S+).*")


def split_lines(text: str) -> list[str]:
    """Every line, blank ones too, without surrounding space, byte order marks or C's NULs."""
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    lines = text.replace("\ufeff", "").split("\n", MAX_LINES)
    return [line.rstrip("\0").strip() for line in lines]


def parse(text: str) -> Sdp:
    """Parse a description, or raise a `NegotiationError` that names the line and the cause."""
    if len(text) > MAX_SDP_SIZE:
        raise NegotiationError(f"the SDP has {len(text)} characters; the limit is {MAX_SDP_SIZE}")
    lines = split_lines(text)
    attributes, blocks = _split_sections(lines)
    groups = (line.value.split() for line in attributes.all("group"))
    bundle = next((mids[1:] for mids in groups if mids[1:] and mids[0].upper() == "BUNDLE"), [])
    session = Section(
        media="",
        protocol="",
        format_names=(),
        transport=_read_transport(attributes, Transport()),
        candidates=_read_candidates(attributes),
        end_of_candidates="end-of-candidates" in attributes,
        direction=read_direction(attributes, "sendrecv"),
        extensions=read_extensions(attributes, ()),
        session_max_bitrate=read_max_bitrate(attributes),
        mixed_extensions="extmap-allow-mixed" in attributes,
    )
    levels = (attributes, *(own for _, own in blocks))
    options = " ".join(line.value for level in levels for line in level.all("ice-options"))
    stated = options.lower().replace(",", " ").split()
    return Sdp(
        sections=tuple(_read_section(line, own, session, len(blocks) == 1) for line, own in blocks),
        bundle=tuple(dict.fromkeys(bundle)),
        origin=next((line[2:].partition(" ")[0] for line in lines if line.startswith("o=")), "-"),
        ice_lite=any("ice-lite" in level for level in levels),
        ice_options=tuple(option for option in ICE_OPTIONS if option in stated),
    )


def _split_sections(lines: list[str]) -> tuple[Attributes, list[tuple[Line, Attributes]]]:
    if len(lines) > MAX_LINES:
        raise NegotiationError(f"the SDP has over {MAX_LINES} lines, which is the limit")
    _check_start(lines)
    session = attributes = Attributes()
    blocks: list[tuple[Line, Attributes]] = []
    for number, text in enumerate(lines, 1):
        if text.startswith(("a=", "A=")):
            attributes.add(number, text)
        elif text.startswith(("b=", "B=")):
            attributes.bandwidths.append(Line(number, text, text[2:]))
        elif text.startswith(("m=", "M=")):
            line, attributes = Line(number, text, text[2:]), Attributes()
            if len(blocks) == MAX_SECTIONS:
                raise line.error(f"over {MAX_SECTIONS} sections, which is the limit")
            blocks.append((line, attributes))
        elif text and text[1:2] != "=":
            raise Line(number, text, "").error("expected a letter, '=' and a value")
    return session, blocks


def _check_start(lines: list[str]) -> None:
    for number, text in enumerate(lines, 1):
        if _VERSION.fullmatch(text):
            return
        if text:
            cause = "not SDP, which starts with the line v=0"
            if "v=0\\" in text:
                cause += "; its line ends are still escaped, so decode the JSON first"
            elif text.startswith("v=0"):
                cause += "; its line ends were lost"
            raise Line(number, text, "").error(cause)
    raise NegotiationError("the SDP is empty")


def _read_section(line: Line, attributes: Attributes, session: Section, alone: bool) -> Section:
    fields = line.value.split()
    if len(fields) < 3 or not all(map(_WORD.fullmatch, fields)):
        raise line.error("expected a media type, a port, a protocol and formats")
    media, port, protocol, *names = fields
    section = Section(
        media=media.lower(),
        protocol=protocol,
        format_names=tuple(dict.fromkeys(names)),
        port=parse_number(line, port.partition("/")[0], "the port", _PORTS),
        line=line.number,
        mid=attributes.required("mid", _WORD, "a mid of 1 to 256 visible characters") or "",
        bundle_only="bundle-only" in attributes,
    )
    if section.rejected:
        return section
    if not names:
        raise line.error("the section lists no formats")
    section = attrs.evolve(
        section,
        transport=_read_transport(attributes, session.transport),
        candidates=_read_candidates(attributes) or session.candidates,
        end_of_candidates=session.end_of_candidates or "end-of-candidates" in attributes,
    )
    if section.media in ("audio", "video") and "RTP/" in protocol.upper():
        return read_rtp(section, attributes, session, alone=alone)
    if section.media == "application" and protocol.upper().endswith("DTLS/SCTP"):
        return _read_sctp(section, attributes)
    return section


def _read_transport(attributes: Attributes, inherited: Transport) -> Transport:
    expected = "1 to 256 visible characters"
    ufrag = attributes.required("ice-ufrag", _WORD, expected)
    password = attributes.required("ice-pwd", _WORD, expected)
    if inherited.credentials is not None:
        ufrag = ufrag or inherited.credentials.username_fragment
        password = password or inherited.credentials.password
    stated = attributes.required("setup", _SETUP, "actpass, active or passive") or ""
    return Transport(
        # The ufrag and the password may be given at different levels, so one may be missing here.
        # Negotiation refuses a section in which one is still missing.
        credentials=IceCredentials(ufrag or "", password or "") if ufrag or password else None,
        fingerprints=_read_fingerprints(attributes) or inherited.fingerprints,
        setup=next((s for s in get_args(Setup) if s == stated.lower()), inherited.setup),
        tls_id=next((line.value for line in attributes.stated("tls-id")), inherited.tls_id),
    )


def _read_fingerprints(attributes: Attributes) -> tuple[str, ...]:
    """The usable fingerprints. A bad line is an error only if there is no good one beside it."""
    found: dict[str, None] = {}
    faults = []
    for line in attributes.stated("fingerprint"):
        match = _FINGERPRINT.fullmatch(line.value)
        if match is None:
            faults.append((line, "expected a hash name and a fingerprint such as AB:CD:..."))
        elif (name := match[1].lower()) not in _DIGEST_SIZES:
            hashes = ", ".join(_DIGEST_SIZES)
            faults.append((line, f"the fingerprint's hash must be one of {hashes}"))
        elif match[2].count(":") + 1 != _DIGEST_SIZES[name]:
            faults.append((line, f"a {name} fingerprint has {_DIGEST_SIZES[name]} bytes"))
        else:
            found[f"{name} {match[2].upper()}"] = None
        if len(found) > MAX_FINGERPRINTS:
            raise line.error(f"over {MAX_FINGERPRINTS} fingerprints, which is the limit")
    for line, cause in faults:
        if not found:
            raise line.error(cause)
        line.skip(cause)
    return tuple(found)


def _read_candidates(attributes: Attributes) -> tuple[Candidate, ...]:
    lines = attributes.all("candidate")
    candidates = []
    for line in lines[:MAX_CANDIDATES]:
        try:
            candidates.append(Candidate.parse("candidate:" + line.text.partition(":")[2]))
        except NegotiationError:
            line.skip("malformed candidate")
    if len(lines) > MAX_CANDIDATES:
        lines[MAX_CANDIDATES].skip(f"it and the rest are over the limit of {MAX_CANDIDATES}")
    return tuple(candidates)


def _read_sctp(section: Section, attributes: Attributes) -> Section:
    """Read the SCTP attributes of a data section.

    The port is in ``a=sctp-port`` (RFC 8841). In that RFC's drafts it is the ``m=`` line's format
    instead, and some peers write both.
    """
    port = attributes.number("sctp-port", _PORTS)
    mapped = [
        int(match[1])
        for match in attributes.hints("sctpmap", _SCTPMAP)
        if match[2].lower() == DATA_FORMAT and int(match[1]) in _PORTS
    ]
    name = section.format_names[0].lower()
    if name.isdigit() and int(name) in _PORTS and "sctpmap" not in attributes:
        mapped = [int(name)]
    if name != DATA_FORMAT and not mapped:
        return section
    if port is None:
        port = mapped[0] if mapped else _DEFAULT_SCTP_PORT
    return attrs.evolve(
        section,
        sctp_port=port,
        sctpmap=bool(mapped),
        max_message_size=next(
            (int(m[0]) for m in attributes.hints("max-message-size", _SIZE)), None
        ),
    )
