"""Offer and answer (RFC 9429). `Negotiator` turns descriptions into a plan and does no I/O."""

from .negotiator import Negotiator

__all__ = ["Negotiator"]
