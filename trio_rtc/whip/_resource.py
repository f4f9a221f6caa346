"""The server's side of one session: its connection, its handler and its ICE (RFC 9725 4.3)."""

import secrets
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeAlias, final

import trio

from .. import (
    ClosedError,
    ConnectionFailedError,
    IceCandidate,
    InvalidStateError,
    NegotiationError,
    PeerClosedError,
    PeerConnection,
    RtcError,
    SessionDescription,
)
from .._home import at_home
from .._log import Journal, get_logger
from .._patience import in_time
from .._turns import in_turns
from .._util import NoPublicConstructor
from ._errors import HttpError
from ._fragments import SdpFragment, live_sections
from ._rate import RateLimit, weight_of

logger = get_logger("trio_rtc.whip")

Handler: TypeAlias = Callable[["Request"], Awaitable[object]]
OpenConnection: TypeAlias = Callable[[], AbstractAsyncContextManager[PeerConnection]]

# Seconds to gather candidates. After that, the answer is sent with those that it has.
GATHERING_TIMEOUT = 3.0
# Seconds from the offer. A session that has not connected by then is ended, to free its place.
CONNECT_TIMEOUT = 30.0
DRAIN_TIME = 1.0  # for a handler to read what is left once the peer has gone
# Of a session's PATCH requests. A client sends one for each candidate, and one for a restart.
PATCH_RATE, PATCH_BURST = 5, 100
_MAX_CANDIDATES, _CANDIDATES_AT_ONCE = 1024, 64  # A description takes no more by trickle.

_ENDINGS = (ClosedError, PeerClosedError, ConnectionFailedError, trio.EndOfChannel)


@final
@at_home()
class Request(metaclass=NoPublicConstructor):
    """A client's offer, which an endpoint's handler accepts, or refuses by raising `HttpError`."""

    def __init__(self, resource: "Resource", connection: PeerConnection) -> None:
        self._home = connection._home
        self._resource = resource
        self._connection = connection

    @property
    def connection(self) -> PeerConnection:
        """It has the offer as its remote description, and stays open until the handler returns."""
        return self._connection

    @property
    def token(self) -> str | None:
        """The client's bearer token, if it sent one."""
        return self._resource.token

    @property
    def scope(self) -> Mapping[str, Any]:
        """The request's ASGI scope, with its ``"path"``, ``"headers"`` and ``"client"``."""
        return self._resource.scope

    async def accept(self, *, partial: bool = False) -> None:
        """Send the answer. Add tracks and set codec preferences before this.

        An answer that would reject a section raises `HttpError` with status 422, unless
        ``partial`` is set and another section is left.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        await self._resource.accept(self._connection, partial)


class Resource:
    """One session on the server, from its offer to its end.

    `run` opens the connection and calls the handler, in a task of the endpoint's nursery, so the
    session outlives the POST that began it. The POST's task waits in `reply` for the answer or the
    refusal. Later requests call `patch` and `end`.

    An endpoint's sessions share ``desk``, and work on a description only while they hold it. So
    however many offers come together, the calls that are up wait for one at a time.
    """

    def __init__(
        self,
        offer: SessionDescription,
        token: str | None,
        scope: Mapping[str, Any],
        desk: trio.Lock,
    ) -> None:
        self.weight = weight_of(offer.sdp)
        self.patch_limit = RateLimit(PATCH_RATE, PATCH_BURST)
        self._desk = desk
        self.journal: Journal | None = None
        self.token = token
        self.scope = scope
        self.etag = _new_etag()
        self._offer = offer
        self.connection: PeerConnection | None = None
        self._reply: SessionDescription | HttpError | None = None
        self._replied = trio.Event()
        self._ended = trio.Event()
        self._handler_scope = trio.CancelScope()
        self._patching = trio.Lock()

    async def run(self, handler: Handler, open_connection: OpenConnection) -> None:
        """Run the session to its end. Only a bug in the handler raises."""
        try:
            with self._handler_scope:
                async with open_connection() as connection:
                    await self._handle(handler, connection)
        except* HttpError as refusals:  # by `open_connection`
            self._refuse(refusals)
        finally:
            self.connection = None
            self._respond(HttpError(503, "the session ended before it was answered"))
            self._ended.set()

    async def _handle(self, handler: Handler, connection: PeerConnection) -> None:
        self.journal = connection._home.journal
        try:
            await self._set_offer(connection, self._offer)
        except NegotiationError as error:
            self._respond(HttpError(400, str(error)))
            return
        self.connection = connection
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._supervise, connection)
                await handler(Request._create(self, connection))
                self._respond(HttpError(403, "the offer was not accepted"))
                nursery.cancel_scope.cancel()
        except* HttpError as refusals:
            self._refuse(refusals)
        except* _ENDINGS as endings:
            logger.debug("a handler ended with its connection: %r", leaves(endings))
        except* RtcError as errors:  # A peer can cause these, so they must not end the server.
            logger.warning("a handler failed: %r", leaves(errors))

    async def _set_offer(self, connection: PeerConnection, offer: SessionDescription) -> None:
        async with self._desk:
            await in_turns(connection._prepare(offer))
            connection.set_remote_description(offer)

    async def _supervise(self, connection: PeerConnection) -> None:
        async def handshake() -> None:
            async for state in connection.watch_state():
                if state.dtls_state not in ("new", "connecting"):
                    break

        if await in_time(CONNECT_TIMEOUT, handshake):
            await connection.wait_ended()
            await trio.sleep(DRAIN_TIME)
        self.cancel()

    async def accept(self, connection: PeerConnection, partial: bool) -> None:
        async with self._desk:
            applied = _set_answer(connection, await self._checked_answer(connection, partial))
        self._respond(await _gathered(connection, applied))

    async def _checked_answer(
        self, connection: PeerConnection, partial: bool
    ) -> SessionDescription:
        if self._replied.is_set():
            raise InvalidStateError("the request has already been answered")
        offered = await in_turns(live_sections(self._offer.sdp))
        await in_turns(connection._prepare())
        answer = connection.create_answer()
        accepted = await in_turns(live_sections(answer.sdp))
        if not any(accepted) or (offered != accepted and not partial):
            connection._negotiator.review_answer()
            index = [*zip(offered, accepted, strict=False), (True, False)].index((True, False))
            cause = (
                "it has no codec in common with this server, or is outside the BUNDLE group"
                " (set bundle-policy=max-bundle)"
            )
            raise HttpError(422, f"m= section {index + 1} can't be accepted: {cause}")
        return answer

    def _refuse(self, refusals: BaseException) -> None:
        self._respond(next(e for e in leaves(refusals) if isinstance(e, HttpError)))

    def _respond(self, reply: SessionDescription | HttpError) -> None:
        if self._reply is None:
            self._reply = reply
            self._replied.set()

    async def reply(self) -> SessionDescription:
        """Wait for the handler's decision. Return the answer, or raise its `HttpError`."""
        while self._reply is None:
            await self._replied.wait()
        if isinstance(self._reply, HttpError):
            raise self._reply
        return self._reply

    def cancel(self) -> None:
        self._handler_scope.cancel()

    async def end(self) -> None:
        self.cancel()
        await self.wait_ended()

    async def wait_ended(self) -> None:
        await self._ended.wait()

    async def patch(self, text: str, if_match: str) -> tuple[str, str] | None:
        """Apply a PATCH, which trickles candidates or restarts ICE.

        For a restart, return our new SDP fragment and the new ETag.
        """
        async with self._patching:
            tags = {tag.strip() for tag in if_match.split(",")}
            if tags.isdisjoint({self.etag, "*", '"*"'}):  # RFC 9725's example quotes the star.
                raise HttpError(412, "If-Match names another ICE session")
            if (connection := self.connection) is None:
                raise HttpError(404, "the session has ended")
            try:
                return await self._apply(connection, text)
            except NegotiationError as error:
                raise HttpError(400, str(error)) from None
            except ClosedError:
                raise HttpError(404, "the session has ended") from None

    async def _apply(self, connection: PeerConnection, text: str) -> tuple[str, str] | None:
        async with self._desk:
            fragment = await in_turns(SdpFragment.parse(text))
            remote_sdp = (connection._negotiator.given_remote_description or self._offer).sdp
            known = await in_turns(SdpFragment.parse(remote_sdp))
            if fragment.ufrag in (None, known.ufrag):
                await _trickle(connection, fragment)
                return None
            offer = SessionDescription("offer", await in_turns(fragment.put_into(remote_sdp)))
            await in_turns(connection._prepare(offer))
            connection.set_remote_description(offer)
            try:
                await in_turns(connection._prepare())
                applied = _set_answer(connection, None)
            finally:
                if connection.signaling_state == "have-remote-offer":
                    connection.set_remote_description(SessionDescription("rollback"))
        answer = await _gathered(connection, applied)
        self.etag = _new_etag()
        ours = await in_turns(SdpFragment.parse(answer.sdp))
        return await in_turns(ours.serialize(answer.sdp)), self.etag


def leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for inner in error.exceptions for leaf in leaves(inner)]
    return [error]


def _new_etag() -> str:
    return f'"{secrets.token_urlsafe(9)}"'


def _set_answer(
    connection: PeerConnection, answer: SessionDescription | None
) -> SessionDescription:
    try:
        return connection.set_local_description(answer)
    except (OSError, ConnectionFailedError) as error:
        logger.warning("no socket for a session: %s", error)
        raise HttpError(503, "the server has no port left", retry_after=5) from error


async def _gathered(connection: PeerConnection, applied: SessionDescription) -> SessionDescription:
    """The answer once it has its candidates, since a server can't trickle."""
    await in_time(GATHERING_TIMEOUT, connection.wait_gathering_complete)
    return connection.local_description or applied


async def _trickle(connection: PeerConnection, fragment: SdpFragment) -> None:
    texts = (*fragment.candidates[:_MAX_CANDIDATES], *([""] if fragment.complete else []))
    await trio.lowlevel.checkpoint_if_cancelled()
    for start in range(0, len(texts), _CANDIDATES_AT_ONCE):
        some = texts[start : start + _CANDIDATES_AT_ONCE]
        candidates = [IceCandidate(text, username_fragment=fragment.ufrag) for text in some]
        # RFC 9725 4.3.2: discard a bad one and carry on.
        for error in connection._add_ice_candidates(candidates)[:1]:
            logger.info("skipping a trickled candidate: %s", error)
        await trio.lowlevel.checkpoint()
