"""The trio_rtc server, through `trio_rtc.aio` on the stock loop."""

import asyncio

from trio_rtc import aio

from ..commands import read_command, reply
from .with_trio_rtc import echo


async def serve() -> None:
    calls = []
    reply()
    while command := await asyncio.to_thread(read_command):
        calls.append(asyncio.create_task(echo(command["sdp"], aio)))


if __name__ == "__main__":
    asyncio.run(serve())
