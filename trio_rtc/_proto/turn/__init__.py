"""A TURN client (RFC 8656): one allocation, its permissions and its channels."""

from .client import TurnClient, TurnFailure
from .framing import StreamSplitter, pack_channel_data, unpack_channel_data

__all__ = [
    "StreamSplitter",
    "TurnClient",
    "TurnFailure",
    "pack_channel_data",
    "unpack_channel_data",
]
