"""A short queue of news that an application may read, or never look at."""

from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

MAX_EVENTS = 64  # beyond it the oldest item is dropped

_T = TypeVar("_T")


def ignore() -> None:
    """The listener of an object that nobody waits on yet."""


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

    def clear(self) -> None:
        self._items = None
        self.on_change()
