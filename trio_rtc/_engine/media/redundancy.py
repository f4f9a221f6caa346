"""How many earlier frames one outgoing stream of Opus repeats in each packet (RFC 2198).

The loss that the peer reports says how many would help, and the path's estimate how many there is
room for. The number need not be whole: at a half, every other packet has one. So redundancy shrinks
and grows with the estimate as video does, and the estimator can find out whether it causes loss.
"""

import attrs

from ..._model.codecs import is_dtmf, is_opus
from ..._model.plan import Format
from ..._proto.payload.red import RedWriter
from ..._proto.rtp.loss_meter import LossMeter
from .send_settings import SendSettings

# One frame is repeated from the first loss until the second. It mends nearly all random loss of a
# few percent. Two are repeated at heavy loss, or when this share of packets follows a lost one and
# is lost too. A third would come 60 ms late, which is longer than a receiver likes to wait.
_LIGHT_LOSS, _HEAVY_LOSS, _PAIRED_LOSS = (0.008, 0.003), 0.08, 0.006


class Redundancy:
    """``depth`` is the mean number of earlier frames in a packet. ``added`` counts their bytes."""

    def __init__(self) -> None:
        self.added = self.wanted = 0
        self.depth = 0.0
        self._formats: tuple[Format, Format] | None = None  # Opus, and the same under RED's type
        self._least = 0
        self.configure(None)

    def configure(self, settings: SendSettings | None) -> None:
        before = self._formats, self._least
        self._formats, self._least = None, 0
        if settings is not None and settings.red_type is not None and (opus := settings.opus):
            red = attrs.evolve(opus, payload_type=settings.red_type, rtx_payload_type=None)
            self._formats, self._least = (opus, red), int(settings.red_first)
        if self._formats is None or before != (self._formats, self._least):
            self.restart()

    def restart(self) -> None:
        self.depth, self.wanted = float(self._least), self._least
        self._credit = 0.0
        self._writer = RedWriter()

    def update(self, meter: LossMeter, form: Format | None) -> int:
        """Work out and return ``wanted``, for a stream whose latest packet was in this format."""
        if self._formats is None or form is None or is_dtmf(form.codec):
            return self.wanted
        if not is_opus(form.codec):
            self.wanted = 0
        elif meter.loss >= _HEAVY_LOSS or meter.paired >= _PAIRED_LOSS:
            self.wanted = 2
        else:
            self.wanted = max(self._least, int(meter.loss >= _LIGHT_LOSS[self.wanted > 0]))
        self.depth = min(self.depth, self.wanted)
        return self.wanted

    def unwrapped(self, form: Format) -> Format:
        return self._formats[0] if self._formats and form is self._formats[1] else form

    def wrap(
        self, form: Format, sequence: int, timestamp: int, data: bytes, room: int
    ) -> tuple[Format, bytes]:
        """The format and payload to send. They are the same ones if nothing is to be added."""
        if self._formats is None or form is not self._formats[0] or not data:
            return form, data
        count, self._credit = divmod(self._credit + self.depth, 1)
        payload = self._writer.wrap(form.payload_type, sequence, timestamp, data, int(count), room)
        if payload is None:
            return form, data
        self.added += len(payload) - len(data)
        return self._formats[1], payload
