"""Text to `Sdp`: lines, sections and their transport (RFC 8866, 8839, 8841, 8842, 9143).

Reading is as lenient as is safe, since descriptions are pasted, stored and written by devices.
Unknown lines are ignored, and so is everything about a rejected section but its mid.
"""

import re
from collections.abc import Iterable
from itertools import islice
from typing import Any, get_args

from ..._model.candidate import MAX_CANDIDATE_LENGTH, Candidate
from ..._model.errors import NegotiationError
from ..._model.signalling import IceCredentials
from ..._steps import CANDIDATE, LINE, PIECE, SECTION, Steps, finish, pieces
from .description import DATA_FORMAT, ICE_OPTIONS, Sdp, Section, Setup, Transport
from .lines import SPACE, Attributes, Line, parse_number
from .parse_rtp import read_direction, read_extensions, read_max_bitrate, read_rtp

# Chromium's largest section is about 6 kB in 200 lines, so these hold several hundred of them.
MAX_SDP_SIZE = 4 * 1024 * 1024
MAX_LINES = 100_000
MAX_SECTIONS = 1024
MAX_CANDIDATES = 256  # per section; further ones are skipped
_ENOUGH_CANDIDATES = 1024  # After so many in all, only those of the BUNDLE tag are read.
MAX_FINGERPRINTS = 16
_MAX_UNKNOWN_MIDS = 4096  # Further on in a BUNDLE group, only the mids of a=mid lines are kept.

_DIGEST_SIZES = {"sha-1": 20, "sha-224": 28, "sha-256": 32, "sha-384": 48, "sha-512": 64}
_DEFAULT_SCTP_PORT = 5000
_TRANSPORT_NAMES = ("ice-ufrag", "ice-pwd", "setup", "fingerprint", "tls-id")
_PORTS = range(65536)

_VERSION = re.compile(r"[vV]=[^=]++")  # Any will do, but not with the next line run into it.
_WORD = re.compile(r"[!-~]{1,256}")
_FINGERPRINT = re.compile(r"(\S++)\s++([0-9A-Fa-f]{2}(?::[0-9A-Fa-f]{2}){0,255})")
_SETUP = re.compile("|".join(get_args(Setup)), re.IGNORECASE | re.ASCII)
_OPTION_END = re.compile(r"[\s,]")
_SETUPS = {name: name for name in get_args(Setup)}
_PAYLOAD_TYPE = re.compile("0*[0-9]{1,3}")
_SIZE = re.compile(r"[0-9]{1,30}")
_SCTPMAP = re.compile(r"([0-9]{1,5})\s++(\S++).*")


def _raw_lines(text: str) -> list[str]:
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.replace("\ufeff", "").split("\n", MAX_LINES)


def split_lines(text: str) -> list[str]:
    """Every line, blank ones too, without surrounding space, byte order marks or C's NULs."""
    return [line.rstrip("\0").strip() for line in _raw_lines(text)]


def parse(text: str) -> Sdp:
    """Parse a description, or raise a `NegotiationError` that names the line and the cause."""
    return finish(parse_in_steps(text))


def parse_in_steps(text: str) -> Steps[Sdp]:
    if len(text) > MAX_SDP_SIZE:
        raise NegotiationError(f"the SDP has {len(text)} characters; the limit is {MAX_SDP_SIZE}")
    origin, attributes, blocks = yield from _split_sections(text)
    session = Section(
        media="",
        protocol="",
        format_names=(),
        transport=(yield from _read_transport(attributes, Transport())),
        candidates=(yield from _read_candidates(attributes)),
        end_of_candidates="end-of-candidates" in attributes,
        direction=read_direction(attributes, "sendrecv"),
        extensions=(yield from read_extensions(attributes, ())),
        session_max_bitrate=(yield from read_max_bitrate(attributes)),
        mixed_extensions="extmap-allow-mixed" in attributes,
    )
    mids = [next((e.value for e in own.stated("mid", last_first=True)), "") for _, own in blocks]
    bundle = yield from _read_bundle(attributes, set(mids))
    sections, listed = [], 0
    for mid, (line, own) in zip(mids, blocks, strict=True):
        if listed >= _ENOUGH_CANDIDATES and bundle[:1] != (mid,):
            own.forget("candidate")
        listed += min(own.count("candidate"), MAX_CANDIDATES)
        sections.append((yield from _read_section(line, own, session, len(blocks) == 1)))
        yield SECTION
    levels = (attributes, *(own for _, own in blocks))
    return Sdp(
        sections=tuple(sections),
        bundle=bundle,
        origin=origin,
        ice_lite=any("ice-lite" in level for level in levels),
        ice_options=(yield from _read_ice_options(levels)),
    )


def _split_sections(sdp: str) -> Steps[tuple[str, Attributes, list[tuple[Line, Attributes]]]]:
    """The user name of the ``o=`` line, the session's attributes, and each section's."""
    lines = _raw_lines(sdp)
    yield len(lines) // 10
    if len(lines) > MAX_LINES:
        raise NegotiationError(f"the SDP has over {MAX_LINES} lines, which is the limit")
    session = attributes = Attributes()
    blocks: list[tuple[Line, Attributes]] = []
    origin, begun = None, False
    for number, raw in enumerate(lines, 1):
        if not number % PIECE:
            yield PIECE * LINE
        if not (text := raw.rstrip("\0").strip()):
            continue
        if not begun:
            _check_start(number, text)
            begun = True
        elif (start := text[:2]) in ("a=", "A="):
            attributes.add(number, text)
        elif start in ("b=", "B="):
            attributes.add_bandwidth(number, text)
        elif start in ("m=", "M="):
            line, attributes = Line(number, text, text[2:]), Attributes()
            if len(blocks) == MAX_SECTIONS:
                raise line.error(f"over {MAX_SECTIONS} sections, which is the limit")
            blocks.append((line, attributes))
        elif start == "o=" and origin is None:
            origin = text[2:].partition(" ")[0]
        elif start[1:] != "=":
            raise Line(number, text, "").error("expected a letter, '=' and a value")
    if not begun:
        raise NegotiationError("the SDP is empty")
    return "-" if origin is None else origin, session, blocks


def _check_start(number: int, text: str) -> None:
    if not _VERSION.fullmatch(text):
        cause = "not SDP, which starts with the line v=0"
        if "v=0\\" in text:
            cause += "; its line ends are still escaped, so decode the JSON first"
        elif text.startswith("v=0"):
            cause += "; its line ends were lost"
        raise Line(number, text, "").error(cause)


def _read_bundle(attributes: Attributes, named: set[str]) -> Steps[tuple[str, ...]]:
    for line in attributes.all("group"):
        yield LINE
        semantics, *rest = line.value.split(None, 1) or [""]
        if rest and semantics.upper() == "BUNDLE":
            mids: dict[str, None] = {}
            for piece, cost in pieces(rest[0], SPACE):
                words = piece.split()
                crowded = len(mids) >= _MAX_UNKNOWN_MIDS
                mids |= dict.fromkeys(filter(named.__contains__, words) if crowded else words)
                yield cost
            return tuple(mids)
    return ()


def _read_ice_options(levels: Iterable[Attributes]) -> Steps[tuple[str, ...]]:
    stated: set[str] = set()
    for line in (line for level in levels for line in level.all("ice-options")):
        yield LINE
        for piece, cost in pieces(line.value, _OPTION_END):
            stated |= set(ICE_OPTIONS).intersection(piece.lower().replace(",", " ").split())
            yield cost
    return tuple(option for option in ICE_OPTIONS if option in stated)


def _read_media_line(line: Line) -> Steps[list[str]]:
    """Its fields. Of a line that is thousands long, the later ones are kept only if numbers."""
    fields: list[str] = []
    valid = True
    for piece, cost in pieces(line.value, SPACE):
        words = piece.split()
        letters = "".join(words)
        valid &= letters.isascii() and letters.isprintable()
        valid &= max(map(len, words), default=0) <= 256
        if len(fields) > 3:
            fields[3:] = dict.fromkeys((*fields[3:], *filter(_PAYLOAD_TYPE.fullmatch, words)))
            cost += len(fields) // 10
        else:
            fields += words
        yield cost
    if len(fields) < 3 or not valid:
        raise line.error("expected a media type, a port, a protocol and formats")
    return fields


def _read_section(
    line: Line, attributes: Attributes, session: Section, alone: bool
) -> Steps[Section]:
    media, port, protocol, *listed = yield from _read_media_line(line)
    media, names = media.lower(), tuple(dict.fromkeys(listed))
    fields: dict[str, Any] = {
        "port": parse_number(line, port.partition("/")[0], "the port", _PORTS),
        "mid": attributes.required("mid", _WORD, "a mid of 1 to 256 visible characters") or "",
        "bundle_only": "bundle-only" in attributes,
    }
    if fields["port"] or fields["bundle_only"]:
        if not names:
            raise line.error("the section lists no formats")
        fields["transport"] = yield from _read_transport(attributes, session.transport)
        fields["candidates"] = (yield from _read_candidates(attributes)) or session.candidates
        fields["end_of_candidates"] = session.end_of_candidates or "end-of-candidates" in attributes
        if media in ("audio", "video") and "RTP/" in protocol.upper():
            fields |= yield from read_rtp(media, names, attributes, session, alone=alone)
        elif media == "application" and protocol.upper().endswith("DTLS/SCTP"):
            fields |= yield from _read_sctp(names[0].lower(), attributes)
    return Section(media=media, protocol=protocol, format_names=names, line=line.number, **fields)


def _read_transport(attributes: Attributes, inherited: Transport) -> Steps[Transport]:
    if not any(map(attributes.__contains__, _TRANSPORT_NAMES)):
        return inherited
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
        fingerprints=(yield from _read_fingerprints(attributes)) or inherited.fingerprints,
        setup=_SETUPS.get(stated.lower(), inherited.setup),
        tls_id=next((line.value for line in attributes.stated("tls-id")), inherited.tls_id),
    )


def _read_fingerprints(attributes: Attributes) -> Steps[tuple[str, ...]]:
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
        del faults[MAX_FINGERPRINTS:]
        yield 3 * LINE
    for line, cause in faults:
        if not found:
            raise line.error(cause)
        attributes.skip(line, cause)
    return tuple(found)


def _read_candidates(attributes: Attributes) -> Steps[tuple[Candidate, ...]]:
    candidates = []
    for index, line in enumerate(islice(attributes.all("candidate"), MAX_CANDIDATES + 1)):
        if index == MAX_CANDIDATES:
            attributes.skip(line, f"it and the rest are over the limit of {MAX_CANDIDATES}")
            break
        try:
            candidates.append(Candidate.parse("candidate:" + line.text.partition(":")[2]))
        except NegotiationError:
            attributes.skip(line, "malformed candidate")
        yield CANDIDATE + min(len(line.text), MAX_CANDIDATE_LENGTH) // 16
    return tuple(candidates)


def _read_sctp(name: str, attributes: Attributes) -> Steps[dict[str, Any]]:
    """The SCTP fields of a data section whose format is ``name``.

    The port is in ``a=sctp-port`` (RFC 8841). In that RFC's drafts it is the ``m=`` line's format
    instead, and some peers write both.
    """
    port = attributes.number("sctp-port", _PORTS)
    mapped = size = None
    for match in attributes.hints("sctpmap", _SCTPMAP):
        if match and match[2].lower() == DATA_FORMAT and int(match[1]) in _PORTS:
            mapped = int(match[1])
            break
        yield LINE
    if name.isdigit() and int(name) in _PORTS and "sctpmap" not in attributes:
        mapped = int(name)
    if name != DATA_FORMAT and mapped is None:
        return {}
    if port is None:
        port = _DEFAULT_SCTP_PORT if mapped is None else mapped
    for match in attributes.hints("max-message-size", _SIZE):
        if match:
            size = int(match[0])
            break
        yield LINE
    return {"sctp_port": port, "sctpmap": mapped is not None, "max_message_size": size}
