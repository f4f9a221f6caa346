"""What the owner of an `IceTransport` reads: its state, what that allows, and its figures."""

import math
from collections.abc import Sequence

from ..._model.candidate import Candidate
from ..._model.drops import Drops
from ..._model.states import GatheringState, IceRole, IceState
from ..._model.stats import IceStats
from ..._proto.ice import (
    NO_CONSENT,
    Agent,
    Generation,
    Pair,
    RecoveryTimer,
)
from ..net import Address, Port
from .ports import Ports
from .report import Counters, explain, snapshot


class IceStatus:
    """The attributes are copied from the agent by `_publish`, so they all change together."""

    __slots__ = (
        "_consent_recovery",
        "_counters",
        "_final_stats",
        "_last_selected",
        "_port_drops",
        "_ports",
        "_route",
        "agent",
        "checks_ignored",
        "consent_lapsed",
        "consent_until",
        "drops",
        "failure_reason",
        "gave_up",
        "gave_up_sending",
        "generation_failure",
        "generation_working",
        "recovery",
        "role",
        "state",
        "usable",
    )

    def __init__(self, agent: Agent, ports: Ports, recovery_time: float) -> None:
        self.agent = agent
        self._ports = ports
        self.recovery = RecoveryTimer(recovery_time)
        self._consent_recovery = RecoveryTimer(recovery_time)
        self._counters = Counters()
        self.drops = Drops()  # The protocols above add theirs.
        self._port_drops = 0  # that it holds
        self._route: tuple[Port, Address] | None = None
        self._last_selected: Pair | None = None
        self._final_stats: IceStats | None = None
        self.state: IceState = "new"
        self.role: IceRole | None = None
        self.failure_reason: str | None = None
        self.generation_failure: str | None = None  # of the newest, even if an older one works
        self.generation_working = False
        self.usable = False  # There is a selected pair, and the peer is answering on it.
        self.gave_up: str | None = None  # the reason, once `recovery_time` has run out
        self.checks_ignored = False  # The peer sends, but has let a consent check go unanswered.
        self.consent_lapsed = False  # We may not send, but the peer still does.
        self.consent_until = math.inf  # From then on, call `check_consent` before `send`.
        self.gave_up_sending: str | None = None  # the reason, once that has lasted `recovery_time`

    @property
    def generation(self) -> int:
        return self.agent.local.generation if self.agent.local else 0

    @property
    def local_candidates(self) -> Sequence[Candidate]:
        return self.agent.local.candidates if self.agent.local else ()

    @property
    def gathering_state(self) -> GatheringState:
        if self.agent.local is None:
            return "complete" if self.state == "closed" else "new"
        return "complete" if self.agent.local.complete else "gathering"

    @property
    def writable(self) -> bool:
        return self._route is not None

    @property
    def round_trip_time(self) -> float | None:
        pair = self.agent.selected
        return pair.round_trip_time if pair else None

    @property
    def remote_software(self) -> bytes | None:
        return self.agent.carrier.evidence.software if self.agent.carrier else None

    @property
    def peer_began_at(self) -> float:
        return self.agent.carrier.peer_began_at if self.agent.carrier else -math.inf

    @property
    def counters(self) -> Counters:
        return self._counters

    @property
    def traffic(self) -> tuple[int, int]:
        """The bytes sent and received, without checks."""
        return self._counters.bytes_sent, self._counters.bytes_received

    def stats(self) -> IceStats:
        return self._final_stats or self._snapshot(self.agent.selected)

    def _snapshot(self, selected: Pair | None) -> IceStats:
        shown = self.agent.carrier, self.agent.newest
        counted, self._port_drops = self._port_drops, self._ports.dropped
        self.drops.add("unknown-address", self._port_drops - counted)
        counters, drops = self._counters, self.drops
        return snapshot(self.state, self.role, counters, drops, self.agent.local, shown, selected)

    def _publish(self, now: float) -> None:
        agent, pair = self.agent, self.agent.selected
        port = self._ports.of.get(pair.base) if pair else None
        # A mock clock that has slept for a NumPy float gives those, and so NumPy's bools here.
        self.checks_ignored = agent.carrier is not None and bool(agent.carrier.consent.ignored)
        self.consent_lapsed = agent.carrier is not None and bool(agent.carrier.consent.lapsed)
        self._route = (port, pair.address) if pair and port and not self.consent_lapsed else None
        expiry = agent.carrier.consent.expiry if agent.carrier is not None else math.inf
        self.consent_until = expiry if expiry > now else math.inf
        if agent.carrier is not None:
            self._last_selected = pair
        self.state = agent.state
        self.role = agent.newest.identity.role if agent.newest else self.role
        self.generation_working = agent.up_to_date
        self.failure_reason = self._explain(agent.judged)
        self.generation_failure = None if agent.up_to_date else self._explain(agent.newest)
        self.usable = self._route is not None and self.state not in ("disconnected", "failed")
        if self.state == "failed":
            self.recovery.start(self.failure_reason or "ICE failed", now)
        elif self.usable or not (agent.restart_asked or agent.unanswered):
            self.recovery.stop()
        self.gave_up = self.recovery.reason if now >= self.recovery.deadline else None
        waiting = self._consent_recovery
        if self.consent_lapsed:
            waiting.start(NO_CONSENT, now)
        else:
            waiting.stop()
        self.gave_up_sending = waiting.reason if now >= waiting.deadline else None

    def _explain(self, generation: Generation | None) -> str | None:
        if generation is None or generation.failure is None:
            return None
        ports = self._ports.alive(generation.local.bases)
        return explain(generation.failure, generation.local, ports)

    def _news(self) -> object:
        """The owner is told whenever this changes."""
        return (
            self.state,
            self.writable,
            self.generation_working,
            self.generation_failure,
            self.gave_up,
            self.checks_ignored,
            self.consent_lapsed,
            self.gave_up_sending,
            self.generation,
            self.gathering_state,
            len(self.local_candidates),
        )
