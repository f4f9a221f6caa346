"""DTLS 1.3 (RFC 9147) and 1.2 (RFC 6347) as WebRTC uses them (RFC 8827, RFC 5764).

From the wire upward:

- ``records`` (with ``record12``, ``record13`` and ``replay``) protects records.
- ``reassembly``, ``flights`` and ``acks`` carry handshake messages over a lossy path.
- ``table`` says which message may come next. ``handshake`` enforces it, and hands each message
  to ``hello`` until the version is known, then to ``handshake12`` or ``handshake13``.
- ``endpoint`` joins them. ``profile`` lists all that can be negotiated.
"""

from .endpoint import DtlsEndpoint

__all__ = ["DtlsEndpoint"]
