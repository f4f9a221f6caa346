"""The public face of the audio and video sections."""

from collections.abc import Callable, Sequence
from typing import Literal, final

import trio
from trio.lowlevel import enable_ki_protection

from .._engine.media import MediaRouter
from .._engine.media.track import Track
from .._engine.media.transceiver import Transceiver
from .._home import at_home
from .._model.media import Codec
from .._model.media_events import RtcpMessage
from .._model.plan import TransceiverState
from .._model.states import CONNECTION_CLOSED, Direction, Ending, Kind
from .._proto.jsep import Negotiator
from .._runtime.driver import Driver
from .._runtime.errors import ClosedError
from .._runtime.waiting import WaitQueue
from .._util import NoPublicConstructor
from .iterators import MediaChannel
from .remote_track import RemoteTrack
from .sender import STOPPED, RtpSender

_STOPPED = Ending("closed", STOPPED)


@final
@at_home()
class RtpTransceiver(metaclass=NoPublicConstructor):
    """A sender and, once the peer sends, a remote track, which share one section of the SDP."""

    def __init__(
        self,
        state: TransceiverState,
        transceiver: Transceiver,
        negotiator: Negotiator,
        driver: Driver,
        renegotiate: Callable[[], None],
    ) -> None:
        self._home = driver.home
        self._state = state
        self._transceiver = transceiver
        self._negotiator = negotiator
        self._driver = driver
        self._renegotiate = renegotiate
        self._sender: RtpSender = RtpSender._create(transceiver.sender, driver, self)
        self._track: tuple[Track, RemoteTrack] | None = None
        readers = WaitQueue(driver.wakeups)
        transceiver.reports.on_change = readers.notify
        self._rtcp = MediaChannel(
            driver, readers, transceiver.reports.take, self._ending, transceiver.reports.clear
        )

    def __repr__(self) -> str:
        return f"<RtpTransceiver {self.kind} {self.direction}, mid {self.mid!r}>"

    def _ending(self) -> Ending | None:
        return _STOPPED if self._transceiver.sender.stopped else None

    def _check_open(self) -> None:
        if self._transceiver.sender.stopped:
            raise ClosedError(CONNECTION_CLOSED.reason if self._driver.closed else STOPPED)

    @enable_ki_protection
    def set_direction(self, direction: Direction, /) -> None:
        """Say which ways media should flow. It takes effect with the next offer and answer."""
        self._check_open()
        self._negotiator.set_direction(self._state, direction)
        self._renegotiate()

    @enable_ki_protection
    def set_codec_preferences(self, codecs: Sequence[Codec], /) -> None:
        """Choose and order the codecs of the next offer or answer. Empty restores the default."""
        self._check_open()
        self._negotiator.set_codec_preferences(self._state, codecs)
        self._renegotiate()

    @enable_ki_protection
    def stop(self) -> None:
        """End the sender and the track for good. The next offer frees the section for reuse."""
        if not self._transceiver.sender.stopped:
            self._negotiator.stop_transceiver(self._state)
            self._renegotiate()

    @property
    def kind(self) -> Kind:
        """``"audio"`` or ``"video"``."""
        return self._state.kind

    @property
    def mid(self) -> str | None:
        """The name of its section, once a description has given it one."""
        return self._state.mid

    @property
    def direction(self) -> Direction | Literal["stopped"]:
        """The direction that we want."""
        return self._state.direction

    @property
    def current_direction(self) -> Direction | Literal["stopped"] | None:
        """The direction that was last negotiated, from our side."""
        return self._state.current_direction

    @property
    def sender(self) -> RtpSender:
        """Its sender, which stays the same for life."""
        return self._sender

    @property
    def remote_track(self) -> RemoteTrack | None:
        """What this session's peer sends here: the same object that ``accept_track`` gives."""
        track = self._transceiver.track
        if track is None:
            self._track = None
            return None
        if self._track is None or self._track[0] is not track:
            self._track = (track, RemoteTrack._create(track, self._driver, self))
        return self._track[1]

    @property
    def rtcp(self) -> trio.abc.ReceiveChannel[RtcpMessage]:
        """The peer's RTCP about this section, in both directions. It holds the last 64 messages.

        Reading is optional: the library has already acted on each. Like the sender, the channel
        carries on to a new peer, and raises `ClosedError` once the transceiver is stopped.
        """
        return self._rtcp


class TransceiverSet:
    """Keeps one `RtpTransceiver` for each of a connection's transceivers."""

    def __init__(
        self,
        negotiator: Negotiator,
        router: MediaRouter,
        driver: Driver,
        renegotiate: Callable[[], None],
    ) -> None:
        self._negotiator = negotiator
        self._router = router
        self._driver = driver
        self._renegotiate = renegotiate
        self._wrappers: dict[TransceiverState, RtpTransceiver] = {}

    def add_transceiver(
        self, kind: Kind, direction: Direction, stream_ids: Sequence[str], rids: Sequence[str]
    ) -> RtpTransceiver:
        state = self._negotiator.add_transceiver(kind, direction, stream_ids, rids)
        transceiver = self._wrap(state)
        self._renegotiate()
        return transceiver

    def add_track(self, kind: Kind, *, stream_ids: Sequence[str]) -> RtpSender:
        transceiver = self._wrap(self._negotiator.add_track(kind, stream_ids))
        self._renegotiate()
        return transceiver.sender

    @property
    def transceivers(self) -> tuple[RtpTransceiver, ...]:
        return tuple(map(self._wrap, self._negotiator.transceivers))

    def accept_track(self) -> RemoteTrack | None:
        track = self._router.accept()
        return None if track is None else self._wrap(track.plan.transceiver).remote_track

    def _wrap(self, state: TransceiverState) -> RtpTransceiver:
        if state not in self._wrappers:
            listed = self._negotiator.transceivers
            if len(self._wrappers) >= len(listed):  # so some have been stopped and recycled
                self._wrappers = {s: self._wrappers[s] for s in listed if s in self._wrappers}
            self._wrappers[state] = RtpTransceiver._create(
                state,
                self._router.transceiver(state),
                self._negotiator,
                self._driver,
                self._renegotiate,
            )
        return self._wrappers[state]
