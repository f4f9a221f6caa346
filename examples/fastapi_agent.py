"""A voice agent in FastAPI: it listens until you pause, answers, and stops when you talk over it.

The model is an async generator, as the streaming calls of speech SDKs are. This one repeats you.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import serving_asyncio
from fastapi import FastAPI
from options import LIMITS

from trio_rtc.aio import media, open_peer_connection, whip

RATE = 16_000
LOUDNESS = 500  # the RMS level that counts as speech
PAUSE, LEAD, LONGEST = 25, 10, 1500  # in frames of 20 ms


async def model(speech: bytes) -> AsyncIterator[bytes]:
    await asyncio.sleep(0.2)  # A real model thinks here.
    yield speech


async def answer(speech: bytes, voice: media.AudioEncoder) -> None:
    async for samples in model(speech):
        await voice.send_pcm(samples, sample_rate=RATE)


async def call(request: whip.Request) -> None:
    sender = request.connection.add_track("audio")
    await request.accept()
    track = await request.connection.accept_track()
    async with (
        media.open_audio_decoder(track, sample_rate=RATE) as ear,
        media.open_audio_encoder(sender) as voice,
        asyncio.TaskGroup() as tasks,
    ):
        heard: deque[bytes] = deque(maxlen=LONGEST)
        quiet, answering = PAUSE, None
        while True:  # When they hang up, `receive` raises, and that ends the call.
            samples = (await ear.receive()).to_ndarray()
            heard.append(samples.tobytes())
            quiet = quiet + 1 if samples.std() < LOUDNESS else 0
            if quiet == 0 and answering is not None:
                answering.cancel()
                answering = None
                voice.clear()
            elif quiet == PAUSE:
                answering = tasks.create_task(answer(b"".join(heard), voice))
                heard.clear()
            elif quiet > PAUSE and len(heard) > LEAD:  # so that the first syllable is not clipped
                heard.popleft()


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    opener = partial(open_peer_connection, limits=LIMITS)
    async with whip.open_endpoint(call, open_connection=opener, origins=()) as endpoint:
        app.mount("/call", endpoint)
        yield


app = FastAPI(lifespan=lifespan)

if __name__ == "__main__":
    serving_asyncio.run(serving_asyncio.parser(__doc__).parse_args(), app, "voice_agent.html")
