"""SCTP as data channels use it: one association over DTLS (RFC 9260, 8261, 3758 and 6525).

`Association` routes packets between parts that own their state. `handshake` and `shutdown` begin
and end it. Inbound, `receiver` tracks TSNs and the window, and `reassembly` makes messages.
Outbound, `scheduler` cuts messages into segments, `flight` learns which arrived, and `sender`
decides what may go. `reconfig` resets streams.

TSNs are unbounded integers everywhere except on the wire.
"""

from .association import Association
from .reassembly import MESSAGE_CHARGE, Delivery, StreamEvent
from .streams import OutboundStream

__all__ = ["MESSAGE_CHARGE", "Association", "Delivery", "OutboundStream", "StreamEvent"]
