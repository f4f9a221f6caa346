"""Things of which each event loop has its own."""

from collections.abc import Callable
from typing import TypeVar

from trio.lowlevel import RunVar

_T = TypeVar("_T")


def per_loop(make: Callable[[], _T]) -> Callable[[], _T]:
    """A function that returns the running loop's one, which is made when it is first needed."""
    variable: RunVar[_T] = RunVar(make.__name__)

    def get() -> _T:
        try:
            return variable.get()
        except LookupError:
            variable.set(value := make())
            return value

    return get
