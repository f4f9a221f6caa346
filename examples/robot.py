"""Drive a simulated robot from a browser: NumPy pictures out, commands in, and reconnection.

A call outlives its WebSocket, and looks for a new path when the network changes. A page that is
opened later takes over. The robot stops whenever commands stop coming.
"""

import asyncio
import json
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import serving_asyncio
from fastapi import FastAPI, WebSocket, WebSocketDisconnect
from options import LIMITS
from rover import Rover

from trio_rtc import aio

FRAME_TIME = 1 / 25
COMMAND_TIME = 0.5  # how long a command holds. The page repeats its own ten times a second.
CONNECT_TIME = 30
START_AGAIN, TAKEN_OVER = 4000, 4001  # WebSocket close codes that the page knows

logger = logging.getLogger("robot")
rover = Rover()


async def show_camera(sender: aio.RtpSender) -> None:
    loop = asyncio.get_running_loop()
    async with aio.media.open_video_encoder(sender) as screen:
        while True:
            await screen.send(rover.look(loop.time()))
            await asyncio.sleep(FRAME_TIME - loop.time() % FRAME_TIME)


async def obey(channel: aio.DataChannel) -> None:
    loop, newest = asyncio.get_running_loop(), -1
    async for message in channel:
        try:
            command = json.loads(message)
            if command["number"] <= newest:
                continue  # It was overtaken.
            rover.drive(command["speed"], command["turn"], now=loop.time(), seconds=COMMAND_TIME)
            newest = command["number"]
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            reply: dict[str, object] = {"error": f"bad command: {error!r}"}
        else:
            reply = {"number": newest, "x": rover.x, "y": rover.y, "heading": rover.heading}
        await channel.send(json.dumps(reply))


class Call:
    """One operator's connection, and the WebSocket that it has at the moment."""

    def __init__(self, name: str, pc: aio.PeerConnection) -> None:
        self.name, self.pc = name, pc
        # A late command is worse than a lost one, so none is sent again or waited for.
        channel = pc.create_data_channel("control", ordered=False, max_retransmits=0)
        self.task = asyncio.create_task(self._run(pc.add_track("video"), channel))
        self.signalling: asyncio.Task[None] | None = None

    async def _run(self, sender: aio.RtpSender, channel: aio.DataChannel) -> None:
        try:
            async with self.pc, asyncio.TaskGroup() as tasks:
                await asyncio.wait_for(self.pc.wait_connected(), CONNECT_TIME)
                jobs = tasks.create_task(show_camera(sender)), tasks.create_task(obey(channel))
                await self.pc.wait_ended()
                for job in jobs:
                    job.cancel()
        except* (aio.RtcError, TimeoutError) as errors:
            logger.info("the call has ended: %r", errors.exceptions[0])
        except* Exception:  # or `end` would raise it at each later operator
            logger.exception("the call has failed")

    async def move_to(self, websocket: WebSocket) -> asyncio.Task[None]:
        if self.signalling is not None:  # We may not have noticed yet that its socket is dead.
            self.signalling.cancel()
            await asyncio.wait([self.signalling])
        self.signalling = asyncio.create_task(self._signal(websocket))
        return self.signalling

    async def _signal(self, websocket: WebSocket) -> None:
        try:
            await aio.negotiate(self.pc, websocket.send_json, websocket.receive_json, polite=True)
        # Starlette raises RuntimeError for a socket that a send has found closed.
        except (WebSocketDisconnect, RuntimeError, aio.RtcError, ValueError, KeyError) as error:
            logger.info("signalling has ended: %r", error)

    async def end(self) -> None:
        self.pc.close()
        await self.task


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    app.state.call, app.state.turn = None, asyncio.Lock()
    yield
    if app.state.call is not None:
        await app.state.call.end()


app = FastAPI(lifespan=lifespan)


@app.websocket("/signal")
async def signal(websocket: WebSocket, name: str, resume: bool = False) -> None:
    origin = websocket.headers.get("origin")
    if origin is not None and urlsplit(origin).netloc != websocket.headers.get("host"):
        return await websocket.close()  # Another site's page must not drive the robot.
    await websocket.accept()
    async with app.state.turn:
        call = app.state.call
        if not resume:
            if call is not None:
                await call.end()
            call = app.state.call = Call(name, await aio.open_peer_connection(limits=LIMITS))
        elif call is None or call.task.done():
            return await websocket.close(START_AGAIN)
        elif call.name != name:
            return await websocket.close(TAKEN_OVER)
        signalling = await call.move_to(websocket)
    await asyncio.wait([signalling])


if __name__ == "__main__":
    serving_asyncio.run(serving_asyncio.parser(__doc__).parse_args(), app, "robot.html")
