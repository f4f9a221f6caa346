"""The attributes of an audio or video section.

Formats (RFC 8866, RFC 4585, RFC 4588), header extensions (RFC 8285), sources (RFC 5576),
streams (RFC 8830), simulcast (RFC 8851, 8853) and bandwidth (RFC 8866 5.8, RFC 3890).
"""

import re
from collections.abc import Iterable
from itertools import islice
from typing import get_args

import attrs

from ..._model.codecs import is_dtmf
from ..._model.media import Codec, Feedback
from ..._model.plan import Format, RemoteSource
from ..._model.states import Direction
from .description import RTCP_FEEDBACK, Extension, Section
from .lines import Attributes

# Per section. What is beyond them is ignored.
MAX_SOURCES = 64
MAX_RIDS = 16
MAX_STREAM_IDS = 64
MAX_PARAMETERS = 64  # per format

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

# These run at 90 kHz, whatever a camera writes. Browsers don't read the rate either.
_FIXED_CLOCK = frozenset(f"video/{name}" for name in ("h264", "h265", "vp8", "vp9", "av1"))

_DIRECTIONS: dict[str, Direction] = {name: name for name in get_args(Direction)}
_BANDWIDTH_UNITS = {"AS": 1000, "TIAS": 1}  # in bits per second
_FEEDBACK_BY_TEXT = {text: name for name, text in RTCP_FEEDBACK.items()}

_RTPMAP = re.compile(r"([0-9]{1,9})\s+([!-.0-~]{1,127})/([0-9]{1,10})(?:/([0-9]{1,3})?)?(?:\s.*)?")
_FMTP = re.compile(r"([0-9]{1,3})(?:\s(.*))?")
_RTCP_FB = re.compile(r"([0-9]{1,3}|\*)\s(.*)")
_EXTMAP = re.compile(r"([0-9]{1,5})(?:/(\w+))?\s+([!-~]+)(?:\s.*)?")
_SSRC = re.compile(r"([0-9]{1,10})(?:\s(.*))?")
_SSRC_GROUP = re.compile(r"(\S+)((?:\s+[0-9]{1,10}\b){1,64})(?:\s.*)?")
_MSID = re.compile(r"([!-~]{1,256})(?:\s+([!-~]{1,256}))?")
_BANDWIDTH = re.compile(r"([!-9;-~]+)\s*:\s*([0-9]{1,20})")
_MILLISECONDS = re.compile(r"[0-9]{1,6}(?:\.[0-9]{1,20})?")
_RID = re.compile(r"([A-Za-z0-9_-]{1,255})\s+(send|recv)(?:\s.*)?")


def read_rtp(section: Section, attributes: Attributes, session: Section, *, alone: bool) -> Section:
    """``section`` with its RTP attributes, and those that it inherits from ``session``.

    A bad ``rtpmap`` is skipped, unless the section is ``alone`` and that leaves it no codec.
    """
    track_id, stream_ids = _read_msid(attributes)
    sent, received = _read_rids(attributes, "send"), _read_rids(attributes, "recv")
    return attrs.evolve(
        section,
        direction=read_direction(attributes, session.direction),
        formats=_read_formats(_read_codecs(section, attributes, alone), attributes),
        extensions=read_extensions(attributes, session.extensions),
        mixed_extensions=session.mixed_extensions or "extmap-allow-mixed" in attributes,
        rtcp_mux="rtcp-mux" in attributes or "rtcp-mux-only" in attributes,
        reduced_size_rtcp="rtcp-rsize" in attributes,
        track_id=track_id,
        stream_ids=stream_ids,
        sources=_read_sources(attributes),
        max_bitrate=read_max_bitrate(attributes),
        session_max_bitrate=session.session_max_bitrate,
        packet_times=(_read_time(attributes, "ptime"), _read_time(attributes, "maxptime")),
        send_rids=tuple(sent),
        receive_rids=tuple(received),
        paused_rids=frozenset(rid for rid, paused in (sent | received).items() if paused),
    )


def read_max_bitrate(attributes: Attributes) -> int | None:
    """The lowest of the ``b=AS`` and ``b=TIAS`` lines, in bits per second.

    Zero is no limit, as in Chromium. RFC 3264 5.1 would have it stop the media, but discourages
    it, and a WebRTC peer uses a direction for that.
    """
    limits = []
    for line in attributes.bandwidths:
        if match := _BANDWIDTH.fullmatch(line.value.strip()):
            limits.append(_BANDWIDTH_UNITS.get(match[1].upper(), 0) * int(match[2]))
        else:
            line.skip("malformed bandwidth")
    return min(filter(None, limits), default=None)


def _read_time(attributes: Attributes, name: str) -> float | None:
    """``a=ptime`` or ``a=maxptime`` (RFC 8866 6.4, 6.5), in seconds."""
    times = (float(match[0]) / 1000 for match in attributes.hints(name, _MILLISECONDS))
    return next(filter(None, times), None)


def read_direction(attributes: Attributes, inherited: Direction) -> Direction:
    """Of several directions the last counts, as in Chromium."""
    stated = [(line.number, name) for name in _DIRECTIONS.values() for line in attributes.all(name)]
    return max(stated, default=(0, inherited))[1]


def read_extensions(
    attributes: Attributes, inherited: tuple[Extension, ...]
) -> tuple[Extension, ...]:
    found: dict[int, Extension] = {}
    for match in attributes.hints("extmap", _EXTMAP):
        number, stated = int(match[1]), (match[2] or "").lower()
        if 1 <= number <= _MAX_EXTENSION_ID:
            direction = _DIRECTIONS.get(stated, "sendrecv")
            found.setdefault(number, Extension(number, match[3], direction))
    return (*found.values(), *(other for other in inherited if other.id not in found))


def _read_formats(codecs: dict[int, Codec], attributes: Attributes) -> tuple[Format, ...]:
    rtx = {number: codec for number, codec in codecs.items() if _is_rtx(codec)}
    repairs = {codec.parameters.get("apt"): number for number, codec in reversed(rtx.items())}
    feedback = _read_feedback(attributes)
    formats = []
    for number, codec in codecs.items():
        if number not in rtx:
            rtx_type = repairs.get(str(number))
            kinds = feedback.get(str(number), set()) | feedback.get("*", set())
            if rtx_type is not None:
                kinds.add("rtx")
            formats.append(Format(number, codec, rtx_type, frozenset(kinds)))
    return tuple(formats)


def _is_rtx(codec: Codec) -> bool:
    return codec.mime_type.lower().endswith("/rtx")


def _read_codecs(section: Section, attributes: Attributes, alone: bool) -> dict[int, Codec]:
    """The section's codecs by payload type, in the order of the ``m=`` line."""
    kind = section.media
    codecs = dict(STATIC_AUDIO) if kind == "audio" else {}
    malformed = []
    for line in attributes.stated("rtpmap"):
        match = _RTPMAP.fullmatch(line.value)
        if match is None or int(match[1]) > _MAX_PAYLOAD_TYPE or not int(match[3]):
            line.skip(_BAD_RTPMAP)
            malformed.append(line)
        else:
            name, channels = f"{kind}/{match[2]}", int(match[4]) if match[4] else None
            fixed = name.lower() in _FIXED_CLOCK
            codecs[int(match[1])] = (
                Codec(name, 90000) if fixed else Codec(name, int(match[3]), channels=channels)
            )
    for match in attributes.hints("fmtp", _FMTP):
        if codec := codecs.get(number := int(match[1])):
            parameters = {**codec.parameters, **_split_parameters(match[2] or "")}
            kept = dict(islice(parameters.items(), MAX_PARAMETERS))
            codecs[number] = attrs.evolve(codec, parameters=kept)
    numbers = (int(name) for name in section.format_names if name.isdigit())
    listed = {number: codecs[number] for number in numbers if number in codecs}
    if alone and malformed and all(_is_rtx(codec) or is_dtmf(codec) for codec in listed.values()):
        raise malformed[0].error(_BAD_RTPMAP)
    return listed


def _split_parameters(text: str) -> dict[str, str]:
    """Split an ``fmtp`` value. A bare item, such as telephone-event's ``0-15``, maps to ``""``."""
    pairs = (part.partition("=") for part in text.split(";", MAX_PARAMETERS)[:MAX_PARAMETERS])
    return {name.strip().lower(): value.strip() for name, _, value in pairs if name.strip()}


def _read_feedback(attributes: Attributes) -> dict[str, set[Feedback]]:
    feedback: dict[str, set[Feedback]] = {}
    for match in attributes.hints("rtcp-fb", _RTCP_FB):
        if name := _FEEDBACK_BY_TEXT.get(" ".join(match[2].lower().split())):
            feedback.setdefault(match[1], set()).add(name)
    return feedback


def _read_msid(attributes: Attributes) -> tuple[str | None, tuple[str, ...]]:
    matches = list(attributes.hints("msid", _MSID))
    if not matches:  # GStreamer has it only as an attribute of the source
        texts = (line.value.partition(" msid:")[2] for line in attributes.all("ssrc"))
        matches = list(filter(None, map(_MSID.fullmatch, texts)))[:1]
    if not matches:
        return None, ()
    stream_ids = (match[1] for match in matches if match[1] != "-")
    return matches[0][2] or "", _first_distinct(stream_ids, MAX_STREAM_IDS)


def _read_sources(attributes: Attributes) -> tuple[RemoteSource, ...]:
    """The primary SSRCs. Those of an ``a=ssrc-group:SIM`` come first, named by their places."""
    ssrcs = dict.fromkeys(int(match[1]) for match in attributes.hints("ssrc", _SSRC))
    repairs, parities, secondary = {}, {}, set()
    layers: list[int] = []
    for match in attributes.hints("ssrc-group", _SSRC_GROUP):
        semantics, group = match[1].upper(), list(dict.fromkeys(map(int, match[2].split())))
        if len(group) < 2 or max(group) > _MAX_SSRC:
            continue
        if semantics == "SIM":
            layers = layers or group[:MAX_RIDS]
        elif semantics in ("FID", "FEC", "FEC-FR"):
            ssrcs.setdefault(group[0])
            secondary.add(group[1])
            if semantics == "FID":
                repairs[group[0]] = group[1]
            elif semantics == "FEC-FR":
                parities[group[0]] = group[1]
    rids = {ssrc: str(n) for n, ssrc in enumerate(s for s in layers if s not in secondary)}
    primary = (ssrc for ssrc in {**rids, **ssrcs} if ssrc not in secondary and ssrc <= _MAX_SSRC)
    return tuple(
        RemoteSource(ssrc, repairs.get(ssrc), parities.get(ssrc), rids.get(ssrc))
        for ssrc in islice(primary, MAX_SOURCES)
    )


def _read_rids(attributes: Attributes, direction: str) -> dict[str, bool]:
    """The rids of ``a=simulcast`` that have an ``a=rid``, and whether each is paused.

    Of each set of alternatives, the first is taken.
    """
    declared = {match[1] for match in attributes.hints("rid", _RID) if match[2] == direction}
    for line in attributes.all("simulcast")[:1]:
        words = line.value.split()
        if direction in words[:-1]:
            streams = words[words.index(direction) + 1].removeprefix("rid=").split(";")
            names = (stream.partition(",")[0] for stream in streams)
            paused = {name.lstrip("~"): name.startswith("~") for name in names}
            rids = islice((rid for rid in paused if rid in declared), MAX_RIDS)
            return {rid: paused[rid] for rid in rids}
    return {}


def _first_distinct(values: Iterable[str], limit: int) -> tuple[str, ...]:
    return tuple(islice(dict.fromkeys(values), limit))
