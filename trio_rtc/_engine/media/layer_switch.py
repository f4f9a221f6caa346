"""Decides whether one simulcast layer fits in its sender's bitrate, without flapping.

A layer is on until a limit is known to be too low for it and the layers below it. An estimate that
has met no limit, as at the start of a call, is only a lower bound, and switches nothing off. The
layer comes back once the estimate has had room for it for a while, which probes bring about. That
wait doubles each time that the layer soon fails again.
"""

import math
from typing import NamedTuple

# A layer goes off after this long with too little, or after the shorter time with half of it.
_FALL_TIME, _STEEP_FALL_TIME = 1.0, 0.4
_RISE_TIME, _MAX_RISE_TIME = 1.0, 32.0
_PROVING_TIME = 20.0  # A layer that has stayed on for this long did fit.
# Without probes, only the layer itself can show that there is room. It is tried after this many
# times the usual wait, and the estimate has this long to follow.
_BLIND_WAITS, _TRIAL_TIME = 10, 2.0


class Room(NamedTuple):
    """Bits per second of payload, for all the layers of a sender."""

    share: float  # what the estimate allows
    ceiling: float  # what is known to be the most
    untested: float  # what there may be, on a path that can't be probed; otherwise zero


class LayerSwitch:
    def __init__(self) -> None:
        self.on = True
        self._wait = _RISE_TIME
        self._rose_at = self._fell_at = self._trial_ends = -math.inf
        # Since when there has been too little, far too little, and enough to start again.
        self._short_since = self._starved_since = self._roomy_since = math.inf

    def update(self, room: Room, to_stay: float, to_start: float, now: float) -> bool:
        """``to_stay`` and ``to_start`` are the bitrates needed, with those of the lower layers."""
        short = self.on and room.ceiling < to_stay and now >= self._trial_ends
        self._short_since = min(self._short_since, now) if short else math.inf
        starved = short and room.ceiling < to_stay / 2
        self._starved_since = min(self._starved_since, now) if starved else math.inf
        roomy = not self.on and room.share >= to_start
        self._roomy_since = min(self._roomy_since, now) if roomy else math.inf
        untried = not self.on and room.untested >= to_start
        if now - self._short_since >= _FALL_TIME or now - self._starved_since >= _STEEP_FALL_TIME:
            failed = now - self._rose_at < _PROVING_TIME
            self._wait = min(2 * self._wait, _MAX_RISE_TIME) if failed else _RISE_TIME
            self.on, self._fell_at = False, now
        elif now - self._roomy_since >= self._wait:
            self.on, self._rose_at = True, now
        elif untried and now - self._fell_at >= _BLIND_WAITS * self._wait:
            self.on, self._rose_at, self._trial_ends = True, now, now + _TRIAL_TIME
        return self.on
