"""Audio, where a payload is a frame: Opus (RFC 7587), G.711 and G.722 (RFC 3551 4.5)."""

from collections.abc import Sequence

from .base import PayloadError, PayloadFormat

OPUS_CLOCK_RATE = 48_000

# RFC 6716 3.1, table 2: samples at 48 kHz in one frame, by configuration number.
_OPUS_FRAME_SAMPLES = (480, 960, 1920, 2880) * 3 + (480, 960) * 2 + (120, 240, 480, 960) * 4
_MAX_OPUS_SAMPLES = 5760  # RFC 6716 3.2.5: 120 ms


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

    @staticmethod
    def starts_frame(payload: bytes) -> bool:
        return True

    @staticmethod
    def starts_keyframe(payload: bytes) -> bool:
        return bool(payload)

    @staticmethod
    def is_keyframe(data: bytes) -> bool:
        return True


def opus_samples(packet: bytes) -> int:
    """The length of an Opus packet in samples at 48 kHz (RFC 6716 3.1)."""
    if not packet:
        raise PayloadError("an Opus packet is empty")
    code = packet[0] & 3
    frames = (1, 2, 2, int.from_bytes(packet[1:2]) & 0x3F)[code]
    samples = frames * _OPUS_FRAME_SAMPLES[packet[0] >> 3]
    if not 0 < samples <= _MAX_OPUS_SAMPLES:
        raise PayloadError("an Opus packet has an impossible number of frames")
    return samples
