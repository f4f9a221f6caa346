"""What every public module uses to keep the private layout out of its promises to users."""

from abc import ABCMeta
from types import FunctionType
from typing import Any, NoReturn, TypeVar

_T = TypeVar("_T")


class NoPublicConstructor(ABCMeta):
    """A metaclass whose classes are built by ``cls._create(...)``, so its arguments may change."""

    def __call__(cls, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(f"{cls.__name__} has no public constructor")

    def _create(cls: type[_T], *args: object, **kwargs: object) -> _T:
        instance: _T = type.__call__(cls, *args, **kwargs)
        return instance


def publish(namespace: dict[str, Any]) -> None:
    """Make the classes and functions in a module's ``__all__`` name that module as their own.

    Tracebacks, reprs and pickles then show the path that a user imports, and a definition can move
    between private modules without breaking a stored pickle. What another public module has
    already published keeps that name.
    """
    for name in namespace["__all__"]:
        if isinstance(value := namespace[name], type | FunctionType) and "._" in value.__module__:
            value.__module__ = namespace["__name__"]
