"""Two connected peers on loopback, for the tests that need real sockets."""

from contextlib import asynccontextmanager

from trio_rtc import aio

LOCAL = aio.IceOptions(local_address_filter=lambda address: address.is_loopback)


def open_local(**options):
    return aio.open_peer_connection(ice_options=LOCAL, **options)


async def join(a, b):
    """Connect them, and return the two ends of a channel."""
    near = a.create_data_channel("test")
    await aio.testing.connect(a, b)
    far = await b.accept_data_channel()
    await near.wait_open()
    return near, far


@asynccontextmanager
async def open_channels():
    async with open_local() as a, open_local() as b:
        yield await join(a, b)


async def echo_once():
    async with open_channels() as (near, far):
        await near.send("ping")
        await far.send(await far.receive())
        return await near.receive()
