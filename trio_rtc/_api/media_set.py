"""Keeps one public wrapper for each transceiver of a connection."""

from collections.abc import Callable, Sequence

from .._engine.media import MediaRouter
from .._model.plan import TransceiverState
from .._model.states import Direction, Kind
from .._proto.jsep import Negotiator
from .._runtime.waiting import Pump
from .remote_track import RemoteTrack
from .sender import RtpSender
from .transceiver import RtpTransceiver


class MediaSet:
    def __init__(
        self,
        negotiator: Negotiator,
        router: MediaRouter,
        pump: Pump,
        renegotiate: Callable[[], None],
    ) -> None:
        self._negotiator = negotiator
        self._router = router
        self._pump = pump
        self._renegotiate = renegotiate
        self._wrappers: dict[TransceiverState, RtpTransceiver] = {}

    def add_transceiver(
        self, kind: Kind, *, direction: Direction, stream_ids: Sequence[str]
    ) -> RtpTransceiver:
        transceiver = self._wrap(self._negotiator.add_transceiver(kind, direction, stream_ids))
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
                state, self._router.line(state), self._negotiator, self._pump, self._renegotiate
            )
        return self._wrappers[state]
