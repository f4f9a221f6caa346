"""The bounds that an application can set, and the datagram size that every layer keeps to."""

import attrs

# The smallest IPv6 path (1280) less IPv6 and UDP headers (48) and a TURN Send indication (48).
MAX_DATAGRAM_SIZE = 1184

# RFC 9260 6: an endpoint's receive window is at least 1500 bytes; the field has 32 bits.
_WINDOW_RANGE = range(1500, 2**32)
_MAX_STREAMS = 65535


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
    """

    max_message_size: int = attrs.field(default=262_144, validator=_positive_int)
    receive_buffer_size: int = attrs.field(default=4_194_304, validator=_positive_int)
    send_buffer_size: int = attrs.field(default=1_048_576, validator=_positive_int)
    max_data_channels: int = attrs.field(default=1024, validator=_positive_int)
    max_transceivers: int = attrs.field(default=256, validator=_positive_int)
    track_buffer_packets: int = attrs.field(default=1024, validator=_positive_int)
    recovery_time: float = attrs.field(default=30.0, validator=_seconds)
    linger_time: float = attrs.field(default=5.0, validator=_seconds)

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
