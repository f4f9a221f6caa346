"""The attributes of an audio or video section.

Formats (RFC 8866, RFC 4585, RFC 4588), header extensions (RFC 8285), sources (RFC 5576),
streams (RFC 8830), simulcast (RFC 8851, 8853) and bandwidth (RFC 8866 5.8, RFC 3890).
"""

import re
from collections.abc import Sequence
from itertools import chain, islice
from typing import Any, get_args

from ..._model.codecs import is_dtmf
from ..._model.media import Codec, Feedback
from ..._model.plan import Format, RemoteSource
from ..._model.states import Direction
from ..._steps import LINE, Steps, pieces
from .description import RTCP_FEEDBACK, Extension, Section
from .lines import SPACE, Attributes

# Per section. What is beyond them is ignored.
MAX_SOURCES = 64
MAX_RIDS = 16
MAX_STREAM_IDS = 64
MAX_PARAMETERS = 64  # per format
MAX_PARAMETER_LENGTH = 8192  # more than the parameter sets that a stream remembers

_MAX_PAYLOAD_TYPE = 127
_MAX_EXTENSION_ID = 255
_MAX_SSRC = 2**32 - 1

_BAD_RTPMAP = "expected a payload type up to 127 and a codec such as VP8/90000"

# RFC 3551 6: these need no rtpmap.
STATIC_AUDIO = {
    0: Codec("audio/PCMU", 8000),
    3: Codec("audio/GSM", 8000),
    8: Codec("audio/PCMA", 8000),
    9: Codec("audio/G722", 8000),
    13: Codec("audio/CN", 8000),
    18: Codec("audio/G729", 8000),
}

_STATIC_ENCODINGS = {n: (c.mime_type, c.clock_rate, c.channels) for n, c in STATIC_AUDIO.items()}

# These run at 90 kHz, whatever a camera writes. Browsers don't read the rate either.
_FIXED_CLOCK = frozenset(f"video/{name}" for name in ("h264", "h265", "vp8", "vp9", "av1"))

_DIRECTIONS: dict[str, Direction] = {name: name for name in get_args(Direction)}
_BANDWIDTH_UNITS = {"AS": 1000, "TIAS": 1}  # in bits per second
_RTX: frozenset[Feedback] = frozenset({"rtx"})
_FEEDBACK_BY_TEXT = {text: name for name, text in RTCP_FEEDBACK.items()}

_RTPMAP = re.compile(
    r"([0-9]{1,9})\s++([!-.0-~]{1,127})/([0-9]{1,10})(?:/([0-9]{1,3})?)?(?:\s.*+)?"
)
_FMTP = re.compile(r"([0-9]{1,3})(?:\s(.*+))?")
_RTCP_FB = re.compile(r"([0-9]{1,3}|\*)\s(.*+)")
_EXTMAP = re.compile(r"([0-9]{1,5})(?:/(\w++))?\s++([!-~]++)(?:\s.*+)?")
_SSRC = re.compile(r"([0-9]{1,10})(?:\s(.*+))?")
_SSRC_GROUP = re.compile(r"(\S++)((?:\s++[0-9]{1,10}\b){1,64})(?:\s.*+)?")
_MSID = re.compile(r"([!-~]{1,256})(?:\s++([!-~]{1,256}))?")
_BANDWIDTH = re.compile(r"([!-9;-~]++)\s*+:\s*+([0-9]{1,20})")
_MILLISECONDS = re.compile(r"[0-9]{1,6}(?:\.[0-9]{1,20})?")
_RID = re.compile(r"([A-Za-z0-9_-]{1,255})\s++(send|recv)(?:\s.*+)?")
_SEMICOLON = re.compile(";")


def read_rtp(
    kind: str, names: Sequence[str], attributes: Attributes, session: Section, *, alone: bool
) -> Steps[dict[str, Any]]:
    """The RTP fields of a section that lists these formats, with what it inherits from ``session``.

    A bad ``rtpmap`` is skipped, unless the section is ``alone`` and that leaves it no codec.
    """
    codecs = yield from _read_codecs(kind, names, attributes, alone)
    fields: dict[str, Any] = {
        "direction": read_direction(attributes, session.direction),
        "formats": (yield from _read_formats(codecs, attributes)),
        "extensions": (yield from read_extensions(attributes, session.extensions)),
        "mixed_extensions": session.mixed_extensions or "extmap-allow-mixed" in attributes,
        "rtcp_mux": "rtcp-mux" in attributes or "rtcp-mux-only" in attributes,
        "reduced_size_rtcp": "rtcp-rsize" in attributes,
        "session_max_bitrate": session.session_max_bitrate,
    }
    if "b=" in attributes:
        fields["max_bitrate"] = yield from read_max_bitrate(attributes)
    if "ptime" in attributes or "maxptime" in attributes:
        usual = yield from _read_time(attributes, "ptime")
        fields["packet_times"] = usual, (yield from _read_time(attributes, "maxptime"))
    if "msid" in attributes or "ssrc" in attributes or "ssrc-group" in attributes:
        fields["track_id"], fields["stream_ids"] = yield from _read_msid(attributes)
        fields["sources"] = yield from _read_sources(attributes)
    if "rid" in attributes:
        sent = yield from _read_rids(attributes, "send")
        received = yield from _read_rids(attributes, "recv")
        fields["send_rids"], fields["receive_rids"] = tuple(sent), tuple(received)
        fields["paused_rids"] = frozenset(r for r, paused in (sent | received).items() if paused)
    return fields


def read_max_bitrate(attributes: Attributes) -> Steps[int | None]:
    """The lowest of the ``b=AS`` and ``b=TIAS`` lines, in bits per second.

    Zero is no limit, as in Chromium. RFC 3264 5.1 would have it stop the media, but discourages
    it, and a WebRTC peer uses a direction for that.
    """
    lowest = None
    for match in attributes.hints("b=", _BANDWIDTH):
        if match and (limit := _BANDWIDTH_UNITS.get(match[1].upper(), 0) * int(match[2])):
            lowest = min(lowest or limit, limit)
        yield LINE
    return lowest


def _read_time(attributes: Attributes, name: str) -> Steps[float | None]:
    """``a=ptime`` or ``a=maxptime`` (RFC 8866 6.4, 6.5), in seconds."""
    for match in attributes.hints(name, _MILLISECONDS):
        if match and (milliseconds := float(match[0])):
            return milliseconds / 1000
        yield LINE
    return None


def read_direction(attributes: Attributes, inherited: Direction) -> Direction:
    """Of several directions the last counts, as in Chromium."""
    last = max(_DIRECTIONS.values(), key=attributes.last_number)
    return last if last in attributes else inherited


def read_extensions(
    attributes: Attributes, inherited: tuple[Extension, ...]
) -> Steps[tuple[Extension, ...]]:
    found: dict[int, Extension] = {}
    for match in attributes.hints("extmap", _EXTMAP):
        if match and 1 <= (number := int(match[1])) <= _MAX_EXTENSION_ID and number not in found:
            direction = _DIRECTIONS.get((match[2] or "").lower(), "sendrecv")
            found[number] = Extension(number, match[3], direction)
        yield LINE
    if not found:
        return inherited
    return (*found.values(), *[other for other in inherited if other.id not in found])


def _read_formats(codecs: dict[int, Codec], attributes: Attributes) -> Steps[tuple[Format, ...]]:
    rtx = {number: codec for number, codec in codecs.items() if _is_rtx(codec)}
    repairs = {codec.parameters.get("apt"): number for number, codec in reversed(rtx.items())}
    feedback = yield from _read_feedback(attributes)
    shared = frozenset(feedback.get("*", ()))
    formats = []
    for number, codec in codecs.items():
        if number not in rtx:
            rtx_type = repairs.get(name := str(number))
            kinds = shared.union(feedback[name]) if name in feedback else shared
            if rtx_type is not None:
                kinds |= _RTX
            formats.append(Format(number, codec, rtx_type, kinds))
    yield 2 * LINE * len(codecs)
    return tuple(formats)


def _is_rtx(codec: Codec) -> bool:
    return codec.mime_type.lower().endswith("/rtx")


def _read_codecs(
    kind: str, names: Sequence[str], attributes: Attributes, alone: bool
) -> Steps[dict[int, Codec]]:
    """The section's codecs by payload type, in the order of the ``m=`` line."""
    encodings = dict(_STATIC_ENCODINGS) if kind == "audio" else {}
    malformed = None
    for line in attributes.stated("rtpmap"):
        match = _RTPMAP.fullmatch(line.value)
        if match is None or int(match[1]) > _MAX_PAYLOAD_TYPE or not int(match[3]):
            attributes.skip(line, _BAD_RTPMAP)
            malformed = malformed or line
        elif (name := f"{kind}/{match[2]}").lower() in _FIXED_CLOCK:
            encodings[int(match[1])] = name, 90000, None
        else:
            encodings[int(match[1])] = name, int(match[3]), int(match[4]) if match[4] else None
        yield LINE
    parameters: dict[int, dict[str, str]] = {number: {} for number in encodings}
    for match in attributes.hints("fmtp", _FMTP):
        known = parameters.get(int(match[1])) if match else None
        yield LINE + (_add_parameters(known, match[2] or "") if match and known is not None else 0)
    listed = {}
    for number in map(int, filter(str.isdigit, names)):
        if number in encodings:
            name, rate, channels = encodings[number]
            listed[number] = Codec(name, rate, channels=channels, parameters=parameters[number])
    yield LINE * len(names)
    if alone and malformed and all(_is_rtx(codec) or is_dtmf(codec) for codec in listed.values()):
        raise malformed.error(_BAD_RTPMAP)
    return listed


def _add_parameters(known: dict[str, str], text: str) -> int:
    """Add those of an ``fmtp`` value, and return the cost.

    A bare item, such as telephone-event's ``0-15``, maps to ``""``.
    """
    parts = text.split(";", MAX_PARAMETERS)[:MAX_PARAMETERS]
    for part in parts:
        name, _, value = part.partition("=")
        name, value = name.strip().lower(), value.strip()
        fits = len(name) + len(value) <= MAX_PARAMETER_LENGTH
        if name and fits and (len(known) < MAX_PARAMETERS or name in known):
            known[name] = value
    return len(parts) // 4


def _read_feedback(attributes: Attributes) -> Steps[dict[str, set[Feedback]]]:
    feedback: dict[str, set[Feedback]] = {}
    for match in attributes.hints("rtcp-fb", _RTCP_FB):
        if match and (name := _FEEDBACK_BY_TEXT.get(" ".join(match[2].lower().split(None, 2)))):
            feedback.setdefault(match[1], set()).add(name)
        yield LINE
    return feedback


def _read_msid(attributes: Attributes) -> Steps[tuple[str | None, tuple[str, ...]]]:
    track_id = None
    stream_ids: dict[str, None] = {}
    for match in attributes.hints("msid", _MSID):
        if match and track_id is None:
            track_id = match[2] or ""
        if match and match[1] != "-" and len(stream_ids) < MAX_STREAM_IDS:
            stream_ids[match[1]] = None
        yield LINE
    # GStreamer has it only as an attribute of the source.
    for line in attributes.all("ssrc") if track_id is None else ():
        if match := _MSID.fullmatch(line.value.partition(" msid:")[2]):
            return match[2] or "", () if match[1] == "-" else (match[1],)
        yield LINE
    return track_id, tuple(stream_ids)


def _read_sources(attributes: Attributes) -> Steps[tuple[RemoteSource, ...]]:
    """The primary SSRCs. Those of an ``a=ssrc-group:SIM`` come first, named by their places."""
    ssrcs: dict[int, None] = {}
    for match in attributes.hints("ssrc", _SSRC):
        if match and (ssrc := int(match[1])) <= _MAX_SSRC:
            ssrcs[ssrc] = None
        yield LINE
    repairs, parities, secondary = {}, {}, set()
    layers: list[int] = []
    for match in attributes.hints("ssrc-group", _SSRC_GROUP):
        members = match[2].split() if match else []
        yield LINE + len(members) // 4
        group = list(dict.fromkeys(map(int, members)))
        if match is None or len(group) < 2 or max(group) > _MAX_SSRC:
            continue
        if (semantics := match[1].upper()) == "SIM":
            layers = layers or group[:MAX_RIDS]
        elif semantics in ("FID", "FEC", "FEC-FR"):
            ssrcs.setdefault(group[0])
            secondary.add(group[1])
            if semantics == "FID":
                repairs[group[0]] = group[1]
            elif semantics == "FEC-FR":
                parities[group[0]] = group[1]
    rids = {ssrc: str(n) for n, ssrc in enumerate(s for s in layers if s not in secondary)}
    others = (ssrc for ssrc in ssrcs if ssrc not in secondary and ssrc not in rids)
    return tuple(
        RemoteSource(ssrc, repairs.get(ssrc), parities.get(ssrc), rids.get(ssrc))
        for ssrc in islice(chain(rids, others), MAX_SOURCES)
    )


def _read_rids(attributes: Attributes, direction: str) -> Steps[dict[str, bool]]:
    """The rids of ``a=simulcast`` that have an ``a=rid``, and whether each is paused.

    Of each set of alternatives, the first is taken.
    """
    declared = set()
    for match in attributes.hints("rid", _RID):
        if match and match[2] == direction:
            declared.add(match[1])
        yield LINE
    paused: dict[str, bool] = {}
    streams = yield from _read_streams(attributes, direction)
    for piece, cost in pieces(streams.removeprefix("rid="), _SEMICOLON):
        for stream in piece.split(";"):
            rid = stream.partition(",")[0].lstrip("~")
            if rid in declared and (len(paused) < MAX_RIDS or rid in paused):
                paused[rid] = stream.startswith("~")
        yield 3 * cost
    return paused


def _read_streams(attributes: Attributes, direction: str) -> Steps[str]:
    """The word after ``direction`` in the first ``a=simulcast``."""
    words: list[str] = []
    for line in islice(attributes.all("simulcast"), 1):
        for piece, cost in pieces(line.value, SPACE):
            words = words[-1:] + piece.split()
            if direction in words[:-1]:
                return words[words.index(direction) + 1]
            yield cost
    return ""
