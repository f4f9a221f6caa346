"""Finds the longest stretch for which a task kept the loop."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import trio


class LongestStep(trio.abc.Instrument):
    """``read`` gives the work done so far, in seconds."""

    def __init__(self, read: Callable[[], float]) -> None:
        self.read = read
        self.longest = 0.0
        self._began = 0.0

    def before_task_step(self, task: object) -> None:
        self._began = self.read()

    def after_task_step(self, task: object) -> None:
        self.longest = max(self.longest, self.read() - self._began)

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._began = self.read()
        trio.lowlevel.add_instrument(self)
        try:
            yield
        finally:
            self.after_task_step(None)
            trio.lowlevel.remove_instrument(self)
