"""Why a generation failed, in words that a user can act on."""

from collections.abc import Collection
from ipaddress import ip_address, ip_network

import attrs

from ..._model.candidate import Candidate
from ..._model.states import FailureCode
from .consent import CONSENT_TIME
from .pair import Pair

MAX_REASONS = 4
# RFC 1918, RFC 6598 and RFC 4193.
_PRIVATE = tuple(
    map(ip_network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"))
)

BOTH_LITE = "both sides are ICE-lite, so neither makes checks; turn lite off on one of them"
REVOKED = "the peer withdrew its consent to receive; restart ICE to connect again"
NO_CONSENT = (
    "the peer still sends, but has stopped answering our checks, so we may not send to it; check"
    " that our packets reach it, or restart ICE"
)


@attrs.define
class Evidence:
    """What a generation has seen that could explain a failure."""

    signalled: int = 0  # remote candidates, usable or not
    set_aside: list[str] = attrs.Factory(list)  # why some were not used
    transport_error: str | None = None
    requests: bool = False
    bad_password: bool = False
    other_ufrag: bool = False
    refusal: int | None = None  # the error code with which the peer answered a check
    software: bytes | None = None  # what its checks or answers say that it runs

    def note(self, reason: str) -> None:
        if reason not in self.set_aside and len(self.set_aside) < MAX_REASONS:
            self.set_aside.append(reason)


def code_of(reason: str, evidence: Evidence, *, worked: bool) -> FailureCode:
    if reason in (REVOKED, _mismatch(evidence)):
        return "ice-refused"
    return "path-lost" if worked else "no-path"


def no_local_candidates(evidence: Evidence) -> str:
    if evidence.transport_error is not None:
        return f"no local candidate is left: {evidence.transport_error}; restart ICE"
    return (
        "no local candidates were gathered; check the network interfaces, local_address_filter"
        " and, with the relay policy, that a TURN server works"
    )


def consent_lost(evidence: Evidence) -> str:
    cause = f" ({evidence.transport_error})" if evidence.transport_error else ""
    return (
        f"the peer stopped answering for {CONSENT_TIME:g} s{cause}, and no other candidate pair"
        " works; it has gone or a network has changed: restart ICE"
    )


def never_connected(
    evidence: Evidence, local: Collection[Candidate], pairs: Collection[Pair], *, lite: bool
) -> str:
    reason = _mismatch(evidence) or (_unvisited(evidence) if lite else None)
    if reason is not None:
        return reason
    notes = "".join(f"; {note}" for note in evidence.set_aside)
    if not pairs and not evidence.signalled:
        return (
            "no remote candidates arrived; pass on the peer's trickled candidates, or have it send"
            " its description after gathering is complete"
        )
    if not pairs:
        return (
            "no remote candidate can be paired with ours"
            f"{notes or '; the two sides share no address family and transport'};"
            " give both sides a STUN or TURN server, or an address that the other can use"
        )
    if evidence.transport_error is not None:
        notes += f"; {evidence.transport_error}"
    advice = _advice(evidence, local, pairs)
    return f"no answer on any candidate pair ({len(pairs)} tried){notes}; {advice}"


def _mismatch(evidence: Evidence) -> str | None:
    advice = "check that each side was given the other's latest credentials, unaltered"
    if evidence.refusal == 401:
        return f"the peer refused the ICE credentials that we were given for it; {advice}"
    if evidence.bad_password:
        return f"the peer's checks were signed with the wrong ICE password; {advice}"
    if evidence.other_ufrag and not evidence.requests:
        return f"the peer's checks name a username fragment that we were not given; {advice}"
    if evidence.refusal is not None:
        return f"the peer refused our checks with STUN error {evidence.refusal}; see its log"
    return None


def _unvisited(evidence: Evidence) -> str:
    if evidence.requests:
        return (
            "the peer checked our ICE-lite candidates but nominated none; our answers may be"
            " blocked on the way out"
        )
    return (
        "no check reached our ICE-lite candidates; they must be reachable from the peer: open the"
        " port in the firewall, and behind a 1:1 NAT set address_map"
    )


def _advice(evidence: Evidence, local: Collection[Candidate], pairs: Collection[Pair]) -> str:
    types = {candidate.type for candidate in local}
    if evidence.requests:
        return "the peer's checks arrive, so a firewall may be dropping what we send"
    if types != {"host"} and all(_is_hidden(pair.remote) for pair in pairs):
        return "the peer offers only private addresses: it needs a STUN or TURN server too"
    if "relay" in types:
        return "even the relay got none: check that the peer is running and has our candidates"
    if "srflx" in types:
        return "a NAT or firewall blocks the direct paths: add a TURN server"
    return (
        "we have only host candidates: behind a NAT add a STUN or TURN server or set address_map,"
        " and let UDP through the firewall"
    )


def _is_hidden(candidate: Candidate) -> bool:
    address = ip_address(candidate.address)
    return any(address in network for network in _PRIVATE)
