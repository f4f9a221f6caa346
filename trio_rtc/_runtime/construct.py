"""Keeps constructors private, so that their arguments are no promise to users."""

from abc import ABCMeta
from typing import NoReturn, TypeVar

_T = TypeVar("_T")


class NoPublicConstructor(ABCMeta):
    """A metaclass whose classes are built by ``cls._create(...)`` alone."""

    def __call__(cls, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(f"{cls.__name__} has no public constructor")

    def _create(cls: type[_T], *args: object, **kwargs: object) -> _T:
        instance: _T = type.__call__(cls, *args, **kwargs)
        return instance
