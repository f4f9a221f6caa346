"""Which packets a link loses: Gilbert's model, in which a loss makes the next one likelier."""

from collections.abc import Callable


class Losses:
    __slots__ = ("_after_loss", "_after_success", "_chance", "_lost")

    def __init__(self, share: float, mean_run: float, chance: Callable[[], float]) -> None:
        self._chance = chance
        self._lost = False
        # Even independent losses come in runs, of 1 / (1 - share) on average.
        self._after_loss = self._after_success = share
        if share and 1 - 1 / mean_run > share:
            self._after_loss = 1 - 1 / mean_run
            self._after_success = share / (mean_run * (1 - share))

    def takes_next(self) -> bool:
        self._lost = self._chance() < (self._after_loss if self._lost else self._after_success)
        return self._lost
