"""Checks the arguments of a new channel, with the ranges of W3C WebRTC 6.1."""

from typing import Final

from ..._model.states import PRIORITY_WEIGHTS, Priority
from ..._proto.dcep import MAX_TEXT_SIZE, Open

MAX_STREAM_ID: Final = 65534

_MAX_LIMIT: Final = 0xFFFF  # browsers hold either limit in 16 bits


def make_open(
    label: object,
    protocol: object,
    ordered: object,
    max_retransmits: object,
    max_packet_lifetime: object,
    priority: object,
) -> Open:
    """Raises TypeError or ValueError, naming the argument."""
    if not isinstance(ordered, bool):
        raise TypeError(f"ordered must be a bool, not {type(ordered).__name__}")
    if max_retransmits is not None and max_packet_lifetime is not None:
        raise ValueError("give max_retransmits or max_packet_lifetime, not both")
    return Open(
        label=_text("label", label),
        protocol=_text("protocol", protocol),
        ordered=ordered,
        max_retransmits=optional_number("max_retransmits", max_retransmits, _MAX_LIMIT),
        lifetime_ms=_milliseconds(max_packet_lifetime),
        priority=_priority(priority),
    )


def optional_number(name: str, value: object, most: int) -> int | None:
    if value is None:
        return None
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"{name} must be an int or None, not {type(value).__name__}")
    if not 0 <= value <= most:
        raise ValueError(f"{name} must be from 0 to {most}, not {value}")
    return int(value)


def _priority(value: object) -> Priority:
    if not isinstance(value, str):
        raise TypeError(f"priority must be a str, not {type(value).__name__}")
    for name in PRIORITY_WEIGHTS:
        if name == value:
            return name
    raise ValueError(f"priority must be one of {tuple(PRIORITY_WEIGHTS)}, not {value!r}")


def _text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {type(value).__name__}")
    try:
        size = len(value.encode())
    except UnicodeEncodeError:
        raise ValueError(f"{name} has a lone surrogate, which UTF-8 can't carry") from None
    if size > MAX_TEXT_SIZE:
        raise ValueError(f"{name} is {size} bytes in UTF-8; the most is {MAX_TEXT_SIZE}")
    return value


def _milliseconds(seconds: object) -> int | None:
    if seconds is None:
        return None
    if not isinstance(seconds, int | float) or isinstance(seconds, bool):
        raise TypeError(f"max_packet_lifetime must be seconds, not {type(seconds).__name__}")
    if not 0 <= seconds <= _MAX_LIMIT / 1000:
        raise ValueError(
            f"max_packet_lifetime must be from 0 to {_MAX_LIMIT / 1000} seconds, not {seconds}"
        )
    return round(seconds * 1000)
