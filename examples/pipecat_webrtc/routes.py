"""The HTTP side of Pipecat's small WebRTC protocol, as a FastAPI router.

A client may first POST to ``/start``, and then puts ``/sessions/ID`` before ``/api/offer``. There,
it POSTs its offers and PATCHes its candidates. The first answer gives it a ``pc_id``, which it
names from then on. The stock client gives up on a 4xx status, and tries again after a 5xx.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Literal, TypeVar
from uuid import uuid4

from fastapi import APIRouter, FastAPI, HTTPException, Request
from loguru import logger
from pydantic import AliasChoices, BaseModel, Field, ValidationError
from starlette.requests import ClientDisconnect

from trio_rtc import aio

from .call import Call

MAX_BODY_SIZE = 1 << 18
MAX_CANDIDATES = 100  # in one request
SESSIONS_PER_CALL = 4  # So many of /start's results are remembered, for each of max_calls.
STOPPING_TIME = 5.0  # A bot that outlasts its cancellation by this long is cancelled again.

Bot = Callable[[Call], Awaitable[object]]
_Form = TypeVar("_Form", bound=BaseModel)


class _Start(BaseModel):
    transport: Literal["webrtc"] | None = None
    createDailyRoom: Literal[False] | None = None
    body: Any = None


class _Offer(BaseModel):
    type: Literal["offer"]
    sdp: str
    pc_id: str | None = None
    restart_pc: bool | None = None
    body: Any = Field(None, validation_alias=AliasChoices("requestData", "request_data"))


class _Candidate(BaseModel):
    candidate: str | None
    sdp_mid: str | None = None
    sdp_mline_index: int | None = Field(None, ge=0)


class _Candidates(BaseModel):
    pc_id: str
    candidates: list[_Candidate] = Field(max_length=MAX_CANDIDATES)


def make_router(
    bot: Bot,
    *,
    open_connection: Callable[[], Awaitable[aio.PeerConnection]] = aio.open_peer_connection,
    ice_servers: Sequence[aio.IceServer] = (),
    max_calls: int = 20,
    connect_time: float = 30.0,
    reconnect_time: float = 15.0,
) -> APIRouter:
    """The routes, for ``app.include_router``. The app's shutdown ends their calls.

    Args:
        bot: Run in a task for each call, which ends when it returns. An exception is logged.
        open_connection: Called for each call's connection, such as
            ``functools.partial(aio.open_peer_connection, ice_servers=...)``.
        ice_servers: STUN and TURN servers that ``/start`` gives to clients. There is no default.
        max_calls: Bots at once. A further offer gets status 503.
        connect_time: The seconds that a client has to connect, from its offer.
        reconnect_time: The seconds that it has to come back, once ICE has lost it.
    """
    server = _Server(bot, open_connection, ice_servers, max_calls, (connect_time, reconnect_time))
    router = APIRouter(lifespan=server.lifespan)
    router.add_api_route("/start", server.start, methods=["POST"])
    for path in ("/api/offer", "/sessions/{session_id}/api/offer"):
        router.add_api_route(path, server.offer, methods=["POST"])
        router.add_api_route(path, server.add_candidates, methods=["PATCH"])
    return router


class _Server:
    def __init__(
        self,
        bot: Bot,
        open_connection: Callable[[], Awaitable[aio.PeerConnection]],
        ice_servers: Sequence[aio.IceServer],
        max_calls: int,
        times: tuple[float, float],
    ) -> None:
        self._bot = bot
        self._open_connection = open_connection
        self._ice_servers = [_describe(server) for server in ice_servers]
        self._max_calls = max_calls
        self._times = times
        self._sessions: dict[str, str] = {}  # bodies, as JSON because that is far smaller
        self._calls: dict[str, Call] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._answering = 0  # first offers, whose calls have no task yet

    @asynccontextmanager
    async def lifespan(self, app: FastAPI) -> AsyncIterator[None]:
        try:
            yield
        finally:
            await self._stop_bots()

    async def start(self, request: Request) -> dict[str, Any]:
        form = await _read(request, _Start)
        session_id = str(uuid4())
        self._sessions[session_id] = json.dumps(form.body)
        if len(self._sessions) > SESSIONS_PER_CALL * self._max_calls:
            del self._sessions[next(iter(self._sessions))]
        return {"sessionId": session_id, "iceConfig": {"iceServers": self._ice_servers}}

    async def offer(self, request: Request) -> dict[str, str]:
        form = await _read(request, _Offer)
        with _refusing():
            offer = aio.SessionDescription.from_dict({"type": form.type, "sdp": form.sdp})
            if form.pc_id:
                call = self._find(form.pc_id)
                answer = await call.answer(offer, reconnects=bool(form.restart_pc))
            else:
                session_id = request.path_params.get("session_id")
                call, answer = await self._begin(offer, form.body, session_id)
        return {**answer.to_dict(), "pc_id": call.pc_id}

    async def add_candidates(self, request: Request) -> dict[str, str]:
        form = await _read(request, _Candidates)
        connection = self._find(form.pc_id).connection
        errors = []
        for each in form.candidates:
            candidate = aio.IceCandidate(
                each.candidate or "", sdp_mid=each.sdp_mid, sdp_mline_index=each.sdp_mline_index
            )
            try:
                connection.add_ice_candidate(candidate)
            except aio.RtcError as error:  # The client won't send the others again.
                errors.append(str(error))
        if errors:
            raise HTTPException(400, "; ".join(errors))
        return {"status": "success"}

    def _find(self, pc_id: str) -> Call:
        call = self._calls.get(pc_id)
        if call is None or call.is_over:
            raise HTTPException(404, "no call has this pc_id; it may have ended")
        return call

    async def _begin(
        self, offer: aio.SessionDescription, body: Any, session_id: str | None
    ) -> tuple[Call, aio.SessionDescription]:
        if session_id is not None:
            if session_id not in self._sessions:
                raise HTTPException(404, "there is no such session; POST to /start for a new one")
            body = body or json.loads(self._sessions[session_id])
        if len(self._calls) + self._answering >= self._max_calls:
            raise HTTPException(503, "too many calls", headers={"Retry-After": "5"})
        self._answering += 1
        try:
            call = Call(await self._open_connection(), {} if body is None else body, session_id)
            try:
                answer = await call.answer(offer)
            except BaseException:
                call.connection.close()
                await call.connection.aclose()
                raise
        finally:
            self._answering -= 1
        self._calls[call.pc_id] = call
        task = asyncio.create_task(self._host(call))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return call, answer

    async def _host(self, call: Call) -> None:
        try:
            await call.run(self._bot, *self._times)
        except Exception:  # noqa: BLE001 - One bot's fault must not reach the others.
            logger.exception("The bot failed, so its call has ended")
        finally:
            del self._calls[call.pc_id]

    async def _stop_bots(self) -> None:
        await asyncio.sleep(0)  # A task that is cancelled before it begins would not clean up.
        while self._tasks:
            for call in self._calls.values():
                call.hang_up()  # or a pipeline that has had its EndFrame would finish speaking
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks, timeout=STOPPING_TIME)


def _describe(server: aio.IceServer) -> dict[str, object]:
    """As the browser's ``RTCIceServer``."""
    fields = {"urls": server.urls, "username": server.username, "credential": server.credential}
    return {name: value for name, value in fields.items() if value}


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except aio.ClosedError:
        raise HTTPException(404, "the call has ended") from None
    except aio.RtcError as error:
        raise HTTPException(400, str(error)) from None


async def _read(request: Request, form: type[_Form]) -> _Form:
    """FastAPI's own way would read a body of any size."""
    # Another site's page can't send this type without the server's leave (CORS).
    if request.headers.get("content-type", "").split(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "the Content-Type must be application/json")
    body = bytearray()
    try:
        async for piece in request.stream():
            body += piece
            if len(body) > MAX_BODY_SIZE:
                raise HTTPException(413, f"the body is over {MAX_BODY_SIZE} bytes")
        return form.model_validate_json(body or b"{}")
    except ClientDisconnect:
        raise HTTPException(400, "the body was cut short") from None
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the body"
        raise HTTPException(400, f"{place}: {first['msg']}") from None
