"""Serve blank.html on loopback, and pass it functions to run."""

import json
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
        self._commands = {}  # by id, until the page says that it has them
        self._changed = threading.Condition()
        self.replies = Replies()
        threading.Thread(target=self.serve_forever, args=(0.2,), daemon=True).start()

    async def call(self, source, args):
        def send(call_id):
            command = json.dumps({"id": call_id, "source": source, "args": args})
            with self._changed:
                self._commands[call_id] = command.encode()
                self._changed.notify_all()

        return await self.replies.ask(send)

    def command_after(self, last_id):
        """A poll takes nothing away, because Firefox aborts it when the network changes."""
        with self._changed:
            self._commands = {key: each for key, each in self._commands.items() if key > last_id}
            if not self._commands:
                self._changed.wait(_LONG_POLL_SECONDS)
            return next(iter(self._commands.values()), b"")

    def close(self):
        with self._changed:
            self._changed.notify_all()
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
            command = self.server.command_after(int(body))
        self._reply(200 if command else 204, command)

    def _reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format, *args):
        """Keep the long polls out of the test's output."""
