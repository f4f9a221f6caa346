"""Makes the packets of a source in this process, once for all its viewers."""

import secrets
from collections.abc import Callable, Mapping, Sequence

import attrs

from ..._model.media import Codec, EncodedFrame, RtpPacket
from ..._model.plan import AUDIO_LEVEL_URI
from ..._model.states import Kind
from ..._proto.payload import RtpRewriter
from ..media.send_settings import MAX_PACKET_SIZE

_DEFAULT_BITRATE = 2_500_000
_PAYLOAD_SIZE = 1100  # It fits a datagram with any viewer's headers and repairs.
_MAX_HEADERS = 60  # RTP's with our extensions, and SRTP's tag


@attrs.frozen
class _EveryLayer:
    """Stands for a `LayerSet`, in which all layers fit."""

    rids: tuple[str, ...]
    declined: bool = False

    def fit(self, needs: Mapping[str, object], now: float) -> list[str]:
        return list(needs)


class LocalSender:
    """It has what `trio_rtc.media` asks of a `Sender`, but no path: nothing is lost or waits.

    So an encoder makes as much as it is allowed to, and no viewer slows it down for the others.
    """

    reported_loss = backlog_time = 0.0
    packet_times: tuple[float | None, float | None] = (None, None)

    def __init__(
        self,
        kind: Kind,
        codecs: tuple[Codec, ...],
        rids: tuple[str, ...],
        deliver: Callable[[Sequence[RtpPacket], float], None],
    ) -> None:
        self.kind = kind
        self.codecs = codecs
        self.codec = codecs[0]
        self.rids = rids
        self.simulcast = _EveryLayer(rids) if rids else None
        self.ready = True
        self.target_bitrate = _DEFAULT_BITRATE
        self._deliver = deliver
        self._streams = {rid: (secrets.randbits(32), RtpRewriter()) for rid in rids or [None]}

    def set_source_limit(self, bitrate: int | None) -> None:
        self.target_bitrate = bitrate or _DEFAULT_BITRATE

    def _layer_of(self, rid: str | None) -> str | None:
        if not self.rids:
            return None
        if rid is not None:
            self.check_rid(rid)
        return rid or self.rids[0]

    def check_rid(self, rid: str) -> None:
        if rid not in self.rids:
            raise ValueError(f"this source has no layer {rid!r}; its rids are {self.rids}")

    def send_packet(self, packet: RtpPacket, now: float) -> None:
        rid, codec = self._layer_of(packet.rid), packet.codec or self.codec
        self._deliver([attrs.evolve(packet, rid=rid, codec=codec)], now)

    def send_frame(self, frame: EncodedFrame, now: float) -> None:
        """Raises `PayloadError` for a frame that is malformed."""
        rid, codec = self._layer_of(frame.rid), frame.codec or self.codec
        ssrc, rewriter = self._streams[rid]
        is_video = self.kind == "video"
        room = _PAYLOAD_SIZE if is_video else MAX_PACKET_SIZE - _MAX_HEADERS
        first, timestamp, payloads = rewriter.packetize(frame, codec, room, now)
        moment = frame.captured_at or frame.received_at or now
        packets = [
            RtpPacket(
                payload=payload,
                sequence_number=number & 0xFFFF,
                timestamp=timestamp,
                marker=is_video and number == first + len(payloads) - 1,
                ssrc=ssrc,
                codec=codec,
                rid=rid,
                captured_at=moment,
            )
            for number, payload in enumerate(payloads, first)
        ]
        self._deliver(packets, now)

    def send_sound(self, data: bytes, timestamp: int, codec: Codec, level: int, now: float) -> None:
        if data:
            ssrc, rewriter = self._streams[None]
            number, timestamp = rewriter.number_sound(timestamp, codec, now)
            packet = RtpPacket(
                payload=data,
                sequence_number=number,
                timestamp=timestamp,
                ssrc=ssrc,
                codec=codec,
                extensions={AUDIO_LEVEL_URI: bytes([level])},
            )
            self._deliver([packet], now)
