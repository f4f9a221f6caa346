"""ICE (RFC 8445) for one component, with trickle (RFC 8838), consent (RFC 7675) and TCP (RFC 6544).

An `Agent` holds one `Generation` per restart. A generation routes between parts that own their
state: the checklist, outgoing checks, the responder, nomination and consent.
"""

from .agent import Agent
from .generation import Generation
from .identity import check_credentials
from .local import LocalSide, host_base, is_loopback, relay_base
from .pair import Base, Outbox, Pair, candidate_stats
from .reflexive import ReflexiveQueries

__all__ = [
    "Agent",
    "Base",
    "Generation",
    "LocalSide",
    "Outbox",
    "Pair",
    "ReflexiveQueries",
    "candidate_stats",
    "check_credentials",
    "host_base",
    "is_loopback",
    "relay_base",
]
