"""What the asyncio examples share: run a FastAPI application and its page under uvicorn."""

import argparse
import contextlib
import logging
import socket
import sys

import uvicorn
from fastapi import FastAPI
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from options import PAGES, url_of
from options import parser as parser


def run(args: argparse.Namespace, app: FastAPI, page: str | None = None) -> None:
    """Serve ``app``, with ``pages/<page>`` at ``/``, until Ctrl-C."""
    logging.basicConfig()  # Warnings say why a call carries nothing.
    if page is not None:
        # A browser that kept the page would show it for the next example at this address.
        uncached = {"Cache-Control": "no-cache"}
        app.add_api_route("/", lambda: FileResponse(PAGES / page, headers=uncached))
        app.mount("/pages", StaticFiles(directory=PAGES))
    try:  # Bind first, so that the port is known and a failure is one line.
        family = socket.AF_INET6 if ":" in args.host else socket.AF_INET
        listener = socket.create_server((args.host, args.port), family=family)
    except (OSError, OverflowError) as error:
        sys.exit(f"Can't listen on {args.host} port {args.port}: {error}")
    with listener, contextlib.suppress(KeyboardInterrupt):
        url = url_of(args.host, listener.getsockname()[1])
        print(f"Open {url} and press Ctrl-C to stop", flush=True)
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=5)
        uvicorn.Server(config).run([listener])
