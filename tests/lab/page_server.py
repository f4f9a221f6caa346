"""Serve blank.html on loopback, and pass it functions to run."""

import contextlib
import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from .replies import Replies

_PAGE = Path(__file__).with_name("blank.html").read_bytes()
_LONG_POLL_SECONDS = 20


class PageServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self.commands = queue.Queue()
        self.replies = Replies()
        threading.Thread(target=self.serve_forever, args=(0.2,), daemon=True).start()

    async def call(self, source, args):
        def send(call_id):
            self.commands.put(json.dumps({"id": call_id, "source": source, "args": args}).encode())

        return await self.replies.ask(send)

    def close(self):
        self.commands.put(b"")
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A browser that is killed resets its connections, which is no news."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._reply(200 if self.path == "/" else 404, _PAGE)

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        command = b""
        if self.path == "/result":
            self.server.replies.deliver(json.loads(body))
        else:
            with contextlib.suppress(queue.Empty):
                command = self.server.commands.get(timeout=_LONG_POLL_SECONDS)
        self._reply(200 if command else 204, command)

    def _reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format, *args):
        """Keep the long polls out of the test's output."""
