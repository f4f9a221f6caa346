"""One published track, and the path of its packets to every viewer.

This is the hot path. `Feed.deliver` runs as soon as a batch of datagrams has been read, in the
reader's own task. Each packet is parsed once, by its `Layer`, and the batch is cut into bursts.
Each viewer then takes the whole batch in `Forwarder.forward`, and is flushed once.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from ..._model.media import RtpPacket
from ..._model.states import Kind
from ..._proto.payload.bursts import find_bursts
from .layer import Layer
from .selector import ALL_LAYERS
from .speaker import Voice

_OPENING_TIME = 0.4
_MAX_LAYERS = 32  # twice what one description can name
_number_of = attrgetter("number")
_source_of = attrgetter("ssrc", "rid")


class Step(NamedTuple):
    """One way to forward a feed: a layer up to a temporal layer, and its payload's bitrate."""

    layer: Layer
    temporal: int
    bitrate: float


class Feed:
    """``origin`` is equal for the feeds that are to be played in sync."""

    def __init__(
        self,
        kind: Kind,
        rids: Sequence[str],
        origin: object,
        request_keyframe: Callable[[str | None], None],
    ) -> None:
        self.kind = kind
        self.origin = origin
        self.ended = False
        self.voice = Voice() if kind == "audio" else None
        names: Sequence[str | None] = rids or [None]
        self.layers = {rid: Layer(rid, request_keyframe) for rid in names}
        self._request_keyframe = request_keyframe
        self._steps: tuple[float, list[Step]] | None = None
        self._outline: object = None

    def deliver(self, packets: Iterable[RtpPacket], now: float) -> None:
        for (_, rid), run in groupby(packets, _source_of):
            layer = self.layers.get(rid)
            if layer is None:  # A later description has named it.
                layer = self._add_layer(rid)
            if self.voice is not None:
                sounds = list(run)
                self.voice.hear(sounds)
                bursts = find_bursts(sounds, None)
                for viewer in layer.viewers:
                    viewer.send(bursts, now)
                continue
            cache, keyframe = layer.cache, layer.cache.began_at
            batch = list(run)
            items = [layer.add(packet, now) for packet in batch]
            if layer.cache is not cache:
                for viewer in layer.viewers:
                    viewer.interrupt(now)
            if layer.viewers:
                bursts, lowest = find_bursts(batch, layer.format), min(map(_number_of, items))
                for viewer in layer.viewers:
                    viewer.forward(items, now, bursts, lowest)
            if layer.waiting and (layer.cache.began_at != keyframe or layer.cache is not cache):
                for viewer in list(layer.waiting):
                    viewer.advance(now)

    def _add_layer(self, rid: str | None) -> Layer:
        unused = [each for each in self.layers.values() if not (each.viewers or each.waiting)]
        if len(self.layers) >= _MAX_LAYERS and unused:
            del self.layers[min(unused, key=attrgetter("heard_at")).rid]
        layer = self.layers[rid] = Layer(rid, self._request_keyframe)
        return layer

    def steps(self, now: float) -> list[Step]:
        """The choices for video, from the least to the best. All viewers share the list.

        Only the smallest layer is offered at a lower frame rate. Above it, a smaller picture that
        moves smoothly is taken to be better than a larger one that doesn't.
        """
        if self._steps is None or self._steps[0] != now:
            self._steps = now, self._find_steps(now)
            self._outline = [(step.layer, step.layer.cache.size) for step in self._steps[1]]
        return self._steps[1]

    def outline(self, now: float) -> object:
        """It stays equal for as long as the `steps` change only in their bitrates."""
        self.steps(now)
        return self._outline

    def _find_steps(self, now: float) -> list[Step]:
        layers = []
        newest = max([layer.heard_at for layer in self.layers.values()], default=now)
        for layer in self.layers.values():
            if layer.has_died(newest):
                layer.forget()
            elif layer.codec is not None or len(self.layers) == 1:
                layers.append(layer)
        if not layers or self._is_opening(now):
            return []
        layers.sort(key=lambda layer: layer.meter.rates[-1])
        if all(layer.cache.size for layer in layers):
            layers.sort(key=lambda layer: layer.cache.size or (0, 0))
        smallest, *larger = layers
        steps = [Step(smallest, n, rate) for n, rate in enumerate(smallest.meter.rates[:-1])]
        for layer in (smallest, *[each for each in larger if each.meter.measured]):
            steps.append(Step(layer, ALL_LAYERS, layer.meter.rates[-1]))
        return steps

    def _is_opening(self, now: float) -> bool:
        """Whether simulcast has only just begun, so that its smallest layer may be yet to come."""
        opened_at = min(each.began_at for each in self.layers.values())
        known = len(self.layers) == 1 or all(each.cache.size for each in self.layers.values())
        return not known and now < opened_at + _OPENING_TIME

    def end(self) -> None:
        """It lets go of its packets and its track, as subscriptions may hold on to it."""
        layers, self.layers, self._request_keyframe = self.layers, {}, lambda rid: None
        self.ended, self._steps, self._outline = True, None, None
        for layer in layers.values():
            for viewer in (*layer.viewers, *layer.waiting):
                viewer.stop()
