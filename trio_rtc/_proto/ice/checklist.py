"""The peer's candidates and the pairs that they form with ours (RFC 8445 6.1.2, RFC 8838 10).

No pair is ever frozen: with one component and one checklist, freezing could only delay.
"""

import heapq
from collections.abc import Callable, Iterable

from ..._model.candidate import Candidate
from ..stun import Address
from .consent import CONSENT_TIME
from .identity import Identity
from .local import LocalSide, is_loopback
from .pair import Base, Output, Pair

MAX_REMOTE_CANDIDATES = 256
# RFC 8445 6.1.2.5 suggests 100, which two hosts with many container bridges would exceed.
MAX_PAIRS = 256


class Checklist:
    """One generation's pairs. ``on_remove`` is called with each pair that leaves the list."""

    __slots__ = ("_identity", "_local", "_on_remove", "_output", "candidates", "complete", "pairs")

    def __init__(
        self,
        local: LocalSide,
        identity: Identity,
        output: Output,
        on_remove: Callable[[Pair], None],
    ) -> None:
        self._local = local
        self._identity = identity
        self._output = output
        self._on_remove = on_remove
        self.candidates: dict[tuple[str, Address], Candidate] = {}
        self.pairs: dict[tuple[Base, Address], Pair] = {}
        self.complete = False  # the peer has signalled the end of its candidates

    @property
    def full(self) -> bool:
        return len(self.candidates) >= MAX_REMOTE_CANDIDATES

    def add_candidate(self, remote: Candidate) -> list[Pair]:
        """Returns the new pairs. The candidate's address is an IP address."""
        address = remote.address, remote.port
        if (remote.protocol, address) in self.candidates:
            return []
        self.candidates[remote.protocol, address] = remote
        for base in self._local.bases:
            pair = self.pairs.get((base, address))
            if pair is not None and pair.remote.protocol == remote.protocol:
                pair.remote = remote  # its check outran its signalling (RFC 8838 11)
                pair.prioritize(self._identity.controlling)
        return self._form((base, remote) for base in self._local.bases)

    def add_base(self, base: Base) -> list[Pair]:
        """Returns the new pairs."""
        return self._form((base, remote) for remote in self.candidates.values())

    def pair_for_request(
        self, base: Base, source: Address, priority: int, now: float
    ) -> Pair | None:
        """The pair on which a check arrived (RFC 8445 7.3.1.3), or None if there is no room."""
        pair = self.pairs.get((base, source))
        if pair is not None:
            return pair
        if len(self.pairs) >= MAX_PAIRS:
            idle = [
                pair
                for pair in self.pairs.values()
                if max(pair.last_answer, pair.last_request) + CONSENT_TIME < now
            ]
            if not idle:
                return None
            self.remove(min(idle, key=lambda pair: pair.priority))
        protocol = base.candidate.protocol
        remote = self.candidates.get((protocol, source)) or Candidate(
            "prflx", 1, protocol, priority, *source, "prflx"
        )
        pair = self.pairs[base, source] = self._new_pair(base, remote)
        return pair

    def remove(self, pair: Pair) -> None:
        del self.pairs[pair.base, pair.address]
        if pair.expel():
            self._output.events.append(("forget", pair.base, pair.address))
        self._on_remove(pair)

    def remove_where(self, condition: Callable[[Pair], bool]) -> None:
        for pair in list(filter(condition, self.pairs.values())):
            self.remove(pair)

    def _form(self, couples: Iterable[tuple[Base, Candidate]]) -> list[Pair]:
        if self._identity.lite:
            return []
        pairs = self._make_room(
            [
                self._new_pair(base, remote)
                for base, remote in couples
                if _can_reach(base, remote)
                and (base, (remote.address, remote.port)) not in self.pairs
            ]
        )
        self.pairs.update(((pair.base, pair.address), pair) for pair in pairs)
        self._output.events += [
            ("expect", p.base, p.address) for p in pairs if p.base.relay_protocol
        ]
        return pairs

    def _make_room(self, newcomers: list[Pair]) -> list[Pair]:
        """Evict failed pairs, then the lowest that never passed a check. Returns those that fit."""
        excess = len(self.pairs) + len(newcomers) - MAX_PAIRS
        if excess <= 0:
            return newcomers
        silent = [pair for pair in self.pairs.values() if pair.address not in pair.base.peers]
        victims = set(heapq.nsmallest(excess, newcomers + silent, key=_worth))
        for pair in silent:
            if pair in victims:
                self.remove(pair)
        return [pair for pair in newcomers if pair not in victims]

    def _new_pair(self, base: Base, remote: Candidate) -> Pair:
        address = remote.address, remote.port
        pair = Pair(base, base.candidate, remote, address, self._local.generation)
        pair.prioritize(self._identity.controlling)
        return pair


def _worth(pair: Pair) -> tuple[bool, bool, int]:
    # Relayed pairs have the lowest priority, but are few, and the likeliest to work.
    return pair.state != "failed", pair.base.relay_protocol is not None, pair.priority


def _can_reach(base: Base, remote: Candidate) -> bool:
    local = base.candidate
    if local.protocol != remote.protocol or (":" in base.ip) != (":" in remote.address):
        return False
    if is_loopback(base.ip) != is_loopback(remote.address):
        return False
    # A passive base gets its pairs from the connections that arrive (RFC 6544 6.2).
    return local.protocol == "udp" or (local.tcp_type == "active" and remote.tcp_type != "active")
