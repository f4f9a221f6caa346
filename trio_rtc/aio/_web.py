"""The arguments of `trio_rtc.whip` that need more than their types say.

An error in the application's code ends only its own session, as in asyncio's own servers. Under
Trio it leaves the endpoint's block. Here that block is as a rule a server's lifespan, which would
go on serving with a dead endpoint.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import trio

from .. import PeerConnection, RtcError
from ..whip import HttpError, Request
from ._errands import EnteredInAsyncio, IteratedInAsyncio

if TYPE_CHECKING:
    import httpx

_Handler = Callable[[Request], Awaitable[object]]
_Opener = Callable[[], AbstractAsyncContextManager[PeerConnection]]


@contextmanager
def _reporting(*expected: type[Exception]) -> Iterator[None]:
    try:
        yield
    except* expected:
        raise
    except* asyncio.CancelledError:  # of a task of the application's, by someone else
        raise HttpError(503, "the session ended before it was answered") from None  # noqa: ASYNC104
    except* Exception as errors:  # noqa: BLE001 (it is reported)
        error = errors.exceptions[0] if len(errors.exceptions) == 1 else errors
        asyncio.get_running_loop().call_exception_handler(
            {"message": "Unhandled exception in a WHIP session", "exception": error}
        )
        raise HttpError(500, "the server failed") from None


def contained_handler(handler: _Handler) -> _Handler:
    async def handle(request: Request) -> None:
        with _reporting(RtcError, trio.EndOfChannel):
            await handler(request)

    return handle


def contained_opener(opener: _Opener) -> _Opener:
    @asynccontextmanager
    async def open_connection() -> AsyncIterator[PeerConnection]:
        with _reporting(HttpError):
            async with opener() as connection:
                yield connection

    return open_connection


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
