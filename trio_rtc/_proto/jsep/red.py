"""RED (RFC 2198 5) in a section: it names the payload type of Opus, and its place is a request.

A browser sends RED only if the description that it is given has RED before Opus. We read a peer's
order the same way, but also send RED through loss wherever it was negotiated.
"""

from collections.abc import Iterable, Sequence
from typing import Literal, TypeAlias

import attrs

from ..._model.codecs import is_opus, same_format
from ..._model.media import Codec
from ..._model.plan import Format

RED = Codec("audio/red", 48000, channels=2)

# "implied": RED comes with Opus, and only the engine sees it.
# "listed": the same, but the application has it among its codecs, and may also send it itself.
# "raw": it is a codec like any other, since the application gave its parameters or has no Opus.
RedUse: TypeAlias = Literal["implied", "listed", "raw"]


def is_red(codec: Codec) -> bool:
    return codec.mime_type.lower() == RED.mime_type and same_format(codec, RED)


def red_use(codecs: Sequence[Codec]) -> RedUse:
    listed = next(filter(is_red, codecs), None)
    if not any(map(is_opus, codecs)) or (listed is not None and listed.parameters):
        return "raw"
    return "implied" if listed is None else "listed"


def red_leads(codecs: Iterable[Codec]) -> bool:
    """Whether RED comes before Opus."""
    return next((is_red(codec) for codec in codecs if is_red(codec) or is_opus(codec)), False)


def find_red(formats: Iterable[Format]) -> Format | None:
    return next((entry for entry in formats if is_red(entry.codec)), None)


def find_opus(formats: Iterable[Format]) -> Format | None:
    return next((entry for entry in formats if is_opus(entry.codec)), None)


def carries(red: Format, opus: Format) -> bool:
    """Whether ``red`` has an ``fmtp`` such as ``111/111``, which names ``opus`` and no other."""
    if not is_red(red.codec):
        return False
    types = {name for names in red.codec.parameters for name in names.split("/")}
    return types == {str(opus.payload_type)}


def with_red(formats: Sequence[Format], red: Format, *, first: bool) -> tuple[Format, ...]:
    """``formats``, which have Opus, with ``red`` just before that or else at the end."""
    others = [entry for entry in formats if not is_red(entry.codec)]
    at, opus = next((n, entry) for n, entry in enumerate(others) if is_opus(entry.codec))
    codec = attrs.evolve(red.codec, parameters={f"{opus.payload_type}/{opus.payload_type}": ""})
    others.insert(at if first else len(others), attrs.evolve(red, codec=codec))
    return tuple(others)
