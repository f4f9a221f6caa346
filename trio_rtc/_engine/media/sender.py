"""The sending half of a transceiver: what was negotiated, keyframe requests, and the bitrate.

The media itself goes through a `SendLayer`. A sender without simulcast has one, whose methods are
its own ``send_packet``, ``send_frame`` and ``send_sound``, so that a packet costs no further call.
A sender with rids has one for each, and a `LayerSet` in front of them.
"""

from collections.abc import Callable

from ..._model.errors import InvalidStateError
from ..._model.media import Codec
from ..._model.plan import Format, MediaPlan, TransceiverState
from ..._model.states import PRIORITY_WEIGHTS, Priority
from ..._model.stats import RtpStreamStats
from ..egress import Egress
from ..events import ignore
from .allocator import BitrateAllocator
from .layer_set import LayerSet
from .rtcp_sender import RtcpSender
from .send_layer import SenderWarnings, SendLayer
from .send_settings import SendSettings
from .shares import Demand, StreamGroup
from .timers import Timers
from .tone_sender import ToneSender


class Sender:
    """``stream`` is that of the first of its ``layers``."""

    def __init__(
        self,
        state: TransceiverState,
        egress: Egress,
        timers: Timers,
        rtcp: RtcpSender,
        allocator: BitrateAllocator,
    ) -> None:
        self._warnings = warnings = SenderWarnings()
        self.layers = tuple(
            SendLayer(state, rid, egress, timers, rtcp, warnings, allocator.streams_changed)
            for rid in state.layers or (None,)
        )
        first, streams = self.layers[0], tuple(layer.stream for layer in self.layers)
        self.stream = first.stream
        whole = StreamGroup(streams) if state.layers else first.stream
        self.demand = Demand(state.kind, whole, streams, self._skip_backlog)
        self.simulcast: LayerSet | None = None
        if state.layers:
            self.simulcast = LayerSet(
                self.layers, self.demand, allocator, warnings, self.want_keyframe
            )
        inlet = self.simulcast or first
        self.send_packet, self.send_frame = inlet.send_packet, inlet.send_frame
        self.send_sound, self.send_burst = first.send_sound, first.send_burst
        self.on_change: Callable[[], None] = ignore
        self.tell_router: Callable[[], None] | None = None  # the same, while it is subscribed
        self.kind = state.kind
        self.stopped = False
        self.keyframe_wanted = False  # by any layer
        self.makes_keyframes = False  # Its source listens for requests.
        self._wanting: set[str | None] = set()  # the rids of those layers
        self._egress, self._allocator = egress, allocator
        self._sending = False
        self._settings: SendSettings | None = None
        self._chosen: Codec | None = None
        self._default: Format | None = None
        self._tones = ToneSender(first, timers)

    # Negotiation

    @property
    def ready(self) -> bool:
        return self._sending and self._egress.media_ready

    @property
    def codec(self) -> Codec | None:
        return self._default.codec if self._default else None

    @property
    def codecs(self) -> tuple[Codec, ...]:
        return tuple(form.codec for form in self._settings.media_formats) if self._settings else ()

    @property
    def packet_times(self) -> tuple[float | None, float | None]:
        """The peer's ``a=ptime`` and ``a=maxptime``, in seconds."""
        return self._settings.packet_times if self._settings else (None, None)

    @property
    def clock_rate(self) -> int:
        """That of what was last sent."""
        return self.layers[0].clock_rate

    @property
    def rids(self) -> tuple[str, ...]:
        return tuple(layer.rid for layer in self.layers if layer.sending and layer.rid)

    def check_rid(self, rid: str) -> None:
        if self.simulcast is None:
            raise ValueError(f"the sender has no layer {rid!r}; its transceiver was given no rids")
        self.simulcast.check_rid(rid)

    def configure(self, plan: MediaPlan | None) -> None:
        self._settings = SendSettings(plan) if plan and plan.send_formats else None
        self._sending = plan is not None and plan.sending and self._settings is not None
        settings = self._settings if self._sending else None
        if self.simulcast is None:
            self.layers[0].configure(settings)
        else:
            self.simulcast.configure(plan if self._sending else None)
        self._tones.configure(settings)
        self.demand.sdp_limit = plan.max_bitrate if plan else None
        if plan is not None:
            self._warnings.mid = plan.mid
        self._choose_default()
        self.readiness_changed()

    def set_codec(self, codec: Codec) -> None:
        if self._settings is None:
            raise InvalidStateError("no codec has been negotiated for this sender yet")
        if self._settings.format_for(codec) not in self._settings.media_formats:
            names = ", ".join(dict.fromkeys([codec.mime_type for codec in self.codecs]))
            raise ValueError(f"{codec} is not among the negotiated codecs ({names})")
        self._chosen = codec
        self._choose_default()

    def _choose_default(self) -> None:
        settings, self._default = self._settings, None
        if settings is not None and settings.media_formats:
            chosen = settings.format_for(self._chosen) if self._chosen else None
            self._default = chosen or settings.media_formats[0]
        for layer in self.layers:
            layer.set_default(self._default)

    def readiness_changed(self) -> None:
        for layer in self.layers:
            if layer.interrupted and layer.ready:
                layer.interrupted = False
                self.want_keyframe(layer)
        self._announce()

    def _announce(self) -> None:
        self.on_change()
        if self.tell_router is not None:
            self.tell_router()

    # Keyframes

    def on_keyframe_request(self, layer: SendLayer, now: float) -> None:
        layer.note_keyframe_request(now)
        if self.simulcast is None or self.simulcast.is_on(layer):  # Else it asks when it resumes.
            self.want_keyframe(layer)

    def want_keyframe(self, layer: SendLayer | None = None) -> None:
        """Of one layer, or of all."""
        if self.kind == "video":
            self._wanting.update(each.rid for each in ((layer,) if layer else self.layers))
            self.keyframe_wanted = True
            self._announce()

    def take_keyframe_request(self, rid: str | None = None) -> bool:
        """Whether that layer has had one since the last call. Without a rid, whether any has."""
        self.makes_keyframes = True
        wanted = self.keyframe_wanted and (rid is None or rid in self._wanting)
        self._wanting = set() if rid is None else self._wanting - {rid}
        self.keyframe_wanted &= bool(self._wanting)
        return wanted

    # DTMF

    def send_tones(self, tones: str, duration: float, gap: float, now: float) -> None:
        if self.kind != "audio":
            raise InvalidStateError("only an audio sender can send DTMF")
        if not self.ready or self._default is None:
            self.stream.drops.add("not-ready", len(tones))
        else:
            self._tones.add(tones, duration, gap, self._default.codec.clock_rate, now)

    # Bitrate

    def set_bitrate_range(
        self, minimum: int, maximum: int | None, priority: Priority, now: float
    ) -> None:
        self.demand.minimum, self.demand.maximum = minimum, maximum
        for stream in self.demand.streams:
            stream.weight = PRIORITY_WEIGHTS[priority]
        self._allocator.refresh(now)

    def set_source_limit(self, bitrate: int | None) -> None:
        """Note the most that the encoder will make, beside the application's own maximum."""
        self.demand.source_limit = bitrate
        self._allocator.forget_shares()

    def _skip_backlog(self) -> None:
        """A keyframe at the new bitrate arrives sooner than the old frames and their repairs."""
        for layer in self.layers if self.makes_keyframes and self.kind == "video" else ():
            if layer.stream.carries_own_media:
                layer.stream.abandon()
                self.want_keyframe(layer)

    @property
    def estimated_bitrate(self) -> int | None:
        return self._allocator.share_for(self.demand)

    @property
    def target_bitrate(self) -> int:
        """The payload's bits per second that an encoder should make now, even before a report."""
        return self._allocator.target_for(self.demand)

    @property
    def reported_loss(self) -> float:
        """The share of the packets that the peer has lately reported lost. See `LossMeter`."""
        return self.stream.meter.loss

    @property
    def backlog_time(self) -> float:
        """The seconds that a frame would wait in the pacer."""
        return self._allocator.backlog_time(self.demand)

    # Endings

    def say_goodbye(self, now: float) -> None:
        for layer in self.layers:
            layer.say_goodbye(now)

    def end_session(self, *, interrupted: bool) -> None:
        """If ``interrupted``, an earlier peer could get media, so the next will need a keyframe."""
        for layer in self.layers:
            layer.end_session(interrupted=interrupted)
        if self.simulcast is not None:
            self.simulcast.reset()
        self.demand.remb = None
        self.keyframe_wanted, self._wanting = False, set()
        self._tones.forget()

    def stop(self) -> None:
        self.stopped = True
        self._sending = False
        for layer in self.layers:
            layer.configure(None)
            layer.set_default(None)
        self.end_session(interrupted=False)
        self._announce()

    def stats(self, target: int | None, now: float) -> list[RtpStreamStats]:
        return [stats for layer in self.layers if (stats := layer.stats(target, now))]
