"""Lets a value gain fields, and still load from the pickles of earlier releases."""

from typing import Any, TypeVar

import attrs

_Class = TypeVar("_Class", bound=type[Any])


def loads_older_pickles(cls: _Class) -> _Class:
    """Decorates a frozen attrs class. A field that a pickle lacks gets its default."""

    def set_state(self: object, state: dict[str, Any]) -> None:
        for field in attrs.fields(cls):
            value = state.get(field.name, field.default)
            if field.name not in state and hasattr(value, "factory"):
                value = value.factory()
            object.__setattr__(self, field.name, value)

    cls.__setstate__ = set_state
    return cls
