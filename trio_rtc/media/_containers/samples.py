"""What a muxer is given, and what it must do."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import attrs

AUDIO_RATE, VIDEO_RATE = 48_000, 90_000
# Any Opus packet of an RTP stream may be stereo (RFC 7587 6.1). Nothing is skipped at the start,
# since a recording may begin at any packet.
AUDIO_CHANNELS = 2
MAX_OPENING_SIZE, MAX_RECORD_SIZE = 12_000, 4000  # bytes


@attrs.frozen
class Description:
    """What a player must know before it decodes a run of pictures."""

    codec: str  # "vp8", "vp9", "av1", "h264" or "hevc"
    size: tuple[int, int]
    aspect: tuple[int, int] = (1, 1)  # of a pixel
    record: bytes = b""  # the codec's configuration record; VP8 has none


def larger(known: Description | None, new: Description) -> Description:
    """A header describes the largest pictures, and each keyframe its own."""
    return new if known is None or math.prod(new.size) >= math.prod(known.size) else known


class Sample(NamedTuple):
    """A frame in the form that files store. Sound is Opus, and has no description."""

    data: bytes
    time: int  # when it is played, at AUDIO_RATE or VIDEO_RATE
    duration: int  # A picture lasts until the next, so this matters only for the last.
    description: Description | None = None
    keyframe: bool = True

    @property
    def seconds(self) -> float:
        return self.time / (AUDIO_RATE if self.description is None else VIDEO_RATE)


class Muxer(Protocol):
    """Lays out a file as a head of a fixed size, then parts of half a second, then an index.

    The file can be played after any part. To keep it so, the head is written again each time.
    """

    head_size: int

    def open_with(self, picture: Sample) -> None:
        """Put a keyframe in the head, to show from time zero until the video begins.

        It has at most `MAX_OPENING_SIZE` bytes, and is given before any part has video.
        """

    def part(self, audio: Sequence[Sample], video: Sequence[Sample], at: int) -> bytes:
        """The bytes that belong at this position. Video is in decoding order.

        No picture is shown before one of an earlier part.
        """

    def head(self) -> bytes: ...

    def finish(self, at: int) -> tuple[bytes, bytes]:
        """The index that belongs at this position, and what then replaces the head's start."""
