"""Runs one connection's engine under Trio.

The connectivity scope holds the ICE transport's nursery and one nursery per session, which owns the
DTLS record loop and the media timers. Socket readers handle SRTP and a few DTLS records
inline, and leave handshakes and larger batches for the record loop. Each entry into the engine ends
in a flush, which transmits, serves the waiting tasks and re-arms the timers.
"""

import math
import time
from collections.abc import Callable, Sequence

import trio

from .._engine.connection import Connection
from .._engine.media import MediaRouter
from .._engine.session import PeerSession, SessionSetup
from .._model.certificate import Certificate
from .._model.ice_server import IceServer
from .._model.limits import Limits
from .._model.states import CONNECTION_CLOSED
from .._proto.jsep import Negotiator
from .alarm import Alarm
from .ice import IceOptions, IceTransport
from .net.abc import Network
from .waiting import WaitQueue, Wakeups

# A burst of small messages is bundled until two of the record loop's turns see no new one; Trio
# runs each pass in random order, so one quiet turn proves nothing. Watching costs a turn per
# message, so after some turns a timer takes over, and at once if the last bundle was large and
# has only just gone.
_QUIET_TURNS = 2
_WATCHED_TURNS = 12
_BUNDLE_TIME = 0.001
_FLOOD_GAP = 3 * _BUNDLE_TIME
# Waking the record loop costs a scheduler pass, which is an eighth of an echo. So a socket reader
# handles this many records itself.
_INLINE_RECORDS = 4
# Other stacks send a long message one datagram at a time, and a turn for each costs more than the
# datagram. So full ones are gathered for a moment. A short one, such as the last, ends the wait.
_FULL_RECORD = 1100
_GATHERED = 24
_GATHER_TIME = 0.002


class Driver:
    """Implements `Pump` for the channels, senders and tracks of one connection."""

    def __init__(
        self,
        scope: trio.CancelScope,
        negotiator: Negotiator,
        *,
        ice_servers: Sequence[IceServer],
        ice_options: IceOptions,
        certificate: Certificate,
        limits: Limits,
        key_log: Callable[[str], None] | None,
        network: Network | None,
    ) -> None:
        self.wakeups = Wakeups()
        self.changes = WaitQueue(self.wakeups, ordered=False)
        self.closing = False
        self.closed = False
        self.now: Callable[[], float] = trio.current_time
        self.ice = IceTransport(
            ice_servers=ice_servers,
            options=ice_options,
            network=network,
            recovery_time=limits.recovery_time,
            on_datagrams=self._on_datagrams,
            on_change=self._on_ice_change,
        )
        self.media = MediaRouter(
            limits=limits,
            cname=negotiator.cname,
            send=self.ice.send,
            wall_clock=time.time,
            on_change=self.changes.notify,
        )
        self.connection = Connection(
            negotiator,
            SessionSetup(self.ice, self.media, certificate, limits, key_log, self.changes.notify),
        )
        self._scope = scope
        self._linger_time = limits.linger_time
        self._record_alarm = Alarm()
        self._media_alarm = Alarm()
        self._bundle_deadline = math.inf
        self._bundle_began = -math.inf
        self._bundled = 0  # messages since then
        self._bundle_turns = 0
        self._quiet_turns = 0

    # Tasks

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.ice.run, name="ICE transport")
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
            nursery.start_soon(self._record_alarm.run, self._record_turn, name="DTLS record loop")
            nursery.start_soon(self._media_alarm.run, self._media_turn, name="media timers")
            await self.changes.wait(ended)
            nursery.cancel_scope.cancel()

    def _record_turn(self) -> None:
        if self.closed:
            return
        now, connection = self.now(), self.connection
        if (
            self._bundle_deadline != math.inf
            and not connection.session.inbox
            and now < connection.deadline
            and self._keep_bundling(now)
        ):
            self._record_alarm.arm(min(self._bundle_deadline, connection.deadline))
            return
        connection.process(now)
        self._flush(now)
        self._media_alarm.arm(self.media.deadline)

    def _keep_bundling(self, now: float) -> bool:
        self._bundle_turns += 1
        self._quiet_turns += 1
        if now >= self._bundle_deadline or self._quiet_turns > _QUIET_TURNS:
            return False
        if self._bundle_turns < _WATCHED_TURNS:
            self._record_alarm.wake()
        return True

    def _media_turn(self) -> None:
        if not self.closed:
            now = self.now()
            if now >= self.media.deadline:
                self.media.handle_timeout(now)
            self.flush_media()

    # From ICE

    def _on_datagrams(self, datagrams: list[bytes], generation: int) -> None:
        now = self.now()
        if self.connection.receive(datagrams, generation, now):
            self.flush_media()
        session = self.connection.session
        inbox = session.inbox
        if not inbox:
            return
        if len(inbox[-1]) >= _FULL_RECORD and len(inbox) < _GATHERED and session.channels.trickling:
            self._record_alarm.arm(now + _GATHER_TIME)
        elif session.connected and len(inbox) <= _INLINE_RECORDS:
            self.connection.process(now)
            self._flush(now)
        else:
            self._record_alarm.wake()

    def _on_ice_change(self) -> None:
        self.connection.ice_changed(self.now())
        self.settle()

    # Flushing

    def settle(self) -> None:
        """The flush that follows a negotiation step or a change of path."""
        if self.connection.session.inbox:
            self._record_alarm.wake()
        self.flush()
        self.flush_media()

    def flush(self) -> None:
        if not self.closed:
            self._flush(self.now())

    def _flush(self, now: float) -> None:
        self._bundle_deadline = math.inf
        session = self.connection.session
        session.transmit(now)
        if session.inbox:  # and the alarm is set for it
            self._record_alarm.arm(self.connection.deadline)
        else:
            self._record_alarm.follow(self.connection.deadline)
        if self.closing:
            self.changes.notify()  # `linger` is watching for progress
        if self.wakeups.pending:
            self.wakeups.run()

    def flush_soon(self) -> None:
        self._quiet_turns = 0
        self._bundled += 1
        if self._bundle_deadline == math.inf and not self.closed:
            now = self.now()
            in_a_flood = self._bundled > _WATCHED_TURNS and now < self._bundle_began + _FLOOD_GAP
            self._bundle_began, self._bundle_deadline = now, now + _BUNDLE_TIME
            self._bundled = self._bundle_turns = 0
            if in_a_flood:
                self._bundle_turns = _WATCHED_TURNS
                self._record_alarm.arm(self._bundle_deadline)
            else:
                self._record_alarm.wake()

    def flush_media(self) -> None:
        self._media_alarm.arm(self.media.deadline)
        if self.wakeups.pending:
            self.wakeups.run()

    # Ending

    async def linger(self) -> None:
        """Deliver what is queued, shut SCTP down, say goodbye and release the relays."""
        session = self.connection.session
        if not self.closing:
            self.closing = True
            if session.ending is None:
                session.channels.shutdown(self.now())
            self.flush()
        while self._can_deliver(session) and await self._makes_progress(session):
            pass
        if not self.closed:
            # close_notify must leave while the relay that carries it is still allocated.
            session.end(CONNECTION_CLOSED, self.now())
            self.flush()
            with trio.move_on_after(self._linger_time):
                await self.ice.release()

    def _can_deliver(self, session: PeerSession) -> bool:
        # Only a restart mends failed ICE, and a closing connection no longer negotiates.
        return session.channels.ending is None and self.ice.state != "failed"

    async def _makes_progress(self, session: PeerSession) -> bool:
        before = session.channels.progress

        def progressed() -> None:
            if self._can_deliver(session) and session.channels.progress == before:
                raise trio.WouldBlock

        with trio.move_on_after(self._linger_time) as scope:
            await self.changes.wait(progressed)
        return not scope.cancelled_caught

    def close(self) -> None:
        if self.closed:
            return
        self.flush()  # messages that were only waiting to be bundled
        now = self.now()
        self.now = lambda: now
        self.closing = self.closed = True
        self._scope.cancel()
        self.connection.close(now)
        self.wakeups.run()
