"""A chat room: each browser opens a data channel, and Python passes the messages round."""

import itertools
import json

import serving
import trio

from trio_rtc import DataChannel, RtcError
from trio_rtc.whip import Request

MAX_LENGTH = 2000  # as in pages/messages.js

members: set[DataChannel] = set()
numbers = itertools.count(1)


def broadcast(name: str, text: str) -> None:
    for channel in members:
        try:
            channel.send_nowait(json.dumps({"name": name, "text": text}))
        except (trio.WouldBlock, RtcError):
            channel.close()  # One member who is gone or stuck must not hold up the room.


async def member(request: Request) -> None:
    await request.accept()
    channel = await request.connection.accept_data_channel()
    name = f"Guest {next(numbers)}"
    members.add(channel)
    try:
        broadcast(name, "joined")
        async for message in channel:
            if isinstance(message, str) and len(message) <= MAX_LENGTH:
                broadcast(f"{name}:", message)
            else:
                rule = f"a message is text of at most {MAX_LENGTH} characters"
                await channel.send(json.dumps({"name": "Not sent:", "text": rule}))
    finally:
        members.remove(channel)
        broadcast(name, "left")


if __name__ == "__main__":
    serving.run(serving.parser(__doc__).parse_args(), "chat.html", {"/chat": member})
