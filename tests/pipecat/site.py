"""The router on a virtual network, and a client for it that can do what the stock one won't."""

import asyncio
import json
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import httpx
from fastapi import FastAPI

from examples.pipecat_webrtc import make_router
from trio_rtc import aio


class Client:
    def __init__(self, site, connection, host, kinds):
        self._site, self.connection, self.host = site, connection, host
        self.senders = [connection.add_transceiver(kind).sender for kind in kinds]
        self.channel = connection.create_data_channel("chat")
        self.pc_id = None

    async def offer(self, path="/api/offer", **fields):
        """The server's response, whose answer is not yet applied."""
        self.connection.set_local_description()
        offer = await self.connection.wait_gathering_complete()
        body = offer.to_dict() | {"pc_id": self.pc_id, "restart_pc": False} | fields
        return await self._site.http.post(path, json=body)

    async def accept(self, response):
        assert response.status_code == 200, response.text
        self.pc_id = response.json()["pc_id"]
        self.connection.set_remote_description(aio.SessionDescription.from_dict(response.json()))
        await self.channel.wait_open()

    async def connect(self, *path, **fields):
        await self.accept(await self.offer(*path, **fields))

    async def send(self, message):
        await self.channel.send(json.dumps(message))

    async def receive(self):
        """The next message that is not RTVI's."""
        async with asyncio.timeout(20):
            while "label" in (message := json.loads(await self.channel.receive())):
                pass
        return message


class Site:
    def __init__(self, net, http, stack):
        self.net, self.http, self._stack = net, http, stack

    async def add_client(self, kinds=("audio", "video", "video")):
        host = self.net.add_host()
        connection = await aio.open_peer_connection(network=host)
        self._stack.push_async_callback(connection.aclose)
        self._stack.callback(connection.close)
        return Client(self, connection, host, kinds)

    async def connect(self, **options):
        client = await self.add_client(**options)
        await client.connect()
        return client


@asynccontextmanager
async def open_site(bot, **options):
    """On leaving, the app shuts down, and must leave no task and no open connection."""
    before, connections = asyncio.all_tasks(), []

    async def open_connection(host):
        connections.append(await aio.open_peer_connection(network=host))
        return connections[-1]

    async with aio.testing.open_virtual_network() as net, AsyncExitStack() as stack:
        app = FastAPI()
        opener = partial(open_connection, net.add_host())
        app.include_router(make_router(bot, open_connection=opener, **options))
        async with (
            app.router.lifespan_context(app),
            httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://bot") as http,
        ):
            yield Site(net, http, stack)
        assert {each.connection_state for each in connections} <= {"closed"}
    await asyncio.sleep(0.01)
    assert asyncio.all_tasks() == before
