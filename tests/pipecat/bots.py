"""A bot that does only what a test tells it to, and notes all that happens to it."""

import asyncio
import time

import numpy as np
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.frame_processor import FrameDirection, FrameProcessor
from pipecat.transports.base_transport import TransportParams
from pipecat.workers.runner import WorkerRunner

from examples.pipecat_webrtc import TrioRtcTransport


def tone(pitch, seconds, rate=24_000):
    return (10_000 * np.sin(2 * np.pi * pitch * np.arange(int(seconds * rate)) / rate)).astype(
        "<i2"
    )


def speech(pitch, seconds, rate=24_000):
    sound = frames.TTSAudioRawFrame(tone(pitch, seconds, rate).tobytes(), rate, 1)
    return [frames.TTSStartedFrame(), sound, frames.TTSStoppedFrame()]


def pitch_of(samples, rate):
    """To the nearest 20 Hz, or 0 for silence."""
    if len(samples) == 0 or samples.std() < 500:
        return 0
    return 20 * round(np.abs(np.fft.rfft(samples, rate)).argmax() / 20)


def colour_of(pixel):
    return tuple(255 * int(value > 127) for value in pixel[:3])


class _Tap(FrameProcessor):
    def __init__(self, seen):
        super().__init__()
        self._seen = seen

    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        self._seen.append((time.time(), frame))
        if direction == FrameDirection.UPSTREAM or not isinstance(
            frame, frames.InputAudioRawFrame | frames.InputImageRawFrame
        ):
            await self.push_frame(frame, direction)


class Puppet:
    """Call it with a `Call`. `options` are those of `TransportParams`."""

    def __init__(self, *, first=(), rates=(16_000, 24_000), **options):
        defaults = {"audio_in_enabled": True, "audio_out_enabled": True}
        self._params = TransportParams(**defaults | {"audio_out_end_silence_secs": 0} | options)
        self._first, self._rates = first, rates
        self.seen, self.events, self.messages = [], [], []
        self.call = None
        self.finished = False

    async def __call__(self, call):
        self.call = call
        self.transport = transport = TrioRtcTransport(webrtc_connection=call, params=self._params)
        self.worker = PipelineWorker(
            Pipeline([transport.input(), _Tap(self.seen), transport.output()]),
            params=PipelineParams(
                audio_in_sample_rate=self._rates[0], audio_out_sample_rate=self._rates[1]
            ),
        )

        @transport.event_handler("on_client_connected")
        def connected(transport, client):
            self.events.append(("connected", transport.get_client_id(client)))

        @transport.event_handler("on_app_message")
        async def received(transport, message, sender):
            self.messages.append(message)

        @transport.event_handler("on_client_disconnected")
        async def disconnected(transport, client):
            self.events.append(("disconnected", len(self.messages)))
            await self.worker.cancel()

        await self.worker.queue_frames(self._first)
        runner = WorkerRunner(handle_sigint=False)
        await runner.add_workers(self.worker)
        await runner.run()
        self.finished = True

    @property
    def event_names(self):
        return [name for name, _ in self.events]

    def frames(self, kind):
        return [frame for _, frame in list(self.seen) if isinstance(frame, kind)]

    def times(self, kind):
        return [when for when, frame in list(self.seen) if isinstance(frame, kind)]

    def hears(self, channel=0):
        if not (last := self.frames(frames.InputAudioRawFrame)[-10:]):
            return 0
        samples = np.frombuffer(b"".join(frame.audio for frame in last), "<i2")
        return pitch_of(samples[channel :: last[0].num_channels], last[0].sample_rate)

    def sees(self, source):
        pictures = self.frames(frames.UserImageRawFrame)
        last = [each for each in pictures if each.transport_source == source][-1:]
        return last and (last[0].size, colour_of(last[0].image))


async def until(probe, seconds=20):
    async with asyncio.timeout(seconds):
        while not (value := probe()):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    return value
