"""Bases and candidate pairs (RFC 8445 6.1.2), and what the agent asks of their sockets."""

import math
from typing import Literal, TypeAlias

import attrs

from ..._model.candidate import Candidate
from ..._model.stats import CandidatePairStats, CandidateStats
from ..stun import Address

PairState: TypeAlias = Literal["waiting", "in-progress", "succeeded", "failed"]
RelayProtocol: TypeAlias = Literal["udp", "tcp", "tls"]

# A pair that has not answered for this long is in doubt. It leaves 1.5 s for retries after the
# longest consent interval.
SILENCE_TIME = 7.5


@attrs.define(eq=False)
class Base:
    """A local address that can send: a socket, a share of a mux, or a relay.

    It may serve several generations. ``peers`` holds the remote addresses that have passed a check,
    theirs or ours, each with its pairs from the oldest generation to the newest.
    """

    candidate: Candidate
    ip: str  # the candidate may advertise another
    relay_protocol: RelayProtocol | None = None
    peers: dict[Address, list["Pair"]] = attrs.field(factory=dict, repr=False)


@attrs.define(eq=False)
class Pair:
    base: Base
    local: Candidate  # the base's candidate, or the reflexive one as which the peer sees it
    remote: Candidate
    address: Address
    generation: int
    priority: int = 0
    state: PairState = "waiting"
    nominated: bool = False
    round_trip_time: float | None = None
    last_answer: float = -math.inf  # to one of our checks; for a lite agent, any sign of life
    last_request: float = -math.inf
    last_response: bytes | None = attrs.field(default=None, repr=False)  # ours, to that request
    # The last of the peer's messages that passed, for a `Routine` to compare the next with.
    peer_request: bytes = attrs.field(default=b"", repr=False)
    peer_response: bytes = attrs.field(default=b"", repr=False)
    answer_by: float = math.inf  # while we have reason to doubt it
    spared_until: float = -math.inf  # Its silence until then is put down to our own stall.
    early_ufrag: bytes | None = None  # what the peer called itself before signalling told us
    # The present round of checks.
    sends: int = 0
    due: float = -math.inf
    gives_up: float = math.inf

    @property
    def cost(self) -> int:
        """How much worse than direct UDP this path is for real-time data."""
        relays = (self.base.relay_protocol is not None) + (self.remote.type == "relay")
        stream = self.remote.protocol == "tcp" or self.base.relay_protocol in ("tcp", "tls")
        return 2 * relays + stream

    @property
    def silent_from(self) -> float:
        return min(max(self.last_answer + SILENCE_TIME, self.spared_until), self.answer_by)

    def excuse(self, seconds: float, now: float) -> None:
        self.spared_until = min(self.silent_from + seconds, now + SILENCE_TIME)
        self.answer_by += seconds
        self.gives_up += seconds

    def forget_answers(self) -> None:
        self.last_answer = self.spared_until = -math.inf

    def responsive(self, now: float) -> bool:
        return now < self.silent_from

    def prioritize(self, controlling: bool) -> None:
        """RFC 8445 6.1.2.3."""
        ours, theirs = self.local.priority, self.remote.priority
        tie = ours > theirs if controlling else theirs > ours
        self.priority = (min(ours, theirs) << 32) + 2 * max(ours, theirs) + tie

    def admit(self) -> None:
        """Accept data from the remote address, which has passed a check."""
        pairs = self.base.peers.setdefault(self.address, [])
        if self not in pairs:
            pairs.append(self)
            pairs.sort(key=lambda pair: pair.generation)

    def expel(self) -> bool:
        """Undo `admit`. True if that was the last pair to admit the address."""
        pairs = self.base.peers.get(self.address, [])
        if self not in pairs:
            return False
        pairs.remove(self)
        if not pairs:
            del self.base.peers[self.address]
        return not pairs

    def stats(self) -> CandidatePairStats:
        return CandidatePairStats(
            local=candidate_stats(self.local, self.base.relay_protocol),
            remote=candidate_stats(self.remote),
            state=self.state,
            nominated=self.nominated and self.state == "succeeded",
            round_trip_time=self.round_trip_time,
        )


def candidate_stats(
    candidate: Candidate, relay_protocol: RelayProtocol | None = None
) -> CandidateStats:
    return CandidateStats(
        type=candidate.type,
        address=candidate.address,
        port=candidate.port,
        protocol=candidate.protocol,
        relay_protocol=relay_protocol,
    )


Transmit: TypeAlias = tuple[Base, Address, bytes]
# "expect" asks a relay to let an address in. "forget" says that no pair admits it any longer.
AddressEvent: TypeAlias = tuple[Literal["expect", "forget"], Base, Address]


@attrs.define
class Output:
    """Where an agent's parts leave what `Agent.poll_output` and `Agent.poll_events` return."""

    datagrams: list[Transmit] = attrs.Factory(list)
    events: list[AddressEvent] = attrs.Factory(list)
