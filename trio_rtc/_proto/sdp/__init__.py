"""SDP (RFC 8866) and the attributes that WebRTC gives it, as values."""

from .description import Extension, Sdp, Section, Setup, Transport
from .parse import parse, split_lines
from .write import serialize

__all__ = ["Extension", "Sdp", "Section", "Setup", "Transport", "parse", "serialize", "split_lines"]
