"""One simulcast layer of a published track: what it costs, and when it is asked for keyframes."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from ..._model.media import Codec, RtpPacket
from ..._proto.payload import PayloadFormat
from ..._proto.payload.formats import format_class
from ..._proto.payload.jitter_buffer import MAX_DROPOUT
from ..media.source import KEYFRAME_INTERVAL
from .cache import KeyframeCache, Parsed
from .meter import RateMeter

if TYPE_CHECKING:
    from .forwarder import Forwarder

ANSWER_TIME = 1.0  # A keyframe that comes this soon after a request is taken for its answer.
# For how long packets are kept after a keyframe: of a source that answers, and of any other.
_SHORT_MEMORY, _LONG_MEMORY = 3.0, 30.0
_SURE_ANSWERS = 3  # Fewer may have been a camera's regular keyframes.
_MISSING_TIME = 0.5
_NO_CODEC = Codec("video/unknown", 90000)


class Layer:
    """``viewers`` get its packets, and those ``waiting`` are told of its keyframes.

    Its ``cache`` is replaced when its source or codec changes. Audio uses only ``viewers``.
    """

    def __init__(self, rid: str | None, request_keyframe: Callable[[str | None], None]) -> None:
        self.rid = rid
        self.viewers: tuple[Forwarder, ...] = ()
        self.waiting: dict[Forwarder, None] = {}
        self.codec: Codec | None = None
        self.format: type[PayloadFormat] | None = None
        self.cache = KeyframeCache(_NO_CODEC)
        self.meter = RateMeter(0.0)
        self.began_at, self.heard_at = math.inf, -math.inf
        self.highest = 0  # the newest packet's number
        self.timestamp = 0  # the newest frame's
        self.answers = 0  # requests in a row that brought a keyframe
        self._request_keyframe = request_keyframe
        self._ssrc: int | None = None
        self._temporal: int | None = 0  # of the newest frame
        self._asked_at = self._missed_at = -math.inf
        self._unanswered = False

    def add(self, packet: RtpPacket, now: float) -> Parsed:
        step = (packet.sequence_number - self.highest + 0x8000 & 0xFFFF) - 0x8000
        payload, arrival = packet.payload, packet.received_at or now
        if (
            packet.ssrc != self._ssrc
            or not -MAX_DROPOUT <= step <= MAX_DROPOUT
            or (packet.codec is not self.codec and payload and packet.codec != self.codec)
        ):
            self._restart(packet, arrival)
            step = 1
        item = Parsed(packet, self.highest + step)
        if step > 0:
            self.highest = item.number
        if payload:
            if self.format is not None:
                item.temporal, item.switch = self.format.temporal_layer(payload)
                if item.temporal is None and packet.timestamp == self.timestamp:
                    item.temporal = self._temporal
            if step > 0:
                self.timestamp, self._temporal = packet.timestamp, item.temporal
        cache = self.cache
        had_one = cache.timestamp is not None
        memory = _SHORT_MEMORY if self.answers >= _SURE_ANSWERS else _LONG_MEMORY
        if cache.add(item, memory, arrival) and self._unanswered:
            prompt = had_one and now - self._asked_at < ANSWER_TIME
            self.answers, self._unanswered = self.answers + 1 if prompt else 0, False
        if payload:
            self.heard_at = arrival
            in_keyframe = packet.timestamp == cache.timestamp and self.format is not None
            self.meter.add(len(payload), item.temporal or 0, in_keyframe, arrival)
        return item

    def _restart(self, packet: RtpPacket, now: float) -> None:
        self._ssrc, self.highest = packet.ssrc, packet.sequence_number - 1
        self.codec = codec = packet.codec or _NO_CODEC
        self.format, self.began_at = format_class(codec), min(self.began_at, now)
        self.cache, self.meter, self.answers = KeyframeCache(codec), RateMeter(now), 0

    def has_died(self, newest: float) -> bool:
        """``newest`` is when any layer was last heard.

        It must be missed twice running, as one layer is always the first after a common pause.
        """
        if self._missed_at < self.heard_at < newest - _MISSING_TIME:
            self._missed_at = newest
        return self.heard_at <= self._missed_at < newest - _MISSING_TIME

    def forget(self) -> None:
        """It has stopped. If it comes back, it begins with a keyframe and is measured again."""
        if self._ssrc is not None:
            self._ssrc, self.cache = None, KeyframeCache(_NO_CODEC)

    def ask(self, now: float) -> None:
        """Ask for a keyframe unless that has just been done. Call it for as long as one is due."""
        if now - self._asked_at >= (ANSWER_TIME if self._unanswered else KEYFRAME_INTERVAL):
            if self._unanswered:
                self.answers = 0
            self._asked_at, self._unanswered = now, True
            self._request_keyframe(self.rid)
