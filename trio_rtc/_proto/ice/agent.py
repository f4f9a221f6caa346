"""An agent's generations: which one a message is for, and which one carries data (RFC 8445 9)."""

import itertools
import math

from ..._model.signalling import IceCredentials
from ..._model.states import IceRole, IceState
from ..stun import Address, Attribute, Message, MessageClass, Method, StunError
from .generation import Generation, Needs
from .identity import Identity
from .local import LocalSide
from .pair import AddressEvent, Base, Output, Pair, Transmit

# How long the peer may go on using a generation after we have left it.
RETIREMENT_TIME = 15.0
MAX_GENERATIONS = 4


class Agent:
    """The one record of which ICE generations exist, and which are answered or asked for.

    After any other call, the owner calls `advance`, then `poll_events` and `poll_output`.
    """

    def __init__(self, *, lite: bool, software: bytes | None = None) -> None:
        self.generations: list[Generation] = []  # oldest first
        self.carrier: Generation | None = None  # the newest with a selected pair
        # Our side of the latest generation, and of the latest that was given remote credentials,
        # to which a rollback returns. Both stay readable after their generation has been dropped.
        self.local: LocalSide | None = None
        self.answered: LocalSide | None = None
        self.restart_asked = False  # The application wants a generation that has not begun.
        self.shrunk = False  # A generation has left, so the owner may have sockets to close.
        self.deadline = math.inf
        self.needs = Needs()
        self._lite = lite
        self._software = software
        self._numbers = itertools.count()
        self._output = Output()

    @property
    def unanswered(self) -> bool:
        """Whether the latest generation still lacks remote credentials."""
        return self.local is not self.answered

    @property
    def newest(self) -> Generation | None:
        return self.generations[-1] if self.generations else None

    @property
    def newest_answered(self) -> Generation | None:
        return next((g for g in reversed(self.generations) if g.answered), None)

    @property
    def selected(self) -> Pair | None:
        return self.carrier.nomination.selected if self.carrier else None

    @property
    def judged(self) -> Generation | None:
        """The generation whose state is the agent's."""
        return self.carrier or self.newest_answered

    @property
    def up_to_date(self) -> bool:
        """Whether the newest generation carries data, or one that the peer never left does."""
        carrier = self.carrier
        return carrier is not None and self.generations[-1].identity.shares_peer(carrier.identity)

    @property
    def state(self) -> IceState:
        judged = self.judged
        if judged is None:
            return "new"
        if judged.state == "completed" and judged is not self.newest:
            return "connected"
        return judged.state

    def begin(self, credentials: IceCredentials, role: IceRole) -> Generation:
        self.restart_asked = False
        return self._add(LocalSide(next(self._numbers), credentials), role)

    def _add(self, local: LocalSide, role: IceRole) -> Generation:
        self.abandon()
        self.local = local
        if len(self.generations) >= MAX_GENERATIONS:
            first = next(filter(self._peer_may_use, self.generations), None)
            self._drop(next(g for g in self.generations if g not in (self.carrier, first)))
        identity = Identity(local.credentials, role, lite=self._lite, software=self._software)
        self.generations.append(Generation(local, identity, self._output))
        return self.generations[-1]

    def abandon(self) -> None:
        """Drop the newest generation, if it has no remote credentials."""
        self.local = self.answered
        if self.generations and not self.generations[-1].answered:
            self._drop(self.generations[-1])

    def forget(self, *, keep_newest: bool) -> None:
        for generation in self.generations[: -1 if keep_newest else None]:
            self._drop(generation)

    def set_remote(self, credentials: IceCredentials, now: float, *, lite: bool) -> bool:
        """Returns whether that disowned an address which had passed a check."""
        generation, self.answered = self.newest, self.local
        if generation is None or generation.identity.is_remote(credentials):
            return False
        if generation.answered:
            # The peer alone has started afresh, as when an answer replaces a provisional one.
            generation = self._add(generation.local, generation.identity.role)
        disowned = generation.set_remote(credentials, now, lite=lite)
        for earlier in self.generations[-2:-1]:
            if earlier.identity.shares_peer(generation.identity):
                generation.inherit_candidates(earlier, now)
        return disowned

    def _peer_may_use(self, generation: Generation) -> bool:
        """A peer that has not restarted goes on with the pair and credentials that it had."""
        carrier = self.carrier
        return carrier is not None and generation.identity.shares_peer(carrier.identity)

    def add_base(self, local: LocalSide, base: Base) -> None:
        local.add_base(base)
        for generation in self.generations:
            if generation.local is local:
                generation.add_base(base)

    def remove_base(self, base: Base, reason: str) -> None:
        users = [generation for generation in self.generations if base in generation.local.bases]
        for generation in users:
            generation.remove_base(base, reason)
            if base in generation.local.bases:
                generation.local.bases.remove(base)

    def remote_failed(self, base: Base, address: Address, reason: str) -> None:
        for generation in self.generations:
            generation.remote_failed(base, address, reason)

    def receive(self, base: Base, source: Address, message: Message, now: float) -> bool:
        """Returns whether the message proves that the peer is at ``source``."""
        if message.method != Method.BINDING or message.message_class == MessageClass.INDICATION:
            return False
        if message.message_class == MessageClass.REQUEST:
            return self._receive_request(base, source, message, now)
        for generation in self.generations:
            if message.transaction_id in generation.checks.sent:
                try:
                    return generation.handle_response(base, source, message, now)
                except StunError:
                    break
        return False

    def _receive_request(self, base: Base, source: Address, request: Message, now: float) -> bool:
        ours, _, theirs = (request.get(Attribute.USERNAME) or b"").partition(b":")
        for generation in reversed(self.generations):
            identity = generation.identity
            if ours == identity.local_ufrag and not generation.ended:
                if identity.remote_ufrag not in (None, theirs):
                    generation.evidence.other_ufrag = True
                elif base in generation.local.bases:
                    return generation.handle_request(base, source, request, theirs, now)
        return False

    def advance(self, now: float, *, paced: bool = False) -> None:
        """Do what is due, and choose the ``carrier``. Only the owner's timer passes ``paced``."""
        self.carrier = None
        self.deadline = math.inf
        for generation in self.generations[::-1]:
            if self.carrier is not None:
                generation.retire(now)
            expiry = generation.retired_at + RETIREMENT_TIME
            if self._peer_may_use(generation) and not generation.ended:
                expiry = math.inf
            if now >= expiry:
                self._drop(generation)
                continue
            generation.advance(now, self.needs, paced=paced)
            if generation.nomination.selected is not None:
                self.carrier = generation
            self.deadline = min(self.deadline, generation.deadline, expiry)

    def poll_output(self) -> list[Transmit]:
        """The STUN messages to send, each with the base and the address that it goes between."""
        datagrams, self._output.datagrams = self._output.datagrams, []
        return datagrams

    def poll_events(self) -> list[AddressEvent]:
        events, self._output.events = self._output.events, []
        return events

    def _drop(self, generation: Generation) -> None:
        self.generations.remove(generation)
        generation.retire(-math.inf)
        generation.checklist.remove_where(lambda pair: True)
        self.shrunk = True
        if generation is self.carrier:
            self.carrier = None
