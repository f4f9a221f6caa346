"""The payload types and extension ids of our offers.

In a BUNDLE group a number means one thing in every section (RFC 9143), and it keeps that
meaning (RFC 3264 8.3.2). So numbers belong to the connection, and when the peer offers, its
numbers replace ours.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import attrs

from ..._model.codecs import format_key
from ..._model.media import Codec, Feedback
from ..._model.plan import Format
from ..._steps import LINE, Steps
from ..sdp import Extension, Sdp
from ..sdp.parse_rtp import STATIC_AUDIO

# RFC 3551 3's dynamic range, then the unassigned one that stays clear of RTCP (RFC 5761 4).
_PAYLOAD_TYPES = (*range(96, 128), *range(35, 64))
# Ids that fit the one-byte form come first; 15 is reserved there (RFC 8285 4.2).
_EXTENSION_IDS = (*range(1, 15), *range(16, 256))

_TYPE_NAMES = frozenset(map(str, range(128)))
_STATIC_TYPES = {format_key(codec): number for number, codec in STATIC_AUDIO.items()}


def payload_types(formats: Iterable[Format]) -> list[int]:
    """In the order of an ``m=`` line."""
    pairs = ((entry.payload_type, entry.rtx_payload_type) for entry in formats)
    return [number for pair in pairs for number in pair if number is not None]


def _free(choices: Sequence[int], taken: set[int], avoided: frozenset[int]) -> int | None:
    free = [number for number in choices if number not in taken]
    return next((number for number in free if number not in avoided), free[0] if free else None)


@attrs.define
class Numbering:
    """The payload types of formats and the ids of header extensions, assigned on first use."""

    _formats: dict[tuple[str | int, ...], Format] = attrs.Factory(dict)
    _extensions: dict[str, int] = attrs.Factory(dict)
    # Every number in the peer's last offer, even for formats and extensions that we declined. We
    # assign these only when no others are left.
    _their_types: frozenset[int] = frozenset()
    _their_ids: frozenset[int] = frozenset()

    def copy(self) -> Self:
        return attrs.evolve(self, formats=dict(self._formats), extensions=dict(self._extensions))

    def format(self, codec: Codec, feedback: frozenset[Feedback]) -> Format | None:
        """``codec`` with its payload types, which are assigned if needed. None if none is free."""
        key = format_key(codec)
        entry = self._formats.get(key)
        if entry is None:
            number = _STATIC_TYPES.get(key)
            if number is None or number in payload_types(self._formats.values()):
                number = self._free_type()
            if number is None:
                return None
            entry = self._formats[key] = Format(number, codec)
        if "rtx" in feedback and entry.rtx_payload_type is None:
            entry = self._formats[key] = attrs.evolve(entry, rtx_payload_type=self._free_type())
        rtx: set[Feedback] = set() if entry.rtx_payload_type is None else {"rtx"}
        return attrs.evolve(entry, feedback=feedback - {"rtx"} | rtx)

    def extension(self, uri: str) -> Extension | None:
        if uri not in self._extensions:
            number = _free(_EXTENSION_IDS, set(self._extensions.values()), self._their_ids)
            if number is None:
                return None
            self._extensions[uri] = number
        return Extension(self._extensions[uri], uri)

    def adopting(
        self, offer: Sdp, answer: Sdp, accepted: Mapping[str, Sequence[Format]]
    ) -> Steps[Self]:
        """The numbering after we answer ``offer``, whose formats in ``accepted`` we support.

        The offer's numbers are adopted, and those of ours that clash with them are forgotten.
        """
        numbers: set[str] = set()
        their_ids: set[int] = set()
        for section in (each for each in offer.sections if each.mid in accepted):
            numbers |= _TYPE_NAMES.intersection(section.format_names)
            their_ids.update([extension.id for extension in section.extensions])
            yield LINE + (len(section.format_names) + len(section.extensions)) // 20
        types, ids = frozenset(map(int, numbers)), frozenset(their_ids)
        formats = {
            key: entry
            for key, entry in self._formats.items()
            if types.isdisjoint(payload_types([entry]))
        }
        for entries in reversed(list(accepted.values())):
            formats.update((format_key(entry.codec), entry) for entry in entries)
            yield 2 * LINE * len(entries)
        extensions = {uri: number for uri, number in self._extensions.items() if number not in ids}
        for section in reversed(answer.sections):
            extensions.update((extension.uri, extension.id) for extension in section.extensions)
        return type(self)(formats, extensions, types, ids)

    def _free_type(self) -> int | None:
        return _free(_PAYLOAD_TYPES, set(payload_types(self._formats.values())), self._their_types)
