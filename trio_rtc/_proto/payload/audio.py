"""Audio payloads: a frame to a packet, and the telephone events that carry DTMF (RFC 4733 2.3)."""

import struct
from collections.abc import Callable, Sequence
from typing import Self

import attrs

from ..._model.media import Codec
from .base import PayloadError, PayloadFormat

DTMF_TONES = "0123456789*#ABCD"  # RFC 4733 3.2: a tone's index is its event code

_EVENT = struct.Struct("!BBH")

OPUS_CLOCK_RATE = 48_000

# RFC 6716 3.1, table 2: samples at 48 kHz in one frame, by configuration number.
_OPUS_FRAME_SAMPLES = (480, 960, 1920, 2880) * 3 + (480, 960) * 2 + (120, 240, 480, 960) * 4
_MAX_OPUS_SAMPLES = 5760  # RFC 6716 3.2.5: 120 ms


@attrs.frozen
class TelephoneEvent:
    event: int
    end: bool
    volume: int  # in dB below 0 dBm0, 0 to 63
    duration: int  # so far, in ticks of the clock

    @classmethod
    def parse(cls, payload: bytes) -> Self:
        """The first event in a payload."""
        if len(payload) < _EVENT.size:
            raise PayloadError(f"a telephone event has 4 bytes, not {len(payload)}")
        event, flags, duration = _EVENT.unpack_from(payload)
        return cls(event, flags >= 0x80, flags & 0x3F, duration)

    def serialize(self) -> bytes:
        return _EVENT.pack(self.event, self.end << 7 | self.volume, self.duration)


class Audio(PayloadFormat):
    __slots__ = ()

    is_video = False

    def packetize(self, data: bytes, max_size: int, picture_id: int) -> list[bytes]:
        if len(data) > max_size:
            raise PayloadError(
                f"an audio frame of {len(data)} bytes does not fit in a packet of {max_size}:"
                " use shorter frames or a lower bitrate"
            )
        return [data] if data else []

    def depacketize(self, payloads: Sequence[bytes]) -> bytes:
        if len(payloads) != 1:
            raise PayloadError(f"an audio frame is one payload, not {len(payloads)}")
        return payloads[0]

    @classmethod
    def starts_frame(cls, payload: bytes) -> bool:
        return True

    @classmethod
    def starts_keyframe(cls, payload: bytes) -> bool:
        return bool(payload)

    @classmethod
    def is_keyframe(cls, data: bytes) -> bool:
        return True


def duration_reader(mime_type: str) -> Callable[[bytes], int]:
    """A function that gives a frame's length in ticks of its codec's clock, or 0 if it can't."""
    name = mime_type.lower()
    if name in ("audio/pcmu", "audio/pcma", "audio/g722"):  # RFC 3551 4.5.2, 4.5.14
        return len
    return _opus_ticks if name == "audio/opus" else lambda _: 0


def _opus_ticks(packet: bytes) -> int:
    try:
        return opus_samples(packet)
    except PayloadError:
        return 0


def opus_samples(packet: bytes) -> int:
    """The length of an Opus packet in samples at 48 kHz (RFC 6716 3.1)."""
    if not packet:
        raise PayloadError("an Opus packet is empty")
    if not (code := packet[0] & 3):  # It is nearly always one frame.
        return _OPUS_FRAME_SAMPLES[packet[0] >> 3]
    frames = (1, 2, 2, int.from_bytes(packet[1:2]) & 0x3F)[code]
    samples = frames * _OPUS_FRAME_SAMPLES[packet[0] >> 3]
    if not 0 < samples <= _MAX_OPUS_SAMPLES:
        raise PayloadError("an Opus packet has an impossible number of frames")
    return samples


def is_filler(codec: Codec) -> bool:
    """DTMF and comfort noise use the audio stream's sequence numbers, but carry no frames of it."""
    return codec.mime_type.lower() in ("audio/telephone-event", "audio/cn")
