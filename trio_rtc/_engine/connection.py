"""One peer connection, without its tasks.

How it works
============

A connection joins three things that have different lifetimes. The JSEP `Negotiator` and the ICE
transport last as long as the connection does. A `PeerSession` lasts for one DTLS association, and
holds the SCTP association and the data channels. When the peer changes, the session is replaced and
the rest stays. docs/closing.md has the rules.

The negotiator touches no transport. After each description or candidate it gives a frozen `Plan`,
and the connection applies the difference from what is running. New local credentials begin an ICE
generation, and a rollback abandons it. A new session number replaces the session. The remote
credentials and candidates go to ICE, the role and fingerprints to the session, and the audio and
video sections to the media router.

ICE reports back through `Connection.ice_changed`. Its first working pair starts the DTLS handshake.
If it fails and no restart mends it in time, the session ends. A peer that stops answering checks
but goes on sending has not failed: we stop sending, and still receive.

`Connection.receive` sorts a batch of datagrams by their first byte. SRTP is handled at once. DTLS
records join the session's inbox, and `Batching` decides whether they are processed now or in the
record loop's next turn. No method here sends anything but a session's goodbyes: the caller flushes
the egress afterwards.
"""

from collections import Counter
from collections.abc import Sequence

import attrs

from .._compiling import mypyc_attr
from .._model.candidate import Trickled
from .._model.ice_server import IceServer
from .._model.plan import Plan, RemoteIce
from .._model.signalling import SessionDescription
from .._model.states import (
    CONNECTION_CLOSED,
    ConnectionState,
    DtlsState,
    Ending,
    FailureCode,
    IceState,
    PeerState,
)
from .._model.stats import DataChannelStats, PeerStats
from .._proto.demux import DTLS_FIRST_BYTES, RTP_FIRST_BYTES
from .._proto.jsep import Negotiator
from .session import MAX_EARLY_RECORDS, PeerSession, SessionSetup

# Channels of earlier sessions that stay in the stats.
MAX_EARLIER_CHANNELS = 256

_DTLS_HANDSHAKE = bytes([22])  # the content type of a plaintext handshake record

_REPLACED = Ending("peer-closed", "another peer took over the connection")


def connection_state(ice: IceState, dtls: DtlsState) -> ConnectionState:
    """W3C WebRTC 4.3.3, for one transport. DTLS that the peer closed counts for nothing."""
    if ice == "closed":
        return "closed"
    if "failed" in (ice, dtls):
        return "failed"
    if ice == "disconnected":
        return "disconnected"
    if ice == "new" and dtls in ("new", "closed"):
        return "new"
    if ice in ("connected", "completed") and dtls in ("connected", "closed"):
        return "connected"
    return "connecting"


@mypyc_attr(weakrefs=True)
class Connection:
    def __init__(
        self, negotiator: Negotiator, setup: SessionSetup, name: str, epoch: float
    ) -> None:
        """``epoch`` is the wall-clock time at which our own clock read zero."""
        self.negotiator = negotiator
        self.session = PeerSession(negotiator.plan.session, setup)
        self._setup = setup
        self._ice = setup.ice
        self._agent = setup.ice.agent
        self._media = setup.media
        self._media.memory.data_size = lambda: self.session.channels.held
        # The getters speak of an ended session until its successor has been negotiated.
        self._shown = self.session
        self._earlier_sessions = 0
        self._earlier_opened = 0  # channels
        self.failures: dict[str, int] = {}  # by code
        self._has_failed = False
        self._name, self._epoch = name, epoch
        self._fingerprint = setup.certificate.fingerprint if setup.certificate else None
        self._media.drops.whole = self._ice.drops
        self._earlier_abandoned = 0
        self._earlier_channels: list[DataChannelStats] = []
        self._early_hellos: list[bytes] = []
        self._ice_usable = False
        self._ice_failure: FailureCode = "no-path"  # the latest, which outlasts a restart
        self._remote_ice: RemoteIce | None = None  # of the last plan that had one
        self._final_stats: PeerStats | None = None

    # Negotiation

    def set_local_description(
        self, description: SessionDescription | None, now: float
    ) -> SessionDescription:
        def begin_generation(plan: Plan) -> None:
            known = [side.credentials for side in (self._agent.local, self._agent.answered) if side]
            begins = plan.local_ice is not None and plan.local_ice not in known
            self._vet(plan, afresh=begins)
            if begins and plan.local_ice is not None:
                self._ice.begin_generation(plan.local_ice, plan.ice_role)
                self._early_hellos.clear()

        self.negotiator.set_local_description(description, begin_generation)
        rollback = description is not None and description.type == "rollback"
        if not rollback:
            # Even if it is no restart, the peer is waiting for this description's candidates.
            self._agent.restart_asked = False
        self._advance(now)
        applied = None if rollback else self.negotiator.local_description
        return applied or SessionDescription("rollback")

    def set_remote_description(self, description: SessionDescription, now: float) -> None:
        self.negotiator.set_remote_description(description, self._vet)
        self._advance(now)

    def add_ice_candidates(self, candidates: Sequence[Trickled], now: float) -> None:
        self._ice.vet([each.candidate for each in candidates if each.candidate])
        for trickled in candidates:
            self.negotiator.add_trickled(trickled)
        self.apply_plan(now)

    def _vet(self, plan: Plan, *, afresh: bool = False) -> None:
        """Put a plan's new addresses to the application's filter, while it may still raise."""
        remote, known = plan.remote_ice, self._remote_ice
        if remote is not None and (afresh or self._agent.unanswered or remote != known):
            self._ice.vet(remote.candidates)

    def restart_ice(
        self, now: float, *, new_peer: bool, servers: Sequence[IceServer] | None
    ) -> None:
        if new_peer and self.session.negotiated:
            self.end_session(_REPLACED, now)
        self.negotiator.restart_ice()
        self._ice.ask_restart(servers)
        self._advance(now)

    def apply_plan(self, now: float) -> None:
        """Follow a change that can't bring a new peer, such as a candidate or a transceiver."""
        plan, session = self.negotiator.plan, self.session
        if plan.session == session.number:
            if self._apply_remote_ice(plan.remote_ice) and not session.negotiated:
                # Someone else answered the same offer. The peer will send its records again.
                self._ice.drops.add("unexpected", len(self._early_hellos) + len(session.inbox))
                self._early_hellos.clear()
                session.inbox.clear()
            if plan.dtls is not None:
                if not session.negotiated:
                    self._show(session)
                    session.queue_records(self._early_hellos)
                session.negotiate(plan, now)
            if not self._agent.unanswered:
                self._early_hellos.clear()
        self._media.apply(plan.media, now)  # after a session's end, this only stops transceivers
        self.ice_changed(now)

    def _apply_remote_ice(self, remote: RemoteIce | None) -> bool:
        """Give ICE what is new of the peer's side. Returns whether that disowned an address."""
        known = None if self._agent.unanswered else self._remote_ice
        if remote is None or remote == known:
            return False
        self._remote_ice, disowned = remote, False
        if known is None or remote.credentials != known.credentials:
            known, disowned = None, self._ice.set_remote(remote.credentials, lite=remote.lite)
        seen = set(known.candidates if known else ())
        new = [candidate for candidate in remote.candidates if candidate not in seen]
        self._ice.add_remote_candidates(new, complete=remote.complete)
        return disowned

    def _advance(self, now: float) -> None:
        plan = self.negotiator.plan
        local = self._agent.local
        if self._agent.unanswered and local is not None and local.credentials != plan.local_ice:
            self._ice.abandon_generation(restart_due=self.negotiator.restart_pending)  # a rollback
        if plan.session != self.session.number:
            self._next_session(plan.session, now)
        self.apply_plan(now)

    def _next_session(self, number: int, now: float) -> None:
        if self.session.negotiated:
            self.session = self.session.give_way(number, _REPLACED, now)
        else:
            self.session.number = number  # its channels are still waiting for their first peer
        self._ice.forget_peer(keep_newest=self._agent.unanswered)
        self._media.next_session()
        self._ice_usable = False

    def _show(self, session: PeerSession) -> None:
        earlier, self._shown = self._shown, session
        if earlier is not session:
            self._earlier_sessions += earlier.started
            self._earlier_opened += earlier.channels.opened
            self._earlier_abandoned += earlier.channels.abandoned
            self._earlier_channels += earlier.channels.stats()[1]
            del self._earlier_channels[:-MAX_EARLIER_CHANNELS]

    # The network

    def ice_changed(self, now: float) -> None:
        ice = self._ice
        self.negotiator.set_local_candidates(
            ice.local_candidates, ice.gathering_state == "complete"
        )
        self._media.set_round_trip_time(ice.round_trip_time)
        self._media.set_writable(ice.writable and ice.state != "failed")
        if ice.usable and not (self._ice_usable and self.session.started):
            self.session.ice_usable(now)
        elif self._ice_usable and not ice.usable:
            self.session.ice_lost()
        self._ice_usable = ice.usable
        self.session.choose_prompting(now)
        if (judged := self._agent.judged) is not None and judged.failure is not None:
            self._ice_failure = judged.failure_code
        if ice.gave_up is not None:
            self.end_session(Ending("failed", ice.gave_up, self._ice_failure), now)
        elif ice.consent_lapsed and (ending := self.session.consent_lapsed(ice.gave_up_sending)):
            self.end_session(ending, now)
        self._count_failure()
        self._setup.on_change()

    def _count_failure(self) -> None:
        """Once each time that the connection becomes "failed"."""
        had_failed, self._has_failed = self._has_failed, self.connection_state == "failed"
        if self._has_failed and not had_failed and (code := self.failure_code) is not None:
            self.failures[code] = self.failures.get(code, 0) + 1

    def receive(self, datagrams: list[bytes], generation: int, now: float) -> None:
        """``generation`` is the newest in which the datagrams' source has passed a check."""
        session = self.session
        # A batch is nearly always of one kind, which its least and its greatest datagram show.
        least = greatest = datagrams[0][:1]
        if len(datagrams) > 1:
            least, greatest = min(datagrams)[:1], max(datagrams)[:1]
        if least in RTP_FIRST_BYTES and greatest in RTP_FIRST_BYTES:
            return session.receive_media(datagrams, now)
        records = datagrams
        if least not in DTLS_FIRST_BYTES or greatest not in DTLS_FIRST_BYTES:
            records = [datagram for datagram in datagrams if datagram[:1] in DTLS_FIRST_BYTES]
            media = [datagram for datagram in datagrams if datagram[:1] in RTP_FIRST_BYTES]
            if junk := len(datagrams) - len(records) - len(media):
                self._ice.drops.add("malformed", junk)
            if media:
                session.receive_media(media, now)
        if records:
            if self._agent.unanswered and generation == self._ice.generation:
                records = self._hold_hellos(records)
            session.queue_records(records)
            inbox, setup = session.inbox, self._setup
            if inbox and setup.batching.add_records(
                inbox, session.connected, setup.egress.sctp, now
            ):
                self.process(now)

    def _hold_hellos(self, records: list[bytes]) -> list[bytes]:
        """Set handshake records aside until the answer shows whether they are a new peer's."""
        others = []
        for record in records:
            if record[:1] != _DTLS_HANDSHAKE:
                others.append(record)
            elif len(self._early_hellos) < MAX_EARLY_RECORDS:
                self._early_hellos.append(record)
            else:
                self._ice.drops.add("too-early")
        return others

    def process(self, now: float) -> None:
        """Handle the DTLS records that wait, and the DTLS and SCTP timers that are due."""
        if (ending := self.session.process(now)) is not None:
            self.end_session(ending, now)

    # Ending

    def end_session(self, ending: Ending, now: float) -> None:
        if self.session.ending is None:
            self._show(self.session)
            self.session.end(ending, now)
            self.negotiator.end_session()
            self._count_failure()

    def close(self, now: float) -> None:
        self.session.end(CONNECTION_CLOSED, now)
        if self._shown is not self.session:
            self._shown.channels.end(CONNECTION_CLOSED)
        self._early_hellos.clear()
        self._setup.certificate = None
        self._ice.close()
        self.negotiator.close()
        stats = self.stats(now)
        self._final_stats = attrs.evolve(stats, dtls=attrs.evolve(stats.dtls, state="closed"))

    # Getters

    @property
    def dtls_state(self) -> DtlsState:
        return "closed" if self._final_stats else self._shown.dtls_state

    @property
    def connection_state(self) -> ConnectionState:
        return connection_state(self._ice.state, self.dtls_state)

    @property
    def failure_reason(self) -> str | None:
        ending = self._shown.ending
        if ending is not None and ending.kind == "failed":
            return ending.reason
        return self._ice.failure_reason

    @property
    def failure_code(self) -> FailureCode | None:
        ending = self._shown.ending
        if ending is not None and ending.kind == "failed":
            return ending.code
        if self._ice.failure_reason is None:
            return None
        judged = self._agent.judged
        return judged.failure_code if judged else self._ice_failure

    @property
    def undelivered_messages(self) -> int:
        tables = {self._shown.channels, self.session.channels}
        return self._earlier_abandoned + sum(table.abandoned for table in tables)

    def state(self) -> PeerState:
        return PeerState(
            connection_state=self.connection_state,
            signaling_state=self.negotiator.signaling_state,
            gathering_state=self._ice.gathering_state,
            ice_state=self._ice.state,
            dtls_state=self.dtls_state,
            ice_generation=self._ice.generation,
            session=self._earlier_sessions + self._shown.started,
        )

    def stats(self, now: float) -> PeerStats:
        if self._final_stats is not None:
            return self._final_stats
        ice = self._ice.stats()
        opened = self._earlier_opened + self._shown.channels.opened
        sctp, channels = self._shown.channels.stats()
        if self.session is not self._shown:
            channels += self.session.channels.stats()[1]
            opened += self.session.channels.opened
        inbound, outbound = self._media.stats()
        return PeerStats(
            timestamp=now,
            ice=ice,
            dtls=attrs.evolve(self._shown.dtls_stats(), local_fingerprint=self._fingerprint),
            sctp=sctp,
            data_channels=(*self._earlier_channels, *channels),
            inbound_rtp=inbound,
            outbound_rtp=outbound,
            name=self._name,
            wall_clock_time=self._epoch + now,
            estimated_bitrate=self._media.shown_bitrate(),
            data_channels_opened=opened,
            drops=dict(Counter(ice.drops) + Counter(self._media.stream_drops.snapshot())),
        )
