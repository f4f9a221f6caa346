"""Counts what is dropped, by reason."""

from typing import Literal, TypeAlias

# Users' dashboards name these, so a word is never changed. docs/monitoring.md explains each.
DropReason: TypeAlias = Literal[
    "address-refused",
    "backlog-full",
    "congestion",
    "duplicate",
    "incomplete-frame",
    "late",
    "layer-off",
    "malformed",
    "memory-limit",
    "no-channel",
    "no-path",
    "not-ready",
    "overload",
    "reader-behind",
    "reader-closed",
    "replaced-source",
    "send-failed",
    "too-early",
    "too-large",
    "too-many-streams",
    "unauthentic",
    "unexpected",
    "unknown-address",
    "unknown-stream",
    "unsupported-codec",
]


class Drops:
    """The drops of one part, which are also added to those of the ``whole`` that it belongs to.

    So a count stays in the whole after its part has gone, and never has to be moved.
    """

    __slots__ = ("counts", "total", "whole")

    def __init__(self, whole: "Drops | None" = None) -> None:
        self.counts: dict[DropReason, int] = {}
        self.total = 0
        self.whole = whole

    def add(self, reason: DropReason, count: int = 1) -> None:
        if count:
            self.counts[reason] = self.counts.get(reason, 0) + count
            self.total += count
            if self.whole is not None:
                self.whole.add(reason, count)

    def take(self) -> list[tuple[DropReason, int]]:
        """What has been added since the last call. What was taken back is set against the next."""
        taken = [(reason, count) for reason, count in self.counts.items() if count > 0]
        for reason, count in taken:
            del self.counts[reason]
            self.total -= count
        return taken

    def snapshot(self) -> dict[str, int]:
        """Any thread may call this."""
        return dict(sorted(self.counts.copy().items()))
