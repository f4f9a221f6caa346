"""The far end of a call to a voice agent: it speaks, and keeps all that it hears."""

from contextlib import asynccontextmanager

import numpy as np
import trio

from trio_rtc import media

RATE = 16_000
AUDIBLE = 0.01  # the RMS level of a frame that is not silence


class Caller:
    def __init__(self, sender):
        self._sender = sender
        self._heard = []  # each frame, with the time at which it came
        self._sounds = []
        self._frame_came = trio.lowlevel.ParkingLot()

    def open_microphone(self):
        """An encoder. Outside its block, the caller sends no packets at all."""
        return media.open_audio_encoder(self._sender)

    async def listen(self, track):
        async with media.open_audio_decoder(track, sample_rate=RATE) as ear:
            async for frame in ear:
                samples = frame.to_ndarray()[0].astype(np.float32) / 32768
                self._heard.append((trio.current_time(), samples))
                if samples.std() > AUDIBLE:
                    self._sounds.append(trio.current_time())
                self._frame_came.unpark_all()

    def sounds(self, since=0):
        """The times of the audible frames."""
        return [time for time in self._sounds if time > since]

    def recording(self, since=0):
        return np.concatenate([frame for time, frame in self._heard if time > since])

    async def wait_for_sound(self, since=0, seconds=20):
        """The time of the first audible frame after ``since``."""
        with trio.fail_after(seconds):
            while not (sounds := self.sounds(since)):
                await self._frame_came.park()
        return sounds[0]

    async def wait_for_answer(self, since=0, quiet=1, lasting=0):
        """All that was heard after ``since``, once there has been sound and then a silence.

        A silence before ``lasting`` seconds of sound is only a wait for the next sentence.
        """
        await self.wait_for_sound(since)
        with trio.fail_after(20):
            while len(self.sounds(since)) * 0.02 < lasting:
                await self._frame_came.park()
            while self._sounds[-1] + quiet > trio.current_time():
                await self._frame_came.park()
        return self.recording(since)


@asynccontextmanager
async def open_caller(connection, sender):
    caller = Caller(sender)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(caller.listen, await connection.accept_track())
        yield caller
        nursery.cancel_scope.cancel()


async def say(microphone, samples):
    """Speak in real time, and return the time at which the last of it was sent."""
    await microphone.send_pcm(samples, sample_rate=RATE)
    await microphone.wait_played()
    return trio.current_time()
