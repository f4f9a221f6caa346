"""The trio_rtc endpoint's data-channel commands, through `trio_rtc.aio` on the stock loop."""

import asyncio
from types import SimpleNamespace

from trio_rtc import aio

from ..commands import read_command, reply
from .with_trio_rtc import Endpoint


class AsyncioEndpoint(Endpoint):
    def __init__(self, group):
        nursery = SimpleNamespace(start_soon=lambda run, *args: group.create_task(run(*args)))
        super().__init__(nursery, {})

    async def _open(self):
        self._connections.append(pc := await aio.open_peer_connection())
        return pc


async def main():
    async with asyncio.TaskGroup() as group:
        endpoint = AsyncioEndpoint(group)
        reply()
        while fields := await asyncio.to_thread(read_command):
            reply(**await getattr(endpoint, fields.pop("op"))(**fields) or {})
        raise SystemExit


if __name__ == "__main__":
    asyncio.run(main())
