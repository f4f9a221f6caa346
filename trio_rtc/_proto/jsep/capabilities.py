"""What a connection is configured to negotiate, and which of a peer's formats that accepts.

The application's text is checked here, once, so that none of it can add a line to a description.
"""

import re
from collections.abc import Collection, Hashable, Iterable, Sequence
from functools import cache

import attrs

from ..._model.codecs import (
    DEFAULT_CODECS,
    LAST_RESORT,
    CodecTable,
    covers,
    defining_parameters,
    format_key,
    is_dtmf,
    is_fec,
    is_interleaved,
    lacks_fragments,
    same_format,
    with_parameters,
)
from ..._model.media import Codec, Feedback
from ..._model.plan import AUDIO_LEVEL_URI, MID_URI, REPAIRED_RID_URI, RID_URI, TWCC_URI, Format
from ..sdp import Extension, Section
from .directions import reverse
from .red import RED, carries, find_opus, find_red, is_red, red_leads, red_use, with_red

MAX_CODECS = 30  # with RTX, and with FlexFEC, all 61 dynamic payload types
MAX_HEADER_EXTENSIONS = 100
MAX_ACCEPTED_FORMATS = 32  # per section; Chromium has 15 that we know

_MIME_TYPE = re.compile(r"(audio|video)/[a-z0-9][\w!#$&^.+-]{0,126}", re.IGNORECASE | re.ASCII)
_PARAMETER_NAME = re.compile(r"[!-:<>-~]+")
_PARAMETER_VALUE = re.compile(r"[!-:<-~]*")
_URI = re.compile(r"[!-~]+")

# With RTP and RTCP on one port, these payload types read as RTCP (RFC 5761 4).
_RTCP_TYPES = range(64, 96)

# An H.264 codec that names no profile is offered as the one that RFC 7742 6.2 requires, and H.265
# as Main. Its level is 6, since an answer can only lower it.
_OFFERED = {
    "video/h264": {
        "level-asymmetry-allowed": "1",
        "packetization-mode": "1",
        "profile-level-id": "42e01f",
    },
    "video/h265": {"level-id": "180", "profile-id": "1", "tier-flag": "0", "tx-mode": "SRST"},
}
# RFC 7798 7.2.2: an answer keeps these too.
_KEPT_H265 = ("level-id", "tx-mode", "interop-constraints", "profile-compatibility-indicator")

# The window is in microseconds. Our answers add a parameter of our own, to say that we also take
# parity from an SSRC that the offer did not announce.
FLEXFEC = Codec("video/flexfec-03", 90000, parameters={"repair-window": "1000000"})
ANY_FEC_SSRC = "x-any-ssrc"


def kind_of(codec: Codec) -> str:
    return codec.mime_type.partition("/")[0].lower()


def has_media(formats: Iterable[Format]) -> bool:
    """Whether these are enough for a section, which DTMF or FEC alone is not."""
    return not all(is_dtmf(entry.codec) or is_fec(entry.codec) for entry in formats)


def wants_fec(formats: Collection[Format]) -> bool:
    """FlexFEC comes with video that has RTX, unless the application has listed it itself."""
    repaired = any(kind_of(e.codec) == "video" and {"nack", "rtx"} <= e.feedback for e in formats)
    return repaired and not any(is_fec(entry.codec) for entry in formats)


def checked_codec(codec: Codec) -> Codec:
    """Check that a codec can be written in SDP, and copy it so that the caller can't alter it."""
    if not isinstance(codec, Codec):
        raise TypeError(f"expected a Codec, not {type(codec).__name__}")
    name, parameters = codec.mime_type, dict(codec.parameters)
    if not _MIME_TYPE.fullmatch(name):
        raise ValueError(f"a codec's mime_type is like 'video/VP8' or 'audio/opus', not {name!r}")
    if name.lower().endswith("/rtx"):
        raise ValueError(f"{name!r} is not listed as a codec: it comes with the 'rtx' feedback")
    for what, value in (("clock_rate", codec.clock_rate), ("channels", codec.channels or 1)):
        if type(value) is not int or not 0 < value < 2**32:
            raise ValueError(f"the {what} of {name} must be a positive int, not {value!r}")
    for key, text in parameters.items():
        if not (isinstance(key, str) and isinstance(text, str)):
            raise TypeError(f"the parameters of {name} must be strings, not {key!r}: {text!r}")
        if not (_PARAMETER_NAME.fullmatch(key) and _PARAMETER_VALUE.fullmatch(text)):
            raise ValueError(f"{name}'s parameter {key!r}: {text!r} can't be written in SDP")
    channels = 2 if name.lower() == "audio/opus" else codec.channels or None  # RFC 7587 7
    return attrs.evolve(
        codec, channels=channels, parameters={k.lower(): v for k, v in parameters.items()}
    )


def preferred(formats: Sequence[Format], preferences: Sequence[Codec]) -> tuple[Format, ...]:
    """The formats that a transceiver's codec preferences leave, in their order, and then FEC."""
    if not preferences:
        return tuple(formats)
    chosen = (entry for wanted in preferences for entry in formats if covers(wanted, entry.codec))
    return tuple(dict.fromkeys((*chosen, *(entry for entry in formats if is_fec(entry.codec)))))


def concrete(codec: Codec) -> Codec:
    """``codec`` as an offer states it, which for H.264 and H.265 includes a profile and a mode."""
    if usual := _OFFERED.get(codec.mime_type.lower()):
        return attrs.evolve(codec, parameters={**usual, **codec.parameters})
    return codec


def _checked(codecs: Sequence[Codec]) -> tuple[Codec, ...]:
    return tuple(map(checked_codec, codecs))


# These two are cached so that connections share the results, which take 5 KiB.
@cache
def _default_codecs() -> tuple[Codec, ...]:
    return _checked(DEFAULT_CODECS)


@cache
def _usable_feedback(feedback: frozenset[Feedback]) -> frozenset[Feedback]:
    return feedback if "nack" in feedback else feedback - {"rtx"}


class Capabilities:
    """The codecs, header extensions and RTCP feedback that a connection offers and accepts."""

    def __init__(
        self,
        codecs: Sequence[Codec],
        header_extensions: Sequence[str],
        feedback: Collection[Feedback],
    ) -> None:
        if len(codecs) > MAX_CODECS:
            raise ValueError(f"{len(codecs)} codecs are over the limit of {MAX_CODECS}")
        if len(header_extensions) > MAX_HEADER_EXTENSIONS:
            raise ValueError(f"header_extensions has over {MAX_HEADER_EXTENSIONS} URIs")
        for uri in header_extensions:
            if not _URI.fullmatch(uri):
                raise ValueError(f"{uri!r} is not a header extension's URI")
        self._codecs = _default_codecs() if codecs is DEFAULT_CODECS else _checked(codecs)
        self._h265_is_last = all(c is LAST_RESORT for c in codecs if _is_h265(c))
        self.red_use = red_use(self._codecs)
        self._feedback = _usable_feedback(frozenset(feedback))
        self._uris = (*([TWCC_URI] if "twcc" in feedback else []), *header_extensions)

    def table(self) -> CodecTable:
        """It is made when needed, since an idle connection should not hold one."""
        return CodecTable(self._codecs)

    def check_kind(self, kind: str) -> None:
        if kind not in ("audio", "video"):
            raise ValueError(f"kind must be 'audio' or 'video', not {kind!r}")
        if not any(kind_of(codec) == kind and not is_dtmf(codec) for codec in self._codecs):
            raise ValueError(f"the connection's codecs include none for {kind}")

    def checked_preferences(self, kind: str, codecs: Sequence[Codec]) -> tuple[Codec, ...]:
        """Check a transceiver's codec preferences.

        Codecs of the other kind are left out, so that one list can serve all transceivers.
        """
        given = [checked_codec(codec) for codec in codecs]
        kept = tuple(dict.fromkeys(codec for codec in given if kind_of(codec) == kind))
        own = [codec for codec in kept if not (self.red_use == "implied" and is_red(codec))]
        if given and all(map(is_dtmf, own)):
            raise ValueError(f"the preferences include no codec for {kind}")
        for codec in own:
            if not any(covers(ours, codec) or covers(codec, ours) for ours in self._codecs):
                raise ValueError(f"{codec!r} is not among the connection's codecs")
        return kept

    def offered_codecs(self, kind: str, preferences: Sequence[Codec] = ()) -> list[Codec]:
        """The codecs that we offer for one kind of media.

        These are the connection's own, followed by any preference that is a more specific form of
        one of them, such as another H.264 profile.
        """
        found: dict[Hashable, Codec] = {}
        table = self.table()
        for codec in (concrete(c) for c in (*self._codecs, *preferences) if kind_of(c) == kind):
            if table.covering(codec) is not None:
                found.setdefault(format_key(codec), codec)
        return list(found.values())

    def offered_feedback(self, codec: Codec) -> frozenset[Feedback]:
        if kind_of(codec) == "video":
            return self._feedback
        return frozenset() if is_dtmf(codec) else self._feedback & {"twcc"}

    def extension_uris(self, kind: str) -> tuple[str, ...]:
        if kind == "video":
            return tuple(dict.fromkeys((MID_URI, RID_URI, REPAIRED_RID_URI, *self._uris)))
        return tuple(dict.fromkeys((MID_URI, *self._uris, AUDIO_LEVEL_URI)))

    def section_formats(
        self, formats: Sequence[Format], preferences: Sequence[Codec], *, red_first: bool
    ) -> tuple[Format, ...]:
        """What a section lists of ``formats``. ``red_first`` says that the peer asks for RED."""
        chosen = preferred(formats, preferences)
        red = find_red(formats if self.red_use == "implied" else chosen)
        if red is None or self.red_use == "raw":
            return chosen
        if find_opus(chosen) is None:
            return tuple(entry for entry in chosen if entry != red or self.red_use == "listed")
        if any(map(is_red, preferences)):
            return with_red(chosen, red, first=red_leads(preferences))
        return with_red(chosen, red, first=red_first or red_leads(self._codecs))

    def answer_extensions(self, offered: Section) -> tuple[Extension, ...]:
        wanted = set(self.extension_uris(offered.media))
        found = []
        for extension in offered.extensions:
            if extension.uri in wanted and extension.direction != "inactive":
                wanted.remove(extension.uri)
                found.append(attrs.evolve(extension, direction=reverse(extension.direction)))
        return tuple(found)

    def answer_formats(self, offered: Section, table: CodecTable) -> tuple[Format, ...]:
        """The offered formats that we accept, in their order, as our answer states them."""
        found: dict[Hashable, Format] = {}
        for entry in offered.formats:
            codec = _answer_codec(table.covering(entry.codec), entry.codec)
            if codec is None or entry.payload_type in _RTCP_TYPES:
                continue
            if (key := format_key(codec)) in found:
                continue
            feedback = entry.feedback & self._feedback
            if entry.rtx_payload_type in _RTCP_TYPES:
                feedback -= {"rtx"}
            rtx = entry.rtx_payload_type if "rtx" in feedback else None
            found[key] = Format(entry.payload_type, codec, rtx, feedback)
            if len(found) == MAX_ACCEPTED_FORMATS:
                break
        formats = sorted(found.values(), key=lambda entry: self._reluctance(entry.codec))
        if self.red_use == "implied" and (opus := find_opus(formats)):
            usable = (e for e in offered.formats if e.payload_type not in _RTCP_TYPES)
            formats += [Format(e.payload_type, RED) for e in usable if carries(e, opus)][:1]
        for entry in offered.formats if wants_fec(formats) else ():
            if same_format(entry.codec, FLEXFEC) and entry.payload_type not in _RTCP_TYPES:
                codec = attrs.evolve(FLEXFEC, parameters={**FLEXFEC.parameters, ANY_FEC_SSRC: "1"})
                return (*formats, Format(entry.payload_type, codec))
        return tuple(formats)

    def _reluctance(self, codec: Codec) -> int:
        if _is_h265(codec):
            return 2 * self._h265_is_last
        return lacks_fragments(codec)


def _answer_codec(ours: Codec | None, theirs: Codec) -> Codec | None:
    """``ours`` is the codec that covers theirs."""
    if ours is None or is_interleaved(theirs):
        return None
    # This layer decodes nothing, so it can accept whatever profile and level the peer offers.
    echoed = defining_parameters(theirs)
    if _is_h265(theirs):
        echoed |= {key: theirs.parameters[key] for key in _KEPT_H265 if key in theirs.parameters}
    if not all(map(_PARAMETER_VALUE.fullmatch, echoed.values())):
        return None
    asymmetric = theirs.parameters.get("level-asymmetry-allowed") == "1"
    if asymmetric and theirs.mime_type.lower() == "video/h264":
        echoed["level-asymmetry-allowed"] = "1"
    return with_parameters(ours, {**ours.parameters, **echoed})


def _is_h265(codec: Codec) -> bool:
    return codec.mime_type.lower() == "video/h265"
