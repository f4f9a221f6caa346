# Written by `python -m tests.aio.stubs`. Do not edit it.
"""`trio_rtc.whip` for asyncio programs. An endpoint runs under uvicorn, and mounts in FastAPI."""

from collections.abc import Awaitable, Callable, Collection, Mapping, MutableMapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, final

import httpx

from trio_rtc.aio import IceServer, PeerConnection, SessionDescription
from trio_rtc.whip import HttpError

__all__ = ["Endpoint", "HttpError", "Request", "Session", "open_endpoint", "open_session"]

@final
class Endpoint:
    """An ASGI application that serves WHIP or WHEP. Make it with `open_endpoint`.

    Every path that reaches it takes offers, and each session gets a path below its offer's.
    """

    async def __call__(
        self,
        scope: MutableMapping[str, Any],
        receive: Callable[[], Awaitable[MutableMapping[str, Any]]],
        send: Callable[[MutableMapping[str, Any]], Awaitable[None]],
    ) -> None:
        """Serve one ASGI request."""

    async def answer(self, offer: SessionDescription, /) -> SessionDescription:
        """Start a session from an offer that came by signalling of your own, and answer it.

        It has no URL, no token is checked, and its request's ``scope`` is empty. Raises
        `HttpError` where a client would get that status.
        """

    @property
    def connections(self) -> Sequence[PeerConnection]:
        """Those of the sessions that have not ended, oldest first. It is a snapshot."""

    async def drain(self) -> None:
        """Refuse all further offers with status 503, and return when the last session has ended.

        The sessions carry on, and their requests are served. Cancelling this ends only the wait.
        """

@final
class Request:
    """A client's offer, which an endpoint's handler accepts, or refuses by raising `HttpError`."""

    async def accept(self, *, partial: bool = False) -> None:
        """Send the answer. Add tracks and set codec preferences before this.

        An answer that would reject a section raises `HttpError` with status 422, unless
        ``partial`` is set and another section is left.
        """

    @property
    def connection(self) -> PeerConnection:
        """It has the offer as its remote description, and stays open until the handler returns."""

    @property
    def scope(self) -> Mapping[str, Any]:
        """The request's ASGI scope, with its ``"path"``, ``"headers"`` and ``"client"``."""

    @property
    def token(self) -> str | None:
        """The client's bearer token, if it sent one."""

@final
class Session:
    """A client's session on a WHIP or WHEP server. Make it with `open_session`."""

    @property
    def ice_servers(self) -> tuple[IceServer, ...]:
        """The STUN and TURN servers that the endpoint named in ``Link`` headers."""

    async def restart_ice(self, *, ice_servers: Sequence[IceServer] | None = None) -> None:
        """Look for a new path, with ``ice_servers`` if given, and return once it is in use.

        Raises `HttpError` if the server refuses, and then the old path is kept.
        """

    @property
    def url(self) -> str:
        """The session's own URL. It is empty if the server gave none."""

def open_endpoint(
    handler: Callable[[Request], Awaitable[object]],
    *,
    open_connection: Callable[[], AbstractAsyncContextManager[PeerConnection]] = ...,
    token: str | None = None,
    ice_servers: Sequence[IceServer] = (),
    origins: Collection[str] = ...,
    max_connections: int = 100,
    max_body_size: int = 262144,
    max_rate: float = 50,
) -> AbstractAsyncContextManager[Endpoint]:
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

def open_session(
    connection: PeerConnection,
    url: str,
    *,
    token: str | None = None,
    client: httpx.AsyncClient | None = None,
) -> AbstractAsyncContextManager[Session]:
    """Connect to a WHIP or WHEP endpoint, and delete the session when the block is left.

    The block starts once ``connection`` is connected.

    Args:
        connection: A new connection with its transceivers: ``"sendonly"`` ones to publish by WHIP,
            or ``"recvonly"`` ones to play by WHEP.
        url: The endpoint.
        token: A bearer token, sent with every request.
        client: For HTTP settings of your own, such as a proxy or a private CA. It is left open.

    Raises:
        HttpError: The server refused the offer.
        ConnectionFailedError: The server could not be reached, by HTTP or by ICE.
        NegotiationError: Its answer is unusable.
    """
