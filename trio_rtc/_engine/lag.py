"""Notices a blocked or overloaded event loop, and rations its time.

How it works
============

Every timer of ours reports how late it runs, and that is the only measurement on a healthy loop.
There are three degrees of trouble.

1. After a late timer the loop is *strained* for a while. Sockets are then read to the end, so that
   no consent check waits behind media, and the time spent on what they bring is measured.
2. That time comes out of an *allowance*. Each pass of the scheduler grants a slice, and time spent
   on anything else earns more, so that a loop which was merely blocked can catch up. If the
   allowance runs out, packets come faster than we can handle them. That begins a *round*, in which
   some connections pause their incoming media (see `Shedder`). Data channels lose packets, which
   slows their senders. Far beyond the allowance, all media is dropped for the rest of the pass.
3. While that goes on, or timers are late most of the time, the loop is *overloaded*. Repairs and
   keyframes would add to the load, so few are asked for and none is sent.

The part of any delay that is a *stall* is added up apart. Timeouts that wait for the peer are
extended by it, since we were not listening. After a long one the peer's ICE may have failed, and
our data channels give it time to recover.
"""

import math

# A busy but healthy loop runs its timers up to a few tens of milliseconds late.
NOTICEABLE = 0.05
STALL = 0.25  # Only the delay beyond this is excused, so timeouts pass even if every timer is late.
# Chromium's ICE fails after 15 s, and our first timer may have been due 6 s into the stall.
_LONG_STALL, _PEER_RECOVERY_TIME = 8.0, 1.0
_CALM_TIME = 4.0  # A strain lasts this long after its last sign, which outlasts a pause.

_GRACE = 0.25  # the allowance of a loop that has been keeping up
_EARNING = 2.0  # so a loop that packets keep two thirds busy catches up after any stall
_SLICE = 0.1
# Soon after an overload a late pass gets a shorter slice, which keeps audio's delay down.
_PUNCTUAL, _SHORT_SLICE = 0.005, 0.04
_OVERDRAFT = 0.2
_TIMER_INTERVAL = 0.02

_ROUND_INTERVAL = 0.1  # time for the last round of shedding to take effect
_STREAK_GAP = 0.5
_CHRONIC_TIME, _CHRONIC_GAP = 1.0, 0.5  # Timers have been late for so long, with no longer break.
_GOLDEN_RATIO = 0.6180339887498949


class Lag:
    """One for each event loop. ``total`` is the seconds for which some timer was overdue."""

    def __init__(self) -> None:
        self.total = self.stalled = 0.0
        self.strained = False
        self.overloaded_until = self.peers_ready_at = -math.inf
        self.allowance = _GRACE
        self.rounds = self.streak = 0  # of shedding: in all, and in close succession
        self._counted_until = self._calm_at = self._idle_from = self._round_at = -math.inf
        self._chronic_from = self._chronic_until = self._timed_at = -math.inf
        self._paused_at = -math.inf
        self._began = self._lot = 0.0

    def timer_ran(self, due: float, now: float) -> None:
        """Called between two passes of the scheduler."""
        if now - due > NOTICEABLE:
            self.note(due, now)
        if self.strained:
            self.strained = now < self._calm_at
            granted = _SHORT_SLICE if now - due > _PUNCTUAL and self._is_wary(now) else _SLICE
            self.allowance = max(self.allowance, granted)

    def _is_wary(self, now: float) -> bool:
        """Whether a recent overload may come back when the pauses end."""
        return now < self.overloaded_until + _CALM_TIME

    def note(self, due: float, now: float) -> None:
        """Something that was ``due`` at one time is being done at another."""
        if now - due <= NOTICEABLE or now <= self._counted_until:
            return
        self.total += now - max(due, self._counted_until)
        self.stalled += max(0.0, now - max(due + STALL, self._counted_until))
        # A stall during that wait does not renew it, or a run of stalls could stop all data.
        if due > self.peers_ready_at and now - max(due, self._counted_until) > _LONG_STALL:
            self.peers_ready_at = now + _PEER_RECOVERY_TIME
        self._counted_until = now
        self.strain(due, now)
        if now - due > _SLICE:
            if due > self._chronic_until:
                self._chronic_from = now
            elif due - self._chronic_from > _CHRONIC_TIME:
                self.overloaded_until = now + _CHRONIC_TIME
            # A loop that is on time for longer than it was late has time for repairs.
            self._chronic_until = max(self._chronic_until, now + min(now - due, _CHRONIC_GAP))

    def strain(self, since: float, now: float) -> None:
        if not self.strained:
            self.strained, self.allowance, self._idle_from = True, _GRACE, since
        self._calm_at = now + _CALM_TIME

    def begin(self, now: float) -> None:
        """Work on received packets begins. Only a strained loop needs to say so."""
        if not self._is_wary(now):
            earned = _EARNING * (now - self._idle_from)
            self.allowance = max(self.allowance, min(self.allowance + earned, max(_GRACE, earned)))
        self._began = now

    def end(self, now: float) -> bool:
        """Returns whether the caller should set a timer, to show when this pass is over."""
        had_some = self.allowance >= 0
        if (spent := now - self._began) > _SLICE:
            if self._began > self._paused_at + _CHRONIC_TIME:
                spent = 0.0  # By itself it was a pause, as for the garbage collector.
            self._paused_at = now
        self.allowance -= spent
        self._idle_from = self._began + spent
        if self.allowance < 0:
            self.overloaded_until = now + _CHRONIC_TIME
            self._calm_at = now + _CALM_TIME
            if had_some and now > self._round_at + _ROUND_INTERVAL:
                self.streak = self.streak + 1 if now < self._round_at + _STREAK_GAP else 1
                self.rounds += 1
                self._round_at = now
        if wants_timer := now > self._timed_at + _TIMER_INTERVAL:
            self._timed_at = now
        return wants_timer

    def is_shedding(self, now: float) -> bool:
        return now < self._round_at + _STREAK_GAP

    @property
    def is_catching_up(self) -> bool:
        """Whether it has time in hand from a stall."""
        return self.strained and self.allowance > _GRACE

    @property
    def is_desperate(self) -> bool:
        return self.allowance < -_OVERDRAFT

    def draw(self) -> float:
        """A number from 0 to 1. They are spread evenly, and a simulation can replay them."""
        self._lot = (self._lot + _GOLDEN_RATIO) % 1
        return self._lot
