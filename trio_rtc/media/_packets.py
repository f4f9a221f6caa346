"""The packet tools that senders and tracks use, for use on their own. They do no I/O."""

import operator
import secrets
from collections.abc import Sequence
from typing import Self, final

import attrs

from .._model.media import Codec, EncodedFrame, RtpPacket
from .._model.plain import (
    is_plain_frame,
    is_plain_packet,
    plain_bound,
    plain_bytes,
    plain_codec,
    plain_float,
    plain_frame,
    plain_packet,
)
from .._proto import payload
from .._proto.payload.base import MIN_PAYLOAD_SIZE
from .._util import NoPublicConstructor


def _codec_of(item: RtpPacket | EncodedFrame) -> Codec:
    if item.codec is None:
        raise ValueError(f"this {type(item).__name__} needs a codec")
    return item.codec


def _plain(packet: RtpPacket) -> RtpPacket:
    return packet if is_plain_packet(packet) else plain_packet(packet)


def starts_keyframe(packet: RtpPacket, /) -> bool:
    """Whether a decoder can start at this packet, which makes it the place to switch sources."""
    return payload.starts_keyframe(_codec_of(packet), plain_bytes("payload", packet.payload))


def depacketize(packets: Sequence[RtpPacket], /) -> EncodedFrame:
    """Join all the packets of one frame, given in order. Raises `ValueError` if they aren't that.

    For packets as they come from a network, use `JitterBuffer`.
    """
    if not packets:
        raise ValueError("a frame has at least one packet")
    first, last = packets[0], packets[-1]
    for index, packet in enumerate(packets):
        if packet.timestamp != first.timestamp:
            raise ValueError("these packets are of more than one frame")
        if (packet.sequence_number - first.sequence_number) & 0xFFFF != index:
            raise ValueError("these packets are out of order, or some are missing")
    payload_format = payload.format_for(_codec_of(first))
    payloads = [plain_bytes("payload", packet.payload) for packet in packets if packet.payload]
    data = payload_format.depacketize(payloads)
    if not data:
        raise ValueError("these packets hold no frame")
    return EncodedFrame(
        data=data,
        timestamp=first.timestamp,
        codec=first.codec,
        keyframe=payload_format.is_keyframe(data),
        rid=first.rid,
        received_at=last.received_at,
        captured_at=last.captured_at,
    )


@final
class Packetizer(metaclass=NoPublicConstructor):
    """Cuts one stream's frames into consecutively numbered packets."""

    def __init__(self, max_payload_size: int) -> None:
        self._max_payload_size = max_payload_size
        self._ssrc = secrets.randbits(32)
        self._rewriter = payload.RtpRewriter(sequence_number=secrets.randbits(15))

    @classmethod
    def create(cls, *, max_payload_size: int = 1100) -> Self:
        """Start a stream with a random SSRC and first sequence number."""
        if max_payload_size < MIN_PAYLOAD_SIZE:
            raise ValueError(f"max_payload_size must be at least {MIN_PAYLOAD_SIZE}")
        return cls._create(plain_bound("max_payload_size", max_payload_size))

    def packetize(self, frame: EncodedFrame, /) -> list[RtpPacket]:
        """The frame's packets. Raises `ValueError` if it is malformed, or too long for audio."""
        codec, timestamp = _codec_of(frame), operator.index(frame.timestamp)
        plain, room = frame if is_plain_frame(frame) else plain_frame(frame), self._max_payload_size
        first, _, payloads = self._rewriter.packetize(plain, plain_codec(codec), room, 0.0)
        is_video = codec.mime_type.lower().startswith("video/")
        return [
            RtpPacket(
                payload=data,
                sequence_number=(first + index) & 0xFFFF,
                timestamp=timestamp & 0xFFFF_FFFF,
                marker=is_video and index == len(payloads) - 1,
                ssrc=self._ssrc,
                codec=codec,
                rid=frame.rid,
                captured_at=frame.captured_at,
            )
            for index, data in enumerate(payloads)
        ]


@final
class JitterBuffer(metaclass=NoPublicConstructor):
    """Puts one stream's packets in order and joins them into frames.

    Nothing is delayed while nothing is missing, except that the first keyframe of H.264 or H.265
    waits for the packet after it, and so does every frame if the markers prove wrong. ``now`` is
    in seconds, on any steady clock.
    """

    def __init__(self, buffer: payload.ReorderBuffer) -> None:
        self._buffer = buffer

    @classmethod
    def create(cls, *, latency: float = payload.DEFAULT_LATENCY, max_packets: int = 1024) -> Self:
        """A buffer that waits ``latency`` for a missing packet, holding up to ``max_packets``."""
        if not latency >= 0:
            raise ValueError(f"latency must be 0 or more seconds, not {latency}")
        if max_packets < 1:
            raise ValueError(f"max_packets must be at least 1, not {max_packets}")
        latency, count = plain_float("latency", latency), plain_bound("max_packets", max_packets)
        return cls._create(payload.ReorderBuffer(latency=latency, capacity=count))

    def push(self, packet: RtpPacket, /, *, now: float) -> list[EncodedFrame]:
        """Add a packet, and return the frames that are ready."""
        _codec_of(packet)
        return self._buffer.push(_plain(packet), plain_float("now", now))

    def expire(self, *, now: float) -> list[EncodedFrame]:
        """Give up on packets that are overdue, and return the frames that waited for them.

        Call it at `deadline`, and with ``math.inf`` when the stream ends.
        """
        return self._buffer.handle_timeout(plain_float("now", now))

    @property
    def deadline(self) -> float:
        """When an awaited packet will be overdue, or ``math.inf`` if none is awaited."""
        return self._buffer.deadline

    @property
    def needs_keyframe(self) -> bool:
        """Whether video is undecodable until the next keyframe."""
        return self._buffer.needs_keyframe


@final
class StreamRewriter(metaclass=NoPublicConstructor):
    """Makes packets from changing sources (SSRCs or rids) look like one stream.

    Sequence numbers, timestamps, and VP8 and VP9 picture ids carry on across each change. Every
    `RtpSender` does this itself.
    """

    def __init__(self) -> None:
        self._ssrc: int | None = None
        self._rewriter = payload.RtpRewriter()

    @classmethod
    def create(cls) -> Self:
        """A rewriter whose output keeps the SSRC and the numbering of its first source."""
        return cls._create()

    def rewrite(self, packet: RtpPacket, /, *, now: float) -> RtpPacket | None:
        """The packet to pass on, or None for a late one whose place is taken."""
        codec = plain_codec(_codec_of(packet))
        result = self._rewriter.rewrite(_plain(packet), codec, plain_float("now", now))
        if result is None:
            return None
        if self._ssrc is None:
            self._ssrc = packet.ssrc
        number, timestamp, data = result
        return attrs.evolve(
            packet,
            payload=data,
            sequence_number=number,
            timestamp=timestamp,
            ssrc=self._ssrc,
            rid=None,
        )
