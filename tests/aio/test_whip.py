"""An endpoint mounted in FastAPI under uvicorn, with asyncio handlers and clients."""

import asyncio
import contextvars
from contextlib import asynccontextmanager

import anyio
import httpx
import pytest
import uvloop
from fastapi import FastAPI

from trio_rtc import aio
from trio_rtc.aio import whip

from .loops import in_real_time, run
from .pairs import open_local
from .serving import serve

user = contextvars.ContextVar("user", default=None)


async def echo(request):
    if request.token == "banned":
        raise whip.HttpError(403, "go away")
    if request.token == "bug":
        raise KeyError("a bug")
    await request.accept()
    channel = await request.connection.accept_data_channel()
    async with asyncio.TaskGroup() as group:  # whose errors come in a group
        group.create_task(request.connection.accept_track())
        async for message in channel:
            await channel.send(f"{user.get()}: {message}")


def make_app(handler=echo, open_connection=open_local):
    @asynccontextmanager
    async def lifespan(app):
        async with whip.open_endpoint(handler, open_connection=open_connection) as endpoint:
            app.mount("/whip", endpoint)
            yield

    app = FastAPI(lifespan=lifespan)

    @app.middleware("http")
    async def name_user(request, call_next):
        user.set(request.headers.get("x-user"))
        return await call_next(request)

    return app


async def call(url, **options):
    async with open_local() as pc:
        channel = pc.create_data_channel("test")
        async with whip.open_session(pc, url, **options) as session:
            await channel.send("hello")
            await channel.receive()
            await session.restart_ice()
            await channel.send("again")
            return await channel.receive()


@pytest.mark.parametrize("new_loop", [None, uvloop.new_event_loop])
def test_a_session_is_made_restarted_and_deleted(new_loop):
    async def main():
        async with serve(make_app()) as url, httpx.AsyncClient(headers={"x-user": "ann"}) as client:
            assert (await client.get(f"{url}/whip/")).status_code == 200  # Its sockets are in use.
            assert await call(f"{url}/whip/", client=client) == "ann: again"
            assert await call(f"{url}/whip") == "None: again"

    run(main(), new_loop)


@in_real_time
async def test_a_refusal_or_a_bug_ends_only_its_own_session():
    reported = []
    asyncio.get_running_loop().set_exception_handler(lambda _, got: reported.append(got))
    async with serve(make_app()) as url:
        for token, status in (("banned", 403), ("bug", 500)):
            with pytest.raises(whip.HttpError) as caught:
                await call(f"{url}/whip/", token=token)
            assert caught.value.status == status
        assert await call(f"{url}/whip/") == "None: again"
    assert [repr(each["exception"]) for each in reported] == ["KeyError('a bug')"]


@pytest.mark.parametrize("end", ["delete", "shutdown"])
@in_real_time
async def test_a_handler_is_cancelled_and_may_clean_up_before_its_connection_closes(end):
    events = []

    @asynccontextmanager
    async def open_connection():
        async with open_local() as pc:
            try:
                yield pc
            finally:
                await asyncio.sleep(0)
                events.append("left")

    async def handler(request):
        await request.accept()
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            events.append(request.connection.signaling_state)

    app = make_app(handler, open_connection)
    async with open_local() as pc:
        pc.create_data_channel("test")
        async with (
            app.router.lifespan_context(app),
            httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client,
        ):
            opening = whip.open_session(pc, "http://site/whip/", client=client)
            if end == "delete":
                async with opening:
                    pass
                assert events == ["stable", "left"]
            else:
                await opening.__aenter__()  # and left for the end of the run to close
        assert events == ["stable", "left"]
        assert await pc.wait_ended() == "peer-closed"


@in_real_time
async def test_answer_serves_signalling_of_ones_own():
    async with whip.open_endpoint(echo, open_connection=open_local) as endpoint, open_local() as pc:
        channel = pc.create_data_channel("test")
        pc.set_local_description()
        pc.set_remote_description(await endpoint.answer(await pc.wait_gathering_complete()))
        await channel.send("hello")
        assert await channel.receive() == "None: hello"
        with pytest.raises(whip.HttpError):
            await endpoint.answer(aio.SessionDescription("offer", "nonsense"))


@in_real_time
async def test_an_opener_may_hold_a_task_group_and_its_errors_end_only_their_own_session():
    faults = [TimeoutError(), whip.HttpError(429, "later"), None, None]

    @asynccontextmanager
    async def open_connection():
        if fault := faults.pop(0):
            raise fault
        async with open_local() as pc, anyio.create_task_group():
            yield pc

    reported = []
    asyncio.get_running_loop().set_exception_handler(lambda _, got: reported.append(got))
    async with serve(make_app(echo, open_connection)) as url:
        for status in (500, 429):
            with pytest.raises(whip.HttpError) as caught:
                await call(f"{url}/whip/")
            assert caught.value.status == status
        assert [await call(f"{url}/whip/") for _ in range(2)] == ["None: again"] * 2
    assert [type(each["exception"]) for each in reported] == [TimeoutError]


@in_real_time
async def test_drain_waits_for_the_connections():
    async with whip.open_endpoint(echo, open_connection=open_local) as endpoint, open_local() as pc:
        pc.set_local_description()
        offer = await pc.wait_gathering_complete()
        pc.set_remote_description(await endpoint.answer(offer))
        (connection,) = endpoint.connections
        await connection.wait_connected()
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.02):
                await endpoint.drain()
        with pytest.raises(whip.HttpError, match="shutting down"):
            await endpoint.answer(offer)
        await connection.aclose()
        await endpoint.drain()
        assert endpoint.connections == ()
