"""RTP payload formats, and what is built on them: the jitter buffer and the stream rewriter.

A `PayloadFormat` cuts one codec's frames into RTP payloads and joins them again. It reads enough of
the bitstream to recognize a keyframe, but decodes nothing. ``base`` defines the interface,
``audio``, ``vp8``, ``vp9``, ``av1``, and through ``nal`` also ``h264`` and ``h265`` implement it,
and ``formats`` finds the one for a codec.

To receive frames, the owner pushes packets into a `ReorderBuffer` (``jitter_buffer``) and calls
``handle_timeout`` at its ``deadline``. The buffer puts the packets in order, waits a limited time
for missing ones, and passes them to a `FrameAssembler` (``assembler``). The assembler makes whole
frames, discards damaged ones, and notes when the decoder will need a keyframe. A track uses a
`RepairBuffer` (``repair_buffer``), which waits for as long as a retransmission may come.

To send, every packet or frame goes through an `RtpRewriter` (``rewriter``). It assigns sequence
numbers, timestamps and picture ids, so that the peer sees one continuous stream even when the
application switches from one source to another. On the way, ``mender`` puts right what cameras do
differently from browsers in H.264 and H.265.

``red`` wraps audio in redundancy, and finds the lost packets in what a peer has wrapped.
"""

from .audio import DTMF_TONES, TelephoneEvent
from .base import PayloadError, PayloadFormat
from .formats import format_for, starts_keyframe, starts_stream
from .jitter_buffer import DEFAULT_LATENCY, ReorderBuffer
from .repair_buffer import RepairBuffer, Repairs
from .rewriter import RtpRewriter

__all__ = [
    "DEFAULT_LATENCY",
    "DTMF_TONES",
    "PayloadError",
    "PayloadFormat",
    "ReorderBuffer",
    "RepairBuffer",
    "Repairs",
    "RtpRewriter",
    "TelephoneEvent",
    "format_for",
    "starts_keyframe",
    "starts_stream",
]
