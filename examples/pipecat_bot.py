"""A Pipecat bot that needs no model: it repeats what you say, and shows you your camera.

It chimes when you connect, answers when you pause, and stops when you talk over it. The page is
Pipecat's own. To make it a real bot, put your services in the pipeline in place of `Parrot`.
"""

import sys

try:
    import numpy as np
    import serving_asyncio
    from fastapi import FastAPI
    from fastapi.responses import RedirectResponse
    from loguru import logger
    from options import LIMITS
    from pipecat.frames import frames
    from pipecat.pipeline.pipeline import Pipeline
    from pipecat.pipeline.worker import PipelineWorker
    from pipecat.processors.frame_processor import FrameDirection, FrameProcessor
    from pipecat.transports.base_transport import TransportParams, VideoInSourceParams
    from pipecat.workers.runner import WorkerRunner
    from pipecat_ai_prebuilt.frontend import PipecatPrebuiltUI
    from pipecat_webrtc import Call, TrioRtcTransport, make_router

    from trio_rtc import aio
except ModuleNotFoundError as error:
    sys.exit(f"{error}. This example needs: pip install '.[av]' --group pipecat")

RATE = 16_000  # Pipecat's default for input
LOUDNESS = 500  # the RMS level that counts as speech
PAUSE = RATE // 2  # this many quiet samples end a turn
LONGEST = 30 * RATE  # and so do this many in all


def utterance(sound: bytes) -> list[frames.Frame]:
    """What a text-to-speech service would push."""
    speech = frames.TTSAudioRawFrame(sound, RATE, 1)
    return [frames.TTSStartedFrame(), speech, frames.TTSStoppedFrame()]


def chime() -> bytes:
    time = np.arange(RATE) / RATE
    wave = 12_000 * np.sin(2 * np.pi * 660 * time) * (1 - time)
    return bytes(wave.astype("<i2"))


class Parrot(FrameProcessor):
    def __init__(self) -> None:
        super().__init__()
        self._heard = bytearray()
        self._quiet = 0

    async def process_frame(self, frame: frames.Frame, direction: FrameDirection) -> None:
        await super().process_frame(frame, direction)
        if isinstance(frame, frames.InputAudioRawFrame):
            await self._listen(frame)
        elif isinstance(frame, frames.UserImageRawFrame):
            await self.push_frame(frames.OutputImageRawFrame(frame.image, frame.size, frame.format))
        else:
            await self.push_frame(frame, direction)

    async def _listen(self, frame: frames.InputAudioRawFrame) -> None:
        is_loud = np.frombuffer(frame.audio, "<i2").std() >= LOUDNESS
        if not self._heard:
            if not is_loud:
                return
            await self.broadcast_frame(frames.UserStartedSpeakingFrame)
            await self.broadcast_interruption()  # type: ignore[no-untyped-call]
        self._heard += frame.audio
        self._quiet = 0 if is_loud else self._quiet + frame.num_frames
        if self._quiet >= PAUSE or len(self._heard) >= 2 * LONGEST:
            await self.broadcast_frame(frames.UserStoppedSpeakingFrame)
            for each in utterance(bytes(self._heard)):
                await self.push_frame(each)
            self._heard.clear()


async def bot(call: Call) -> None:
    params = TransportParams(
        audio_in_enabled=True,
        audio_out_enabled=True,
        video_in_enabled=True,
        video_in_sources={"camera": VideoInSourceParams(framerate=15)},
        video_out_enabled=True,
        video_out_is_live=True,
        video_out_width=640,
        video_out_height=480,
    )
    transport = TrioRtcTransport(call, params)
    worker = PipelineWorker(Pipeline([transport.input(), Parrot(), transport.output()]))

    async def greet(transport: TrioRtcTransport, client: Call) -> None:
        logger.info("A client has connected")
        await worker.queue_frames(utterance(chime()))

    async def stop(transport: TrioRtcTransport, client: Call) -> None:
        logger.info("A client has left")
        await worker.cancel()

    transport.add_event_handler("on_client_connected", greet)
    transport.add_event_handler("on_client_disconnected", stop)
    runner = WorkerRunner(handle_sigint=False)  # Ctrl-C is uvicorn's to handle.
    await runner.add_workers(worker)
    await runner.run()


app = FastAPI()
app.include_router(
    make_router(bot, open_connection=lambda: aio.open_peer_connection(limits=LIMITS))
)
app.mount("/client", PipecatPrebuiltUI)
app.add_api_route("/", lambda: RedirectResponse("/client/"))


if __name__ == "__main__":
    logger.remove()
    logger.add(sys.stderr, level="INFO")
    serving_asyncio.run(serving_asyncio.parser(__doc__).parse_args(), app)
