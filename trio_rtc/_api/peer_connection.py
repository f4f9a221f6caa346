"""`PeerConnection`: the W3C-style face of one connection. Its contract is docs/closing.md."""

from collections.abc import AsyncIterator, Callable, Sequence
from typing import Literal, TypeVar, final

import trio
from trio.lowlevel import enable_ki_protection

from .._engine.connection import Connection
from .._home import at_home
from .._model.candidate import Trickled
from .._model.errors import NegotiationError
from .._model.ice_server import IceServer
from .._model.limits import Limits
from .._model.plan import DEFAULT_STREAM
from .._model.signalling import IceCandidate, SessionDescription
from .._model.states import (
    ConnectionState,
    Direction,
    DtlsState,
    FailureCode,
    GatheringState,
    IceState,
    Kind,
    PeerState,
    Priority,
    SignalingState,
)
from .._model.stats import PeerStats
from .._runtime.driver import Driver
from .._runtime.driver_tasks import linger
from .._runtime.errors import error_for
from .._steps import Steps
from .._util import NoPublicConstructor
from . import progress
from .arguments import check_type, sequence_of
from .data_channel import DataChannel
from .iterators import LocalCandidates, StateWatch
from .remote_track import RemoteTrack
from .sender import RtpSender
from .trace import Trace
from .transceiver import RtpTransceiver, TransceiverSet

_T = TypeVar("_T")


@final
@at_home()
class PeerConnection(trio.abc.AsyncResource, metaclass=NoPublicConstructor):
    """A connection to one peer at a time. Make it with `open_peer_connection`.

    Negotiation calls are synchronous, and one that raises has changed nothing. Once the connection
    is closed its getters still work, and the other calls raise `ClosedError`.
    """

    def __init__(self, driver: Driver, limits: Limits) -> None:
        self._home = driver.home
        self._driver = driver
        self._limits = limits
        self._connection = driver.connection
        self._negotiator = driver.connection.negotiator
        self._media = TransceiverSet(self._negotiator, driver.media, driver, self._apply_plan)

    def __repr__(self) -> str:
        states = f"{self.connection_state}, signaling {self.signaling_state}"
        return f"<PeerConnection {self.name!r} {states}>"

    def _open(self) -> Connection:
        progress.check_open(self._driver)
        return self._connection

    @enable_ki_protection
    def _apply_plan(self) -> None:
        self._connection.apply_plan(self._driver.now())
        self._driver.flush()

    # Negotiation

    def _prepare(self, remote: SessionDescription | None = None) -> Steps[None]:
        """Most of the work of setting this description, or else the one of ours that is due."""
        negotiator = self._negotiator
        return negotiator.prepare_local() if remote is None else negotiator.prepare_remote(remote)

    def create_offer(self) -> SessionDescription:
        """The offer that `set_local_description` would make now. It changes nothing."""
        return self._open().negotiator.create_offer()

    def create_answer(self) -> SessionDescription:
        """The answer to the remote offer. It changes nothing."""
        return self._open().negotiator.create_answer()

    @enable_ki_protection
    def set_local_description(
        self, description: SessionDescription | None = None, /
    ) -> SessionDescription:
        """Apply ``description``, or else the offer or answer that is due, and start gathering.

        Returns the description to send to the peer. Further candidates come from
        `local_candidates`, or inside the description from `wait_gathering_complete`.
        """
        connection = self._open()
        if description is not None:
            check_type("description", description, SessionDescription)
        applied = connection.set_local_description(description, now := self._driver.now())
        self._driver.recorder.note_description("local", applied, now)
        self._driver.flush()
        return applied

    @enable_ki_protection
    def set_remote_description(self, description: SessionDescription, /) -> None:
        """Apply the peer's description. An offer that meets our own offer rolls ours back.

        Raises `NegotiationError` if it is unusable, and `InvalidStateError` if it is not due.
        """
        connection = self._open()
        check_type("description", description, SessionDescription)
        connection.set_remote_description(description, now := self._driver.now())
        self._driver.recorder.note_description("remote", description, now)
        self._driver.flush()

    @enable_ki_protection
    def add_ice_candidate(self, candidate: IceCandidate | None, /) -> None:
        """Add a trickled candidate, or None for the end of them. Early ones are held."""
        connection = self._open()
        if candidate is not None:
            check_type("candidate", candidate, IceCandidate)
        connection.add_ice_candidates([Trickled.parse(candidate)], self._driver.now())
        self._driver.flush()

    @enable_ki_protection
    def _add_ice_candidates(self, candidates: Sequence[IceCandidate]) -> list[NegotiationError]:
        """Add several for the cost of one. Returns why any were left out."""
        connection, parsed, errors = self._open(), [], []
        for candidate in candidates:
            try:
                parsed.append(Trickled.parse(candidate))
            except NegotiationError as error:
                errors.append(error)
        connection.add_ice_candidates(parsed, self._driver.now())
        self._driver.flush()
        return errors

    @enable_ki_protection
    def restart_ice(
        self, *, new_peer: bool = False, ice_servers: Sequence[IceServer] | None = None
    ) -> None:
        """Make the next offer look for a new path, with ``ice_servers`` if they are given.

        A live session carries on over the new path. After a session has ended, the offer may go to
        a different peer; ``new_peer=True`` first ends a live one, with close_notify.
        """
        connection = self._open()
        if ice_servers is not None:
            ice_servers = sequence_of("ice_servers", ice_servers, IceServer)
        connection.restart_ice(self._driver.now(), new_peer=bool(new_peer), servers=ice_servers)
        self._driver.flush()

    # Channels and media

    @enable_ki_protection
    def create_data_channel(
        self,
        label: str,
        *,
        ordered: bool = True,
        max_retransmits: int | None = None,
        max_packet_lifetime: float | None = None,
        protocol: str = "",
        negotiated_id: int | None = None,
        priority: Priority = "low",
    ) -> DataChannel:
        """Make a channel, which opens once the connection is up. The first needs an offer.

        It is reliable unless one of ``max_retransmits`` and ``max_packet_lifetime`` (seconds) is
        given. With ``negotiated_id`` it is not announced: the peer makes one with the same id.
        Each step up in ``priority`` doubles its share when channels compete, in both directions.
        """
        session = self._open().session
        ending = session.ending or session.channels.ending
        if ending is not None:
            raise error_for(ending)
        channel = session.channels.create(
            label,
            ordered=ordered,
            max_retransmits=max_retransmits,
            max_packet_lifetime=max_packet_lifetime,
            protocol=protocol,
            negotiated_id=negotiated_id,
            priority=priority,
        )
        self._negotiator.need_data()
        self._driver.changes.notify()
        self._driver.flush()
        return DataChannel._create(channel, self._driver, self._limits)

    def add_transceiver(
        self,
        kind: Kind,
        *,
        direction: Direction = "sendrecv",
        stream_ids: Sequence[str] = DEFAULT_STREAM,
        rids: Sequence[str] = (),
    ) -> RtpTransceiver:
        """Add an audio or video section to the next offer. ``stream_ids`` is as in `add_track`.

        With ``rids``, video is sent as simulcast. They name its layers from the smallest to the
        largest, each in 1 to 16 letters and digits.
        """
        self._open()
        return self._media.add_transceiver(kind, direction, stream_ids, rids)

    def add_track(self, kind: Kind, *, stream_ids: Sequence[str] = DEFAULT_STREAM) -> RtpSender:
        """A sender, on a free transceiver (also one made by the remote offer) or a new one.

        If ``stream_ids`` is left out, the track is in a stream that all such tracks of this
        connection share, so that a browser plays them in sync. An empty one means no stream.
        """
        self._open()
        return self._media.add_track(kind, stream_ids=stream_ids)

    async def accept_data_channel(self) -> DataChannel:
        """The next channel that the peer opened, with any messages that have already come."""
        session = self._connection.session

        def accept() -> DataChannel:
            self._open()
            if (channel := session.channels.accept()) is not None:
                return DataChannel._create(channel, self._driver, self._limits)
            ending = session.ending or session.channels.ending
            raise trio.WouldBlock if ending is None else error_for(ending)

        return await self._driver.changes.wait(accept)

    async def accept_track(self) -> RemoteTrack:
        """The next track that the peer's description says it will send."""
        session = self._connection.session

        def accept() -> RemoteTrack:
            if session is self._open().session and (track := self._media.accept_track()):
                return track
            raise trio.WouldBlock if session.ending is None else error_for(session.ending)

        return await self._driver.changes.wait(accept)

    # Ending

    @enable_ki_protection
    def close(self) -> None:
        """End the connection now and for good, and tell the peer. Queued messages are lost."""
        self._driver.close()

    @enable_ki_protection
    async def aclose(self) -> None:
        """Deliver what is queued, then `close`. Gives up after ``linger_time`` of no progress.

        If it gives up, it logs a warning, and `undelivered_messages` says how much was left.
        """
        try:
            await linger(self._driver)
        finally:
            self._driver.close()
        await trio.lowlevel.checkpoint()

    # With an exception this is no checkpoint, so that a cancellation can't replace it.
    async def __aexit__(self, exc_type: type[BaseException] | None, *_: object) -> None:  # noqa: ASYNC910
        if exc_type is None:
            await self.aclose()
        self.close()

    # Waiting

    async def _wait(self, condition: Callable[[Driver], _T]) -> _T:
        return await self._driver.changes.wait(lambda: condition(self._driver))

    async def wait_gathering_complete(self) -> SessionDescription:
        """The local description with all its candidates, for signalling that doesn't trickle."""
        restart_due = progress.awaited_restart(self._driver)
        return await self._wait(lambda driver: progress.gathered(driver, restart_due))

    async def wait_negotiation_needed(self) -> None:
        """Return when signaling is stable and an offer is needed."""
        while True:
            await self._wait(progress.needs_offer)
            # Another task may have negotiated before this one ran.
            if self._open().negotiator.negotiation_needed:
                return

    async def wait_connected(self) -> None:
        """Return when ICE and DTLS are both up; after `restart_ice`, on the new path."""
        await self._wait(progress.connected)

    async def wait_ended(self) -> Literal["closed", "peer-closed", "failed"]:
        """Wait for the session to end, and say how it did."""
        session = self._connection.session

        def ended() -> Literal["closed", "peer-closed", "failed"]:
            if self._driver.closed:
                return "closed"
            if session.ending is None or session.ending.kind == "closed":
                raise trio.WouldBlock
            return session.ending.kind

        return await self._driver.changes.wait(ended)

    def local_candidates(self, *, follow: bool = False) -> AsyncIterator[IceCandidate]:
        """This generation's candidates from its first, ending with the ``""`` marker.

        With ``follow`` it runs on through every restart, until the connection is closed.
        """
        self._open()
        return LocalCandidates(
            self._driver.ice,
            self._driver.changes,
            follow=follow,
            restart_due=progress.awaited_restart(self._driver),
            section=lambda: self._negotiator.bundle_mid,
        )

    def watch_state(self) -> AsyncIterator[PeerState]:
        """The current state, then the latest after each change. It ends after ``"closed"``."""
        return StateWatch(self._connection.state, self._driver.changes)

    # Getters

    def get_stats(self) -> PeerStats:
        """A snapshot of the counters. After `close` they keep their final values."""
        return self._connection.stats(self._driver.now())

    def get_trace(self) -> Trace:
        """The connection's history so far, for ``trio-rtc report``. It still works after close."""
        return Trace._create(self._driver.recorder.to_dict(self._driver.now()))

    @property
    def name(self) -> str:
        """What the log and the trace call it. Log records have it as ``connection``."""
        return self._driver.journal.name

    @property
    def connection_state(self) -> ConnectionState:
        """ICE and DTLS together. A peer's close leaves it ``"connected"``: see `wait_ended`."""
        return self._connection.state().connection_state

    @property
    def signaling_state(self) -> SignalingState:
        """Where offer and answer stand."""
        return self._negotiator.signaling_state

    @property
    def gathering_state(self) -> GatheringState:
        """Whether more local candidates may come."""
        return self._driver.ice.gathering_state

    @property
    def ice_state(self) -> IceState:
        """Whether there is a working path to the peer."""
        return self._driver.ice.state

    @property
    def dtls_state(self) -> DtlsState:
        """The state of the latest session that was negotiated."""
        return self._connection.dtls_state

    @property
    def estimated_bitrate(self) -> int | None:
        """The bits per second that the path allows us, for media and data together, with headers.

        It is None until the peer has reported on some media or a data channel has had data
        waiting for a while, and after the session has ended.
        """
        return self._driver.media.allocator.path_bitrate()

    @property
    def undelivered_messages(self) -> int:
        """How many messages the peer had not acknowledged when their channels ended.

        After a close, 0 means that all that was sent on reliable channels has arrived.
        """
        return self._driver.connection.undelivered_messages

    @property
    def failure_reason(self) -> str | None:
        """Why the session or ICE failed, and what to try."""
        return self._connection.failure_reason

    @property
    def failure_code(self) -> FailureCode | None:
        """The kind of `failure_reason`, as a stable word for programs and metrics."""
        return self._connection.failure_code

    @property
    def local_description(self) -> SessionDescription | None:
        """The pending local description, or else the current one, with the candidates so far."""
        return self._negotiator.local_description

    @property
    def current_local_description(self) -> SessionDescription | None:
        """Our side of the last completed offer and answer."""
        return self._negotiator.current_local_description

    @property
    def pending_local_description(self) -> SessionDescription | None:
        """Our side of the offer and answer in progress."""
        return self._negotiator.pending_local_description

    @property
    def remote_description(self) -> SessionDescription | None:
        """The pending remote description, or else the current one."""
        return self._negotiator.remote_description

    @property
    def current_remote_description(self) -> SessionDescription | None:
        """The peer's side of the last completed offer and answer."""
        return self._negotiator.current_remote_description

    @property
    def pending_remote_description(self) -> SessionDescription | None:
        """The peer's side of the offer and answer in progress."""
        return self._negotiator.pending_remote_description

    @property
    def transceivers(self) -> tuple[RtpTransceiver, ...]:
        """The audio and video transceivers, in the order in which they were made."""
        return self._media.transceivers
