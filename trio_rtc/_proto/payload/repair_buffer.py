"""A jitter buffer that works with the receiver's requests for retransmission.

Going on without a packet freezes the picture until a keyframe has been asked for and has come. So
this buffer waits beyond its ``latency`` for a packet that is still being asked for, unless a whole
keyframe lies beyond the hole. Packets that it has gone past are not asked for any more.
"""

import math
import sys
from collections.abc import Mapping
from typing import ClassVar, Protocol

from ..._model.media import EncodedFrame, RtpPacket
from ..serial import RTP_WINDOW_SIZE
from .formats import format_class, starts_keyframe, starts_stream
from .jitter_buffer import ReorderBuffer

_PARTIAL_WEIGHT = 160  # bytes of memory
_MAX_LEAD = 8  # packets of SEI that we look past, for the parameter sets that start a stream


class Repairs(Protocol):
    """What asks for one SSRC's lost packets. Sequence numbers may be unwrapped."""

    def awaited_until(self, sequence: int) -> float: ...

    def abandon(self, sequences: range) -> None: ...


class RepairBuffer(ReorderBuffer):
    """``repairs`` is by SSRC. With ``patient`` cleared, the wait is ``latency`` and no more."""

    __slots__ = ("_begun_keyframe", "_partial", "_repairs", "_whole_keyframe", "patient")

    _MAX_LATENESS: ClassVar[int] = 2 * RTP_WINDOW_SIZE - 1  # A late repair is no restart.

    def __init__(self, repairs: Mapping[int, Repairs], *, capacity: int) -> None:
        super().__init__(capacity=capacity)
        self.patient = True
        self._repairs = repairs
        # Where the latest keyframes among the held packets start: any, and one that is all there.
        self._begun_keyframe = self._whole_keyframe = -math.inf
        # The start and timestamp of each partial keyframe, by the first number that it lacks.
        self._partial: dict[int, tuple[int, int]] = {}

    def _hole_deadline(self) -> float:
        usual = super()._hole_deadline()
        if not self.patient or self._whole_keyframe >= self._next:
            return usual
        if self._ssrc is None or (repairs := self._repairs.get(self._ssrc)) is None:
            return usual
        return max(usual, repairs.awaited_until(self._next if self._started else self._next - 1))

    @property
    def keyframe_under_way(self) -> bool:
        return self._begun_keyframe >= self._next or self._assembler.in_keyframe

    def held(self, packet_weight: int) -> int:
        partial = len(self._partial) * _PARTIAL_WEIGHT + sys.getsizeof(self._partial)
        return super().held(packet_weight) + partial

    def give_up(self) -> list[EncodedFrame]:
        self._partial.clear()
        return super().give_up()

    def _hold(self, number: int, packet: RtpPacket, now: float) -> None:
        super()._hold(number, packet, now)
        self._started = self._started or self._leads_to_start()
        partial, held = self._partial, self._held
        if len(partial) > 2 * len(held):
            partial = {n: frame for n, frame in partial.items() if frame[0] in held}
            self._partial = partial
        if self._starts_keyframe(packet):
            self._begun_keyframe = max(self._begun_keyframe, number)
            partial[number] = number, packet.timestamp
        if (frame := partial.pop(number, None)) is None:
            return
        start, timestamp = frame
        while number in held:
            last = held[number][0]
            if last.marker or (last.payload and last.timestamp != timestamp):
                self._whole_keyframe = max(self._whole_keyframe, start)
                return
            if last is not packet and self._starts_keyframe(last):
                return  # It has been followed from there.
            number += 1
        partial[number] = frame

    def _leads_to_start(self) -> bool:
        """Whether the earliest packets are only side information, before one to start at."""
        for number in range(self._next, self._next + _MAX_LEAD):
            packet = self._held[number][0] if number in self._held else None
            form = format_class(packet.codec) if packet and packet.codec else None
            if packet is None or form is None:
                break
            if self._can_start_at(packet):
                return True
            if not form.precedes_picture(packet.payload) or form.starts_keyframe(packet.payload):
                break
        return False

    def _starts_keyframe(self, packet: RtpPacket) -> bool:
        codec, payload = packet.codec, packet.payload
        return codec is not None and starts_keyframe(codec, payload) and self._can_start_at(packet)

    def _can_start_at(self, packet: RtpPacket) -> bool:
        return starts_stream(packet.codec, packet.payload)

    def _skip(self, numbers: range) -> None:
        super()._skip(numbers)
        if self._ssrc is not None and (repairs := self._repairs.get(self._ssrc)) is not None:
            repairs.abandon(numbers)

    def _restart(self, packet: RtpPacket, frames: list[EncodedFrame]) -> None:
        super()._restart(packet, frames)
        self._begun_keyframe = self._whole_keyframe = -math.inf
        self._partial.clear()
