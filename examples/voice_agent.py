"""A voice agent: it listens until you pause, answers, and stops when you talk over it.

The model is an async generator that takes what was said and yields the reply in pieces, both as
16-bit samples at 16 kHz. The default repeats what it heard. Name yours with --model FILE:FUNCTION.
"""

import runpy
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial

import serving
import trio

from trio_rtc import media
from trio_rtc.whip import Request

try:
    import numpy as np
    from numpy.typing import NDArray
except ModuleNotFoundError:
    raise SystemExit("This example needs the extra 'av': pip install 'trio-rtc[av]'") from None

Samples = NDArray[np.int16]
Model = Callable[[Samples], AsyncGenerator[Samples, None]]

RATE = 16_000
LOUDNESS = 500  # the RMS level that counts as speech
PAUSE = RATE // 2  # this many quiet samples end a turn
LONGEST = 30 * RATE  # and so do this many in all


async def repeat(speech: Samples) -> AsyncGenerator[Samples, None]:
    await trio.sleep(0.2)  # A real model thinks here: await an API, or use trio.to_thread.
    yield speech


async def wait_for_speech(ear: media.AudioDecoder) -> list[Samples]:
    recent: deque[Samples] = deque(maxlen=10)  # so that the first syllable is not clipped
    while not recent or recent[-1].std() < LOUDNESS:
        recent.append((await ear.receive()).to_ndarray()[0])
    return list(recent)


async def listen_until_pause(ear: media.AudioDecoder, heard: list[Samples]) -> Samples:
    quiet = length = 0
    while quiet < PAUSE and length < LONGEST:
        samples = (await ear.receive()).to_ndarray()[0]
        heard.append(samples)
        length += len(samples)
        quiet = quiet + len(samples) if samples.std() < LOUDNESS else 0
    return np.concatenate(heard)


async def answer(model: Model, speech: Samples, voice: media.AudioEncoder) -> None:
    async with aclosing(model(speech)) as reply:
        async for samples in reply:
            await voice.send_pcm(samples, sample_rate=RATE)


async def call(model: Model, request: Request) -> None:
    sender = request.connection.add_track("audio")
    await request.accept()
    track = await request.connection.accept_track()
    async with (
        media.open_audio_decoder(track, sample_rate=RATE) as ear,
        media.open_audio_encoder(sender) as voice,
    ):
        try:
            heard = await wait_for_speech(ear)
            while True:
                speech = await listen_until_pause(ear, heard)
                async with trio.open_nursery() as answering:
                    answering.start_soon(answer, model, speech, voice)
                    heard = await wait_for_speech(ear)
                    answering.cancel_scope.cancel()
                voice.clear()
        except* trio.EndOfChannel:
            voice.clear()  # They hung up.


if __name__ == "__main__":
    parser = serving.parser(__doc__)
    parser.add_argument("--model", metavar="FILE:FUNCTION", help="the model, in a Python file")
    args = parser.parse_args()
    file, _, function = (args.model or "").rpartition(":")
    model = runpy.run_path(file).get(function) if file else repeat
    if model is None or (args.model and not file):
        parser.error(f"there is no function {args.model}")
    serving.run(args, "voice_agent.html", {"/call": partial(call, model)})
