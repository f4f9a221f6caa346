"""RTCP: reports (RFC 3550 6), feedback (RFC 4585, RFC 5104), REMB and transport-wide feedback."""

from .compound import Packet, PartlyMalformedError, parse_compound
from .feedback import FullIntraRequest, GenericNack, MaximumBitrate, PictureLoss
from .framing import RtcpError
from .reports import Bye, Report, ReportBlock, SenderInfo, source_description
from .transport_wide import ArrivalLog, TransportFeedback

__all__ = [
    "ArrivalLog",
    "Bye",
    "FullIntraRequest",
    "GenericNack",
    "MaximumBitrate",
    "Packet",
    "PartlyMalformedError",
    "PictureLoss",
    "Report",
    "ReportBlock",
    "RtcpError",
    "SenderInfo",
    "TransportFeedback",
    "parse_compound",
    "source_description",
]
