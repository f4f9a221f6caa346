"""Lets a value gain fields, and still load from the pickles of earlier releases."""

from typing import Any, TypeVar

import attrs

_Class = TypeVar("_Class", bound=type[Any])


def loads_older_pickles(cls: _Class) -> _Class:
    """Decorates a frozen attrs class. A field that a pickle lacks gets its default."""

    def set_state(self: object, state: dict[str, object]) -> None:
        for field in attrs.fields(cls):
            object.__setattr__(self, field.name, state.get(field.name, field.default))

    cls.__setstate__ = set_state
    return cls
