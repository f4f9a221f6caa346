"""RTP payload formats, and what is built on them: the jitter buffer and the stream rewriter."""

from .audio import DTMF_TONES, TelephoneEvent
from .base import PayloadError, PayloadFormat
from .formats import format_for, starts_keyframe
from .jitter_buffer import DEFAULT_LATENCY, ReorderBuffer
from .rewriter import RtpRewriter

__all__ = [
    "DEFAULT_LATENCY",
    "DTMF_TONES",
    "PayloadError",
    "PayloadFormat",
    "ReorderBuffer",
    "RtpRewriter",
    "TelephoneEvent",
    "format_for",
    "starts_keyframe",
]
