"""Data channels on one SCTP association (RFC 8831 and RFC 8832)."""

from .channel import Channel
from .stalls import Stalls
from .table import ChannelTable

__all__ = ["Channel", "ChannelTable", "Stalls"]
