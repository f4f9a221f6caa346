"""Offer and answer (RFC 9429). `Negotiator` turns descriptions into a plan and does no I/O.

The negotiator has the signaling methods of a peer connection, but it touches no transport. What the
descriptions have settled is published as a frozen `Plan`, and the engine applies the difference
between one plan and the next. Setting a description first computes a new `NegotiationState` and
only then commits it, so a call that raises has changed nothing. A rollback is the same state
without its pending offer.

A connection has a single ICE and DTLS transport. If the peer does not use BUNDLE, only one of its
m= sections is accepted. These terms are used throughout:

- A *section* is an m= section. It is *live* unless it has been rejected.
- The *tag* is the mid of the section whose ICE and DTLS attributes describe the transport: the
  BUNDLE tag, or the one accepted section if there is no BUNDLE group.
- An *exchange* is an offer together with its answer or provisional answer.
- A *generation* is the use of one set of ICE credentials. An ICE restart begins the next.
- The *anchor* is a tag that we must not reject, because the peer would close its transport. When
  its transceiver stops, the section is *parked*: it stays live, but inactive.

``negotiator`` has the calls, and ``state`` has the signaling state and derives the plan. ``offer``
writes our offers, ``answer`` checks and answers the peer's, and ``exchange`` checks an answer and
works out what it settles. ``local`` and ``remote`` hold each side's descriptions. ``transceivers``
ties transceivers to sections, ``capabilities`` chooses codecs and header extensions, ``numbering``
gives them their numbers, ``directions`` combines directions, and ``diagnosis`` warns of sections
that will carry nothing.
"""

from .negotiator import Negotiator

__all__ = ["Negotiator"]
