"""The two arguments of `trio_rtc.whip` that need more than their types say."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import trio

from .. import RtcError
from ..whip import HttpError, Request
from ._errands import EnteredInAsyncio, IteratedInAsyncio

if TYPE_CHECKING:
    import httpx

_Handler = Callable[[Request], Awaitable[object]]


def contained(handler: _Handler) -> _Handler:
    """A handler whose bug ends only its own session, as in asyncio's own servers.

    Under Trio the error leaves the endpoint's block. Here that block is as a rule a server's
    lifespan, which would go on serving with a dead endpoint.
    """

    async def handle(request: Request) -> None:
        try:
            await handler(request)
        except* (RtcError, trio.EndOfChannel):
            raise
        except* asyncio.CancelledError:
            raise HttpError(503, "the session ended before it was answered") from None
        except* Exception as errors:  # noqa: BLE001 (it is reported)
            error = errors.exceptions[0] if len(errors.exceptions) == 1 else errors
            asyncio.get_running_loop().call_exception_handler(
                {"message": "Unhandled exception in a WHIP handler", "exception": error}
            )
            raise HttpError(500, "the server failed") from None

    return handle


class ClientInAsyncio:
    """As much of the application's HTTP client as a session uses. Its sockets are asyncio's."""

    def __init__(self, client: "httpx.AsyncClient") -> None:
        self._client = client

    def stream(self, *args: Any, **kwargs: Any) -> AbstractAsyncContextManager[SimpleNamespace]:
        return EnteredInAsyncio(self._client.stream(*args, **kwargs), _response_in_asyncio)


def _response_in_asyncio(response: "httpx.Response") -> SimpleNamespace:
    return SimpleNamespace(
        status_code=response.status_code,
        headers=response.headers,
        aiter_bytes=lambda: IteratedInAsyncio(response.aiter_bytes()),
    )
