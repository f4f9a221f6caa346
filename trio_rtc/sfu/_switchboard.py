"""What a router holds, and the one task that keeps its time.

Packets never pass through that task (see ``_engine.forwarding``). It only lets each viewer plan,
and listens for the speaker.
"""

import math
from functools import partial
from typing import TYPE_CHECKING

import trio

from .._engine.forwarding.speaker import dominant
from .._engine.forwarding.viewer import Viewer
from .._model.tokens import random_token
from .._runtime.alarm import Alarm
from .._runtime.driver import Driver
from .._runtime.timekeeping import run_alarm
from .._runtime.waiting import WaitQueue, Wakeups

if TYPE_CHECKING:
    from ._publication import Publication
    from ._subscription import Subscription

_TICK = 0.1


class Switchboard:
    def __init__(self, scope: trio.CancelScope) -> None:
        self.closed = False
        self.speaker: Publication | None = None
        self._wakeups = Wakeups()
        self.home = self._wakeups.home
        self.speaker_changes = WaitQueue(self._wakeups, ordered=False)
        self._scope = scope
        self._alarm = Alarm()
        self._ticked_at = -math.inf
        self._publications: dict[Publication, None] = {}
        self._subscriptions: dict[Subscription, None] = {}
        self._viewers: dict[Driver, Viewer] = {}
        self._streams: dict[Driver, dict[Subscription, tuple[object, str]]] = {}
        self._touched: dict[Viewer, None] = {}  # since the last turn
        self._patient: set[Driver] = set()

    async def run(self) -> None:
        try:
            await run_alarm(self._alarm, self._turn)
        finally:
            self._sort_by_patience(math.inf)

    def _turn(self) -> None:
        now = trio.current_time()
        viewers, self._touched = list(self._touched), {}
        if now >= self._ticked_at + _TICK:
            self._sort_by_patience(now)
            self._find_speaker(min(now - self._ticked_at, 2 * _TICK))
            viewers, self._ticked_at = list(self._viewers.values()), now
        for viewer in viewers:
            viewer.update(now)
        if (
            self._viewers
            or self._patient
            or any(each.kind == "audio" for each in self._publications)
        ):
            self._alarm.arm(self._ticked_at + _TICK)

    def _sort_by_patience(self, now: float) -> None:
        patient = {driver for driver, viewer in self._viewers.items() if viewer.is_patient(now)}
        for driver in patient ^ self._patient:
            driver.ice.set_patient(driver in patient)
        self._patient = patient

    def _find_speaker(self, elapsed: float) -> None:
        voices = {voice: each for each in self._publications if (voice := each._feed.voice)}
        found = dominant(voices, self.speaker._feed.voice if self.speaker else None, elapsed)
        self._set_speaker(None if found is None else voices[found])

    def _set_speaker(self, speaker: "Publication | None") -> None:
        if speaker is not self.speaker or self.closed:
            self.speaker = speaker
            self.speaker_changes.notify()
            self._wakeups.run()

    # Publications

    def add_publication(self, publication: "Publication") -> None:
        self._publications[publication] = None
        self._alarm.wake()

    def remove_publication(self, publication: "Publication") -> None:
        del self._publications[publication]
        if publication is self.speaker:
            self._set_speaker(None)

    # Subscriptions

    def add_subscription(self, subscription: "Subscription") -> None:
        sender, driver = subscription._sender._sender, subscription._sender._driver
        if driver not in self._viewers:
            self._viewers[driver] = Viewer(driver.media.allocator, driver.now())
        viewer = self._viewers[driver]
        subscription._forwarder.journal = driver.journal
        self._subscriptions[subscription] = None
        sender.tell_router = partial(self._sender_changed, subscription, viewer)
        viewer.add(subscription._forwarder)
        self._choose_stream(subscription)
        self._touch(viewer)

    def _choose_stream(self, subscription: "Subscription") -> None:
        """A browser syncs one voice with one picture in each stream, so each publisher needs one.

        The first has the connection's default stream. Only a sender that has been left in that
        stream, and has yet to be negotiated, is moved.
        """
        transceiver = subscription._sender.transceiver
        origin = subscription.publication._feed.origin
        state, default = transceiver._state, transceiver._negotiator.cname
        if state.stream_ids != (default,):
            return
        placed = self._streams.setdefault(subscription._sender._driver, {})
        stream = default
        if placed and state.current_direction not in ("sendrecv", "sendonly"):
            stream = dict(placed.values()).get(origin) or random_token(16)
        state.stream_ids, placed[subscription] = (stream,), (origin, stream)

    def remove_subscription(self, subscription: "Subscription") -> None:
        if subscription not in self._subscriptions:
            return
        del self._subscriptions[subscription]
        subscription._sender._sender.tell_router, driver = None, subscription._sender._driver
        viewer = self._viewers[driver]
        viewer.remove(subscription._forwarder)
        self._streams.get(driver, {}).pop(subscription, None)
        if not viewer.forwarders:
            del self._viewers[driver]
            self._streams.pop(driver, None)
            self._touched.pop(viewer, None)

    def replan(self, subscription: "Subscription") -> None:
        if subscription in self._subscriptions:
            viewer = self._viewers[subscription._sender._driver]
            viewer.changed()
            viewer.update(trio.current_time())

    def _sender_changed(self, subscription: "Subscription", viewer: Viewer) -> None:
        """This runs inside the viewer's engine, so it sends nothing."""
        if subscription._sender._sender.stopped:
            self.remove_subscription(subscription)
        else:
            viewer.sender_changed(subscription._forwarder, subscription._sender._driver.now())
            self._touch(viewer)

    def _touch(self, viewer: Viewer) -> None:
        self._touched[viewer] = None
        self._alarm.wake()

    def close(self) -> None:
        self.closed = True
        for subscription in list(self._subscriptions):
            subscription.close()
        for publication in list(self._publications):
            publication.close()
        self._set_speaker(None)
        self._scope.cancel()
        self.home.closed = True
