"""The trace's events: the first and the latest of each type, so that no flood hides the others."""

from typing import Any

from . import sdp

# For each type: its fields, and how many of the first and of the latest are kept. Names and
# meanings are part of the stored format.
TYPES: dict[str, tuple[tuple[str, ...], int, int]] = {
    "state": (("of", "state"), 32, 64),
    "description": (("side", "kind", "sdp"), 2, 4),
    "pair": (("local", "remote"), 4, 16),
    "checks": (("pairs",), 1, 2),
    "server-error": (("url", "code", "text"), 8, 8),
    "warning": (("logger", "code", "text"), 16, 16),
    "outage": (("end", "kind"), 16, 48),
    "failure": (("code", "text"), 2, 4),
}
MAX_TEXT = 600


class Events:
    __slots__ = ("_items", "omitted")

    def __init__(self) -> None:
        self._items: list[tuple[Any, ...]] = []
        self.omitted = 0

    def add(self, time: float, kind: str, *values: object) -> None:
        _, first, latest = TYPES[kind]
        items = self._items
        if len(items) >= first + latest:
            same = [item for item in items if item[1] == kind]
            if len(same) >= first + latest:
                items.remove(same[first])
                self.omitted += 1
        items.append((time, kind, *values))

    def to_list(self, *more: tuple[Any, ...]) -> list[dict[str, Any]]:
        """In order of time, with ``more`` that are not kept."""
        return [
            {"time": round(time, 3), "type": kind}
            | dict(zip(TYPES[kind][0], map(_plain, values), strict=True))
            for time, kind, *values in sorted((*self._items, *more), key=_order)
        ]


def _order(item: tuple[Any, ...]) -> tuple[float, bool]:
    """A description is noted once it has been applied, but comes before what it caused."""
    return item[0], item[1] != "description"


def _plain(value: object) -> object:
    return sdp.unpack(value) if isinstance(value, bytes) else value
