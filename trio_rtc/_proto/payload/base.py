"""What every payload format provides, and the helpers that they share."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal, TypeAlias

# Room for the longest header that we write (VP9's 8 bytes) and as much data.
MIN_PAYLOAD_SIZE = 16

# Where a decoder that has had only the lower temporal layers can take up more: with "this" frame's
# own layer, or with all the layers "above" it from here on.
SwitchPoint: TypeAlias = Literal["this", "above"] | None


# NAL units or OBUs in a received frame. A packet can hold hundreds, and each is work.
MAX_FRAME_UNITS = 8192
TOO_MANY_UNITS = f"a frame has over {MAX_FRAME_UNITS} NAL units or OBUs"


class PayloadError(ValueError):
    """A payload or a frame does not follow its format."""


class PayloadFormat:
    """Turns one stream's frames into RTP payloads, or back.

    It is no `ABC`, which would make `isinstance` several times as slow.
    """

    __slots__ = ()

    is_video: ClassVar[bool] = True
    may_hide: ClassVar[bool] = False  # See `is_hidden`.
    # Whether picture ids must be closed up when frames are left out. VP9's must not be, because its
    # frames name those that they refer to by the difference of their ids.
    counts_pictures: ClassVar[bool] = False

    def take_units(self) -> int:
        """How many NAL units or OBUs `depacketize` has gone through since the last call."""
        return 0

    @abstractmethod
    def packetize(self, data: bytes, max_size: int, picture_id: int) -> list[bytes]:
        """The payloads of one frame. Formats without picture ids ignore that argument."""

    @abstractmethod
    def depacketize(self, payloads: Sequence[bytes]) -> bytes:
        """Join all the payloads of one frame, given in order. Empty if they hold no frame."""

    @classmethod
    @abstractmethod
    def starts_frame(cls, payload: bytes) -> bool:
        """Whether this can be a frame's first payload. Never raises."""

    @classmethod
    @abstractmethod
    def starts_keyframe(cls, payload: bytes) -> bool:
        """Whether a decoder can start at this payload. Never raises."""

    @classmethod
    @abstractmethod
    def is_keyframe(cls, data: bytes) -> bool:
        """Whether a decoder can start at this frame. Never raises."""

    @classmethod
    def is_open(cls, keyframe: bytes) -> bool:
        """Whether frames after this keyframe may still refer to those before it. Never raises.

        A decoder that starts here can't show them. One that has had every frame can.
        """
        return False

    @classmethod
    def is_hidden(cls, data: bytes) -> bool:
        """Whether this frame is only for others to refer to, and shows no picture. Never raises."""
        return False

    def note_parameters(self, parameters: Mapping[str, str]) -> None:
        """Take what the SDP of the stream's source says of its bitstream."""

    def note_late(self, payload: bytes) -> None:
        """Take what later frames need from a payload that missed its own. Never raises."""

    @property
    def has_parameters(self) -> bool:
        """Whether the keyframes that this gives have all that a decoder needs to start."""
        return True

    @classmethod
    def starts_key_picture(cls, payload: bytes) -> bool:
        """Like `starts_keyframe`, but only for a place where browsers too can start."""
        return cls.starts_keyframe(payload)

    @classmethod
    def starts_stream(cls, payload: bytes) -> bool:
        """Whether this can be a stream's first payload, with nothing lost before. Never raises."""
        return cls.starts_frame(payload)

    @classmethod
    def precedes_picture(cls, payload: bytes) -> bool:
        """Whether this holds no part of a picture, but belongs to the next. Never raises."""
        return False

    @staticmethod
    def picture_fields(payload: bytes) -> tuple[int, int]:
        """The offsets of the picture id and of TL0PICIDX, each 0 if absent. Never raises."""
        return 0, 0

    @classmethod
    def is_ordinary(cls, payload: bytes) -> bool:
        """False if a sender that forwards this payload may have to mend, count or warn of it."""
        return True

    @classmethod
    def size_in(cls, payload: bytes) -> tuple[int, int]:
        """The width and height, from the payload that `starts_keyframe`."""
        raise PayloadError("this format's keyframes don't begin with their size")

    @classmethod
    def temporal_layer(cls, payload: bytes) -> tuple[int | None, SwitchPoint]:
        """The layer is None if only the frame's first payload tells it. Never raises."""
        return 0, None


def read_picture_id(payload: bytes, at: int) -> int:
    """The picture id of 7 or 15 bits that `PayloadFormat.picture_fields` has found."""
    return payload[at] if payload[at] < 0x80 else (payload[at] & 0x7F) << 8 | payload[at + 1]


def shift_picture_id(payload: bytes, at: int, offset: int) -> bytes:
    """Add to the picture id of 7 or 15 bits that `PayloadFormat.picture_fields` has found."""
    if payload[at] < 0x80:
        return payload[:at] + (payload[at] + offset & 0x7F).to_bytes(1) + payload[at + 1 :]
    field = (payload[at] << 8 | payload[at + 1]) + offset & 0x7FFF | 0x8000
    return payload[:at] + field.to_bytes(2) + payload[at + 2 :]


def split_evenly(data: bytes, max_size: int, start: int = 0, *, head: bytes = b"") -> list[bytes]:
    """Cut ``data[start:]`` into the fewest pieces of at most ``max_size`` bytes.

    All but the last have the same size, because equal datagrams can be sent in one system call.
    Each comes after a copy of ``head``, which is not counted.
    """
    size = len(data) - start
    if size <= 0:
        return []
    count = -(-size // max_size)
    step = -(-size // count)
    return [head + data[offset : offset + step] for offset in range(start, len(data), step)]


class BitReader:
    """Reads a bitstream header, most significant bit first."""

    __slots__ = ("_left", "_value")

    def __init__(self, data: bytes) -> None:
        self._value = int.from_bytes(data)
        self._left = 8 * len(data)

    def read(self, count: int) -> int:
        if count > self._left:
            raise PayloadError("the frame's header is cut short")
        self._left -= count
        return (self._value >> self._left) & ((1 << count) - 1)

    def read_golomb(self) -> int:
        """H.264's ue(v), which is also AV1's uvlc()."""
        zeros = 0
        while not self.read(1):
            zeros += 1
            if zeros > 31:
                raise PayloadError("a number in the frame's header has over 32 bits")
        return (1 << zeros) - 1 + self.read(zeros)
