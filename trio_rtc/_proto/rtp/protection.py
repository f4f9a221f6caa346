"""How much a sender spends on a path's random loss, so that the viewer sees no freeze.

A viewer notices a packet that is more than `LATENESS` late. There is time for few rounds of repair
within that, so each repair goes in as many copies as make it unlikely that all are lost and that
the next round then comes too late. Where even the first round would be late, parity packets go with
the media. There are enough of them for a bad stretch of that length, up to a limit.
"""

import math

LATENESS = 0.15  # Browsers count a freeze at a gap this much longer than the usual one.
MAX_COPIES = 4

_LOSSY = 0.005  # Below this, one copy is enough.
_RISK = 1e-4  # the accepted chance that a packet is late
_MAX_COPY_COST = 0.5  # of the media's bytes
_MAX_INTERVAL = 0.25
_SMOOTHING_TIME, _LOSS_TIME, _CLEAR_RISE = 1.0, 4.0, 0.8

# Parity starts at the first figure and stops at the second: of loss, and of a repair's delay.
_PARITY_LOSS, _PARITY_DELAY = (0.002, 0.001), (0.9 * LATENESS, 0.8 * LATENESS)
_LEAST_PACKET_RATE = 30  # A slower source's frames are further apart, so its viewer waits longer.
_DETECTION = 1.5  # packets that pass before a loss is seen
_BAD_STRETCH = 4.5  # standard deviations
# Unless the path has room to spare, parity is limited to the sum of these, for the picture's sake.
_PARITY_COST, _PARITY_COST_PER_LOSS = 0.05, 3.5


def copies_for(loss: float, risk: float) -> int:
    """How many copies of a packet it takes for ``risk`` to bound the chance of losing them all."""
    if loss < _LOSSY:
        return 1
    return min(max(1, math.ceil(math.log(risk) / math.log(min(loss, 0.5)))), MAX_COPIES)


class Protection:
    """One stream's plan. Its owner counts in ``repaired`` the packets that it has sent again.

    ``parity`` is the bytes of parity to send for each byte of media. ``cost`` is the bytes that the
    stream would like to add in all, and that its source should leave free. The owner sets
    ``bare_round_trip_time`` to that of a small packet, if it knows it.
    """

    def __init__(self) -> None:
        self.lossy = False
        self.repaired = 0
        self.bare_round_trip_time = math.inf
        self.parity = self.cost = self._loss = self._round_trip_time = 0.0
        self._copy_limit = MAX_COPIES
        self._wants_parity = False
        self._interval = 0.05  # between the reports that would show a lost repair
        self._before: tuple[float, int] | None = None  # the time and the packets at the last one
        self._lasting_loss = self._packet_rate = self._repair_rate = self._measured_for = 0.0

    def update(
        self, loss: float, round_trip_time: float, room: float, packets: int, fec: bool, now: float
    ) -> None:
        """Call this at each transport-wide report, with the count of ``packets`` sent so far.

        ``room`` is the most that the path has free for each byte of media. ``fec`` says whether the
        peer takes parity.
        """
        self._loss, self._round_trip_time, self.lossy = loss, round_trip_time, loss >= _LOSSY
        self._measure(packets, now)
        self._copy_limit = max(1, int(_MAX_COPY_COST / max(loss, _LOSSY)))
        # The loss is a noisy figure, so its average counts until it has clearly risen.
        worst = max(self._lasting_loss, _CLEAR_RISE * loss)
        needed, asked = self._needed_parity(worst) if fec else 0.0, loss
        wanted = min(needed, _PARITY_COST + _PARITY_COST_PER_LOSS * worst)
        self._wants_parity = wanted > 0
        if wanted:
            # Some receivers ask only for what parity has not repaired, and others for every loss.
            asked = min(loss, self._repair_rate / max(self._packet_rate, 1.0))
            self._copy_limit = 2 if asked < loss / 4 else 1
        copies = self.copies(round_trip_time)
        self.cost = wanted + asked * copies / (1 - loss**copies)
        self.parity = needed if room > 2 * needed else min(wanted, max(0.0, room - asked))
        if asked * copies > room:
            self._copy_limit = max(1, int(room / max(asked, _LOSSY)))

    def copies(self, age: float) -> int:
        """For the repair of a packet that first left ``age`` ago."""
        if not self.lossy:
            return 1
        loss = self._loss
        in_time = (LATENESS - age - self._round_trip_time) / max(self._interval, 0.001)
        next_fails = 1 - min(max(in_time, 0.0), 1.0) * (1 - loss)  # The report may be lost too.
        copies = copies_for(loss, _RISK / loss / next_fails)
        # A repair after the first is rare, so its copies cost little.
        return copies if age > 2 * self._round_trip_time else min(copies, self._copy_limit)

    def _measure(self, packets: int, now: float) -> None:
        (since, earlier), self._before = self._before or (now, packets), (now, packets)
        if (elapsed := now - since) > 0:
            self._measured_for += elapsed
            part, slow_part = [
                min(elapsed / min(self._measured_for, time), 1.0)
                for time in (_SMOOTHING_TIME, _LOSS_TIME)
            ]
            self._interval += (min(elapsed, _MAX_INTERVAL) - self._interval) * part
            self._packet_rate += ((packets - earlier) / elapsed - self._packet_rate) * part
            self._repair_rate += (self.repaired / elapsed - self._repair_rate) * part
            self.repaired = 0
            self._lasting_loss += (self._loss - self._lasting_loss) * slow_part

    def _needed_parity(self, loss: float) -> float:
        rate = max(self._packet_rate, _LEAST_PACKET_RATE)
        # Only a later packet shows a loss. A slow link's time for each packet is in that term.
        delay = min(self._round_trip_time, self.bare_round_trip_time) + _DETECTION / rate
        if loss < _PARITY_LOSS[self._wants_parity] or delay < _PARITY_DELAY[self._wants_parity]:
            return 0.0
        count = rate * LATENESS
        needed = (loss + _BAD_STRETCH * math.sqrt(loss / count)) / (1 - loss) + 1 / count
        return min(needed, 1.0)
