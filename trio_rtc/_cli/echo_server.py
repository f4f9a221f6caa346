"""The web server of ``trio-rtc echo``. It needs the extra ``web``."""

import json
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import hypercorn.trio
import trio
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from .. import NegotiationError, SessionDescription
from ..whip import Endpoint, HttpError

MAX_BODY_SIZE = 262_144
BODY_TIMEOUT = 10.0
# What echo.html shares with the examples' pages, which the wheel doesn't have.
_SHARED = {"call.js": "text/javascript", "messages.js": "text/javascript", "style.css": "text/css"}


async def _read_offer(request: Request) -> SessionDescription:
    body = bytearray()
    try:
        with trio.fail_after(BODY_TIMEOUT):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BODY_SIZE:
                    raise HttpError(413, f"the body is over {MAX_BODY_SIZE} bytes")
        return SessionDescription.from_dict(json.loads(body))
    except (trio.TooSlowError, ClientDisconnect):
        raise HttpError(408, "the body did not arrive whole") from None
    except NegotiationError as error:
        raise HttpError(400, str(error)) from None
    except (ValueError, RecursionError) as error:
        raise HttpError(400, f"the body is not JSON: {error}") from None


def _application(endpoint: Endpoint) -> Any:
    async def offer(request: Request) -> Response:
        try:
            answer = await endpoint.answer(await _read_offer(request))
        except HttpError as error:
            headers = {} if error.retry_after is None else {"Retry-After": str(error.retry_after)}
            return JSONResponse({"detail": error.detail}, error.status, headers)
        return JSONResponse(answer.to_dict())

    page = files(__package__).joinpath("echo.html").read_text(encoding="utf-8")
    cors = Middleware(CORSMiddleware, allow_origins=["*"], allow_methods=["POST"])
    # A browser that kept the page would show it for the next program at this address.
    uncached = HTMLResponse(page, headers={"Cache-Control": "no-cache"})
    routes = [Route("/", uncached), Route("/offer", offer, methods=["POST"])]
    for name, media_type in _SHARED.items():
        content = (files(__package__) / "pages" / name).read_bytes()
        routes.append(Route(f"/pages/{name}", Response(content, media_type=media_type)))
    return Starlette(routes=routes, middleware=[cors])


async def serve(
    listeners: Sequence[trio.SocketListener],
    endpoint: Endpoint,
    *,
    task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
) -> None:
    config = hypercorn.Config()
    config.bind = [f"fd://{listener.socket.detach()}" for listener in listeners]
    config.loglevel = "WARNING"
    async with trio.open_nursery() as nursery:
        await nursery.start(hypercorn.trio.serve, _application(endpoint), config)
        task_status.started()
