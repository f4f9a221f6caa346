"""The public face of media that the peer sends."""

import weakref
from collections.abc import AsyncIterator
from functools import partial
from typing import TYPE_CHECKING, final

import trio
from trio.lowlevel import enable_ki_protection

from .._engine.media.track import Track
from .._engine.media.track_queue import Mode, TrackQueue
from .._home import at_home
from .._model.media import EncodedFrame, RtpPacket
from .._model.media_events import DtmfEvent, TrackState
from .._model.plain import plain_bound, plain_int
from .._model.states import CONNECTION_CLOSED, Ending, Kind
from .._runtime.driver import Driver
from .._runtime.errors import error_for
from .._runtime.waiting import WaitQueue
from .._util import NoPublicConstructor
from .iterators import MediaChannel, StateWatch
from .sound_feed import SoundFeed

if TYPE_CHECKING:
    from .transceiver import RtpTransceiver

MAX_LATENCY = 60.0


def _abandon(reference: "weakref.ref[TrackQueue]") -> None:
    """The garbage collector may call this at any time, so it only leaves a mark."""
    if (queue := reference()) is not None:
        queue.paused = queue.abandoned = True


@final
@at_home()
class RemoteTrack(metaclass=NoPublicConstructor):
    """Audio or video from the peer, for one session.

    Read either `packets` or `frames`: the first read chooses, and the other channel then raises
    `InvalidStateError`. Packets are held from the start, so a prompt reader gets the first
    keyframe. Beyond ``Limits.track_buffer_packets`` and one large frame, the oldest are dropped.

    Tasks that read the same channel share its media between them. See `clone`.
    """

    def __init__(
        self,
        track: Track,
        driver: Driver,
        transceiver: "RtpTransceiver",
        queue: TrackQueue | None = None,
    ) -> None:
        self._home = driver.home
        self._track = track
        self._queue = queue = queue or track.queue
        self._driver = driver
        self._transceiver = transceiver
        # Unordered, so that a reader of the wrong channel gets its error at once.
        self._readers = readers = WaitQueue(driver.wakeups, ordered=False)
        listeners = WaitQueue(driver.wakeups)
        self._watchers = WaitQueue(driver.wakeups, ordered=False)
        queue.on_media = readers.notify
        queue.on_state = self._watchers.notify
        queue.tones.on_change = listeners.notify
        ending = self._ending
        self._packets = MediaChannel(
            driver, readers, self._take_packet, ending, partial(self._drop, "packets")
        )
        self._frames = MediaChannel(
            driver, readers, self._take_frame, ending, partial(self._drop, "frames")
        )
        self._dtmf = MediaChannel(driver, listeners, queue.tones.take, ending, queue.tones.clear)

    def __repr__(self) -> str:
        return f"<RemoteTrack {self.kind} {self.id!r}{', ended' if self.ended else ''}>"

    def _ending(self) -> Ending | None:
        return self._track.ending

    def _take_packet(self) -> RtpPacket | None:
        queue = self._queue
        queue.paused = False
        if queue.mode != "packets":
            self._track.choose("packets", self._driver.now(), queue)
        packet = queue.take_packet()
        if queue.keyframes_needed:
            self._ask_for_keyframes()
        return packet

    def _take_frame(self) -> EncodedFrame | None:
        queue = self._queue
        queue.paused = False
        if queue.mode != "frames":
            self._track.choose("frames", self._driver.now(), queue)
            self._driver.flush()
        frame = queue.take_frame()
        if queue.keyframes_needed:
            self._ask_for_keyframes()
        return frame

    def _ask_for_keyframes(self) -> None:
        self._track.ask_for_keyframes(self._driver.now())
        self._driver.flush()

    def _drop(self, mode: Mode) -> None:
        if self._queue.mode == mode:
            self._queue.close()
            self._queue.paused = self._queue is not self._track.queue  # a clone's are no drops

    def _open_sound_feed(self) -> SoundFeed:
        """For `trio_rtc.media`."""
        return SoundFeed(self._track, self._queue, self._driver, shared=bool(self._readers.waiting))

    @enable_ki_protection
    def clone(self) -> "RemoteTrack":
        """Another reader of the same media, with its own queue, latency and way of reading.

        It starts with what this track still holds. If that leaves it in the middle of video, a
        keyframe is asked for. A reader that falls behind, or closes its channel, affects no other.
        """
        track, own = self._track, self._queue
        is_stale = self.kind == "video" and own.overflowed  # It has lost its keyframe.
        queue = track.add_queue([] if is_stale else own.held_packets())
        queue.chosen_latency = own.chosen_latency
        clone = RemoteTrack._create(track, self._driver, self._transceiver, queue)
        weakref.finalize(clone, _abandon, weakref.ref(queue)).atexit = False
        if (is_stale or own.paused or own.mode is not None) and not self.muted:
            self.request_keyframe()
        return clone

    @property
    def packets(self) -> trio.abc.ReceiveChannel[RtpPacket]:
        """Packets in the order of arrival, with retransmissions unwrapped and no duplicates.

        A packet that held only padding has an empty payload. Forward it too, or the receiver will
        take its sequence number for a loss.
        """
        return self._packets

    @property
    def frames(self) -> trio.abc.ReceiveChannel[EncodedFrame]:
        """Whole frames, in order within each simulcast layer. See `set_latency`."""
        return self._frames

    @property
    def dtmf(self) -> trio.abc.ReceiveChannel[DtmfEvent]:
        """The keys that the peer pressed. Read it beside the media; it holds the last 64."""
        return self._dtmf

    @enable_ki_protection
    def request_keyframe(self, *, rid: str | None = None) -> None:
        """Ask for a keyframe of one simulcast layer, or of all.

        A layer is asked at most twice a second, and calls in between become one later request.
        On audio, or a track that has ended, it does nothing.
        """
        if self._track.ending is not None:
            return
        if rid is not None and rid not in self.rids:
            raise ValueError(f"this track has no layer {rid!r}; its rids are {self.rids}")
        self._track.request_keyframe(rid, self._driver.now())
        self._driver.flush()

    @enable_ki_protection
    def set_latency(self, seconds: float, /) -> None:
        """Set how long `frames` waits for a missing packet. Nothing waits while none is missing.

        Until this is called, video waits longer than `latency` for a packet that is still being
        asked for: about 2 seconds at most. Once set, it also limits the delay that an audio
        decoder aims for.
        """
        if self._driver.closed:
            raise error_for(CONNECTION_CLOSED)
        if not 0 <= seconds <= MAX_LATENCY:
            raise ValueError(f"the latency must be 0 to {MAX_LATENCY:g} seconds, not {seconds}")
        self._track.set_latency(self._queue, float(seconds), self._driver.now())
        self._driver.flush()

    @enable_ki_protection
    def set_max_bitrate(self, bitrate: int | None, /) -> None:
        """Ask the peer to keep this track under so many bits per second. None lifts the limit.

        The request is a REMB, repeated each second. It does nothing if the peer negotiated no REMB
        for the track, as is usual for audio, or if the track has ended.

        A browser has one limit for all that it sends, audio included. It is asked for the sum of
        the tracks' limits, and for none while it sends a video track that has no limit.
        """
        if self._driver.closed:
            raise error_for(CONNECTION_CLOSED)
        if bitrate is not None:
            if isinstance(bitrate, bool) or not isinstance(bitrate, int):
                raise TypeError(f"the bitrate must be an int or None, not {type(bitrate).__name__}")
            if bitrate <= 0:
                raise ValueError(f"the bitrate must be positive, or None for no limit: {bitrate}")
            bitrate = plain_bound("the bitrate", bitrate)
        self._track.set_max_bitrate(bitrate, self._driver.now())
        self._driver.flush()

    def wall_clock_time(self, timestamp: int, /, *, rid: str | None = None) -> float | None:
        """When a packet's or frame's ``timestamp`` was, in seconds since 1970 on the peer's clock.

        Compare the results for two tracks to put them in sync. It is None until the layer's first
        sender report, and right for timestamps within hours of the latest.
        """
        source = self._track.layers.get(rid)
        return source.wall_clock_time(plain_int("timestamp", timestamp)) if source else None

    def watch_state(self) -> AsyncIterator[TrackState]:
        """The current state, then the latest after each change. It ends after ``ended``."""
        return StateWatch(lambda: TrackState(muted=self.muted, ended=self.ended), self._watchers)

    @property
    def latency(self) -> float:
        """How long `frames` waits for a missing packet: 0.2 seconds unless it has been set."""
        return self._queue.latency

    @property
    def muted(self) -> bool:
        """True until media arrives, and after a BYE, a change of direction or 5 s of silence."""
        return self._track.muted

    @property
    def ended(self) -> bool:
        """Whether its transceiver was stopped or its session is over. Media may be left to read."""
        return self._track.ending is not None

    @property
    def kind(self) -> Kind:
        """``"audio"`` or ``"video"``."""
        return self._track.plan.kind

    @property
    def id(self) -> str:
        """The peer's name for this track."""
        return self._track.plan.remote_track_id

    @property
    def stream_ids(self) -> tuple[str, ...]:
        """The peer's streams that it belongs to. Tracks of one stream are meant to play in sync."""
        return self._track.plan.remote_stream_ids

    @property
    def rids(self) -> tuple[str, ...]:
        """The names of its simulcast layers, or nothing without simulcast."""
        return self._track.plan.rids

    @property
    def transceiver(self) -> "RtpTransceiver":
        """The transceiver that receives it."""
        return self._transceiver
