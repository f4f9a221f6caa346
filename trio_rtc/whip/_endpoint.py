"""The server side of WHIP (RFC 9725 4) and WHEP, as an ASGI application."""

import re
import secrets
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, final

import attrs
import trio

from .. import IceServer, PeerConnection, SessionDescription, open_peer_connection
from .._home import Home, at_home, require_trio
from .._util import NoPublicConstructor
from ._asgi import Incoming, Receive, Response, Scope, Send, serve_other
from ._errors import HttpError
from ._fragments import FRAGMENT_TYPE, SDP_TYPE, with_mux_only
from ._headers import check_token, read_token, same_token, write_links
from ._rate import RateLimit, weight_of
from ._resource import Handler, OpenConnection, Resource

_ID_BYTES = 16  # RFC 9725 5: a session's URL must not be guessable
_SESSION_PATH = re.compile(r"/session/([0-9a-f]{32})$")
_RETRY_AFTER = 5
_MIN_BURST = 200
_PATCHES_PER_CALL = 4

_ENDPOINT_METHODS = "OPTIONS, GET, HEAD, POST"
_SESSION_METHODS = "OPTIONS, GET, HEAD, PATCH, DELETE"
_EXPOSED_HEADERS = "Location, ETag, Link, Accept-Post, Accept-Patch, Retry-After"


@attrs.frozen(kw_only=True)
class _EndpointSettings:
    handler: Handler
    open_connection: OpenConnection
    token: str | None
    links: list[tuple[str, str]]
    origins: frozenset[str]
    max_connections: int
    max_body_size: int
    max_rate: float


@final
@at_home()
class Endpoint(metaclass=NoPublicConstructor):
    """An ASGI application that serves WHIP or WHEP. Make it with `open_endpoint`.

    Every path that reaches it takes offers, and each session gets a path below its offer's.
    """

    def __init__(self, nursery: trio.Nursery, settings: _EndpointSettings) -> None:
        self._home = Home()
        self._nursery = nursery
        self._settings = settings
        self._resources: dict[str, Resource] = {}
        self._draining = False
        self._desk = trio.Lock()
        # A flood of offers must not use up what the calls that are up need for an ICE restart.
        burst = max(_MIN_BURST, 2 * settings.max_connections)
        self._offer_limit = RateLimit(settings.max_rate, burst)
        self._patch_limit = RateLimit(
            _PATCHES_PER_CALL * settings.max_rate, _PATCHES_PER_CALL * burst
        )

    @property
    def connections(self) -> Sequence[PeerConnection]:
        """Those of the sessions that have not ended, oldest first. It is a snapshot."""
        found = (resource.connection for resource in self._resources.values())
        return tuple(connection for connection in found if connection is not None)

    async def drain(self) -> None:
        """Refuse all further offers with status 503, and return when the last session has ended.

        The sessions carry on, and their requests are served. Cancelling this ends only the wait.
        """
        self._draining = True
        await trio.lowlevel.checkpoint()
        for resource in list(self._resources.values()):
            await resource.wait_ended()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serve one ASGI request."""
        if scope["type"] != "http":
            await serve_other(scope, receive, send)
            return
        request = Incoming(scope, receive)
        session = _SESSION_PATH.search(request.path)
        try:
            if request.method == "OPTIONS":
                response = self._options(request, is_session=session is not None)
            elif session is not None:
                response = await self._serve_session(request, session[1])
            else:
                response = await self._serve_endpoint(request)
        except HttpError as error:
            response = Response.problem(error)
        if response.status in (405, 415) or request.method == "OPTIONS":
            response.headers += _abilities(is_session=session is not None)
        response.headers += self._cors(request.header("origin"))
        await response.send_to(send)

    async def answer(self, offer: SessionDescription, /) -> SessionDescription:
        """Start a session from an offer that came by signalling of your own, and answer it.

        It has no URL, no token is checked, and its request's ``scope`` is empty. Raises
        `HttpError` where a client would get that status.
        """
        _, _, answer = await self._start(offer, None, {})
        return answer

    async def _start(
        self, offer: SessionDescription, token: str | None, scope: Mapping[str, Any]
    ) -> tuple[str, Resource, SessionDescription]:
        await trio.lowlevel.checkpoint()
        if offer.type != "offer":
            raise HttpError(400, f"expected an offer, not a description of type {offer.type!r}")
        self._check_room()
        await self._offer_limit.admit(weight_of(offer.sdp))
        self._check_room()
        name = secrets.token_hex(_ID_BYTES)
        resource = self._resources[name] = Resource(offer, token, scope, self._desk)
        self._nursery.start_soon(self._run, name, resource, name="WHIP session")
        try:
            return name, resource, await resource.reply()
        except trio.Cancelled:
            resource.cancel()
            raise

    def _check_room(self) -> None:
        if self._nursery.cancel_scope.cancel_called:
            raise HttpError(503, "the server is shutting down")
        if self._draining:
            raise HttpError(503, "the server is shutting down", retry_after=_RETRY_AFTER)
        if len(self._resources) >= self._settings.max_connections:
            raise HttpError(503, "the server has too many connections", retry_after=_RETRY_AFTER)

    async def _run(self, name: str, resource: Resource) -> None:
        try:
            await resource.run(self._settings.handler, self._settings.open_connection)
        finally:
            del self._resources[name]

    async def _serve_endpoint(self, request: Incoming) -> Response:
        token = _authorize(request, self._settings.token)
        if request.method in ("GET", "HEAD"):  # The type is how a WHEP player recognizes us.
            return Response(200, [("content-type", SDP_TYPE)])
        if request.method != "POST":
            raise HttpError(405, "an endpoint takes an offer by POST")
        sdp = await request.text(SDP_TYPE, self._settings.max_body_size)
        offer = SessionDescription("offer", sdp)
        name, resource, answer = await self._start(offer, token, request.scope)
        headers = [
            ("content-type", SDP_TYPE),
            ("location", f"{request.path.rstrip('/')}/session/{name}"),
            ("etag", resource.etag),
            ("accept-patch", FRAGMENT_TYPE),
        ]
        return Response(201, headers + self._settings.links, with_mux_only(answer.sdp))

    async def _serve_session(self, request: Incoming, name: str) -> Response:
        _authorize(request, self._settings.token)
        resource = self._resources.get(name)
        if resource is None:
            raise HttpError(404, "there is no such session")
        _authorize(request, resource.token)
        if request.method in ("GET", "HEAD"):
            return Response(204)
        if request.method == "DELETE":
            await resource.end()
            return Response(200)
        if request.method != "PATCH":
            raise HttpError(405, "a session takes PATCH and DELETE")
        text = await request.text(FRAGMENT_TYPE, self._settings.max_body_size)
        if not request.header("if-match"):
            raise HttpError(428, "a PATCH needs If-Match: the session's ETag, or * to restart ICE")
        for limit in resource.patch_limit, self._patch_limit:
            await limit.admit(max(weight_of(text), resource.weight))
        restarted = await resource.patch(text, request.header("if-match"))
        if restarted is None:
            return Response(204)
        fragment, etag = restarted
        return Response(200, [("content-type", FRAGMENT_TYPE), ("etag", etag)], fragment)

    def _options(self, request: Incoming, *, is_session: bool) -> Response:
        if request.header("access-control-request-method"):  # A preflight has no token.
            methods = _SESSION_METHODS if is_session else _ENDPOINT_METHODS
            headers = [
                ("access-control-allow-methods", methods),
                ("access-control-allow-headers", "Authorization, Content-Type, If-Match"),
            ]
            return Response(200, headers)
        if self._settings.token is None:
            # Only the handler can authorize this client, so TURN credentials are withheld for now.
            return Response(200, [h for h in self._settings.links if "credential=" not in h[1]])
        _authorize(request, self._settings.token)
        return Response(200, list(self._settings.links))

    def _cors(self, origin: str) -> list[tuple[str, str]]:
        origins = self._settings.origins
        if "*" in origins:
            headers = [("access-control-allow-origin", "*")]
        elif origin in origins:
            headers = [("access-control-allow-origin", origin), ("vary", "Origin")]
        else:
            return [("vary", "Origin")]
        return [*headers, ("access-control-expose-headers", _EXPOSED_HEADERS)]


def _authorize(request: Incoming, expected: str | None) -> str | None:
    token = read_token(request.header("authorization"))
    if expected is not None and not same_token(token, expected):
        raise HttpError(401, "the bearer token is wrong" if token else "a bearer token is needed")
    return token


def _abilities(*, is_session: bool) -> list[tuple[str, str]]:
    if is_session:
        return [("allow", _SESSION_METHODS), ("accept-patch", FRAGMENT_TYPE)]
    return [("allow", _ENDPOINT_METHODS), ("accept-post", SDP_TYPE)]


@asynccontextmanager
async def open_endpoint(
    handler: Handler,
    *,
    open_connection: OpenConnection = open_peer_connection,
    token: str | None = None,
    ice_servers: Sequence[IceServer] = (),
    origins: Collection[str] = ("*",),
    max_connections: int = 100,
    max_body_size: int = 262_144,
    max_rate: float = 50,
) -> AsyncIterator[Endpoint]:
    """Open an `Endpoint`. Leaving the block closes all its sessions.

    Args:
        handler: An async function of a `Request`, run in a task for each offer. The session ends
            when it returns, and it is cancelled when the session ends. An `RtcError` from it ends
            that session; any other exception leaves this block. Under `trio_rtc.aio` it goes to
            the loop's exception handler instead, and the other sessions carry on.
        open_connection: Called for each session's connection, such as
            ``functools.partial(open_peer_connection, codecs=...)``. It too may raise `HttpError`.
        token: The bearer token that every request needs. Without it, the handler can judge
            `Request.token`.
        ice_servers: STUN and TURN servers for clients to use, sent in ``Link`` headers.
        origins: The origins of other sites whose pages may connect (CORS); ``"*"`` is all.
        max_connections: Sessions at once. A further offer gets status 503.
        max_body_size: Bytes in a request. A larger one gets status 413.
        max_rate: Offers in a second, after a burst of twice ``max_connections``, or at least 200.
            A further one waits up to 2 s for its turn, or else gets status 429. A long offer
            counts as several, and PATCH requests may come four times as fast.
    """
    require_trio()
    check_token(token)
    if isinstance(origins, str):
        raise TypeError("origins must be a collection of strings, such as ['https://example.org']")
    if max_connections < 1 or max_body_size < 1:
        raise ValueError("max_connections and max_body_size must be at least 1")
    if not max_rate > 0:
        raise ValueError(f"max_rate must be above 0, not {max_rate!r}")
    settings = _EndpointSettings(
        handler=handler,
        open_connection=open_connection,
        token=token,
        links=[("link", link) for link in write_links(ice_servers)],
        origins=frozenset(origins),
        max_connections=max_connections,
        max_body_size=max_body_size,
        max_rate=max_rate,
    )
    own: BaseException | None = None
    try:
        async with trio.open_nursery() as nursery:
            try:
                yield Endpoint._create(nursery, settings)
            except BaseException as error:
                own = error
                raise
            finally:
                nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        if own is None or group.exceptions != (own,):
            raise
    else:
        return
    # The block's own exception is raised bare, and not inside our nursery's exception group.
    raise own
