"""Tell a page what is happening to its call. ``showNotices`` in pages/connect.js shows it."""

import json
from contextlib import suppress

import trio

from trio_rtc import DataChannel, RtcError
from trio_rtc.whip import Request

HANG_UP_TIME = 5


class Notices:
    """A data channel to the page. Other WHIP clients don't ask for one, and are told nothing."""

    def __init__(self, request: Request) -> None:
        self._connection = request.connection
        self._channel: DataChannel | None = None
        if request.scope.get("query_string") == b"notices":
            self._channel = self._connection.create_data_channel("notices", negotiated_id=0)

    async def wait_connected(self) -> None:
        """What is said before this returns is lost."""
        await self._connection.wait_connected()
        if self._channel is not None:
            await self._channel.wait_open()

    def say(self, text: str, **details: object) -> None:
        if self._channel is not None:
            with suppress(trio.WouldBlock, RtcError):  # The page is stuck, or has gone.
                self._channel.send_nowait(json.dumps({"text": text, **details}))

    async def say_last(self, text: str, *, failed: bool = False) -> None:
        """The page hangs up on this: Chromium can lose a message that a close follows at once."""
        self.say(text, end="failed" if failed else "closed")
        if self._channel is not None:
            with trio.move_on_after(HANG_UP_TIME):
                await self._connection.wait_ended()

    async def cancel_on_stop(self, scope: trio.CancelScope) -> None:
        """Cancel ``scope`` when the page sends anything."""
        if self._channel is not None:
            with suppress(trio.EndOfChannel, RtcError):
                await self._channel.receive()
                scope.cancel()
