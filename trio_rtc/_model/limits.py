"""The bounds that an application can set, and the datagram size that every layer keeps to."""

from typing import NamedTuple

import attrs

from .pickling import loads_older_pickles

# The smallest IPv6 path (1280) less IPv6 and UDP headers (48) and a TURN Send indication (48).
MAX_DATAGRAM_SIZE = 1184

# RFC 9260 6: an endpoint's receive window is at least 1500 bytes; the field has 32 bits.
_WINDOW_RANGE = range(1500, 2**32)
_MAX_STREAMS = 65535

_USUAL_MEMORY, _MIN_MEMORY = 256 << 20, 1 << 20
_MESSAGES_IN_MEMORY = 16  # so that the receive window's share holds two
_SIZES = (
    "receive_buffer_size",
    "send_buffer_size",
    "max_data_channels",
    "max_transceivers",
    "track_buffer_packets",
)
# Two reads of a socket, and about what its buffer holds.
_FEWEST_WAITING, _MOST_WAITING = 256, 4096


def _positive_int(_: object, field: "attrs.Attribute[int]", value: int) -> None:
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"{field.name} must be an int, not {type(value).__name__}")
    if value < 1:
        raise ValueError(f"{field.name} must be at least 1, not {value}")


def _seconds(_: object, field: "attrs.Attribute[float]", value: float) -> None:
    if not isinstance(value, int | float):
        raise TypeError(f"{field.name} must be a number of seconds, not {type(value).__name__}")
    if not value >= 0:
        raise ValueError(f"{field.name} must be 0 or more seconds, not {value}")


@loads_older_pickles
@attrs.frozen(kw_only=True)
class Limits:
    """Bounds on one connection's memory and waiting. Sizes are bytes and times are seconds.

    Attributes:
        max_message_size: The largest data channel message that we advertise and accept.
        receive_buffer_size: Unread messages, shared by all data channels. At least twice
            ``max_message_size``.
        send_buffer_size: Queued messages, per data channel.
        max_data_channels: Channels open at once.
        max_transceivers: Transceivers live at once.
        track_buffer_packets: Unread packets per remote track; beyond it the oldest are dropped.
            Once it has a reader, one video frame of up to three times as many is not counted.
        recovery_time: From ICE ``"failed"`` to the end of the session.
        linger_time: A graceful close gives up after this long without progress.
        max_memory: All the media and messages that the connection holds, whatever the other
            limits allow. Past it the oldest media is dropped, and data channels wait. At least
            1 MiB, and 16 times ``max_message_size``. None means 256 MiB, multiplied by the most
            that any buffer or count above has been multiplied from its default.
    """

    max_message_size: int = attrs.field(default=262_144, validator=_positive_int)
    receive_buffer_size: int = attrs.field(default=4_194_304, validator=_positive_int)
    send_buffer_size: int = attrs.field(default=1_048_576, validator=_positive_int)
    max_data_channels: int = attrs.field(default=1024, validator=_positive_int)
    max_transceivers: int = attrs.field(default=256, validator=_positive_int)
    track_buffer_packets: int = attrs.field(default=1024, validator=_positive_int)
    recovery_time: float = attrs.field(default=30.0, validator=_seconds)
    linger_time: float = attrs.field(default=5.0, validator=_seconds)
    max_memory: int | None = attrs.field(
        default=None, validator=attrs.validators.optional(_positive_int)
    )

    def __attrs_post_init__(self) -> None:
        if self.receive_buffer_size < 2 * self.max_message_size:
            raise ValueError(
                f"receive_buffer_size ({self.receive_buffer_size}) must hold two messages"
                f" of max_message_size ({self.max_message_size})"
            )
        if self.receive_buffer_size not in _WINDOW_RANGE:
            raise ValueError(
                f"receive_buffer_size must be from {_WINDOW_RANGE[0]} to {_WINDOW_RANGE[-1]}"
            )
        if self.max_data_channels > _MAX_STREAMS:
            raise ValueError(f"max_data_channels can't be over {_MAX_STREAMS}")
        least = max(_MIN_MEMORY, _MESSAGES_IN_MEMORY * self.max_message_size)
        if self.max_memory is not None and self.max_memory < least:
            raise ValueError(
                f"max_memory ({self.max_memory}) must be at least {least} bytes, which is the"
                f" larger of 1 MiB and {_MESSAGES_IN_MEMORY} times max_message_size"
            )


class MemoryShares(NamedTuple):
    """A connection's memory, and the most that each part which can't drop anything may take."""

    total: int
    receive_window: int  # Data that fills gaps may take as much again.
    send_queues: int
    flight: int  # sent, and not yet acknowledged
    channels: int  # the channels that the peer opens, with their labels
    stream_state: int  # SCTP's records of the peer's streams, resets and unfinished messages
    sources: int  # a number of SSRCs
    waiting: int  # a number of datagrams, of DTLS and of media each, that wait to be decrypted


def memory_shares(limits: Limits) -> MemoryShares:
    total = limits.max_memory
    if total is None:
        fields = attrs.fields_dict(Limits)
        sizes = (_USUAL_MEMORY * getattr(limits, name) // fields[name].default for name in _SIZES)
        total = max(_USUAL_MEMORY, *sizes)
    return MemoryShares(
        total=total,
        receive_window=min(limits.receive_buffer_size, total // 8),
        send_queues=total // 4,
        flight=total // 16,
        channels=total // 16,
        stream_state=total // 4,
        sources=total // 512,
        waiting=min(max(total // 32_768, _FEWEST_WAITING), _MOST_WAITING),
    )
