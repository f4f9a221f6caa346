"""SRTP and SRTCP (RFC 3711), with AES-GCM (RFC 7714)."""

from .context import SrtpReceiver, SrtpSender

__all__ = ["SrtpReceiver", "SrtpSender"]
