"""What an audio decoder reads a track through."""

import math

import trio
from trio.lowlevel import enable_ki_protection

from .._engine.media.played_sound import PlayedSound
from .._engine.media.track import Track
from .._engine.media.track_queue import TrackQueue
from .._model.media import RtpPacket
from .._model.states import CONNECTION_CLOSED
from .._runtime.driver import Driver
from .._runtime.errors import error_for
from .._runtime.waiting import WaitQueue


class SoundFeed:
    """A queue of packets that stands in for a track's own, and is read without waiting.

    It takes over what ``owner`` holds, and gives back what is left when it is closed. Meanwhile the
    owner is paused, unless it is ``shared`` with a reader or one turns up: then both get every
    packet.
    """

    def __init__(self, track: Track, owner: TrackQueue, driver: Driver, *, shared: bool) -> None:
        self.journal = driver.journal
        self._track = track
        self._owner = owner
        self._driver = driver
        self._borrowed = not (shared or owner.paused or owner.closed or owner.mode == "packets")
        packets = owner.take_all() if self._borrowed else []
        owner.paused |= self._borrowed
        self._queue = track.add_queue(packets, "sound")
        self._waiters = WaitQueue(driver.wakeups, ordered=False)
        self._queue.on_media = self._waiters.notify
        self.next_arrival = self._queue.next_arrival
        # What the decoder counts for the stats.
        self.drops = self._queue.drops[None]
        self.played = PlayedSound()

    def begin_playing(self) -> None:
        """Have ``played`` show in the stats. A decoder that nobody reads has no say in them."""
        self._queue.played = self.played

    @property
    def ended(self) -> bool:
        return self._track.ending is not None

    @property
    def overflowed(self) -> bool:
        return self._queue.overflowed

    @property
    def latency(self) -> float:
        """As the application has set it, or else infinite."""
        chosen = self._owner.chosen_latency
        return math.inf if chosen is None else chosen

    def take(self) -> RtpPacket:
        """The packet whose time `next_arrival` gave."""
        packet = self._queue.take_packet()
        assert packet is not None
        return packet

    def check_open(self) -> None:
        """Raise if we ended the track, which leaves nothing to read."""
        if self._driver.closed or (self._queue.closed and self.ended):
            raise self.ending()

    def ending(self) -> Exception:
        ending = CONNECTION_CLOSED if self._driver.closed else self._track.ending
        assert ending is not None
        return trio.EndOfChannel() if ending.kind == "peer-closed" else error_for(ending)

    async def wait(self) -> None:
        """Wait until there is a packet, or the feed is closed. Raise if none will come."""
        await self._waiters.wait(self._check_news)

    def _check_news(self) -> None:
        self.check_open()
        if self.next_arrival() == math.inf and not self._queue.closed:
            raise self.ending() if self.ended else trio.WouldBlock

    @enable_ki_protection
    def close(self, unused: list[RtpPacket]) -> None:
        track, owner = self._track, self._owner
        packets = unused + self._queue.held_packets()
        track.remove_queues(self._queue)
        self._queue.close()
        if self._borrowed and owner.paused and not (owner.closed or owner.abandoned):
            owner.paused = False
            track.refill(owner, packets, self._driver.now())
        self._waiters.notify()
        self._driver.flush()
