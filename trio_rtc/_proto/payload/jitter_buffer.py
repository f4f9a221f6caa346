"""Puts one stream's packets back in order, and hands on whole frames.

A packet that is next in order passes straight through, so nothing is delayed while nothing is
missing. Packets beyond a hole are held until it is filled, until the first of them has waited for
``latency``, or until there are more than ``capacity``.
"""

import heapq
import math
import sys
from collections import OrderedDict
from typing import ClassVar

from ..._model.media import EncodedFrame, RtpPacket
from ..serial import UINT16, serial_difference
from .assembler import FrameAssembler
from .formats import format_class
from .nal import SLICE_WAIT

DEFAULT_LATENCY = 0.2  # two attempts at repair on a path of up to 100 ms

# RFC 3550 A.1: a step this far is a restart of the numbering, once the next packet confirms it.
MAX_DROPOUT = 3000

# The assembler's work for one call, which is 500 small frames. The rest is due at once.
# At a stream's end nothing can wait, so what is left after eight times as much is dropped.
_MAX_WORK = 8192
_MAX_LAST_WORK = 8 * _MAX_WORK


class ReorderBuffer:
    """The jitter buffer of one stream. `push` and `handle_timeout` return the completed frames.

    It only restores order. It does not delay frames to smooth their timing.
    """

    __slots__ = (
        "_assembler",
        "_capacity",
        "_heard_at",
        "_held",
        "_next",
        "_order",
        "_paused_at",
        "_ssrc",
        "_started",
        "_stray",
        "drops",
        "latency",
    )

    _MAX_LATENESS: ClassVar[int] = MAX_DROPOUT

    def __init__(self, *, latency: float = DEFAULT_LATENCY, capacity: int = 1024) -> None:
        self.latency = latency
        self._capacity = capacity
        self._assembler = FrameAssembler()
        self._ssrc: int | None = None
        self._next = 0  # the sequence number that is due, unwrapped
        # False until we know where the stream starts: at a packet that begins a frame, or after the
        # wait for one. Until then, packets older than the first to arrive are still accepted.
        self._started = False
        self._held: OrderedDict[int, tuple[RtpPacket, float]] = OrderedDict()  # by arrival
        self._order: list[int] = []  # a heap of the same keys
        # The last packet that was far out of sequence. If its successor comes, we restart there.
        self._stray: RtpPacket | None = None
        self.drops = self._assembler.drops
        self._heard_at = 0.0
        self._paused_at = math.inf  # when `_release` stopped with more to do

    @property
    def deadline(self) -> float:
        if self._held:
            return min(self._hole_deadline(), self._paused_at)
        return self._heard_at + SLICE_WAIT if self._assembler.may_have_ended else math.inf

    def _hole_deadline(self) -> float:
        return next(iter(self._held.values()))[1] + self.latency

    @property
    def needs_keyframe(self) -> bool:
        """Whether the video can't be decoded until a keyframe comes."""
        return self._assembler.needs_keyframe

    @property
    def keyframes(self) -> int:
        return self._assembler.keyframes

    @property
    def damaged_keyframes(self) -> int:
        return self._assembler.damaged_keyframes

    @property
    def fault(self) -> str | None:
        """What was last wrong with the stream since its last good keyframe, other than loss."""
        return self._assembler.fault

    @property
    def dropped(self) -> int:
        """Packets that were late, repeated, malformed or part of a damaged frame."""
        return self.drops.total

    def push(self, packet: RtpPacket, now: float) -> list[EncodedFrame]:
        frames: list[EncodedFrame] = []
        self._heard_at = now
        if packet.ssrc != self._ssrc:
            self._restart(packet, frames)
        step = serial_difference(packet.sequence_number, self._next, UINT16)
        if step == 0 and self._started and self._next not in self._held:
            self._next += 1
            self._assembler.add(packet, frames)
            if not self._order:
                return frames
        elif not -self._MAX_LATENESS <= step <= MAX_DROPOUT + len(self._held):
            return self._push_stray(packet, now)
        elif (step < 0 and self._started) or self._next + step in self._held:
            self.drops.add("late")
            self._assembler.note_late(packet)
        else:
            self._hold(self._next + step, packet, now)
        self._release(now, frames)
        return frames

    def room_after(self, packet: RtpPacket) -> int:
        """How many payloads `extend` may be given, right after this packet was pushed."""
        return 0 if self._order else self._assembler.room_after(packet)

    def extend(self, payloads: list[bytes]) -> None:
        """`push` for the next packets of the same frame, which have payloads and no marker."""
        self._next += len(payloads)
        self._assembler.extend(payloads)

    def handle_timeout(self, now: float) -> list[EncodedFrame]:
        frames: list[EncodedFrame] = []
        self._release(now, frames)
        return frames

    def flush(self) -> list[EncodedFrame]:
        """Stop waiting, and return the whole frames among what is held."""
        return self.handle_timeout(math.inf)

    def held(self, packet_weight: int) -> int:
        """Bytes of memory, at most. A table keeps its size when its packets have left."""
        packets = len(self._held) + self._assembler.count
        return packets * packet_weight + sys.getsizeof(self._held)

    def give_up(self) -> list[EncodedFrame]:
        """Like `flush`, but it also drops the frame in progress, and so holds nothing."""
        frames = self.flush()
        self._held.clear()
        if self._assembler.count:
            self._assembler.note_loss()
        return frames

    def _hold(self, number: int, packet: RtpPacket, now: float) -> None:
        self._held[number] = packet, now
        heapq.heappush(self._order, number)
        if not self._started and number == self._order[0]:
            self._started, self._next = self._can_start_at(packet), number

    def _can_start_at(self, packet: RtpPacket) -> bool:
        found = None if packet.codec is None else format_class(packet.codec)
        return found is None or not packet.payload or found.starts_frame(packet.payload)

    def _skip(self, numbers: range) -> None:
        self._assembler.note_loss()
        self._started = True

    def _release(self, now: float, frames: list[EncodedFrame]) -> None:
        order, began, self._paused_at = self._order, self._assembler.work, math.inf
        while order:
            if self._assembler.work - began > (_MAX_LAST_WORK if now == math.inf else _MAX_WORK):
                return self._pause(now)
            if order[0] != self._next or not self._started:
                if now < self.deadline and len(order) <= self._capacity:
                    return
                self._assembler.settle_before_gap(self._held[order[0]][0], frames)
                self._skip(range(self._next, order[0]))
            number = heapq.heappop(order)
            self._next = number + 1
            self._assembler.add(self._held.pop(number)[0], frames)
        if now >= self.deadline:
            self._assembler.settle(frames, ended=now == math.inf)

    def _pause(self, now: float) -> None:
        self._paused_at = now
        if now == math.inf:
            self._skip(range(self._next, self._next))
            self.drops.add("overload", len(self._held))
            self._next = max(self._order) + 1
            self._order.clear()
            self._held.clear()

    def _restart(self, packet: RtpPacket, frames: list[EncodedFrame]) -> None:
        if self._ssrc is not None:
            self._release(math.inf, frames)
            self._assembler.restart()
        self._ssrc, self._next = packet.ssrc, packet.sequence_number
        self._started, self._stray = False, None

    def _push_stray(self, packet: RtpPacket, now: float) -> list[EncodedFrame]:
        stray, self._stray = self._stray, packet
        if stray is None or (packet.sequence_number - stray.sequence_number) & 0xFFFF != 1:
            self.drops.add("unexpected")
            return []
        self.drops.add("unexpected", -1)  # the stray is used after all
        frames: list[EncodedFrame] = []
        self._restart(stray, frames)
        return frames + self.push(stray, now) + self.push(packet, now)
