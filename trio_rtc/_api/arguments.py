"""Checks of a caller's arguments, so that a mistake is named where it is made."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

_T = TypeVar("_T")


def check_type(name: str, value: object, expected: type) -> None:
    if not isinstance(value, expected):
        message = f"{name} must be {expected.__name__}, not {type(value).__name__}"
        if isinstance(value, Mapping) and hasattr(expected, "from_dict"):
            message += f"; use {expected.__name__}.from_dict()"
        raise TypeError(message)


def sequence_of(name: str, values: Iterable[_T], expected: type) -> tuple[_T, ...]:
    """A copy of ``values``, which the caller may go on to change."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise TypeError(
            f"{name} must be a sequence of {expected.__name__}, not {type(values).__name__}"
        )
    items = tuple(values)
    for item in items:
        check_type(f"each of {name}", item, expected)
    return items
