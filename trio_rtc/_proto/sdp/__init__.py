"""SDP (RFC 8866) and the attributes that WebRTC gives it, as values."""

from .description import Extension, Sdp, Section, Setup, Transport
from .parse import parse, parse_in_steps, split_lines
from .write import media_lines, serialize

__all__ = [
    "Extension",
    "Sdp",
    "Section",
    "Setup",
    "Transport",
    "media_lines",
    "parse",
    "parse_in_steps",
    "serialize",
    "split_lines",
]
