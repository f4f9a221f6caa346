"""The data channel of Pipecat's small WebRTC protocol.

The client sends ``ping: 123`` each second, which needs no reply. All else is JSON. An object of the
form ``{"type": "signalling", "message": {"type": ...}}`` is the transport's own: ``trackStatus``
from the client, and ``renegotiate`` or ``peerLeft`` from the bot. Any other is RTVI's or the app's.
"""

import asyncio
import json
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

from loguru import logger

from trio_rtc import aio

MAX_UNSENT_SIZE = 1 << 20  # bytes held for a channel that is not open, or is full
MAX_UNREAD = 32  # messages. More wait in the channel, which then slows the client down.
_TRACKS = range(3)


class Messages:
    """A call's messages in both directions, over one channel after another.

    Attributes:
        dropped: How many were malformed, too large, or beyond the bound.
        turned_off: The places in the offer of the tracks that the client says are off.
        on_track_status: Called when the client has spoken of a track.
    """

    def __init__(self) -> None:
        self.dropped = 0
        self.turned_off: set[int] = set()
        self.on_track_status: Callable[[], object] = lambda: None
        self._unsent: deque[str] = deque()
        self._unsent_size = 0
        self._has_unsent = asyncio.Event()
        self._all_sent = asyncio.Event()
        self._unread: asyncio.Queue[dict[str, Any] | None] = asyncio.Queue(MAX_UNREAD)
        self._has_channel = False
        self._is_ended = False

    def send(self, message: Any) -> None:
        text = json.dumps(message)  # ASCII, so its length is its size
        if self._unsent_size + len(text) > MAX_UNSENT_SIZE:
            self._drop(f"over {MAX_UNSENT_SIZE} bytes would be waiting for the client")
        else:
            self._queue(text)

    def signal(self, kind: Literal["renegotiate", "peerLeft"]) -> None:
        """Queue a signalling message, for which there is always room."""
        text = json.dumps({"type": "signalling", "message": {"type": kind}})
        if text not in self._unsent:
            self._queue(text)

    async def flush(self) -> None:
        """Wait until the channel, if there is one, has taken all that is queued."""
        if self._has_channel:
            await self._all_sent.wait()

    async def receive(self) -> dict[str, Any] | None:
        """The client's next app message, or None after its last."""
        return None if self._is_ended and self._unread.empty() else await self._unread.get()

    def end(self) -> None:
        self._is_ended = True
        if self._unread.empty():
            self._unread.put_nowait(None)

    async def exchange(self, channel: aio.DataChannel) -> None:
        """Use this channel until it ends."""
        self._has_channel = True
        try:
            async with asyncio.TaskGroup() as tasks:
                writing = tasks.create_task(self._write(channel))
                with suppress(aio.RtcError):
                    async for text in channel:
                        await self._take(text)
                writing.cancel()
        finally:
            self._has_channel = False
            self._all_sent.set()

    def _queue(self, text: str) -> None:
        self._unsent.append(text)
        self._unsent_size += len(text)
        self._all_sent.clear()
        self._has_unsent.set()

    async def _write(self, channel: aio.DataChannel) -> None:
        while await self._has_unsent.wait():
            while self._unsent:
                try:
                    await channel.send(self._unsent[0])
                except aio.MessageTooLargeError as error:
                    self._drop(str(error))
                except aio.RtcError:
                    return  # The message waits for the next channel.
                self._unsent_size -= len(self._unsent.popleft())
            self._has_unsent.clear()
            self._all_sent.set()

    async def _take(self, text: str | bytes) -> None:
        if isinstance(text, str) and text.startswith("ping"):
            return
        try:
            message = json.loads(text)
        except (ValueError, RecursionError):
            message = None
        match message:
            case {
                "type": "signalling",
                "message": {"type": "trackStatus", "receiver_index": int(i), "enabled": bool(on)},
            } if i in _TRACKS:
                (self.turned_off.discard if on else self.turned_off.add)(i)
                self.on_track_status()
            case {"type": "signalling"}:
                self._drop("the client sent signalling of an unknown form")
            case dict():
                await self._unread.put(message)
            case _:
                self._drop("the client sent something other than a JSON object")

    def _drop(self, reason: str) -> None:
        self.dropped += 1
        if self.dropped.bit_count() == 1:  # ever more rarely, so that a client can't fill the log
            logger.warning("Dropped a message ({} so far): {}", self.dropped, reason)
