"""Counts a stream's video frames from its packets, and times the freezes that a viewer would see.

How it works
============

The meters sit where every packet passes, so they don't depend on who reads a track, or how. They
keep no payloads, and are shown only the packets that begin or end a frame.

An incoming frame is *whole* when all its packets have come. It is *shown* as soon as it is whole
and could be decoded: it is a keyframe, or nothing is missing since one. Freezes are the long waits
between frames that are shown, as W3C webrtc-stats defines ``freezeCount``.

While packets come in order the meter is *in step*, and remembers only the frame in progress. A hole
takes it out of step. It then sees every packet, and frames wait in a line until the hole is filled,
a whole keyframe lies beyond it, or no repair can come any more.
"""

import bisect
from collections import deque
from operator import attrgetter
from typing import Any

import attrs

from ..._model.media import Codec, RtpPacket
from ..._proto.payload.nal import NalFormat
from ..._proto.payload.pictures import PictureReader
from ..._proto.rtp.reception import WINDOW_SIZE, Reception

# W3C webrtc-stats, freezeCount and pauseCount.
_AVERAGED, _FREEZE_FACTOR, _FREEZE_MARGIN, _PAUSE_TIME = 30, 3, 0.15, 5.0
_LEAST_AVERAGED = 5  # The first few frames come in a bunch, behind the first keyframe.
_REPAIR_TIME = 3.0  # longer than a missing packet is asked for
_LEAST_PERIOD, _LONGEST_PERIOD = 0.5, 3.0  # for a frame rate
_MAX_FRAMES = 256  # that are remembered while out of step

_first_of = attrgetter("first")


def _picture_fields(reader: PictureReader, frames: int, keyframes: int) -> dict[str, Any]:
    if reader.format is None:
        return {}
    width, height = reader.size or (None, None)
    return {"frames": frames, "keyframes": keyframes, "width": width, "height": height}


class _FrameRate:
    """It is measured with each round of RTCP reports."""

    __slots__ = ("_before", "value")

    def __init__(self) -> None:
        self.value: float | None = None
        self._before: tuple[int, float] | None = None

    def measure(self, frames: int, now: float) -> None:
        if self._before is not None:
            counted, since = self._before
            if now - since < _LEAST_PERIOD:
                return
            if now - since < _LONGEST_PERIOD:  # Else the rounds had stopped.
                self.value = (frames - counted) / (now - since)
        self._before = frames, now


@attrs.define(eq=False)
class _Arriving:
    """A frame, from its ``first`` to its ``last`` packet so far, by their unwrapped numbers."""

    first: int
    last: int
    since: float
    key: bool = False
    begun: bool = False  # Its first packet says that it is the first.
    marked: bool = False
    whole: bool = False


class ReceivedFrames:
    """`add` may be spared a packet that is the next in order, has ``timestamp`` and no marker."""

    def __init__(self, reception: Reception) -> None:
        self.timestamp: int | None = None  # of the frame in progress, while in step
        self._reception = reception
        self._reader = PictureReader()
        self._frames = self._keyframes = self._freezes = self._pauses = 0
        self._freeze_time = self._pause_time = 0.0
        self._rate = _FrameRate()
        self._shown_at: deque[float] = deque(maxlen=_AVERAGED + 1)
        self._in_step = self._decodable = self._key = False
        self._finished: int | None = None  # the timestamp of the last frame that ended in step
        # Out of step: the number up to which nothing more is awaited. A stream starts with a hole.
        self._passed = reception.highest - WINDOW_SIZE
        self._known: dict[int, _Arriving] = {}  # by timestamp
        self._line: list[_Arriving] = []
        self._touched: _Arriving | None = None  # by the last packet
        self._newest: int | None = None  # the timestamp of the furthest frame

    def add(self, packet: RtpPacket, ahead: int, now: float) -> None:
        """``ahead`` is what `Reception.admit` has just returned for it."""
        if ahead != 1 or not self._in_step:
            return self._add_out_of_step(packet, ahead, now)
        if packet.timestamp != self.timestamp:
            key = self._reader.read(packet.codec, packet.payload, packet.sequence_number)
            if key is None or (packet.timestamp == self._finished and self._marks_slices()):
                return
            if self.timestamp is not None:  # Its sender sets no markers.
                self._finish(now)
            self.timestamp, self._key = packet.timestamp, key
        if packet.marker:
            self._finish(now)

    def _marks_slices(self) -> bool:
        """Some senders of H.264 and H.265 set the marker after every slice."""
        return self._reader.format is not None and issubclass(self._reader.format, NalFormat)

    def _finish(self, now: float) -> None:
        self._finished, self.timestamp = self.timestamp, None
        self._frames += 1
        if self._key:
            self._keyframes += 1
            self._decodable = True
        if self._decodable:
            self._show(now)

    def _show(self, now: float) -> None:
        times = self._shown_at
        if times and (wait := now - times[-1]) >= _FREEZE_MARGIN:
            if wait > _PAUSE_TIME:
                self._pauses += 1
                self._pause_time += wait
            if len(times) > _LEAST_AVERAGED:
                mean = (times[-1] - times[0]) / (len(times) - 1)
                if wait >= max(_FREEZE_FACTOR * mean, mean + _FREEZE_MARGIN):
                    self._freezes += 1
                    self._freeze_time += wait
        times.append(now)

    # Out of step

    def _add_out_of_step(self, packet: RtpPacket, ahead: int, now: float) -> None:
        highest = self._reception.highest
        if self._in_step and ahead > 0:
            self._fall_out_of_step(highest - ahead, now)
        key = self._reader.read(packet.codec, packet.payload, packet.sequence_number)
        earlier = self._touched
        if key is not None:
            self._touched = self._place(packet, highest + min(ahead, 0), key, now)
            self._newest = packet.timestamp if ahead > 0 else self._newest
        for frame in (earlier, self._touched):  # A frame without a marker ends with the next.
            if frame and self._is_whole(frame) and frame.key and frame.last > self._passed:
                self._line = [each for each in self._line if each.first >= frame.first]
                self._passed = frame.first - 1
        if not self._in_step:
            self._advance(now)

    def _fall_out_of_step(self, highest: int, now: float) -> None:
        self._in_step, self._passed, self._touched = False, highest, None
        self._newest = self._finished if self.timestamp is None else self.timestamp
        if self._finished is not None:
            self._remember(self._finished, _Arriving(highest, highest, now, whole=True))
        if self.timestamp is not None:
            self._passed -= 1
            self._touched = _Arriving(highest, highest, now, key=self._key, begun=True)
            self._remember(self.timestamp, self._touched)
            self._line.append(self._touched)
        self.timestamp = self._finished = None

    def _remember(self, timestamp: int, frame: _Arriving) -> None:
        self._known[timestamp] = frame
        if len(self._known) > _MAX_FRAMES:
            del self._known[next(iter(self._known))]

    def _place(self, packet: RtpPacket, number: int, key: bool, now: float) -> _Arriving:
        frame = self._known.get(packet.timestamp)
        if frame is None or (frame.whole and not self._marks_slices()):
            self._remember(packet.timestamp, frame := _Arriving(number, number, now))
            if number > self._passed and not self._in_step:
                bisect.insort(self._line, frame, key=_first_of)
        elif frame.whole:
            return frame
        if number <= frame.first:
            assert self._reader.format is not None
            frame.first, frame.begun = number, self._reader.format.starts_frame(packet.payload)
        if number >= frame.last:
            frame.last, frame.marked = number, packet.marker
        frame.key |= key
        return frame

    def _is_whole(self, frame: _Arriving) -> bool:
        """It is counted when this is first so. An end that isn't marked needs its neighbour."""
        first, last = frame.first - (not frame.begun), frame.last + (not frame.marked)
        if not frame.whole and self._reception.has_all(first, last):
            frame.whole = True
            self._frames += 1
            self._keyframes += frame.key
        return frame.whole

    def _advance(self, now: float) -> None:
        line, reception = self._line, self._reception
        while line:
            frame = line[0]
            if self._is_whole(frame) and reception.has_all(self._passed + 1, frame.last):
                self._decodable |= frame.key
                if self._decodable:
                    self._show(now)
            elif len(line) > _MAX_FRAMES or (len(line) > 1 and now - line[1].since > _REPAIR_TIME):
                self._decodable = False
            else:
                break
            self._passed = max(self._passed, line.pop(0).last)
        if len(line) > 1 or not reception.has_all(self._passed + 1, reception.highest):
            return
        if not line:
            self._in_step, self._finished = True, self._newest
        elif line[0].begun or reception.has_all(line[0].first - 1, line[0].first):
            self._in_step, self.timestamp, self._key = True, self._newest, line.pop().key

    def measure(self, now: float) -> None:
        self._rate.measure(self._frames, now)

    def stats(self, live: bool) -> dict[str, Any]:
        """The fields of `RtpStreamStats` that it knows."""
        if not (fields := _picture_fields(self._reader, self._frames, self._keyframes)):
            return {}
        times = self._shown_at
        return fields | {
            "frame_rate": self._rate.value if live else 0.0,
            "last_frame_at": times[-1] if times else None,
            "freezes": self._freezes,
            "freeze_time": self._freeze_time,
            "pauses": self._pauses,
            "pause_time": self._pause_time,
        }


class SentFrames:
    """`add` is due for a packet that has a marker, or whose timestamp is not ``timestamp``.

    The owner may count ordinary frames itself, while the ``reader`` has no ``lead``.
    """

    __slots__ = ("_keyframe", "_keyframes", "_rate", "frames", "reader", "timestamp")

    def __init__(self) -> None:
        self.timestamp: int | None = None
        self.reader = PictureReader()
        self.frames = self._keyframes = 0
        self._keyframe: int | None = None  # the latest one's timestamp
        self._rate = _FrameRate()

    def add(
        self, codec: Codec, payload: bytes, sequence: int, timestamp: int, marker: bool
    ) -> None:
        if timestamp != self.timestamp:
            if (key := self.reader.read(codec, payload, sequence)) is None:
                return
            self.timestamp = timestamp
            if key and timestamp != self._keyframe:
                self._keyframe = timestamp
                self._keyframes += 1
        self.frames += marker

    def add_whole(self, codec: Codec, payloads: list[bytes], sequence: int, timestamp: int) -> None:
        """`add` for the packets of one frame."""
        for number, payload in enumerate(payloads, sequence):
            self.add(codec, payload, number & 0xFFFF, timestamp, False)
            if timestamp == self.timestamp:
                self.frames += 1
                return

    def measure(self, now: float) -> None:
        self._rate.measure(self.frames, now)

    def stats(self, live: bool) -> dict[str, Any]:
        if self.reader.codec is None:
            return {"frames": 0, "keyframes": 0}
        fields = _picture_fields(self.reader, self.frames, self._keyframes)
        return fields and fields | {"frame_rate": self._rate.value if live else 0.0}
