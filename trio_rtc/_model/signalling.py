"""The values that travel over an application's signalling, and the browser's JSON for them."""

from collections.abc import Mapping
from typing import Literal, Self, TypeAlias, TypeVar, get_args

import attrs

from .errors import NegotiationError

DescriptionType: TypeAlias = Literal["offer", "answer", "pranswer", "rollback"]

_T = TypeVar("_T", str, int)
_TEXT = attrs.validators.instance_of(str)
_OPTIONAL_TEXT = attrs.validators.optional(_TEXT)


def _read(value: object, what: str, key: str, kind: type[_T]) -> _T | None:
    """One member of a JSON object. Absent and null are the same; keys match without case."""
    if not isinstance(value, Mapping):
        raise NegotiationError(f"{what} must be a JSON object, not {type(value).__name__}")
    found = value.get(key)
    if found is None:
        matches = (v for k, v in value.items() if isinstance(k, str) and k.lower() == key.lower())
        found = next((v for v in matches if v is not None), None)
    if found is None:
        return None
    if not isinstance(found, kind) or isinstance(found, bool):
        expected = "a string" if kind is str else "an integer"
        raise NegotiationError(f"{what}'s {key!r} must be {expected}, not {type(found).__name__}")
    return found


@attrs.frozen
class SessionDescription:
    """An offer, an answer, a provisional answer or a rollback.

    Attributes:
        type: Which of those it is. ``"pranswer"`` is the provisional answer, and ``"rollback"``
            withdraws an offer that has no answer yet.
        sdp: The text that describes the session. A rollback needs none.
    """

    type: DescriptionType = attrs.field(validator=attrs.validators.in_(get_args(DescriptionType)))
    sdp: str = attrs.field(default="", validator=_TEXT)

    def to_dict(self) -> dict[str, str]:
        """The JSON that a browser's ``setRemoteDescription`` takes."""
        return {"type": self.type, "sdp": self.sdp}

    @classmethod
    def from_dict(cls, value: Mapping[str, object], /) -> Self:
        """Read a browser's ``RTCSessionDescription`` JSON, or raise `NegotiationError`."""
        name = _read(value, "a description", "type", str)
        sdp = _read(value, "a description", "sdp", str)
        if name is None:
            raise NegotiationError("the description has no 'type'")
        for known in get_args(DescriptionType):
            if known == name.strip().lower():
                if not sdp and known != "rollback":
                    raise NegotiationError(f"the {known} has no 'sdp'")
                return cls(known, sdp or "")
        raise NegotiationError(
            f"the description's 'type' is {name[:40]!r}, not offer, answer, pranswer or rollback"
        )


@attrs.frozen
class IceCandidate:
    """An address at which a peer may be reached, sent apart from its description ("trickled").

    Attributes:
        candidate: The SDP attribute, which begins with ``candidate:``. An empty one marks the end
            of candidates.
        sdp_mid: The name of the description's section that it belongs to.
        sdp_mline_index: The position of that section, from 0.
        username_fragment: That of the `IceCredentials` it goes with, which tells the candidates
            from before and after an ICE restart apart.
    """

    candidate: str = attrs.field(validator=_TEXT)
    sdp_mid: str | None = attrs.field(default=None, kw_only=True, validator=_OPTIONAL_TEXT)
    sdp_mline_index: int | None = attrs.field(
        default=None,
        kw_only=True,
        validator=attrs.validators.optional(attrs.validators.instance_of(int)),
    )
    username_fragment: str | None = attrs.field(
        default=None, kw_only=True, validator=_OPTIONAL_TEXT
    )

    def to_dict(self) -> dict[str, str | int | None]:
        """The JSON that a browser's ``addIceCandidate`` takes."""
        return {
            "candidate": self.candidate,
            "sdpMid": self.sdp_mid,
            "sdpMLineIndex": self.sdp_mline_index,
            "usernameFragment": self.username_fragment,
        }

    @classmethod
    def from_dict(cls, value: Mapping[str, object], /) -> Self:
        """Read a browser's ``RTCIceCandidate`` JSON, or raise `NegotiationError`.

        As in a browser, a null or absent ``candidate`` is the end of candidates.
        """
        index = _read(value, "a candidate", "sdpMLineIndex", int)
        if index is not None and index < 0:
            raise NegotiationError(f"a candidate's 'sdpMLineIndex' can't be {index}")
        return cls(
            _read(value, "a candidate", "candidate", str) or "",
            sdp_mid=_read(value, "a candidate", "sdpMid", str),
            sdp_mline_index=index,
            username_fragment=_read(value, "a candidate", "usernameFragment", str),
        )


@attrs.frozen
class IceCredentials:
    """One side's ICE username fragment and password.

    Attributes:
        username_fragment: Names this side in connectivity checks. A restart changes it.
        password: The secret that authenticates those checks.
    """

    username_fragment: str = attrs.field(validator=_TEXT)
    password: str = attrs.field(repr=False, validator=_TEXT)
