"""The codecs offered by default, and when two codecs are the same format.

Most ``fmtp`` parameters are hints. A few name a different bitstream, and only those are compared:
H.264's profile and packetization mode but not its level (RFC 6184 8.2.2), H.265's profile and tier
(RFC 7798 7.2.2), and the profile of VP9 and of AV1.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from .media import Codec

# The parameters that tell formats apart, each with the value that it has when absent.
_DEFINING_PARAMETERS = {
    "video/h264": {"profile-level-id": "42000a", "packetization-mode": "0"},
    "video/h265": {"profile-space": "0", "profile-id": "1", "tier-flag": "0"},
    "video/vp9": {"profile-id": "0"},
    "video/av1": {"profile": "0"},
}

# RFC 6184 table 5: profile_idc, a mask over profile-iop and the masked value. First match wins.
_H264_PROFILES = (
    (0x42, 0x4F, 0x40, "constrained-baseline"),
    (0x4D, 0x8F, 0x80, "constrained-baseline"),
    (0x58, 0xCF, 0xC0, "constrained-baseline"),
    (0x42, 0x4F, 0x00, "baseline"),
    (0x58, 0xCF, 0x80, "baseline"),
    (0x4D, 0xAF, 0x00, "main"),
)
# From the least capable: then High, High 10, High 4:2:2 and High 4:4:4, by their profile_idc.
_H264_RANKS = ("constrained-baseline", "baseline", "main", "64", "6e", "7a", "f4")


def _h264(profile_level_id: str) -> Codec:
    parameters = {
        "level-asymmetry-allowed": "1",
        "packetization-mode": "1",
        "profile-level-id": profile_level_id,
    }
    return Codec("video/H264", 90000, parameters=parameters)


# Few peers can decode it, so as one of the defaults it is chosen only when nothing else is shared.
LAST_RESORT = Codec("video/H265", 90000)

DEFAULT_CODECS: tuple[Codec, ...] = (
    Codec("audio/opus", 48000, channels=2, parameters={"minptime": "10", "useinbandfec": "1"}),
    Codec("audio/G722", 8000),
    Codec("audio/PCMU", 8000),
    Codec("audio/PCMA", 8000),
    Codec("audio/telephone-event", 48000),
    Codec("audio/telephone-event", 8000),
    Codec("video/VP8", 90000),
    Codec("video/VP9", 90000),
    _h264("42e01f"),
    _h264("42001f"),
    _h264("4d001f"),
    _h264("64001f"),
    Codec("video/H264", 90000),  # names no profile, so it accepts any other that a peer offers
    Codec("video/AV1", 90000),
    LAST_RESORT,
)
"""What a connection negotiates unless it is given ``codecs``, most preferred first."""


@lru_cache(maxsize=64)
def _h264_profile(profile_level_id: str) -> str:
    try:
        idc, iop, _level = bytes.fromhex(profile_level_id)
    except ValueError:
        return profile_level_id
    for known_idc, mask, value, name in _H264_PROFILES:
        if idc == known_idc and iop & mask == value:
            return name
    return f"{idc:02x}{iop:02x}"


def h264_profile(codec: Codec) -> str:
    """Its name in RFC 6184 table 5, or else its first four hexadecimal digits."""
    return _defining_values(codec, defaults=True)["profile-level-id"]


def _encoding(codec: Codec) -> tuple[str, int, int]:
    mime_type = codec.mime_type.lower()
    # RFC 7587 7: Opus is always written with two channels, whatever it carries.
    return mime_type, codec.clock_rate, 2 if mime_type == "audio/opus" else codec.channels or 1


def _defining_values(codec: Codec, *, defaults: bool) -> dict[str, str]:
    if (absent := _DEFINING_PARAMETERS.get(codec.mime_type.lower())) is None:
        return {}
    values = (absent if defaults else {}) | defining_parameters(codec)
    if "profile-level-id" in values:
        values["profile-level-id"] = _h264_profile(values["profile-level-id"])
    return values


def defining_parameters(codec: Codec) -> dict[str, str]:
    """Those of the codec's parameters that tell formats apart."""
    names = _DEFINING_PARAMETERS.get(codec.mime_type.lower(), {})
    return {k.lower(): v for k, v in codec.parameters.items() if k.lower() in names}


def text_parameter(parameters: Mapping[str, str], name: str) -> str:
    """Empty if it is absent. The codec that some media names has been through no other check."""
    if not isinstance(text := parameters.get(name, ""), str):
        raise TypeError(f"a codec's parameter {name!r} must be str, not {type(text).__name__}")
    return text


def with_parameters(codec: Codec, parameters: Mapping[str, str]) -> Codec:
    """Like ``attrs.evolve``, at a third of the cost."""
    return Codec(codec.mime_type, codec.clock_rate, channels=codec.channels, parameters=parameters)


def is_dtmf(codec: Codec) -> bool:
    return codec.mime_type.lower() == "audio/telephone-event"


def is_opus(codec: Codec) -> bool:
    return codec.mime_type.lower() == "audio/opus"


def is_fec(codec: Codec) -> bool:
    return codec.mime_type.lower() == "video/flexfec-03"


def lacks_fragments(codec: Codec) -> bool:
    """Whether it is H.264's packetization mode 0, in which a packet is exactly one NAL unit."""
    is_h264 = codec.mime_type.lower() == "video/h264"
    return is_h264 and codec.parameters.get("packetization-mode", "0") == "0"


def is_interleaved(codec: Codec) -> bool:
    """Whether its units are numbered, to be sent out of decoding order or over several streams."""
    name, parameters = codec.mime_type.lower(), codec.parameters
    if name == "video/h264":
        return parameters.get("packetization-mode", "0") not in ("0", "1")
    return name == "video/h265" and (
        parameters.get("tx-mode", "SRST").upper() != "SRST"
        or bool(parameters.get("sprop-max-don-diff", "").strip("0"))
    )


def format_key(codec: Codec) -> tuple[str | int, ...]:
    """A hashable value that is equal for two codecs exactly when they are the same format."""
    return (*_encoding(codec), *_defining_values(codec, defaults=True).values())


def same_format(one: Codec, other: Codec) -> bool:
    """Whether a packet of one can be forwarded as the other."""
    return _encoding(one) == _encoding(other) and format_key(one) == format_key(other)


def covers(wanted: Codec, concrete: Codec) -> bool:
    """Like `same_format`, but a parameter that ``wanted`` leaves out may have any value."""
    if _encoding(wanted) != _encoding(concrete):
        return False
    stated = _defining_values(wanted, defaults=False)
    return not stated or stated.items() <= _defining_values(concrete, defaults=True).items()


class CodecTable:
    """Finds the first of some codecs that `covers` a given one, without trying each afresh."""

    def __init__(self, codecs: Sequence[Codec]) -> None:
        self._index: dict[tuple[str, int, int], list[tuple[Codec, dict[str, str]]]] = {}
        for codec in codecs:
            stated = _defining_values(codec, defaults=False)
            self._index.setdefault(_encoding(codec), []).append((codec, stated))

    def covering(self, concrete: Codec) -> Codec | None:
        if named := self._index.get(_encoding(concrete)):
            values = _defining_values(concrete, defaults=True).items()
            for codec, stated in named:
                if stated.items() <= values:
                    return codec
        return None


def find_format(codec: Codec, negotiated: Sequence[Codec]) -> int | None:
    """The index of the negotiated codec under which media of ``codec`` can be sent.

    An exact match of the format is preferred to one that ``codec`` only `covers`.
    """
    for matches in (same_format, covers):
        for index, other in enumerate(negotiated):
            if matches(codec, other):
                return index
    return None


def find_stand_in(codec: Codec, negotiated: Sequence[Codec]) -> int | None:
    """Like `find_format`, for H.264 whose own profile or packetization mode was not negotiated.

    Browsers decode all the usual profiles but list few, and mode 1 includes mode 0. So the video
    goes under the most capable profile that there is.
    """

    def rank(other: Codec) -> tuple[int, str]:
        if other.mime_type.lower() != "video/h264":
            return -1, ""
        profile, mode = _defining_values(other, defaults=True).values()
        return next((n for n, name in enumerate(_H264_RANKS) if profile.startswith(name)), -1), mode

    own, own_mode = rank(codec)
    if not 0 <= own <= _H264_RANKS.index("64"):
        return None
    ranks = list(map(rank, negotiated))
    usable = [n for n, (level, mode) in enumerate(ranks) if level >= 0 and mode in (own_mode, "1")]
    return max(usable, key=ranks.__getitem__, default=None)
