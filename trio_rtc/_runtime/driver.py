"""Runs one connection's engine under Trio.

How it works
============

The engine is synchronous and does no I/O. The driver gives it the time, calls it when something
happens, and owns the tasks that wait in between. They all live in the connectivity scope, which
`Driver.close` cancels: a nursery for the ICE transport's tasks, and within it one for each session
that holds the DTLS record loop and the media timers.

The engine is entered in four ways: by a call from the application, by a socket reader with a batch
of datagrams, by ICE with a change of state, and by one of the two timer tasks. None of these
awaits, so no task ever sees the engine halfway through a change. Each that may have produced
output, a deadline or news ends in `Driver.flush`, which does three things:

1. It has the egress send whatever is ready.
2. It sets the two timer tasks to the engine's next deadlines.
3. It runs the attempts of the tasks that were waiting for this change (see ``waiting``).

A flush with nothing to do is cheap, so a caller need not know what its call has touched. After a
forwarded packet it stops at the first step (see `Egress`).

The driver has no policy of its own about when packets wait: that is in ``_engine.batching`` and
``_engine.pacer``.

There are two ways to end. `Driver.linger` delivers what is queued for as long as the peer keeps
acknowledging it. `Driver.close` is synchronous: it sends the goodbyes once and cancels the tasks.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial

import trio

from .._engine.batching import NEXT_PASS, Batching
from .._engine.connection import Connection
from .._engine.egress import Egress
from .._engine.media import MediaRouter
from .._engine.peer_stacks import OUR_SOFTWARE
from .._engine.session import PeerSession, SessionSetup
from .._engine.trace import Recorder
from .._log import Journal, get_logger
from .._model.certificate import Certificate
from .._model.ice_server import IceServer
from .._model.limits import Limits
from .._model.states import CONNECTION_CLOSED
from .._patience import in_time
from .._proto.jsep import Negotiator
from .alarm import Alarm
from .ice import IceOptions, IceTransport
from .lag import current_lag
from .net.abc import Network
from .timekeeping import run_alarm
from .totals import TOTALS, Account
from .waiting import WaitQueue, Wakeups

logger = get_logger("trio_rtc.session")

_PORTION = 32  # datagrams that a strained loop handles between two looks at its allowance


class Driver:
    """``closing`` is set once the application has begun to close, and ``closed`` once it is over.

    After that Trio may no longer be running, so ``now`` stops at the time of the close.
    """

    def __init__(
        self,
        scope: trio.CancelScope,
        negotiator: Negotiator,
        *,
        name: str,
        ice_servers: Sequence[IceServer],
        ice_options: IceOptions,
        certificate: Certificate,
        limits: Limits,
        key_log: Callable[[str], None] | None,
        network: Network | None,
        pacing: bool,
        allow_rsa_1024: bool,
    ) -> None:
        self.wakeups = Wakeups()
        self.home = self.wakeups.home
        self.journal = self.home.journal = Journal(name)
        self.changes = WaitQueue(self.wakeups, ordered=False)
        self.closing = False
        self.closed = False
        self.now: Callable[[], float] = trio.lowlevel.current_clock().current_time
        self.lag = current_lag()
        self.ice = IceTransport(
            ice_servers=ice_servers,
            options=ice_options,
            network=network,
            recovery_time=limits.recovery_time,
            on_datagrams=self._on_datagrams,
            on_change=self._on_ice_change,
            software=OUR_SOFTWARE,
            journal=self.journal,
            on_turn=self._trace_turn,
            heard_at=lambda: self.connection.session.heard_at,
        )
        self._batching = Batching(self.now)
        self._egress = Egress(self.ice.send, self._batching, pacing=pacing)
        self.media = MediaRouter(
            limits=limits,
            cname=negotiator.cname,
            egress=self._egress,
            lag=self.lag,
            clock=lambda: self.now(),
            wall_clock=time.time,
            on_change=self.changes.notify,
        )
        setup = SessionSetup(
            ice=self.ice,
            egress=self._egress,
            batching=self._batching,
            lag=self.lag,
            media=self.media,
            certificate=certificate,
            limits=limits,
            key_log=key_log,
            allow_rsa_1024=allow_rsa_1024,
            on_change=self._on_change,
            on_ending=lambda now: self.recorder.flush(now),
        )
        self.connection = Connection(negotiator, setup, name, time.time() - self.now())
        self.recorder: Recorder = Recorder(
            self.journal, self.connection, setup, self.lag, lambda: self.now(), time.time()
        )
        self._scope = scope
        self._linger_time = limits.linger_time
        self._record_alarm = Alarm()
        self._media_alarm, self._media_timers = Alarm(), self.media.timers
        self._account = Account(self.connection, self.ice, self.media.stream_drops, self.lag)
        TOTALS.open(self._account)

    # Tasks

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            with self.ice.tasks.using(nursery):
                while True:
                    session = await self.changes.wait(self._live_session)
                    await self._run_session(session)

    def _live_session(self) -> PeerSession:
        if self.connection.session.ending is not None:
            raise trio.WouldBlock
        return self.connection.session

    async def _run_session(self, session: PeerSession) -> None:
        def ended() -> None:
            if session.ending is None:
                raise trio.WouldBlock

        async with trio.open_nursery() as nursery:
            nursery.start_soon(
                run_alarm, self._record_alarm, self._record_turn, name="DTLS record loop"
            )
            nursery.start_soon(run_alarm, self._media_alarm, self._media_turn, name="media timers")
            await self.changes.wait(ended)
            nursery.cancel_scope.cancel()

    # Entries into the engine

    def _record_turn(self) -> None:
        if self.closed:
            return
        lag, now = self.lag, self.now()
        if strained := lag.strained:
            lag.begin(now)
            if lag.allowance < 0:
                self.connection.session.shed_records()
        self._batching.turn()
        self.connection.process(now)
        self.flush(now)
        if now >= self.recorder.due:
            self.recorder.turn(now)
        if strained:
            self._charge()

    def _media_turn(self) -> None:
        if not self.closed:
            if (now := self.now()) >= self._media_timers.deadline:
                self._media_timers.run(now, self._batching.stint.timer())
            self.flush(now)
            if now >= self.recorder.due:
                self.recorder.turn(now)

    def _on_datagrams(self, datagrams: list[bytes], generation: int) -> None:
        lag = self.lag
        if not lag.strained:
            self.connection.receive(datagrams, generation, now := self.now())
            return self.flush(now)
        for start in range(0, len(datagrams), _PORTION):
            lag.begin(now := self.now())
            self.connection.receive(datagrams[start : start + _PORTION], generation, now)
            self.flush(now)
            self._charge()

    def _charge(self) -> None:
        if self.lag.end(now := self.now()):
            self._media_alarm.arm(now)

    def _trace_turn(self, now: float) -> None:
        if now >= self.recorder.due:
            self.recorder.turn(now)

    def _on_change(self) -> None:
        self.changes.notify()
        self.recorder.note_changes()

    def _on_ice_change(self) -> None:
        self.connection.ice_changed(self.now())
        self.flush()

    def flush(self, now: float | None = None) -> None:
        """End an entry into the engine. A caller that has just read the clock may pass ``now``."""
        if self.closed:
            return
        if now is None:
            now = self.now()
        if now >= self.ice.consent_until:
            self.ice.check_consent()
        deadline = self._egress.flush(now)
        if deadline is None:
            return
        if deadline == NEXT_PASS:
            self._record_alarm.wake()
        elif deadline != self._record_alarm.armed:
            self._record_alarm.follow(deadline)
        if self._media_timers.deadline < self._media_alarm.armed:
            self._media_alarm.arm(self._media_timers.deadline)
        if self.closing:
            self.changes.notify()  # `linger` is watching for progress
        if self.wakeups.pending:
            self.wakeups.run()

    # Ending

    async def linger(self) -> None:
        """Deliver what is queued, shut SCTP down, say goodbye and release the relays."""
        session, began = self.connection.session, self.now()
        abandoned = session.channels.abandoned
        if not self.closing:
            self.closing = self.media.allocator.closing = True
            if session.ending is None:
                session.channels.shutdown()
            self.flush()
        while self._can_deliver(session) and await self._makes_progress(session):
            pass
        await self._wait_a_while(partial(self._check_video_sent, began))
        if not self.closed:
            # close_notify must leave while the relay that carries it is still allocated.
            session.end(CONNECTION_CLOSED, self.now())
            if lost := session.channels.abandoned - abandoned:
                logger.warning("closed before the peer had acknowledged %d messages", lost)
            self.flush()
            with trio.move_on_after(self._linger_time):
                await self.ice.release()

    def _check_video_sent(self, queued_by: float) -> None:
        if self._egress.pacer.holds_video_from(queued_by):
            raise trio.WouldBlock

    def _can_deliver(self, session: PeerSession) -> bool:
        # Only a restart mends failed ICE, and a closing connection no longer negotiates.
        return session.channels.ending is None and self.ice.state != "failed"

    async def _makes_progress(self, session: PeerSession) -> bool:
        before = session.channels.progress

        def progressed() -> None:
            if self._can_deliver(session) and session.channels.progress == before:
                raise trio.WouldBlock

        return await self._wait_a_while(progressed)

    async def _wait_a_while(self, attempt: Callable[[], None]) -> bool:
        return await in_time(self._linger_time, partial(self.changes.wait, attempt))

    def close(self) -> None:
        if self.closed:
            return
        self._batching.end_bundle()
        self.flush()
        now = self.now()
        self.now = lambda: now
        self.closing = self.closed = True
        self._scope.cancel()
        self.connection.close(now)
        TOTALS.close(self._account)
        self.recorder.seal()
        self.wakeups.run()
        self.home.closed = True
