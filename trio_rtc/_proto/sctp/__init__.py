"""SCTP as data channels use it: one association over DTLS (RFC 9260, 8261, 3758 and 6525).

How it works
============

An association carries messages on numbered streams. A message is cut into DATA chunks, and each
chunk gets the next transmission sequence number (TSN) of the whole association. Reliability works
on TSNs alone: a SACK names the cumulative TSN, up to which everything has arrived, and the blocks
received beyond it. Order works on streams: an ordered message has a stream sequence number (SSN),
so a loss holds up only its own stream. TSNs are unbounded integers everywhere except on the wire.

Sending. A message waits in its `OutboundStream` until there is room for it, and has no TSN until
then. The room is the least of four limits: the congestion window (``cwnd``), the peer's receive
window (``a_rwnd`` less what is in flight), the pacing rate, and the owner's byte budget.
`scheduler` picks the next stream and cuts its messages into *segments*, which are runs of chunks
that travel together. It can interrupt a long message for a more urgent one. `congestion` sets
``cwnd`` and the pace, helped by `contention` and `short_queue`.

`flight` keeps the segments until they are acknowledged, and finds the lost ones, which `sender`
sends again before any new data. If a partially reliable message has used up its retransmissions or
its lifetime, it is abandoned, and `forward_tsn` tells the peer to move on.

Receiving. `receiver` records the TSNs and decides when a SACK is due. `reassembly` joins fragments
and puts messages in order. A message keeps its share of the receive window until the application
has read it and the owner calls `Association.release`. That is how a slow reader slows the sender.

Beginning and ending. Both ends send INIT at once (`handshake`). A data channel closes by resetting
its stream in both directions (`reconfig`). The association ends with SHUTDOWN once all data is
acknowledged, or at once with ABORT (`shutdown`).

`Association` checks each packet and hands its chunks to these parts. `outbox` bundles their control
chunks, among them the `replies` to what we can't use, and gives each packet its header. Other
packages use only the association and the `OutboundStream` that they queue messages on.
"""

from .association import Association
from .reassembly import ENTRY_WEIGHT, MESSAGE_CHARGE, Delivery, StreamEvent
from .streams import OutboundStream

__all__ = [
    "ENTRY_WEIGHT",
    "MESSAGE_CHARGE",
    "Association",
    "Delivery",
    "OutboundStream",
    "StreamEvent",
]
