"""How fast a connection may send, and who gets how much of that. Nothing here does I/O.

- ``log`` numbers the packets that leave, and joins the peer's transport-wide feedback to them.
- ``delay`` finds the queue on the path, and the rate of a run of packets, in those arrivals.
- ``loss`` tells loss that we cause from loss that the path has at any rate.
- ``probe`` is one short burst that tests a higher rate.
- ``estimator`` turns all that into a bitrate. Its opening describes the algorithm.
- ``reports`` is the estimator for a peer that sends only receiver reports.
- ``sharing`` divides a bitrate by minimum, maximum and weight.

Rates are bits per second of IP packets, sizes are bytes, and times are seconds.
"""

from .estimator import BandwidthEstimator
from .log import PACKET_OVERHEAD, SentLog
from .probe import Probe
from .reports import MAX_BITRATE, START_BITRATE, ReportEstimator
from .sharing import Claim, share

__all__ = [
    "MAX_BITRATE",
    "PACKET_OVERHEAD",
    "START_BITRATE",
    "BandwidthEstimator",
    "Claim",
    "Probe",
    "ReportEstimator",
    "SentLog",
    "share",
]
