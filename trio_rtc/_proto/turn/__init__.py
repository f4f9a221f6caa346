"""A TURN client (RFC 8656): one allocation, its permissions and its channels.

`TurnClient` does no I/O. Creating one queues an Allocate request. Its owner passes the server's
messages to ``receive`` and calls ``handle_timeout`` at ``deadline``. After any call, it sends what
``poll_output()`` returns and reads ``state`` again. The client answers the server's authentication
challenges, and refreshes the allocation until ``release`` is called.

Data for a peer goes through ``wrap``, which returns the messages to send to the server. The server
relays only for IP addresses that have a permission, so the first datagrams to a new address are
held while one is created. They then travel in Send indications. Once ``bind_channel`` has succeeded
for a peer, its data travels as ChannelData, whose header is only four bytes. ``receive`` unwraps
both forms of incoming data, and returns the datagrams by peer.

``client`` has the allocation, ``peers`` the permissions and channels, and ``requests`` the
retransmission and authentication of every request. ``framing`` has the ChannelData format, and
splits a TCP or TLS stream into messages.
"""

from .client import REFUSED_CREDENTIALS, TurnClient, TurnFailure
from .framing import StreamSplitter, pack_channel_data, unpack_channel_data

__all__ = [
    "REFUSED_CREDENTIALS",
    "StreamSplitter",
    "TurnClient",
    "TurnFailure",
    "pack_channel_data",
    "unpack_channel_data",
]
