"""What the Trio examples share: serve a page, and take its offers by WHIP or on a WebSocket."""

import argparse
import io
import logging
import signal
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial

import trio
from options import LIMITS, PAGES, url_of
from options import parser as parser

from trio_rtc import DEFAULT_CODECS, Codec, IceOptions, RtcError, open_peer_connection, open_udp_mux
from trio_rtc.whip import HttpError, Request, open_endpoint

try:
    import hypercorn.trio
    from starlette.applications import Starlette
    from starlette.responses import FileResponse
    from starlette.routing import Mount, Route, WebSocketRoute
    from starlette.staticfiles import StaticFiles
    from starlette.websockets import WebSocket
except ModuleNotFoundError:
    sys.exit("This example needs the extra 'web': pip install 'trio-rtc[web]'")

Handler = Callable[[Request], Awaitable[object]]


def run(
    args: argparse.Namespace,
    page: str,
    handlers: Mapping[str, Handler],
    *,
    codecs: Sequence[Codec] = DEFAULT_CODECS,
    one_port: bool = False,
) -> None:
    """Serve ``pages/<page>`` at ``/`` and a WHIP endpoint for each handler, until Ctrl-C.

    With ``one_port``, all media uses the UDP port that has the web server's number.
    """
    trio.run(partial(serve, args, page, handlers, codecs=codecs, one_port=one_port))


async def serve(
    args: argparse.Namespace,
    page: str,
    handlers: Mapping[str, Handler],
    *,
    codecs: Sequence[Codec] = DEFAULT_CODECS,
    one_port: bool = False,
    sockets: Mapping[str, Callable[[WebSocket], Awaitable[None]]] = {},
    beside: Callable[[], Awaitable[object]] = trio.sleep_forever,
) -> None:
    """Like `run`, for a program that is already running Trio.

    ``sockets`` are handlers of WebSockets, by path. ``beside`` runs while it serves.
    """
    logging.basicConfig()  # Warnings say why a call carries nothing.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A file's name may be in any script.
    # A browser that kept the page would show it for the next example at this address.
    uncached = {"Cache-Control": "no-cache"}
    app = Starlette(routes=[Route("/", lambda _: FileResponse(PAGES / page, headers=uncached))])
    app.routes.append(Mount("/pages", StaticFiles(directory=PAGES)))
    app.routes.extend(WebSocketRoute(path, handler) for path, handler in sockets.items())
    config, url, port = await _listen(args.host, args.port)
    async with AsyncExitStack() as stack:
        signals = stack.enter_context(trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM))
        try:
            mux = await stack.enter_async_context(open_udp_mux(port)) if one_port else None
        except OSError as error:
            sys.exit(f"Can't use UDP port {port}: {error}")
        options = IceOptions(mux=mux)
        opener = partial(open_peer_connection, codecs=codecs, ice_options=options, limits=LIMITS)
        for path, handler in handlers.items():
            endpoint = open_endpoint(_contained(handler), open_connection=opener, origins=())
            app.routes.append(
                Route(path + "{rest:path}", await stack.enter_async_context(endpoint))
            )
        async with trio.open_nursery() as nursery:
            await nursery.start(hypercorn.trio.serve, app, config)
            nursery.start_soon(beside)
            print(f"Open {url} and press Ctrl-C to stop", flush=True)
            await anext(signals)
            nursery.cancel_scope.cancel()


def _contained(handler: Handler) -> Handler:
    """An endpoint lets a handler's unexpected error end the program. Here it ends one call."""

    async def handle(request: Request) -> None:
        try:
            await handler(request)
        except* (RtcError, trio.EndOfChannel):
            raise  # The endpoint knows what these mean.
        except* Exception:
            logging.exception("a call has failed")
            raise HttpError(500, "it met an error, which its terminal shows") from None

    return handle


async def _listen(host: str, port: int) -> tuple[hypercorn.Config, str, int]:
    """Bind first, so that the port is known and a failure is one line."""
    try:
        first, *others = await trio.open_tcp_listeners(port, host=host)
    except (OSError, OverflowError) as error:
        sys.exit(f"Can't listen on {host} port {port}: {error}")
    for other in others:
        await other.aclose()
    port = first.socket.getsockname()[1]
    config = hypercorn.Config()
    config.bind, config.loglevel = [f"fd://{first.socket.detach()}"], "WARNING"
    config.websocket_max_message_size = 1 << 20
    return config, url_of(host, port), port
