"""Makes forwarded packets of H.264 and H.265 look as browsers need them to.

A browser takes the marker bit for the end of a picture, and knows only the parameter sets that come
with a keyframe. Cameras may mark every slice or none, give their sets or SEI units a marker and a
timestamp of their own, or name the sets only in the SDP.

Where a picture ends shows only in the packet after it. So while a source's markers are in doubt,
each packet waits for its successor. They are in doubt during the first keyframe, and for good once
they have proved wrong. Other packets pass straight through.
"""

import math

import attrs

from ..._model.media import RtpPacket
from .nal import SLICE_WAIT, NalFormat

_MAX_WAITING = 64
_RARE = 100  # pictures between two that lack their marker
_HISTORY = 1024  # packets: as far back as repairs come


class NalMender:
    """For one source. Call `handle_timeout` at its `deadline`."""

    def __init__(self, form: NalFormat) -> None:
        self._form = form
        self._wrong = self._proven = self._has_marked = False
        self._pictures = self._excused_from = 0
        self._doubted: int | None = None  # the timestamp of the keyframe that is to prove them
        self._previous: RtpPacket | None = None
        self._waiting: dict[int, tuple[RtpPacket, float]] = {}  # by number, in order of arrival
        # What a late packet needs to know of its successor: the timestamp, and if it begins anew.
        self._passed: dict[int, tuple[int, bool]] = {}
        # Of the picture that is going out: its timestamp, its types of set, and any gap before.
        self._timestamp: int | None = None
        self._sets: set[int] = set()
        self._gap = False
        self._expected: int | None = None
        self._completed: int | None = None  # the timestamp of the last keyframe
        self._brings_sets = False  # The last keyframe came with its own.
        self.knows_sets = False

    # Markers and timestamps

    @property
    def deadline(self) -> float:
        return next(iter(self._waiting.values()))[1] + SLICE_WAIT if self._waiting else math.inf

    def push(self, packet: RtpPacket, now: float) -> list[RtpPacket]:
        """The packets that can go now."""
        if not self.knows_sets:
            self._form.note_late(packet.payload)  # It may never go out as the newest.
            self.knows_sets = self._form.has_parameters
        if not self._wrong:
            self._judge(packet)
        self._has_marked |= packet.marker
        if not (self._wrong or self._waiting or packet.timestamp == self._doubted):
            return [packet]
        number = packet.sequence_number & 0xFFFF
        doubted = packet.payload and (self._wrong or packet.timestamp == self._doubted)
        if doubted and (number + 1) & 0xFFFF not in self._passed:
            self._waiting.setdefault(number, (packet, now))
            ready = self._release_before(
                packet, final=not self._form.precedes_picture(packet.payload)
            )
            return ready + self.handle_timeout(now)
        if doubted:
            packet = self._mended(packet, *self._passed[(number + 1) & 0xFFFF])
        return [*self._release_before(packet, final=True), packet]

    def is_content(self, first: RtpPacket) -> bool:
        """Whether a burst that begins with this packet can go as it is, without `push`."""
        if self._wrong or self._waiting or not (self._proven and self.knows_sets):
            return False
        self._judge(first)  # It does no harm if `push` does this again.
        return not self._wrong

    def skip_to(self, last: RtpPacket) -> None:
        """That burst has gone, up to this packet."""
        self._previous, self._expected = last, (last.sequence_number + 1) & 0xFFFF
        self._has_marked |= last.marker

    def handle_timeout(self, now: float) -> list[RtpPacket]:
        """Give up on successors that are overdue."""
        ready = []
        while self._waiting and (now >= self.deadline or len(self._waiting) > _MAX_WAITING):
            packet, _ = self._waiting.pop(next(iter(self._waiting)))
            if self._form.precedes_picture(packet.payload):
                packet = attrs.evolve(packet, marker=False)
            elif not self._has_marked and self._form.ends_unit(packet.payload):
                packet = attrs.evolve(packet, marker=True)
            ready.append(packet)
        return ready

    def _judge(self, packet: RtpPacket) -> None:
        form, previous, self._previous = self._form, self._previous, packet
        if not packet.payload:
            return
        if packet.marker and form.precedes_picture(packet.payload):
            self._wrong = True
        elif previous and previous.payload and _follows(packet, previous):
            if packet.timestamp != previous.timestamp:
                self._judge_end(previous)
                if previous.timestamp == self._doubted:
                    self._proven, self._doubted = True, None
            elif previous.marker:
                self._wrong = form.continues_picture(packet.payload)
        if not self._proven and form.starts_keyframe(packet.payload):
            self._doubted = packet.timestamp

    def _judge_end(self, last: RtpPacket) -> None:
        # A server that switches between sources may cut one picture short. That is no habit.
        self._pictures += 1
        if not last.marker:
            is_habit = not self._has_marked or self._pictures < self._excused_from
            self._wrong = is_habit or self._form.precedes_picture(last.payload)
            self._excused_from = self._pictures + _RARE

    def _release_before(self, packet: RtpPacket, *, final: bool) -> list[RtpPacket]:
        """Settle what waited for this packet. Unless ``final``, its timestamp may yet change."""
        form, passed, ready = self._form, self._passed, []
        number, timestamp = packet.sequence_number & 0xFFFF, packet.timestamp
        while True:
            begins = not packet.payload or form.starts_frame(packet.payload)
            passed[number] = timestamp, begins
            if len(passed) > _HISTORY:
                del passed[next(iter(passed))]
            number = (number - 1) & 0xFFFF
            if number not in self._waiting:
                break
            packet = self._waiting[number][0]
            leads = form.precedes_picture(packet.payload)
            if leads and not final:
                break
            del self._waiting[number]
            ready.append(self._mended(packet, timestamp, begins))
            if not leads:
                break
        return ready[::-1]

    def _mended(self, packet: RtpPacket, next_timestamp: int, next_begins: bool) -> RtpPacket:
        if self._form.precedes_picture(packet.payload):
            return attrs.evolve(packet, marker=False, timestamp=next_timestamp)
        marker = next_begins or next_timestamp != packet.timestamp
        return packet if marker == packet.marker else attrs.evolve(packet, marker=marker)

    # Parameter sets

    def lacks_sets(self, packet: RtpPacket) -> bool:
        """Whether `sets` must go before this packet. Ask of each that goes out as the newest."""
        form, payload = self._form, packet.payload
        if packet.timestamp != self._timestamp:
            self._timestamp, self._gap = packet.timestamp, False
            self._sets.clear()
        self._gap |= self._expected not in (None, packet.sequence_number & 0xFFFF)
        self._expected = (packet.sequence_number + 1) & 0xFFFF
        kind = form.slice_kind(payload)
        if (kind >= 0 and kind not in form.KEY_SLICES) or not (units := form.units_begun(payload)):
            return False
        if not form.is_fragment(payload):
            form.remember(units)
        kinds = {form.type_of(unit) for unit in units}
        self._sets |= kinds & form.SETS.keys()
        opens = form.begins_slice(payload) or kinds == {form.SEI}
        if not opens or packet.timestamp == self._completed or not form.starts_keyframe(payload):
            return False
        complete = self._sets >= form.SETS.keys()
        if self._gap and self._brings_sets:
            return False  # They are only late, and ours may be out of date.
        self._brings_sets, self._completed = complete, packet.timestamp
        return not complete

    def sets(self, max_size: int) -> list[bytes]:
        """The latest parameter sets, as payloads."""
        return self._form.pack(self._form.parameter_sets(), max_size)


def _follows(packet: RtpPacket, previous: RtpPacket) -> bool:
    return (packet.sequence_number - previous.sequence_number) & 0xFFFF == 1
