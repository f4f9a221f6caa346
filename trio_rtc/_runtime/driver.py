"""Runs one connection's engine under Trio.

How it works
============

The engine is synchronous and does no I/O. The driver gives it the time, and calls it when something
happens. The tasks that wait in between are in ``driver_tasks``, and `Driver.close` cancels them.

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

There are two ways to end. `driver_tasks.linger` delivers what is queued for as long as the peer
keeps acknowledging it. `Driver.close` is synchronous: it sends the goodbyes once and cancels the
tasks.
"""

import time
from collections.abc import Callable, Sequence

import trio

from .._engine.batching import NEXT_PASS, Batching
from .._engine.connection import Connection
from .._engine.egress import Egress
from .._engine.media import MediaRouter
from .._engine.peer_stacks import OUR_SOFTWARE
from .._engine.session import SessionSetup
from .._engine.trace import Recorder
from .._log import Journal
from .._model.certificate import Certificate
from .._model.ice_server import IceServer
from .._model.limits import Limits
from .._proto.jsep import Negotiator
from .alarm import Alarm
from .ice import IceOptions, IceTransport
from .lag import current_lag
from .net.abc import Network
from .totals import TOTALS, Account
from .waiting import WaitQueue, Wakeups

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
        self.linger_time = limits.linger_time
        self.record_alarm = Alarm()
        self.media_alarm, self._media_timers = Alarm(), self.media.timers
        self._account = Account(self.connection, self.ice, self.media.stream_drops, self.lag)
        TOTALS.open(self._account)

    # Entries into the engine

    def record_turn(self) -> None:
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

    def media_turn(self) -> None:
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
            self.media_alarm.arm(now)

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
            self.record_alarm.wake()
        elif deadline != self.record_alarm.armed:
            self.record_alarm.follow(deadline)
        if self._media_timers.deadline < self.media_alarm.armed:
            self.media_alarm.arm(self._media_timers.deadline)
        if self.closing:
            self.changes.notify()  # `linger` is watching for progress
        if self.wakeups.pending:
            self.wakeups.run()

    # Ending

    def begin_closing(self) -> None:
        if not self.closing:
            self.closing = self.media.allocator.closing = True
            if (session := self.connection.session).ending is None:
                session.channels.shutdown()
            self.flush()

    def holds_video_from(self, time: float) -> bool:
        return self._egress.pacer.holds_video_from(time)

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
