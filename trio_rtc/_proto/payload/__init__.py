"""RTP payload formats, and what is built on them: the jitter buffer and the stream rewriter."""

from .base import PayloadError, PayloadFormat
from .dtmf import DTMF_TONES, TelephoneEvent
from .formats import format_for, starts_keyframe
from .jitter_buffer import DEFAULT_LATENCY, JitterBuffer
from .rewriter import StreamRewriter

__all__ = [
    "DEFAULT_LATENCY",
    "DTMF_TONES",
    "JitterBuffer",
    "PayloadError",
    "PayloadFormat",
    "StreamRewriter",
    "TelephoneEvent",
    "format_for",
    "starts_keyframe",
]
