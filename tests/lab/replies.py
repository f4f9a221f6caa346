"""Match replies, which other threads read from a browser, to the Trio tasks that asked."""

import contextlib
import itertools

import trio


class BrowserError(Exception):
    """The browser has exited or does not answer, or the JavaScript threw."""


class Replies:
    """Holds no Trio state between calls, so one browser can serve many `trio.run`s."""

    def __init__(self):
        self._ids = itertools.count(1)
        self._waiters = {}

    async def ask(self, send):
        """Call `send(id)`, and return the reply that has that id."""
        call_id, token = next(self._ids), trio.lowlevel.current_trio_token()
        deliver, replies = trio.open_memory_channel(1)
        self._waiters[call_id] = lambda reply: token.run_sync_soon(deliver.send_nowait, reply)
        try:
            send(call_id)
            return await replies.receive()
        finally:
            self._waiters.pop(call_id, None)

    def deliver(self, reply):
        if waiter := self._waiters.pop(reply.get("id"), None):
            with contextlib.suppress(trio.RunFinishedError):
                waiter(reply)
