"""As much of ASGI 3 as an endpoint needs, so that it depends on no framework."""

import json
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any, TypeAlias
from urllib.parse import quote

import attrs
import trio

from ._errors import HttpError
from ._headers import media_type

Scope: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send: TypeAlias = Callable[[MutableMapping[str, Any]], Awaitable[None]]

BODY_TIMEOUT = 10.0


@attrs.define
class Response:
    status: int
    headers: list[tuple[str, str]] = attrs.Factory(list)
    body: str = ""

    @classmethod
    def problem(cls, error: HttpError) -> "Response":
        """The error as RFC 9457's problem details."""
        headers = [("content-type", "application/problem+json")]
        if error.status == 401:
            headers.append(("www-authenticate", "Bearer"))
        if error.retry_after is not None:
            headers.append(("retry-after", str(error.retry_after)))
        body = json.dumps({"status": error.status, "detail": error.detail})
        return cls(error.status, headers, body)

    async def send_to(self, send: Send) -> None:
        body = self.body.encode()
        length = [] if self.status == 204 else [("content-length", str(len(body)))]
        headers = [(k.encode(), v.encode("latin-1")) for k, v in (*self.headers, *length)]
        await send({"type": "http.response.start", "status": self.status, "headers": headers})
        await send({"type": "http.response.body", "body": body})


class Incoming:
    """One HTTP request."""

    def __init__(self, scope: Scope, receive: Receive) -> None:
        self.scope = scope
        self.method: str = scope["method"]
        self._receive = receive

    def header(self, name: str) -> str:
        values = (value for key, value in self.scope["headers"] if key.lower() == name.encode())
        return b", ".join(values).decode("latin-1")

    @property
    def path(self) -> str:
        """The path as the client wrote it, wherever we are mounted. It is safe in a header."""
        raw = self.scope.get("raw_path")
        path = quote(raw.partition(b"?")[0], safe="/%") if raw else quote(self.scope["path"])
        root = quote(self.scope.get("root_path", "")).rstrip("/")
        # A path that began with two slashes would name another host in a Location header.
        return "/" + (path if path.startswith(root) else root + path).strip("/")

    async def text(self, expected_type: str, limit: int) -> str:
        if media_type(self.header("content-type")) != expected_type:
            raise HttpError(415, f"the Content-Type must be {expected_type}")
        body = bytearray()
        with trio.move_on_after(BODY_TIMEOUT):
            while (message := await self._receive())["type"] == "http.request":
                body += message.get("body", b"")
                if len(body) > limit:
                    raise HttpError(413, f"the body is over {limit} bytes")
                if not message.get("more_body"):
                    return body.decode(errors="replace")
        raise HttpError(408, "the body did not arrive whole")


async def serve_other(scope: Scope, receive: Receive, send: Send) -> None:
    """Handle a scope that is not HTTP: refuse a WebSocket, or acknowledge lifespan events."""
    if scope["type"] == "websocket":
        await send({"type": "websocket.close"})
    elif scope["type"] == "lifespan":
        for step in ("startup", "shutdown"):
            await receive()
            await send({"type": f"lifespan.{step}.complete"})
