"""Joins the ICE agent to its ports and to Trio's clock, and carries the data.

Three things drive the agent: a call from the owner, a STUN message from a port, and the ICE check
scheduler, a task that wakes at the agent's deadline. Each ends in `IceTransport._update`, which
lets the agent do what is due, sends its STUN messages, brings the `IceStatus` up to date, and sets
the next deadline. While only consent checks pass, a `Routine` handles them, and most of that is
left out.

Data bypasses the agent. `IceTransport.send` writes to the selected pair's port, and a batch that
arrives from an address that has passed a check goes straight to the owner.

The owner's two callbacks are called from background tasks only, never from inside a call that the
owner made, and they may call back in.
"""

import math
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from ..._log import Journal
from ..._model.candidate import Candidate
from ..._model.ice_server import IceServer
from ..._model.signalling import IceCredentials
from ..._model.states import IceRole
from ..._proto.demux import ABOVE_STUN, total_size
from ..._proto.ice import (
    Agent,
    Base,
    LocalSide,
    Needs,
    Pair,
    Routine,
    find_routine,
)
from ..._proto.stun import Message, MessageClass, StunError, is_stun
from ..alarm import Alarm
from ..lag import current_lag
from ..net import Address, Network, Port, host_of, mux_host
from ..timekeeping import run_alarm
from .gatherer import Gatherer
from .options import IceOptions
from .ports import Ports
from .remote import RemoteCandidates
from .status import IceStatus
from .tasks import Tasks

# A stall shows only as a late timer. Gathering by DNS or TCP has none before its own timeout.
_WATCH_INTERVAL = 1.0


class IceTransport(IceStatus):
    """The ICE of one `PeerConnection` or `IceAgent`.

    ``on_datagrams`` is given data from addresses that have passed a check, with the newest
    generation in which they did. ``on_change`` is called when any public attribute has changed.

    An owner that authenticates that data gives ``heard_at``, the time of the last that was good.
    ``software`` names the owner in our checks and answers, and ``journal`` in the log.
    ``on_turn`` is called after each turn of the scheduler, and each batch of STUN.
    """

    __slots__ = (
        "_alarm",
        "_clock",
        "_excused",
        "_gatherers",
        "_heard_at",
        "_host",
        "_lag",
        "_leaving",
        "_on_change",
        "_on_datagrams",
        "_on_turn",
        "_options",
        "_remote",
        "_reported",
        "_routine",
        "_servers",
        "journal",
        "tasks",
    )

    def __init__(
        self,
        *,
        ice_servers: Sequence[IceServer],
        options: IceOptions,
        network: Network | None,
        recovery_time: float,
        on_datagrams: Callable[[list[bytes], int], None],
        on_change: Callable[[], None],
        software: bytes | None = None,
        journal: Journal | None = None,
        on_turn: Callable[[float], None] = lambda now: None,
        heard_at: Callable[[], float] = lambda: -math.inf,
    ) -> None:
        self._host = host_of(network)
        if options.mux is not None and mux_host(options.mux) != self._host:
            raise ValueError("the mux was opened on a different network")
        self._servers = ice_servers
        self._options = options
        self._on_datagrams = on_datagrams
        self._on_change = on_change
        self._heard_at = heard_at
        self._on_turn = on_turn
        self._alarm = Alarm()
        self._clock = self._alarm.timetable.clock
        self._lag = current_lag()
        self._excused = self._lag.stalled
        self.journal = journal
        self.tasks = Tasks(journal)
        self.tasks.start(partial(run_alarm, self._alarm, self._on_alarm), "ICE check scheduler")
        ports = Ports(self._host, options, self, self.tasks)
        super().__init__(Agent(lite=options.lite, software=software), ports, recovery_time)
        self._remote = RemoteCandidates(self._host, options, self.tasks, self._wake)
        self._gatherers: dict[LocalSide, Gatherer] = {}  # of the generations in use
        self._routine: Routine | None = None
        self._reported: object = None
        self._leaving = False

    # What the owner does

    def begin_generation(
        self,
        credentials: IceCredentials,
        role: IceRole,
        ice_servers: Sequence[IceServer] | None = None,
    ) -> None:
        """Start or restart. Raises OSError, having changed nothing, if it can't bind."""
        bases = self._ports.open_hosts()
        self._excuse_stalls(self._clock())  # The new generation has had no part in them.
        if ice_servers is not None:
            self._servers = ice_servers
        local, now = self.agent.begin(credentials, role).local, self._clock()
        for base in bases:
            self._add_base(local, base)
        self._gatherers[local] = Gatherer(local, self._host, self._ports, self._wake)
        self._gatherers[local].start(self._servers, self._options, self.tasks, now)
        self._renew_patience(now)
        self._owner_called()

    def ask_restart(self, ice_servers: Sequence[IceServer] | None) -> None:
        """Note that a new generation will begin, and which servers it is to use."""
        self.agent.restart_asked = True
        if ice_servers is not None:
            self._servers = ice_servers
        self._renew_patience(self._clock())
        self._owner_called()

    def _renew_patience(self, now: float) -> None:
        self.recovery.renew(now)
        self._consent_recovery.renew(now)

    def set_needs(self, *, receive_only: bool, trust_nomination: bool) -> None:
        """Say what the owner uses the path for. `Needs` explains the arguments."""
        needs = Needs(receive_only, trust_nomination)
        if needs != self.agent.needs:
            self.agent.needs = needs
            self._owner_called()

    def abandon_generation(self, *, restart_due: bool) -> None:
        """Return to the last generation that was given remote credentials, or to none."""
        self.agent.abandon()
        self.agent.restart_asked = restart_due
        self._owner_called()

    def set_remote(self, credentials: IceCredentials, *, lite: bool = False) -> bool:
        """Returns whether that disowned an address from which data may have come."""
        disowned = self.agent.set_remote(credentials, self._clock(), lite=lite)
        self._owner_called()
        return disowned

    def vet(self, candidates: Sequence[Candidate]) -> None:
        """Ask the address filter about these ahead, so that adding them next can't raise."""
        self._remote.vet(candidates)

    def add_remote_candidates(self, candidates: Sequence[Candidate], *, complete: bool) -> None:
        """Give the newest answered generation candidates. ``complete`` says that they end there."""
        generation = self.agent.newest_answered
        if generation is None:
            return
        self._remote.add_all(generation, candidates, self._clock())
        generation.checklist.complete |= complete
        self._owner_called()

    def forget_peer(self, *, keep_newest: bool) -> None:
        """Stop using, answering and accepting from every generation, or all but the newest."""
        self.agent.forget(keep_newest=keep_newest)
        self.recovery.stop()
        self._last_selected = None
        self._owner_called()

    def check_consent(self) -> None:
        """After a stall, the owner may have something to send before our own timer has run."""
        self._owner_called()

    def send(self, datagrams: list[bytes]) -> None:
        """Send on the selected pair. It never blocks or raises, and counts what can't go."""
        counters = self._counters
        if self._route is None:
            self.drops.add("no-path", len(datagrams))
            return
        port, address = self._route
        dropped = port.send(datagrams, address)
        size = total_size(datagrams)
        if dropped:
            self.drops.add("send-failed", dropped)
            size -= total_size(datagrams[-dropped:])
        counters.packets_sent += len(datagrams) - dropped
        counters.bytes_sent += size

    def prompt(self, count: int) -> None:
        """Repeat our last answer to a check on the selected pair, which needs no consent.

        It gives a peer something to read. Unlike an indication, it also renews that peer's consent
        when the first copy found its socket's buffer full.
        """
        pair = self.agent.selected
        if pair is not None and pair.last_response is not None:
            self._ports.send_stun([(pair.base, pair.address, pair.last_response)] * count)

    def set_patient(self, patient: bool) -> None:
        """See `Port.set_patient`."""
        for port in self._ports.bases:
            port.set_patient(patient)

    def release(self) -> Awaitable[None]:
        """See the TURN allocations released. Only `close` may follow."""
        self._leaving = True
        return self._ports.release()

    def close(self) -> None:
        """Say goodbye and close the sockets. It needs no Trio task, and calls nothing back."""
        if self._final_stats is not None:
            return
        self.state = "closed"
        self._final_stats = self._snapshot(self._last_selected)
        self._leaving = True
        self._route = self._last_selected = self._routine = None
        self.generation_working = self.usable = False
        self.agent.forget(keep_newest=False)
        self._close_unused()
        self._servers = ()

    # What the ports report

    def port_received(self, port: Port, datagrams: list[bytes], source: Address) -> None:
        base = self._ports.bases.get(port)
        if base is None:
            return
        # One pass in C shows that a batch of DTLS or RTP holds no STUN.
        if min(datagrams) < ABOVE_STUN:
            datagrams = self._take_stun(port, base, datagrams, source)
            if not datagrams or self._final_stats is not None:
                return
        counters = self._counters
        pairs = base.peers.get(source)
        if pairs is None:
            self.drops.add("unknown-address", len(datagrams))
            return
        counters.packets_received += len(datagrams)
        counters.bytes_received += total_size(datagrams)
        if self._options.lite:
            self._heard(pairs)
        self._on_datagrams(datagrams, pairs[-1].generation)

    def port_ready(self, port: Port) -> None:
        for gatherer in self._gatherers.values():
            if (base := gatherer.relay_ready(port)) is not None:
                self._add_base(gatherer.local, base)
        self._turn()

    def port_failed(self, port: Port, reason: str) -> None:
        base = self._ports.bases.get(port)
        if base is not None and not self._leaving:
            self.agent.remove_base(base, reason)
        for gatherer in self._gatherers.values():
            gatherer.relay_failed(port, reason)
        if self._route is not None and self._route[0] is port:
            self._route = None
        self._ports.close(port)
        self._turn()

    def remote_failed(self, port: Port, remote: Address, reason: str) -> None:
        base = self._ports.bases.get(port)
        if base is not None:
            self.agent.remote_failed(base, remote, reason)
            self._turn()

    def _take_stun(
        self, port: Port, base: Base, datagrams: list[bytes], source: Address
    ) -> list[bytes]:
        """Handle the STUN messages of a batch, and return the rest."""
        rest = []
        self._excuse_stalls(now := self._clock())
        for datagram in datagrams:
            if not is_stun(datagram):
                rest.append(datagram)
            elif self._routine is not None and self._routine.receive(base, source, datagram, now):
                port.confirm(source)
            else:
                self._routine = None
                try:
                    self._receive_stun(port, base, Message.parse(datagram), source, now)
                except StunError:
                    self.drops.add("malformed")
        if self._routine is not None:
            self._follow_routine(self._routine, now)
        elif len(rest) < len(datagrams):
            self._settle(now, paced=False)
        return rest

    def _receive_stun(
        self, port: Port, base: Base, message: Message, source: Address, now: float
    ) -> None:
        if message.message_class != MessageClass.REQUEST:
            if any(g.queries.receive(base, source, message, now) for g in self._gatherers.values()):
                return
        elif source not in base.peers and not self._remote.allows(source[0]):
            self.drops.add("address-refused")
            if self.agent.newest is not None:
                self.agent.newest.evidence.note(f"remote_address_filter refused {source[0]}")
            return
        if self.agent.receive(base, source, message, now):
            port.confirm(source)
        elif self._options.lite and message.message_class == MessageClass.INDICATION:
            self._heard(base.peers.get(source, []))

    def _heard(self, pairs: list[Pair]) -> None:
        """Count any traffic as a sign of life: a lite agent sends no checks, nor do all peers."""
        for pair in pairs:
            pair.last_answer = self._clock()
        if self.state == "disconnected":
            self._wake()

    # Keeping everything in step

    def _add_base(self, local: LocalSide, base: Base) -> None:
        self._ports.of[base].add_ufrag(local.credentials.username_fragment)
        self.agent.add_base(local, base)

    def _owner_called(self) -> None:
        self._update(self._clock(), paced=False)
        self._alarm.wake()

    def _wake(self) -> None:
        self._routine = None
        self._alarm.wake()

    def _on_alarm(self) -> None:
        self._excuse_stalls(now := self._clock())
        if self._routine is not None and self._routine.handle_timeout(now):
            self._follow_routine(self._routine, now)
        else:
            self._settle(now, paced=True)

    def _follow_routine(self, routine: Routine, now: float) -> None:
        """The part of `_settle` that a routine leaves to do."""
        self._ports.send_stun(self.agent.poll_output())
        self.consent_until = routine.consent.expiry
        self._alarm.move(routine.deadline)
        self._on_turn(now)

    def _turn(self) -> None:
        self._settle(self._clock(), paced=True)

    def _settle(self, now: float, *, paced: bool) -> None:
        if self._update(now, paced=paced):
            self._routine = find_routine(self.agent.generations)
        if (news := self._news()) != self._reported and self._final_stats is None:
            self._reported = news
            self._on_change()
        self._on_turn(now)

    def _update(self, now: float, *, paced: bool) -> bool:
        """Returns whether the path works, and nothing but the agent has a deadline."""
        self._routine = None
        if self._final_stats is not None:
            return False
        self._excuse_stalls(now)
        agent, deadline = self.agent, math.inf
        for gatherer in self._gatherers.values():
            gatherer.advance(now)
            self._ports.send_stun(gatherer.queries.poll_output())
            deadline = min(deadline, gatherer.deadline)
        if agent.carrier is not None:
            agent.carrier.consent.hear(self._heard_at())
        agent.advance(now, paced=paced)
        if agent.shrunk:
            self._close_unused()
        self._ports.follow(agent.poll_events())
        self._ports.send_stun(agent.poll_output())
        if agent.carrier is not None and agent.selected is not self._last_selected:
            self._gatherers[agent.carrier.local].queries.stop_refreshing()
        self._publish(now)
        if self.gathering_state == "gathering":
            deadline = min(deadline, now + _WATCH_INTERVAL)
        is_calm = self.usable and deadline == math.inf
        deadline = min(
            deadline,
            agent.deadline,
            math.inf if self.gave_up else self.recovery.deadline,
            math.inf if self.gave_up_sending else self._consent_recovery.deadline,
        )
        if deadline <= now:
            self._alarm.wake()
        else:
            self._alarm.move(deadline)
        return is_calm

    def _excuse_stalls(self, now: float) -> None:
        if now > self._alarm.due:  # The stall may have been earlier in this very pass.
            self._lag.note(self._alarm.due, now)
        if seconds := self._lag.stalled - self._excused:
            self._excused, self._routine = self._lag.stalled, None
            self.recovery.excuse(seconds, now)
            self._consent_recovery.excuse(seconds, now)
            for generation in self.agent.generations:
                generation.excuse(seconds, now)
            for gatherer in self._gatherers.values():
                gatherer.excuse(seconds)

    def _close_unused(self) -> None:
        agent = self.agent
        agent.shrunk = False
        used = [generation.local for generation in agent.generations]
        for local in [local for local in self._gatherers if local not in used]:
            self._gatherers.pop(local).close()
        self._remote.keep_only(agent.generations)
        self._ports.keep_only({base for local in used for base in local.bases})
