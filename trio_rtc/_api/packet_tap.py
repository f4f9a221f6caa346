"""What `trio_rtc.sfu` reads a track through."""

from collections.abc import Callable

from .._engine.forwarding.feed import Feed
from .._engine.media.track import Track
from .._engine.media.track_queue import TrackQueue
from .._runtime.driver import Driver
from .._runtime.waiting import WaitQueue


class PacketTap(WaitQueue):
    """A reader with no task. It is served like one, as soon as the engine is at rest.

    So the ``feed`` gets all that a batch of datagrams has brought, in the socket reader's task,
    and may call into any connection. An ``owner`` that has never been read is paused meanwhile,
    until somebody does read it.
    """

    def __init__(
        self,
        track: Track,
        owner: TrackQueue,
        driver: Driver,
        feed: Feed,
        on_end: Callable[[], None],
    ) -> None:
        super().__init__(driver.wakeups)
        self._track = track
        self._owner = owner
        self._driver = driver
        self._feed = feed
        track.feeds += (feed,)
        self._on_end = on_end
        self._borrowed = owner.mode is None and not owner.paused
        packets = owner.take_all() if self._borrowed else []
        owner.paused |= self._borrowed
        self._queue = track.add_queue(packets, "packets")
        self._queue.on_media = self.notify

    def notify(self) -> None:
        self._wakeups.pending[self] = None

    def serve(self) -> None:
        layers, packets = self._track.layers, []
        while (packet := self._queue.take_packet()) is not None:
            # A source that has been replaced may go on for a moment.
            if (source := layers.get(packet.rid)) is None or source.ssrc == packet.ssrc:
                packets.append(packet)
        if packets:
            self._feed.deliver(packets, self._driver.now())
        if self._track.ending is not None:
            self._on_end()

    def close(self) -> None:
        self._track.feeds = tuple(feed for feed in self._track.feeds if feed is not self._feed)
        self._track.remove_queues(self._queue)
        self._queue.close()
        if self._borrowed and not (self._owner.closed or self._owner.abandoned):
            self._owner.paused = False
