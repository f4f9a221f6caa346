"""Finds a layer's keyframes, and keeps its packets from the last one on, for a viewer to start at.

When there are too many, only the keyframe stays, as a still picture until the next.
"""

import math
from contextlib import suppress
from itertools import takewhile

import attrs

from ..._model.media import Codec, RtpPacket
from ..._proto.payload import PayloadError, format_for
from ..._proto.payload.base import SwitchPoint
from ..._proto.payload.formats import format_class, picture_size
from ..._proto.payload.nal import NalFormat, join_units
from ..media.shares import FULL_PAYLOAD

MAX_PACKETS = 8192  # ten seconds at 7 Mbit/s
_MAX_STILL_AGE = 60.0
_RECENT = 512  # packets that are always kept, in case a keyframe's first comes after its others
_MAX_LEAD = 8  # packets of parameter sets and SEI before a picture


@attrs.define(eq=False)
class Parsed:
    """A packet, with what every viewer needs to know of it. Its ``number`` is unwrapped."""

    packet: RtpPacket
    number: int
    temporal: int | None = 0
    switch: SwitchPoint = None


class KeyframeCache:
    """For one source in one codec.

    While it is ``whole``, ``packets`` has all that came from number ``start`` on. ``began_at`` is
    when that keyframe came, and so tells it from others.
    """

    def __init__(self, codec: Codec) -> None:
        self.packets: dict[int, Parsed] = {}
        self.start = 0
        self.whole = False
        self.began_at = -math.inf
        self.timestamp: int | None = None  # of the keyframe
        self.size: tuple[int, int] | None = None  # of the picture
        self._codec = codec
        self._format = format_for(codec) if format_class(codec) else None
        if self._format is not None:
            self._format.note_parameters(codec.parameters)
        self._still: list[Parsed] = []
        self._picture = -math.inf  # the number at which the keyframe's picture begins
        self._lowest = math.inf
        self._unsized = False

    def add(self, item: Parsed, max_age: float, now: float) -> bool:
        """Returns whether it has found a new keyframe."""
        packet, number = item.packet, item.number
        if number in self.packets or (self.whole and number < self.start):
            return False
        self.packets[number] = item
        if number < self._lowest:
            self._lowest = float(number)
        found = number > self._picture and bool(packet.payload) and self._look_at(item, now)
        if self._unsized and (packet.marker or packet.timestamp != self.timestamp):
            self._read_size()
        if self.whole:
            if number - self.start > MAX_PACKETS or now - self.began_at > max_age:
                self._still, self.whole = self.keyframe(), False
        elif len(self.packets) > 2 * _RECENT:
            self.packets = dict(list(self.packets.items())[-_RECENT:])
            if now - self.began_at > _MAX_STILL_AGE:
                self._still = []
        return found

    def keyframe(self) -> list[Parsed]:
        """Its packets, as far as they have come. Empty if there is none to show."""
        if not self.whole:
            return self._still
        items = [self.packets[number] for number in sorted(self.packets)]
        return list(
            takewhile(
                lambda each: each.number < self._picture or each.packet.timestamp == self.timestamp,
                items,
            )
        )

    @property
    def count(self) -> int:
        """How many packets it holds."""
        return len(self.packets) + len(self._still)

    def shed(self, keep: float) -> None:
        """Keep only a fraction of `count`: the keyframe if that fits, then the newest packets."""
        room, still = int(keep * self.count), self.keyframe()
        self._still = still if len(still) <= room else []
        recent = min(room - len(self._still), _RECENT)
        self.packets = dict(list(self.packets.items())[-recent:]) if recent else {}
        self.whole = self._unsized = False

    def _look_at(self, item: Parsed, now: float) -> bool:
        form = self._format
        if isinstance(form, NalFormat):
            return self._look_at_units(form, item, now)
        if form is None:  # Nothing is known of its frames, so any will have to do.
            found = item.packet.timestamp != self.timestamp
        else:
            found = form.starts_keyframe(item.packet.payload)
        if found:
            self._begin([], item, now)
        return found

    def _look_at_units(self, form: NalFormat, item: Parsed, now: float) -> bool:
        """Only a picture's first slice shows whether the sets before it began a keyframe."""
        if form.slice_kind(item.packet.payload) < 0 and not form.is_fragment(item.packet.payload):
            form.remember(form.units_begun(item.packet.payload))
        for _ in range(_MAX_LEAD):
            if not form.precedes_picture(item.packet.payload):
                break
            if (following := self.packets.get(item.number + 1)) is None:
                return False
            item = following
        if not form.begins_slice(item.packet.payload) or item.packet.timestamp == self.timestamp:
            return False
        lead: list[Parsed] = []
        while (before := self.packets.get(item.number - len(lead) - 1)) is not None:
            if len(lead) == _MAX_LEAD or not form.precedes_picture(before.packet.payload):
                break
            lead.insert(0, before)
        units = [unit for each in (*lead, item) for unit in form.units_begun(each.packet.payload)]
        if not form.is_keyframe(join_units([unit[:256] for unit in units])):
            return False
        if not {form.type_of(unit) for unit in units} >= form.SETS.keys():
            first = item.number - len(lead)
            if not form.has_parameters or (before is None and first > self._lowest):
                return False  # Its own may be on their way.
            sets = form.pack(form.parameter_sets(), FULL_PAYLOAD)
            lead[:0] = [_like(item, n, each) for n, each in enumerate(sets, first - len(sets))]
        self._begin(lead, item, now)
        return True

    def _begin(self, lead: list[Parsed], picture: Parsed, now: float) -> None:
        later = {n: each for n, each in self.packets.items() if n >= picture.number}
        self.packets = {each.number: each for each in lead} | later
        self.start, self._picture = picture.number - len(lead), float(picture.number)
        self.whole, self._still = True, []
        self.began_at = max(now, math.nextafter(self.began_at, math.inf))
        self.timestamp, self._unsized = picture.packet.timestamp, self._format is not None

    def _read_size(self) -> None:
        self._unsized = False
        payloads = [each.packet.payload for each in self.keyframe() if each.packet.payload]
        with suppress(PayloadError):
            self.size = picture_size(self._codec, format_for(self._codec).depacketize(payloads))


def _like(model: Parsed, number: int, payload: bytes) -> Parsed:
    sequence = number & 0xFFFF
    packet = attrs.evolve(model.packet, payload=payload, sequence_number=sequence, marker=False)
    return Parsed(packet, number)
