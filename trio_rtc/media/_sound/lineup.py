"""The packets that wait for their turn, in the order of their sound."""

import bisect
import math
from operator import attrgetter
from typing import NamedTuple

from ..._model.drops import Drops
from ..._model.media import RtpPacket
from ..._proto.serial import UINT16, UINT32, serial_difference
from .decoding import TICKS, Decoding, Decodings
from .delay import DelayTarget
from .pcm import Shape

SHORTEST_FRAME = TICKS // 400  # of Opus, which conceals in multiples of it
# A timestamp that is further than this ahead of the clock belongs to a new stream.
_MAX_LEAD = TICKS
_MAX_MISORDER = 500  # packets
_MAX_BLANK_SIZE = 3

_start_of = attrgetter("start")


class Piece(NamedTuple):
    """The sound of a packet or, with ``fec``, its copy of the sound before it."""

    start: int
    length: int
    packet: RtpPacket
    decoding: Decoding
    others: int  # how many packets without sound had come before it
    fec: bool = False

    @property
    def is_blank(self) -> bool:
        """Whether it is Opus's DTX or silence. A pause may follow."""
        return len(self.packet.payload) <= _MAX_BLANK_SIZE

    def most_missed_since(self, last: "Piece") -> float:
        """The ticks since ``last`` that can have been missed. The rest was the sender's pause."""
        lost = 0
        if self.packet.ssrc == last.packet.ssrc:
            step = serial_difference(
                self.packet.sequence_number, last.packet.sequence_number, UINT16
            )
            lost = max(step - self.fec + last.fec - 1 - (self.others - last.others), 0)
        sound = lost * max(self.length, last.length)
        return sound if self.start - last.start - last.length > sound or last.is_blank else math.inf


class Lineup:
    """Gives each packet a place on one timeline, whatever its source and its timestamps do.

    Pauses and losses keep their length. After a jump in the timestamps or a change of source or
    clock rate, the timeline carries on by the time between the two arrivals.
    """

    def __init__(self, shape: Shape) -> None:
        self.waiting: list[Piece] = []
        self.delay = DelayTarget()
        self.drops = Drops()
        self._others = 0
        self._decodings = Decodings(shape)
        self._newest: Piece | None = None

    def add(self, packet: RtpPacket, position: int) -> None:
        """``position`` is how far the timeline has been played."""
        decoding = self._decodings.find(packet.codec)
        if decoding is None or not packet.payload:
            self._others += 1
            return  # a telephone event, comfort noise or padding
        if not (length := decoding.length(packet.payload)):
            self.drops.add("malformed")
            return
        newest = self._newest
        start = position if newest is None else self._place(packet, newest)
        piece = Piece(start, length, packet, decoding, self._others)
        if not self._hold(piece, position):
            self.drops.add("late")
        if newest is None or start > newest.start:
            self._newest = piece
            if newest is None or start == newest.start + newest.length:
                return
            if (packet.sequence_number - newest.packet.sequence_number) % UINT16 == 1:
                return  # a pause, and not a loss
        if length := decoding.fec_length(packet.payload):
            self._hold(piece._replace(start=start - length, length=length, fec=True), position)

    def _place(self, packet: RtpPacket, newest: Piece) -> int:
        last, end = newest.packet, newest.start + newest.length
        assert packet.codec is not None and last.codec is not None
        elapsed = round(((packet.received_at or 0.0) - (last.received_at or 0.0)) * TICKS)
        clock_rate = packet.codec.clock_rate
        if packet.ssrc == last.ssrc and clock_rate == last.codec.clock_rate:
            ahead = serial_difference(packet.sequence_number, last.sequence_number, UINT16)
            step = serial_difference(packet.timestamp, last.timestamp, UINT32) * TICKS // clock_rate
            if ahead == 1 and 0 <= step < 1.5 * newest.length:
                return end  # Some senders take their timestamps from a clock, and they wobble.
            if 0 < step <= elapsed + _MAX_LEAD or (step < 0 and -_MAX_MISORDER < ahead < 0):
                return newest.start + _whole_frames(step)
        return max(end, newest.start + elapsed // newest.length * newest.length)

    def _hold(self, piece: Piece, position: int) -> bool:
        arrival, waiting = piece.packet.received_at or 0.0, self.waiting
        at = len(waiting)
        if at and piece.start <= waiting[-1].start:
            at = bisect.bisect_left(waiting, piece.start, key=_start_of)
            if waiting[at].start == piece.start:
                if not waiting[at].fec or piece.fec:
                    return False
                del waiting[at]
        # RED's copy of the last packet before a pause comes after the pause, and is not missed.
        self.delay.add(arrival - piece.start / TICKS, arrival, dispensable=piece.is_blank)
        if piece.start + piece.length <= position:
            return False
        waiting.insert(at, piece)
        return True


def _whole_frames(ticks: int) -> int:
    return round(ticks / SHORTEST_FRAME) * SHORTEST_FRAME
