"""Gives one viewer's sender one layer at a time, and changes layer only where it can decode.

It has a ``wanted`` layer, and a ``layer`` that it is sending. While they differ, or the viewer has
asked for a keyframe, it asks the source for one. If none comes in time it starts from the cache:
the old keyframe goes at once, and the frames since then follow as fast as the path allows.
"""

import math
from collections.abc import Callable, Iterable, Sequence

from ..._log import Journal, acting_for
from ..._model.media import Codec, RtpPacket
from ..._proto.payload.bursts import Burst
from ..media.sender import Sender
from .cache import Parsed
from .feed import Feed
from .layer import ANSWER_TIME, Layer
from .selector import ALL_LAYERS, Selector

_JUST_NOW = 0.15  # A keyframe this young is sent with all that has followed it, as it is.
_FRAME_SPREAD = 0.05  # within which the packets and layers of one picture arrive
_YOUNG = 0.5  # A new viewer starts at one this young, and the source is not asked for another.
_PATIENCE = 0.4  # of a new viewer, with a source that is known to answer
_CLIMB_TIME = 3.0  # A stream with no switching points needs a keyframe to regain its frame rate.
# A viewer's requests are passed on this far apart at first. That doubles while it keeps asking, as
# each keyframe costs every other viewer too.
_REQUEST_GAPS = 0.5, 8.0
_REQUEST_MEMORY = 4.0
_MAX_BACKLOG = 0.15  # seconds of a replay in the pacer
_MAX_CREDIT_TIME = 0.2
_PADDINGS, _PADDING_INTERVAL = 3, 0.15  # enough for the estimator to judge loss by


class Forwarder:
    """``flush`` ends an entry into the viewer's connection.

    ``max_size`` and ``paused`` are the application's. ``replay_rate`` is in bits per second.
    """

    def __init__(self, feed: Feed, sender: Sender, flush: Callable[[float], None]) -> None:
        self.journal: Journal | None = None  # the viewer's, as this runs in the publisher's task
        self.feed = feed
        self.sender = sender
        self.max_size: tuple[float, float] = (math.inf, math.inf)
        self.paused = False
        self.replay_rate = 0.0
        self.layer: Layer | None = None
        self.wanted: Layer | None = None
        self.ceiling = ALL_LAYERS  # of the wanted layer
        self.starved = False  # The path has no room for it.
        self._flush = flush
        self._selector = Selector(0, None)
        self._wanted_at = self._leave_at = self._climb_at = math.inf
        self._shown: tuple[Feed | None, float] = (None, -math.inf)  # what was last sent, until when
        self._keyframe = -math.inf  # by when it came, the one that we started at
        self._next: int | None = None  # the number that a replay has reached
        self._is_still = self._mid_frame = self._deferred = False
        self._credit = (0.0, 0.0)  # bytes, and when
        self._requested_at: float | None = None  # by the viewer, which has had no keyframe since
        self._started_at = self._passed_at = self._padded_at = -math.inf
        self._request_gap = _REQUEST_GAPS[0]
        self._paddings = 0

    # Each batch of packets

    def forward(
        self,
        items: Sequence[Parsed],
        now: float,
        bursts: Sequence[Burst | RtpPacket] = (),
        lowest: float = -math.inf,
    ) -> None:
        """``bursts`` may have the same packets over again, and ``lowest`` their least number."""
        selector = self._selector
        if selector.plain and lowest >= selector.first:
            self.send(bursts, now)
        elif selector.plain:
            first = selector.first
            self.send([item.packet for item in items if item.number >= first], now)
        elif not self._is_still:
            if (until := self._next) is not None:  # Only repairs of what has been replayed can go.
                items = [item for item in items if item.number < until]
            self._send_selected(items, now, hurry=until is not None)
        if self._deferred and not self._mid_frame:
            self.advance(now)

    def send(self, packets: Sequence[Burst | RtpPacket], now: float) -> None:
        if not packets:
            return
        token = acting_for.set(self.journal)
        try:
            for each in packets:
                if isinstance(each, Burst):
                    self.sender.send_burst(each, now)
                else:
                    self.sender.send_packet(each, now)
            packet = each.packets[-1] if isinstance(each, Burst) else each
            self._mid_frame = not packet.marker and bool(packet.payload)
            self._flush(now)
        finally:
            acting_for.reset(token)

    def _send_selected(self, items: Iterable[Parsed], now: float, *, hurry: bool) -> None:
        layer, select = self.layer, self._selector.select
        assert layer is not None
        keyframe, live = layer.cache.timestamp, (layer.highest, layer.timestamp) if hurry else None
        self.send([packet for item in items if (packet := select(item, keyframe, live))], now)

    # What to send

    def aim(self, layer: Layer | None, ceiling: int, now: float) -> None:
        """Change to this layer at its next keyframe. None stops at once."""
        if layer is not self.wanted:
            if self.wanted is not None:
                self.wanted.waiting.pop(self, None)
            self.wanted, self._wanted_at, self._leave_at = layer, now, math.inf
            self._deferred = False
        self.ceiling = ceiling
        if layer is None:
            self._leave(now)
        elif layer is self.layer:
            self.thin(ceiling, now)

    def thin(self, ceiling: int, now: float) -> None:
        """Set the highest temporal layer of what is being sent now."""
        if self.layer is not None and ceiling != self._selector.ceiling:
            self._selector.watch(self.layer.highest, self.layer.timestamp)
            self._selector.ceiling, self._climb_at = ceiling, now + _CLIMB_TIME

    def leave_by(self, deadline: float) -> None:
        """Stop the present layer then, even if the wanted one has had no keyframe."""
        self._leave_at = min(self._leave_at, deadline)

    def abandon(self, now: float) -> None:
        """Stop at once. What waits in the pacer, and its repairs, would only hold up the rest."""
        if self.layer is not None:
            self._leave(now)
            self.sender.stream.abandon()

    def interrupt(self, now: float) -> None:
        """What follows can't be decoded with what the viewer has."""
        self._leave(now)
        self._wanted_at = now
        if self.wanted is not None:
            self.wanted.waiting[self] = None

    def stop(self) -> None:
        """It sends nothing until it is aimed again, and then as to a new viewer."""
        self.aim(None, ALL_LAYERS, -math.inf)
        self._shown, self.starved = (None, -math.inf), False

    def _leave(self, now: float) -> None:
        if (layer := self.layer) is not None:
            layer.viewers = tuple(each for each in layer.viewers if each is not self)
            self.layer, self._shown = None, (self._shown[0], now)
        self._next = self._requested_at = None
        self._is_still = self._mid_frame = self._deferred = False

    def keep_alive(self, codec: Codec | None, now: float) -> None:
        """Send a little padding. A path is probed only through a stream that is sending."""
        if now - self._padded_at >= _PADDING_INTERVAL:
            if self._padded_at <= self._started_at:
                self.sender.layers[0].begin_source(now)
            self._padded_at, self._paddings = now, self._paddings + _PADDINGS
            ticks = round(now * self.sender.clock_rate) & 0xFFFF_FFFF
            padding = [
                RtpPacket(payload=b"", sequence_number=n & 0xFFFF, timestamp=ticks, codec=codec)
                for n in range(self._paddings - _PADDINGS, self._paddings)
            ]
            self.send(padding, now)

    # Keyframes

    @property
    def settled(self) -> bool:
        """Whether `advance` has nothing to do soon."""
        busy = self._next is not None or self._requested_at is not None
        return self.layer is self.wanted and not busy

    def note_request(self, now: float) -> None:
        """The viewer has asked for a keyframe."""
        if self.layer is not None and self._requested_at is None:
            self._requested_at = now
            shortest, longest = _REQUEST_GAPS
            again = now - self._passed_at < self._request_gap + _REQUEST_MEMORY
            self._request_gap = min(2 * self._request_gap, longest) if again else shortest

    def advance(self, now: float) -> None:
        """Do whatever is due to get to the wanted layer, and to its live end."""
        if (layer := self.wanted) is None:
            return
        if self.feed.kind == "audio":
            if layer is not self.layer:
                self._join(layer, now)
            return
        if layer is not self.layer:
            self._approach(layer, now)
        elif self._next is not None or self._is_still:
            if layer.cache.began_at != self._keyframe and layer.cache.whole:
                return self._start(layer, now)
            if now - layer.cache.began_at > _YOUNG + _PATIENCE:
                layer.ask(now)
        elif self._requested_at is not None:
            self._answer(layer, self._requested_at, now)
        elif now >= self._climb_at:
            self._climb_at = math.inf
            if self._selector.level < min(self._selector.ceiling, len(layer.meter.rates) - 1):
                layer.ask(now)
        if self._next is not None:
            self._replay(now)

    def _approach(self, layer: Layer, now: float) -> None:
        cache, (shown, until) = layer.cache, self._shown
        if now >= self._leave_at:
            self._leave(now)
            until = now
        layer.waiting[self] = None
        if cache.whole and cache.began_at >= self._wanted_at - _FRAME_SPREAD:
            # The frame that is under way is finished first, if its end comes in time.
            self._deferred = self._mid_frame and now - cache.began_at < _FRAME_SPREAD
            if not self._deferred:
                self._start(layer, now)
            return
        # An old keyframe would take one who was just watching back in time, so that comes last.
        watching = shown is self.feed and (self.layer is not None or now - until < ANSWER_TIME)
        if not watching and cache.whole and now - cache.began_at < _YOUNG:
            return self._start(layer, now)
        layer.ask(now)
        if not watching and now >= self._wanted_at + (_PATIENCE if layer.answers else 0.0):
            if cache.whole or cache.keyframe():
                return self._start(layer, now)
            self._leave(now)

    def _answer(self, layer: Layer, requested_at: float, now: float) -> None:
        cache = layer.cache
        if cache.began_at >= requested_at and layer.format is not None:
            self._requested_at = None
        elif self._passed_at < requested_at:
            if now >= self._passed_at + self._request_gap:
                self._passed_at = now
                layer.ask(now)
        elif now < self._passed_at + ANSWER_TIME:
            layer.ask(now)
        else:
            self._requested_at = None
            # An earlier request may have crossed with the keyframe that we sent.
            if cache.whole and requested_at > self._started_at + _YOUNG:
                self._start(layer, now)

    def _join(self, layer: Layer, now: float) -> None:
        self._leave(now)
        self.sender.layers[0].begin_source(now)
        layer.viewers += (self,)
        self.layer, self._shown = layer, (self.feed, now)
        self._started_at, self._leave_at = now, math.inf

    def _start(self, layer: Layer, now: float) -> None:
        cache = layer.cache
        self._join(layer, now)
        self._keyframe, self._climb_at = cache.began_at, math.inf
        selector = self._selector = Selector(cache.start, layer.format)
        is_live = cache.whole and now - cache.began_at <= _JUST_NOW
        if self.ceiling != ALL_LAYERS or not is_live:
            selector.watch(cache.start - 1, None)
            selector.ceiling = self.ceiling
        if layer.format is None:
            layer.ask(now)
        if is_live:
            layer.waiting.pop(self, None)
            return self.forward([cache.packets[number] for number in sorted(cache.packets)], now)
        layer.waiting[self] = None
        keyframe = cache.keyframe()
        if not keyframe:  # Asking has entered the source's engine, which was short of memory.
            return self.interrupt(now)
        self._send_selected(keyframe, now, hurry=True)
        self._next, self._credit = keyframe[-1].number + 1, (0.0, now)

    def _replay(self, now: float) -> None:
        layer, number = self.layer, self._next
        assert layer is not None and number is not None
        cache = layer.cache
        if not cache.whole or cache.began_at != self._keyframe:
            self._next, self._is_still = None, True
            return
        credit, since = self._credit
        if self.sender.backlog_time < _MAX_BACKLOG:
            credit += self.replay_rate / 8 * min(now - since, _MAX_CREDIT_TIME)
        items, timestamp = [], None
        while number <= layer.highest:
            if (item := cache.packets.get(number)) is not None:
                if credit <= 0 and item.packet.timestamp != timestamp:
                    break
                credit, timestamp = credit - len(item.packet.payload), item.packet.timestamp
                items.append(item)
            number += 1
        self._next, self._credit = number, (credit, now)
        if number > layer.highest:
            self._next = None
            layer.waiting.pop(self, None)
        self._send_selected(items, now, hurry=True)
