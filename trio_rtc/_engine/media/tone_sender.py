"""Puts DTMF (RFC 4733) into a sender's audio stream as each packet of it comes due."""

from ..._model.errors import InvalidStateError
from ..._model.media import Codec
from ..._model.plan import Format
from .dtmf import ToneSchedule
from .send_layer import SendLayer
from .send_settings import TELEPHONE_EVENT, SendSettings
from .timers import Timers


class ToneSender:
    def __init__(self, layer: SendLayer, timers: Timers) -> None:
        self._layer, self._timers = layer, timers
        self._settings: SendSettings | None = None
        self._tones: ToneSchedule | None = None
        self._timestamp = 0

    def configure(self, settings: SendSettings | None) -> None:
        self._settings = settings
        if settings is None:
            self.forget()

    def forget(self) -> None:
        self._tones = None

    def add(self, tones: str, duration: float, gap: float, clock_rate: int, now: float) -> None:
        if self._format(clock_rate) is None:
            raise InvalidStateError(
                f"the peer did not negotiate {TELEPHONE_EVENT} at {clock_rate} Hz, which DTMF needs"
            )
        if self._tones is None or self._tones.clock_rate != clock_rate:
            self._tones = ToneSchedule(clock_rate)
        self._tones.add(tones, duration, gap, now)
        self._timers.schedule(self._send_due, self._tones.deadline)

    def _format(self, clock_rate: int) -> Format | None:
        codec = Codec(TELEPHONE_EVENT, clock_rate)
        return self._settings.format_for(codec) if self._settings else None

    def _send_due(self, now: float) -> None:
        tones, settings, layer = self._tones, self._settings, self._layer
        if tones is None or settings is None:
            return
        form = self._format(tones.clock_rate)
        for _, first, offset, payload in tones.take(now):
            if first:
                self._timestamp = layer.rewriter.timestamp_at(tones.began_at, tones.clock_rate)
            if form is None or not layer.ready:
                layer.stream.drops.add("unsupported-codec" if layer.ready else "not-ready")
                continue
            layer.clock_rate = tones.clock_rate
            sequence, timestamp = layer.rewriter.insert(), self._timestamp + offset
            layer.stream.queue(form, settings.writer, first, sequence, timestamp % 2**32, payload)
        self._timers.schedule(self._send_due, tones.deadline)
