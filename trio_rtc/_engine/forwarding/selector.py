"""What one viewer gets of one layer, from a keyframe on.

Temporal layers above the ``ceiling`` are left out, and the sequence numbers and picture ids after
them are closed up, so that the viewer sees no loss. A packet that comes late takes the place that
was kept for it. If it turns out to be of a frame that was left out, padding takes that place.

Frames that are replayed from the cache get timestamps just short of the newest frame's. So the
viewer decodes them as fast as they come, and the live ones follow with their own timestamps.
"""

from collections import deque

import attrs

from ..._model.media import RtpPacket
from ..._proto.payload import PayloadFormat
from ..._proto.payload.base import shift_picture_id
from ..._proto.serial import UINT32, serial_difference
from .cache import Parsed
from .meter import TEMPORAL_LAYERS

ALL_LAYERS = TEMPORAL_LAYERS - 1

_CLOCK_RATE = 90000
_TICKS_PER_PACKET = 30  # of a replay
_MEMORY = 1024  # packets: as far back as repairs come


@attrs.define
class _Frame:
    number: int  # of the first of its packets to come
    level: int  # the highest temporal layer of it that is sent
    timestamp: int  # that it is sent with
    hidden: int  # pictures that were left out before it


class Selector:
    """While it is ``plain``, every packet from number ``first`` on can go as it is, unseen."""

    def __init__(self, first: int, form: type[PayloadFormat] | None) -> None:
        self.first = first
        self.plain = True
        self.ceiling = self.level = ALL_LAYERS  # the aim, and what is being sent
        self._format = form
        self._highest = first - 1
        self._unseen = first - 1  # Packets up to this one went as they were.
        self._frames: dict[int, _Frame] = {}  # by their own timestamps
        self._newest: _Frame | None = None
        self._skipped = self._hidden = 0  # packets and pictures
        self._skips: deque[int] = deque(maxlen=_MEMORY)  # the numbers of those packets
        self._hurried = first  # the last packet that had its timestamp changed

    def watch(self, highest: int, timestamp: int | None) -> None:
        """Stop being plain. The arguments are of the last packet and frame that have gone."""
        if self.plain:
            self.plain, self._highest, self._unseen = False, highest, highest
            self._frames, self._newest = {}, None
            if timestamp is not None:
                self._newest = self._frames[timestamp] = _Frame(highest, ALL_LAYERS, timestamp, 0)

    def select(
        self, item: Parsed, keyframe: int | None, live: tuple[int, int] | None = None
    ) -> RtpPacket | None:
        """``keyframe`` is the timestamp of the last. ``live``, in a replay, is where that must end.

        It is the newest packet's number, and the newest frame's timestamp.
        """
        packet, number = item.packet, item.number
        if number <= self._unseen:
            return packet if number >= self.first else None
        if number < self._highest - _MEMORY:
            return None
        is_late, frame = number <= self._highest, self._frames.get(packet.timestamp)
        if not packet.payload:
            frame = frame or self._newest
        elif frame is None:
            frame = self._late_frame(item) if is_late else self._next_frame(item, keyframe, live)
            self._frames[packet.timestamp] = frame
            if len(self._frames) > _MEMORY // 4:
                del self._frames[next(iter(self._frames))]
        wanted = frame is None or (item.temporal or 0) <= frame.level
        skipped = self._skipped
        if is_late:
            skipped -= sum(each > number for each in self._skips)
        else:
            self._highest = number
            if not wanted:
                self._skipped += 1
                self._skips.append(number)
                return None
            if not skipped and self.level == self.ceiling == ALL_LAYERS and live is None:
                self.plain = number > self._hurried + _MEMORY // 4
        return packet if frame is None else self._changed(packet, frame, skipped, wanted)

    def _next_frame(
        self, item: Parsed, keyframe: int | None, live: tuple[int, int] | None
    ) -> _Frame:
        timestamp, temporal = item.packet.timestamp, item.temporal
        if (
            self.level > self.ceiling
            or timestamp == keyframe
            or (item.switch == "above" and (temporal or 0) <= self.level)
        ):
            self.level = self.ceiling
        elif item.switch == "this" and temporal == self.level + 1 <= self.ceiling:
            self.level = temporal
        if live is not None and timestamp != live[1]:
            timestamp = (live[1] - (live[0] - item.number) * _TICKS_PER_PACKET) % UINT32
            if self._newest and serial_difference(timestamp, self._newest.timestamp, UINT32) < 1:
                timestamp = (self._newest.timestamp + 1) % UINT32
            self._hurried = item.number
        elif live is not None and self._hurried > self.first:
            self._hurried = item.number  # A frame that is missing before it belongs to the replay.
        level = ALL_LAYERS if temporal is None else self.level
        self._newest = _Frame(item.number, level, timestamp, self._hidden)
        self._hidden += (temporal or 0) > level
        return self._newest

    def _late_frame(self, item: Parsed) -> _Frame:
        """A frame that is first seen after a later one is treated like the one before it."""
        timestamp = item.packet.timestamp
        earlier = [each for each in self._frames.values() if each.number < item.number]
        later = [each for each in self._frames.values() if each.number > item.number]
        before = max(earlier, key=lambda each: each.number, default=None)
        if before is not None and item.number <= self._hurried:
            timestamp = (before.timestamp + item.number - before.number) % UINT32
        hidden = min([each.hidden for each in later], default=self._hidden)
        return _Frame(item.number, before.level if before else self.level, timestamp, hidden)

    def _changed(self, packet: RtpPacket, frame: _Frame, skipped: int, wanted: bool) -> RtpPacket:
        if wanted and not skipped and frame.timestamp == packet.timestamp:
            return packet
        payload, form = packet.payload if wanted else b"", self._format
        if frame.hidden and form is not None and form.counts_pictures:
            at = form.picture_fields(payload)[0]
            payload = shift_picture_id(payload, at, -frame.hidden) if at else payload
        # The sender's reports must date the new timestamp, or lip sync would be off by the shift.
        shift = serial_difference(frame.timestamp, packet.timestamp, UINT32) / _CLOCK_RATE
        return attrs.evolve(
            packet,
            payload=payload,
            sequence_number=packet.sequence_number - skipped & 0xFFFF,
            timestamp=frame.timestamp,
            marker=packet.marker and wanted,
            received_at=packet.received_at and packet.received_at + shift,
            captured_at=packet.captured_at and packet.captured_at + shift,
        )
