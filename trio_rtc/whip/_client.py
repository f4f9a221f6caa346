"""The client side of WHIP (RFC 9725 4) and WHEP, with WHEP's counter-offer."""

import math
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING, final

import attrs
import trio

from .. import (
    ClosedError,
    ConnectionFailedError,
    IceServer,
    InvalidStateError,
    NegotiationError,
    PeerConnection,
    RtcError,
    SessionDescription,
)
from .._home import at_home, require_trio
from .._log import get_logger
from .._steps import finish
from .._turns import in_turns
from .._util import NoPublicConstructor
from ._errors import HttpError
from ._fragments import (
    FRAGMENT_TYPE,
    SDP_TYPE,
    SdpFragment,
    in_one_stream,
    live_sections,
    with_mux_only,
)
from ._headers import check_token, media_type, read_links

if TYPE_CHECKING:
    import httpx

    from ._http import Http, Reply

logger = get_logger("trio_rtc.whip")

# Seconds to gather candidates before a description is sent. Later ones are trickled.
GATHERING_WAIT = 0.5
# If ICE has not connected after this many seconds, it restarts with the endpoint's ICE servers.
DIRECT_TIMEOUT = 3.0
DELETE_TIMEOUT = 2.0


@final
@at_home()
class Session(metaclass=NoPublicConstructor):
    """A client's session on a WHIP or WHEP server. Make it with `open_session`."""

    def __init__(self, connection: PeerConnection, http: "Http", reply: "Reply") -> None:
        self._home = connection._home
        self._connection = connection
        self._http = http
        self._url = reply.session_url()
        self._status = reply.status
        self._etag: str | None = reply.headers.get("etag")
        self._ice_servers = read_links(reply.headers.get_list("link"))
        # The candidates that the server has been sent. "" stands for end-of-candidates.
        self._sent: set[str] = set()
        self._restarting = trio.Lock()

    @property
    def url(self) -> str:
        """The session's own URL. It is empty if the server gave none."""
        return str(self._url or "")

    @property
    def ice_servers(self) -> tuple[IceServer, ...]:
        """The STUN and TURN servers that the endpoint named in ``Link`` headers."""
        return self._ice_servers

    async def restart_ice(self, *, ice_servers: Sequence[IceServer] | None = None) -> None:
        """Look for a new path, with ``ice_servers`` if given, and return once it is in use.

        Raises `HttpError` if the server refuses, and then the old path is kept.
        """
        async with self._restarting:
            await self._restart(ice_servers)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._trickle)
                with suppress(RtcError):
                    await self._connection.wait_connected()
                nursery.cancel_scope.cancel()
            await self._connection.wait_connected()  # raises it again, outside the nursery

    async def _begin(self, reply: "Reply", offer: SessionDescription) -> None:
        connection = self._connection
        self._note_sent(finish(SdpFragment.parse(offer.sdp)))
        if reply.status == 406:
            # A WHEP server has declined our offer and made a counter-offer, which we answer.
            await _set_remote(connection, SessionDescription("offer", reply.text))
            answer = await _describe(connection)
            await self._patch({"Content-Type": SDP_TYPE}, with_mux_only(answer.sdp))
        else:
            answer = SessionDescription("answer", reply.text)
            await _set_remote(connection, answer)
        if not any(await in_turns(live_sections(answer.sdp))):
            raise NegotiationError("the answer rejects every section: is there a common codec?")
        if reply.status == 406:
            self._note_sent(await in_turns(SdpFragment.parse(answer.sdp)))
        await self._connect()

    async def _connect(self) -> None:
        connection = self._connection
        # A server that sends no ETag does not support ICE restarts.
        if self._ice_servers and self._etag:
            await self._trickle_until_connected(DIRECT_TIMEOUT)
            candidates = connection.get_stats().ice.local_candidates
            has_relay = any(candidate.type == "relay" for candidate in candidates)
            if connection.ice_state in ("new", "checking", "failed") and not has_relay:
                try:
                    await self._restart(self._ice_servers)
                except HttpError as error:
                    logger.info("can't restart ICE to use the endpoint's servers: %s", error)
        await self._trickle_until_connected(math.inf)
        if connection.dtls_state != "connected":
            if connection.ice_state == "failed":
                raise ConnectionFailedError(connection.failure_reason)
            await connection.wait_connected()  # raises the cause

    async def _trickle_until_connected(self, patience: float) -> None:
        """Trickle candidates until we connect or fail, or for at most ``patience`` seconds."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._trickle)
            with trio.move_on_after(patience):
                async for state in self._connection.watch_state():
                    ended = state.dtls_state in ("failed", "closed") or state.ice_state == "failed"
                    if ended or state.connection_state == "connected":
                        break
            nursery.cancel_scope.cancel()

    async def _trickle(self) -> None:
        """Send new candidates by PATCH, one request at a time.

        Each request carries all that were gathered while the one before it was under way.
        """
        try:
            async for candidate in self._connection.local_candidates():
                local = self._connection.local_description
                if local is None or candidate.candidate in self._sent:
                    continue
                known = finish(SdpFragment.parse(local.sdp))
                new = tuple(text for text in known.candidates if text not in self._sent)
                headers = {"Content-Type": FRAGMENT_TYPE, "If-Match": self._etag or "*"}
                body = finish(attrs.evolve(known, candidates=new).serialize(local.sdp))
                await self._patch(headers, body)
                self._note_sent(known)
        except (HttpError, ConnectionFailedError, ClosedError, NegotiationError) as error:
            # Trickle is optional, and the server learns our addresses from our checks.
            logger.info("candidates are no longer trickled: %s", error)

    def _note_sent(self, fragment: SdpFragment) -> None:
        self._sent = {*fragment.candidates, *([""] if fragment.complete else [])}

    async def _restart(self, ice_servers: Sequence[IceServer] | None) -> None:
        connection, remote = self._connection, self._connection._negotiator.given_remote_description
        if remote is None or connection.signaling_state not in ("stable", "closed"):
            raise InvalidStateError("the connection is being negotiated by something else")
        self._require_url()
        connection.restart_ice(ice_servers=ice_servers)
        try:
            offer = await _describe(connection)
            ours = finish(SdpFragment.parse(offer.sdp))
            headers = {"Content-Type": FRAGMENT_TYPE, "If-Match": "*"}
            reply = await self._patch(headers, finish(ours.serialize(offer.sdp)))
            if not reply.text.strip():
                raise HttpError(reply.status, "the server did not restart ICE")
            # The answer is made from the server's last description. After a counter-offer that was
            # an offer, whose actpass an answer can't have. We were active, so it is passive.
            sdp = re.sub("(?i)a=setup:actpass", "a=setup:passive", remote.sdp)
            theirs = await in_turns(SdpFragment.parse(reply.text))
            answer = SessionDescription("answer", await in_turns(theirs.put_into(sdp)))
            await _set_remote(connection, answer)
        finally:
            if connection.signaling_state not in ("stable", "closed"):
                connection.set_local_description(SessionDescription("rollback"))
        self._etag = reply.headers.get("etag", self._etag)
        self._note_sent(ours)

    def _require_url(self) -> "httpx.URL":
        if self._url is None:
            raise HttpError(self._status, "the server gave no Location for the session")
        return self._url

    async def _patch(self, headers: dict[str, str], body: str) -> "Reply":
        reply = await self._http.request("PATCH", self._require_url(), headers, body)
        if reply.status // 100 != 2:
            raise reply.error()
        return reply

    async def _delete(self) -> None:
        with trio.move_on_after(DELETE_TIMEOUT, shield=True):
            try:
                await self._http.request("DELETE", self._require_url(), {})
            except (HttpError, ConnectionFailedError) as error:
                logger.info("the session was not deleted: %s", error)


async def _set_remote(connection: PeerConnection, description: SessionDescription) -> None:
    await in_turns(connection._prepare(description))
    connection.set_remote_description(description)


async def _describe(connection: PeerConnection) -> SessionDescription:
    await in_turns(connection._prepare())
    applied = connection.set_local_description()
    with trio.move_on_after(GATHERING_WAIT):
        await connection.wait_gathering_complete()
    return connection.local_description or applied


async def _post(
    connection: PeerConnection, http: "Http", url: "httpx.URL"
) -> tuple[Session, "Reply", SessionDescription]:
    offer = await _describe(connection)
    body = with_mux_only(in_one_stream(offer.sdp))
    reply = await http.request("POST", url, {"Content-Type": SDP_TYPE}, body)
    is_sdp = media_type(reply.headers.get("content-type", "")) == SDP_TYPE
    if reply.status // 100 != 2 and not (reply.status == 406 and is_sdp):
        raise reply.error()
    session = Session._create(connection, http, reply)
    if not session.url and not re.match(r"[\s\ufeff]*v=", reply.text):
        cause = "the response has no Location and no SDP: is this a WHIP or WHEP URL?"
        raise HttpError(reply.status, cause)
    return session, reply, offer


@asynccontextmanager
async def open_session(
    connection: PeerConnection,
    url: str,
    *,
    token: str | None = None,
    client: "httpx.AsyncClient | None" = None,
) -> AsyncIterator[Session]:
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
    require_trio()
    try:
        from ._http import Http, new_client, parse_url
    except ModuleNotFoundError as error:
        raise ImportError("the WHIP client needs httpx: pip install 'trio-rtc[web]'") from error
    check_token(token)
    endpoint = parse_url(url)
    if connection.signaling_state != "closed" and connection.remote_description is not None:
        raise InvalidStateError("a session needs a connection that has not been negotiated")
    async with AsyncExitStack() as stack:
        http = Http(client or await stack.enter_async_context(new_client()), token)
        session, reply, offer = await _post(connection, http, endpoint)
        stack.push_async_callback(session._delete)
        await session._begin(reply, offer)
        yield session
