"""ICE (RFC 8445) for one component, with trickle (RFC 8838), consent (RFC 7675) and TCP (RFC 6544).

How it works
============

ICE looks for a pair of addresses over which both ends can reach each other. A *base* is one of our
sockets or relays. Each base forms a *pair* with each remote candidate that it could reach, and the
pairs make up the checklist. A connectivity check is a STUN request that is signed with the peer's
password, and a pair is valid once a check on it has been answered. Ordinary checks go out one every
20 ms, best pair first. A check from the peer causes a triggered check in return, at once.

Data flows on the best valid pair from the first answer on, and is accepted from any address that
has passed a check. The controlling agent then nominates the pair. From there on, a consent check
about every five seconds shows that the peer is still listening. When the selected pair falls
silent, the state is "disconnected" and the other pairs are checked again. After 30 s without an
answer it is "failed", and only a restart helps. If the peer goes on sending all the same, we only
stop sending: see ``consent``.

A *generation* is all of this under one set of credentials. An ICE restart begins a new generation
beside the old one. The old pair carries data until a new pair works, and the old generation still
answers checks for a while after that, because the peer may switch later than we do. A generation is
*unanswered* from our offer until the peer's credentials arrive, and a rollback can abandon it.

Some peers answer a restart with the credentials that they had, and go on as before. The new
generation then takes over their candidates, and the old one answers for as long as they stay so.

The parts
=========

`Agent` holds the generations, and gives each STUN message to the right one. A `Generation` joins
parts that own their state: `checklist`, `checks`, `nomination` and `consent`. `local` makes our
candidates, `reflexive` asks STUN servers for more, `diagnosis` explains a failure, and `recovery`
times the wait for a restart. `routine` is a short cut for consent checks. The sockets and the task
that keeps time are in ``_runtime.ice``.
"""

from .agent import Agent
from .checks import LIBWEBRTC
from .diagnosis import NO_CONSENT
from .generation import Generation, Needs
from .identity import check_credentials
from .local import LocalSide, host_base, is_loopback, relay_base
from .pair import AddressEvent, Base, Pair, Transmit, candidate_stats
from .recovery import RecoveryTimer
from .reflexive import ReflexiveQueries
from .routine import Routine, find_routine

__all__ = [
    "LIBWEBRTC",
    "NO_CONSENT",
    "AddressEvent",
    "Agent",
    "Base",
    "Generation",
    "LocalSide",
    "Needs",
    "Pair",
    "RecoveryTimer",
    "ReflexiveQueries",
    "Routine",
    "Transmit",
    "candidate_stats",
    "check_credentials",
    "find_routine",
    "host_base",
    "is_loopback",
    "relay_base",
]
