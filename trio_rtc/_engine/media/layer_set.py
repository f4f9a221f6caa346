"""The layers of a simulcast sender: routes media by its rid, and sends the layers that fit.

How it works
============

Each layer has a `LayerSwitch`, which compares the sender's share with what that layer and the
smaller ones need. The smallest is always on. What they need is known in one of two ways:

- Our own encoder states it to `LayerSet.fit` before each picture, and makes only the layers that
  are on.
- Any other source, such as a relayed track, is measured. Its layers rank by their bitrates, so the
  order of their rids does not matter.

A layer that is off, or that the peer does not take, has its media dropped and counted. When it is
on again its source is asked for a keyframe, and the layer resumes there with no gap in its numbers.
"""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence

from ..._model.media import Codec, EncodedFrame, RtpPacket
from ..._model.plan import MediaPlan
from ..._proto.payload import starts_keyframe
from ..._proto.payload.formats import format_class
from .allocator import BitrateAllocator
from .layer_switch import LayerSwitch
from .send_layer import SenderWarnings, SendLayer
from .send_settings import SendSettings
from .shares import Demand

_REVIEW_INTERVAL = 0.1
# A source's usual bitrate is measured over the first time, which evens out its keyframes. The
# second time shows that it has slowed down.
_USUAL_TIME, _RECENT_TIME = 4.0, 0.3
_TO_STAY, _TO_START = 0.9, 1.05  # of a measured bitrate
_ASKING_INTERVAL = 2.0  # between the requests of a layer that waits for its keyframe


class _Gate:
    """One layer's switch, and a meter of what its source offers."""

    def __init__(self, layer: SendLayer) -> None:
        self.layer = layer
        self.switch = LayerSwitch()
        self.fits = True
        self.passing = True  # It follows ``fits`` at the end of a frame, or at a keyframe.
        self.timestamp: int | None = None  # of the last media that passed
        self.asked_at = -math.inf
        self.offered = 0  # bytes
        self.usual = self.recent = 0.0  # bits per second
        self._marks: deque[tuple[float, int]] = deque()  # one for each review in the usual time

    def measure(self, now: float) -> None:
        marks = self._marks
        marks.append((now, self.offered))
        while len(marks) > 2 and now - marks[1][0] >= _USUAL_TIME:
            marks.popleft()
        recent = next((mark for mark in reversed(marks) if now - mark[0] >= _RECENT_TIME), marks[0])
        self.usual, self.recent = [
            8 * (self.offered - offered) / max(now - since, _RECENT_TIME)
            for since, offered in (marks[0], recent)
        ]


class LayerSet:
    """``declined`` says that the peer takes no simulcast, and gets the first layer unnamed."""

    def __init__(
        self,
        layers: Sequence[SendLayer],
        demand: Demand,
        allocator: BitrateAllocator,
        warnings: SenderWarnings,
        want_keyframe: Callable[[SendLayer], None],
    ) -> None:
        self.rids = tuple(layer.rid for layer in layers if layer.rid is not None)
        self.declined = False
        self._layers, self._demand, self._allocator = layers, demand, allocator
        self._warnings, self._want_keyframe = warnings, want_keyframe
        self.reset()

    def reset(self) -> None:
        """Start again, for a new session."""
        self._gates = {layer.rid: _Gate(layer) for layer in self._layers}
        self._review_at = -math.inf

    def configure(self, plan: MediaPlan | None) -> None:
        """``plan`` is None while nothing is to be sent."""
        self.declined = plan is not None and not plan.send_rids
        for layer in self._layers:
            if plan is None:
                layer.configure(None)
            elif self.declined and layer is self._layers[0]:  # RFC 9429 3.7
                layer.configure(SendSettings(plan))
            elif layer.rid in plan.send_rids and layer.rid not in plan.paused_rids:
                layer.configure(SendSettings(plan, layer.rid))
            else:
                layer.configure(None)
                layer.interrupted = True
                self._gates[layer.rid].passing = False

    def check_rid(self, rid: object) -> None:
        if rid not in self.rids:
            raise ValueError(f"the sender has no layer {rid!r}; its rids are {self.rids!r}")

    def is_on(self, layer: SendLayer) -> bool:
        return layer.sending and self._gates[layer.rid].fits

    # Which layers fit

    def fit(self, needs: Mapping[str, tuple[float, float]], now: float) -> list[str]:
        """The layers that are on, of those in ``needs``, which has the smallest first.

        For each it has the bitrates, with the smaller layers', to stay on and to start again.
        """
        room, fits = self._allocator.room_for(self._demand, now), True
        on: list[str] = []
        for rid, (to_stay, to_start) in needs.items():
            gate = self._gates[rid]
            if on:
                fits &= gate.switch.update(room, to_stay, to_start, now)
            gate.fits = fits
            if fits:
                on.append(rid)
        return on

    def _review(self, now: float) -> None:
        self._review_at = now + _REVIEW_INTERVAL
        for gate in self._gates.values():
            gate.measure(now)
        if self._demand.source_limit is not None:  # Our encoder is open, and calls `fit` itself.
            return
        live = [gate for gate in self._gates.values() if gate.usual and gate.layer.sending]
        needs, least, usual = {}, 0.0, 0.0
        for gate in sorted(live, key=lambda gate: gate.usual):
            least, usual = least + min(gate.usual, gate.recent), usual + gate.usual
            needs[gate.layer.rid or ""] = _TO_STAY * least, _TO_START * usual
        self.fit(needs, now)

    # Media

    def send_packet(self, packet: RtpPacket, now: float) -> None:
        gate = self._admit(packet, len(packet.payload), now)
        if gate is not None:
            gate.layer.send_packet(packet, now)

    def send_frame(self, frame: EncodedFrame, now: float) -> None:
        gate = self._admit(frame, len(frame.data), now)
        if gate is not None:
            gate.layer.send_frame(frame, now)

    def _admit(self, media: RtpPacket | EncodedFrame, size: int, now: float) -> _Gate | None:
        gate = self._gates.get(media.rid) or self._gate_for_other(media)
        if gate is None:
            return None
        if now >= self._review_at:
            self._review(now)
        gate.offered += size
        if gate.passing and not gate.fits and media.timestamp != gate.timestamp:
            gate.passing = False
            gate.layer.stream.abandon()  # What waits would only crowd out the other layers.
        if not gate.passing and not self._resume(gate, media, now):
            gate.layer.drop("layer-off")
            return None
        gate.timestamp = media.timestamp
        return gate

    def _gate_for_other(self, media: RtpPacket | EncodedFrame) -> _Gate | None:
        first = next((layer for layer in self._layers if layer.sending), self._layers[0])
        if media.rid is None:
            return self._gates[first.rid]
        if media.received_at is None:
            self.check_rid(media.rid)
        # A peer chose that rid, and must not end the forwarding loop.
        self._warnings.dropping(True, "its rid is not one of the sender's", media.rid)
        first.stream.drops.add("unknown-stream")
        return None

    def _resume(self, gate: _Gate, media: RtpPacket | EncodedFrame, now: float) -> bool:
        layer = gate.layer
        if not (gate.fits and layer.ready):
            return False
        if _can_begin(media, media.codec or layer.codec):
            gate.passing, gate.asked_at = True, -math.inf
            if isinstance(media, RtpPacket):
                layer.close_gap(now)
        elif now - gate.asked_at >= _ASKING_INTERVAL:
            gate.asked_at = now
            self._want_keyframe(layer)
        return gate.passing


def _can_begin(media: RtpPacket | EncodedFrame, codec: Codec | None) -> bool:
    """Whether it starts a keyframe, or is in a codec whose keyframes we can't recognize."""
    if not isinstance(codec, Codec) or (form := format_class(codec)) is None:
        return True
    if isinstance(media, RtpPacket):
        return starts_keyframe(codec, media.payload)
    return media.keyframe or form.is_keyframe(media.data)
