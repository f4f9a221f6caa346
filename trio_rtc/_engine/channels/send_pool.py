"""The room that all the channels of a session share for their queued messages.

Each channel has its own ``send_buffer_size`` until the pool is three quarters full. From then on
only a channel with nothing queued may add a message, so that busy ones can't crowd out the others.
When the pool is full those wait too, and are served in order once it has drained a little.

A message that fits a packet never waits for the pool, if its channel has nothing queued. And no
channel waits for anything but the peer's window, which holds up all channels alike in any case.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Final

if TYPE_CHECKING:
    from .channel import Channel

_SMALL_MESSAGE: Final = 1400  # with its charge
_STEPS: Final = 16  # in which growth is reported


class SendPool:
    """Channels keep ``queued`` up to date, and need not ask while it is under ``free_until``.

    ``spend`` is that of the connection's `MemoryBudget`.
    """

    __slots__ = ("_size", "_spend", "_step", "free_until", "queued", "waiting")

    def __init__(self, size: int, spend: Callable[[int], None]) -> None:
        self.queued = self.free_until = 0
        self.waiting: dict[Channel, None] = {}
        self._size = size
        self._step = size // _STEPS
        self._spend = spend

    def admits(self, channel: "Channel", charge: int, *, is_empty: bool) -> bool:
        """If not, the channel's ``on_change`` is called when it should try again."""
        crowded = self._size * 3 // 4
        if self.queued + charge > crowded:
            if not is_empty:
                return False
            if charge > _SMALL_MESSAGE and (self.waiting or self.queued >= self._size):
                self.waiting[channel] = None
                return False
        self.free_until = min(self.queued + charge + self._step, crowded)
        self._spend(max(charge, self.free_until - self.queued))
        return True

    def release(self, charge: int) -> None:
        self.queued -= charge
        if self.free_until > self.queued + self._step:
            self.free_until = self.queued + self._step
        if self.waiting and self.queued <= self._size * 7 // 8:
            waiting, self.waiting = self.waiting, {}
            for channel in waiting:
                channel.on_change()
