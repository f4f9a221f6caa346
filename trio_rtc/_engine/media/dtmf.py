"""Key presses as telephone events (RFC 4733): when to send each packet, and what was heard."""

import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from ..._model.media_events import DtmfEvent
from ..._proto.payload import DTMF_TONES, PayloadError, TelephoneEvent
from ..._proto.serial import UINT32, serial_difference

MAX_QUEUED_TONES = 1024

# W3C WebRTC 7.2.
_PAUSE = ","
_PAUSE_TIME = 2.0
_MIN_DURATION, _MAX_DURATION = 0.04, 6.0
_MIN_GAP, _MAX_GAP = 0.03, 6.0

_UPDATE_TIME = 0.05  # RFC 4733 2.5.1.2
_END_DELAYS = (0.0, 0.01, 0.02)  # RFC 4733 2.5.1.4: the last packet is sent three times
_MAX_SEGMENT = 0xFFFF  # ticks; a longer event continues under a new timestamp (2.5.1.3)
_VOLUME = 10
_SILENCE_TIME = 0.5  # a press whose last packets were all lost is over after this long


class TonePacket(NamedTuple):
    due: float
    first: bool
    offset: int  # ticks from the start of the press to this packet's timestamp
    payload: bytes


def check_tones(tones: str, duration: float, gap: float) -> str:
    if not isinstance(tones, str):
        raise TypeError(f"tones must be a str, not {type(tones).__name__}")
    for tone in tones.upper():
        if tone not in DTMF_TONES + _PAUSE:
            raise ValueError(f"{tone!r} is not a DTMF tone: use {DTMF_TONES} or ',' for a pause")
    if not _MIN_DURATION <= duration <= _MAX_DURATION:
        raise ValueError(f"duration must be {_MIN_DURATION} to {_MAX_DURATION} s, not {duration}")
    if not _MIN_GAP <= gap <= _MAX_GAP:
        raise ValueError(f"gap must be {_MIN_GAP} to {_MAX_GAP} s, not {gap}")
    return tones.upper()


def _press(code: int, start: float, duration: float, clock_rate: int) -> Iterator[TonePacket]:
    updates = [n * _UPDATE_TIME for n in range(1, math.ceil(duration / _UPDATE_TIME - 1e-6))]
    steps = [(time, time, False) for time in updates or [duration / 2]]
    steps += [(duration + delay, duration, True) for delay in _END_DELAYS]
    offset = 0
    for index, (due, elapsed, end) in enumerate(steps):
        ticks = round(elapsed * clock_rate)
        while ticks - offset > _MAX_SEGMENT:
            full = TelephoneEvent(code, False, _VOLUME, _MAX_SEGMENT)
            yield TonePacket(start + due, False, offset, full.serialize())
            offset += _MAX_SEGMENT
        event = TelephoneEvent(code, end, _VOLUME, ticks - offset)
        yield TonePacket(start + due, index == 0, offset, event.serialize())


class ToneSchedule:
    def __init__(self, clock_rate: int) -> None:
        self.clock_rate = clock_rate
        self.began_at = 0.0  # the start of the press in progress
        self._presses: deque[tuple[int, float, float]] = deque()  # code, start and duration
        self._packets: deque[TonePacket] = deque()
        self._free_at = -math.inf

    def add(self, tones: str, duration: float, gap: float, now: float) -> None:
        if len(self._presses) + len(tones) > MAX_QUEUED_TONES:
            raise ValueError(f"at most {MAX_QUEUED_TONES} tones can wait to be sent")
        self._free_at = max(self._free_at, now)
        for tone in tones:
            if tone == _PAUSE:
                self._free_at += _PAUSE_TIME
            else:
                self._presses.append((DTMF_TONES.index(tone), self._free_at, duration))
                self._free_at += duration + gap

    @property
    def deadline(self) -> float:
        if self._packets:
            return self._packets[0].due
        return self._presses[0][1] if self._presses else math.inf

    def take(self, now: float) -> Iterator[TonePacket]:
        while self.deadline <= now:
            if self._packets:
                yield self._packets.popleft()
            else:
                code, self.began_at, duration = self._presses.popleft()
                self._packets += _press(code, self.began_at, duration, self.clock_rate)


class ToneDetector:
    """Turns the many packets of a press, with any of them lost or repeated, into one event."""

    def __init__(self) -> None:
        self.deadline = math.inf
        self._timestamp: int | None = None  # of the newest segment
        self._code = 0
        self._ticks = 0
        self._earlier_ticks = 0  # in the segments before it
        self._clock_rate = 1

    def push(self, payload: bytes, timestamp: int, clock_rate: int, now: float) -> list[DtmfEvent]:
        try:
            event = TelephoneEvent.parse(payload)
        except PayloadError:
            return []
        step = (
            1 if self._timestamp is None else serial_difference(timestamp, self._timestamp, UINT32)
        )
        in_progress = self.deadline != math.inf
        late = -_MAX_DURATION * clock_rate < step < 0
        if event.event >= len(DTMF_TONES) or late or not (step or in_progress):
            return []
        events = []
        if in_progress and step == _MAX_SEGMENT and event.event == self._code:
            self._earlier_ticks, self._ticks = self._earlier_ticks + step, 0
        elif step:
            events = self.finish()
            self._code, self._earlier_ticks, self._ticks = event.event, 0, 0
        self._timestamp, self._clock_rate = timestamp, clock_rate
        self._ticks = max(self._ticks, event.duration)
        self.deadline = now + _SILENCE_TIME
        return events + self.finish() if event.end else events

    def finish(self) -> list[DtmfEvent]:
        """The press in progress, if there is one, as far as it was heard."""
        if self.deadline == math.inf:
            return []
        self.deadline = math.inf
        duration = (self._earlier_ticks + self._ticks) / self._clock_rate
        return [DtmfEvent(tone=DTMF_TONES[self._code], duration=duration)]
