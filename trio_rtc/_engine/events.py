"""Events that the application may read or ignore, such as RTCP messages and key presses."""

from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

MAX_EVENTS = 64  # Beyond this the oldest is dropped.

_T = TypeVar("_T")


def ignore() -> None:
    """Stands in for a callback until the application has the object."""


class EventQueue(Generic[_T]):
    __slots__ = ("_items", "on_change")

    def __init__(self) -> None:
        self.on_change: Callable[[], None] = ignore
        self._items: deque[_T] | None = None

    def put(self, item: _T) -> None:
        if self._items is None:
            self._items = deque(maxlen=MAX_EVENTS)
        self._items.append(item)
        self.on_change()

    def take(self) -> _T | None:
        return self._items.popleft() if self._items else None

    @property
    def count(self) -> int:
        return len(self._items or ())

    def shed(self, keep: float) -> None:
        """Keep only the newest fraction."""
        for _ in range(self.count - int(keep * self.count)):
            self.take()

    def clear(self) -> None:
        self._items = None
        self.on_change()
