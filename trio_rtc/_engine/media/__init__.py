"""Joins SRTP, RTP, RTCP and the payload formats into the senders and tracks of one connection."""

from .router import MediaRouter

__all__ = ["MediaRouter"]
