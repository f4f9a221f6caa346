"""What a receiver knows about one source: which packets came, loss and jitter (RFC 3550 A)."""

import math

from ..serial import RTP_WINDOW_SIZE, UINT16, UINT32, ReplayWindow, serial_difference, unwrap

# How far behind the newest packet another may be and still be told from a duplicate. It is
# SRTP's window, and as much again for a retransmission from ahead of the stream.
WINDOW_SIZE = 2 * RTP_WINDOW_SIZE

_JITTER_GAIN = 1 / 16  # RFC 3550 6.4.1
_MAX_TRANSIT_STEP = 5.0  # a larger one is a jump of the timestamps, not jitter


class Reception:
    """The reception statistics of one SSRC.

    They describe the network, so a packet that came only as a retransmission still counts as lost.
    """

    __slots__ = (
        "_expected_prior",
        "_first",
        "_last_arrival",
        "_last_timestamp",
        "_least_transit",
        "_received_prior",
        "_repaired",
        "_transit",
        "_window",
        "jitter",
        "received",
    )

    def __init__(self, first_sequence: int) -> None:
        self.received = 0
        self.jitter = 0.0  # seconds
        self._first = first_sequence
        self._window = ReplayWindow(first_sequence, WINDOW_SIZE)
        self._repaired = ReplayWindow(first_sequence, WINDOW_SIZE)
        self._expected_prior = 0
        self._received_prior = 0
        self._last_timestamp = -1
        self._last_arrival = 0.0
        self._transit = 0.0  # of the latest frame, less that of the first
        self._least_transit = math.inf

    def admit(self, sequence: int, repair: bool) -> int | None:
        """Record a packet, and return how far ahead of the newest one it is.

        The result is negative for a late packet, and None for one to drop, such as a duplicate.
        ``repair`` says that the packet is a retransmission.
        """
        highest = self._window.highest
        if (ahead := sequence - highest & 0xFFFF) != 1:  # It nearly always is.
            ahead = serial_difference(sequence, highest, UINT16)
        if ahead <= -WINDOW_SIZE and not repair:
            ahead += UINT16  # SRTP lets nothing that old through, so it is far ahead
        if repair and ahead >= WINDOW_SIZE // 2:
            # Accepting it would move the window so far on that the stream's own packets were
            # refused.
            return None
        if not self._window.admit(highest + ahead):
            if not repair and not self._repaired.is_new(highest + ahead):
                self.received += 1  # It wasn't lost, only overtaken by its retransmission.
                self._first = min(self._first, highest + ahead)
            return None
        if repair:
            self._repaired.admit(highest + ahead)
        else:
            self.received += 1
            if ahead <= 0:
                self._first = min(self._first, highest + ahead)
        return ahead

    def admit_next(self, count: int) -> None:
        """Record so many packets that follow the newest."""
        self._window.advance(self._window.highest + count)
        self.received += count

    def lacks(self, sequence: int) -> bool:
        return self._window.is_new(unwrap(sequence, self._window.highest, UINT16))

    def has_all(self, first: int, last: int) -> bool:
        """For a range of unwrapped numbers, with both ends."""
        return self._window.has_all(first, last)

    def time_arrival(self, timestamp: int, clock_rate: int, now: float) -> None:
        """Update the jitter from the first packet of each frame.

        The frame's other packets are ignored, since they were delayed by queuing behind the first.
        """
        if timestamp == self._last_timestamp:
            return
        if self._last_timestamp >= 0:
            ticks = serial_difference(timestamp, self._last_timestamp, UINT32)
            step = now - self._last_arrival - ticks / clock_rate
            if (size := abs(step)) < _MAX_TRANSIT_STEP:
                self.jitter += (size - self.jitter) * _JITTER_GAIN
                self._transit += step
                if self._transit < self._least_transit:
                    self._least_transit = self._transit
        self._last_timestamp, self._last_arrival = timestamp, now

    def take_transit(self) -> float:
        """The least transit time of a frame since the last call, or infinity if none came."""
        least, self._least_transit = self._least_transit, math.inf
        return least

    @property
    def transit(self) -> float:
        return self._transit

    @property
    def highest(self) -> int:
        """The extended highest sequence number received."""
        return self._window.highest

    @property
    def lost(self) -> int:
        return self.highest - self._first + 1 - self.received

    def take_fraction_lost(self) -> int:
        """Loss since the last call, in 256ths."""
        total = self.highest - self._first + 1
        expected, received = total - self._expected_prior, self.received - self._received_prior
        self._expected_prior, self._received_prior = total, self.received
        return min(255, (expected - received) * 256 // expected) if expected > received else 0
