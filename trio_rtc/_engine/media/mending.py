"""Gives each source of H.264 or H.265 packets a `NalMender`, and keeps its time."""

import math
from collections.abc import Callable

from ..._model.media import RtpPacket
from ..._model.plan import Format
from ..._proto.payload import format_for
from ..._proto.payload.mender import NalMender
from ..._proto.payload.nal import NalFormat
from ..egress import Egress
from .timers import Timers


class Mending:
    """For one sender, whose ``forward`` is given each packet when it can go."""

    __slots__ = ("_egress", "_format", "_forward", "_mender", "_source", "_timers")

    def __init__(
        self,
        forward: Callable[[RtpPacket, Format | None, float, NalMender], None],
        egress: Egress,
        timers: Timers,
    ) -> None:
        self._forward = forward
        self._egress = egress
        self._timers = timers
        self._mender: NalMender | None = None
        self._source: tuple[int, str | None] | None = None
        self._format: Format | None = None

    def send(self, packet: RtpPacket, form: Format, now: float) -> None:
        mender, source = self._mender, (packet.ssrc, packet.rid)
        if form is not self._format and form == self._format:
            self._format = form  # It has only been negotiated again.
        if mender is None or source != self._source or form is not self._format:
            mender = self._begin(packet, form, now)
        for ready in mender.push(packet, now):
            self._forward(ready, form, now, mender)
        if mender.deadline != math.inf:
            self._timers.schedule(self._release, mender.deadline)
            self._egress.only_rtp = False

    def is_content(self, packet: RtpPacket, form: Format) -> bool:
        """See `NalMender.is_content`."""
        known = form is self._format and (packet.ssrc, packet.rid) == self._source
        return known and self._mender is not None and self._mender.is_content(packet)

    def skip_to(self, last: RtpPacket) -> None:
        assert self._mender is not None
        self._mender.skip_to(last)

    def end(self, now: float) -> None:
        """Send the packets that wait to learn whether they end a picture."""
        if self._mender is not None:
            self._release(now, math.inf)
            self.forget()

    def forget(self) -> None:
        self._mender = None

    def _begin(self, packet: RtpPacket, form: Format, now: float) -> NalMender:
        self.end(now)
        payload_format = format_for(form.codec)
        assert isinstance(payload_format, NalFormat)
        if packet.codec is not None:
            payload_format.note_parameters(packet.codec.parameters)
        self._source, self._format = (packet.ssrc, packet.rid), form
        self._mender = NalMender(payload_format)
        return self._mender

    def _release(self, now: float, until: float | None = None) -> None:
        if (mender := self._mender) is not None:
            for packet in mender.handle_timeout(until or now):
                self._forward(packet, self._format, now, mender)
            self._timers.schedule(self._release, mender.deadline)
            self._egress.only_rtp = False
