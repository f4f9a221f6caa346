"""PyAV audio frames into a sender."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Literal, final

import trio

from .._model.media import EncodedFrame
from .._runtime.errors import ClosedError
from .._runtime.lifetime import Background, Lifetime
from .._util import NoPublicConstructor
from ._support import Worker, check_kind, require_av

if TYPE_CHECKING:
    import av

    from .._api.sender import RtpSender
    from ._ffmpeg.audio_encoding import AudioEncoding, Resampler

PACKET_TIME = 0.02
MAX_QUEUED_AUDIO = 1.0  # seconds; send() waits while there is more
# After a stall of up to this many seconds, the overdue packets are sent at once. A longer stall
# becomes a pause in the sound.
_MAX_CATCH_UP = 0.2


class _Playout:
    """A queue of samples, from which a packet is encoded and sent every 20 ms.

    Silence is sent while the queue is empty. ``_clears`` counts the calls to `clear`, so that an
    `add` that was under way during one can tell that its samples are no longer wanted.
    """

    def __init__(
        self,
        sender: "RtpSender",
        resampler: "Resampler",
        encoding: "AudioEncoding",
        scope: trio.CancelScope,
    ) -> None:
        self._sender = sender
        self._resampler = resampler
        self._encoding = encoding
        self._scope = scope
        self._worker = Worker()
        self._turn = trio.StrictFIFOLock()
        self._changed = trio.lowlevel.ParkingLot()
        self._queue = bytearray()
        self._grew = False  # since the last packet
        self._in_hand = False  # sound has left the queue but has not yet been sent
        self._clears = 0
        self._resampler_clears = 0
        self._playing = False
        self._closed: str | None = None

    @property
    def queued_time(self) -> float:
        return len(self._queue) / self._encoding.packet_size * PACKET_TIME

    async def add(self, frame: "av.AudioFrame") -> None:
        clears = self._clears
        async with self._turn:
            while self.queued_time >= MAX_QUEUED_AUDIO and clears == self._clears:
                await self._changed.park()
            self._check_open()
            if self._resampler_clears != clears:
                self._resampler_clears = clears
                self._resampler.reset()
            samples = await self._worker.run(self._resampler.to_bytes, frame)
            self._check_open()
            if clears == self._clears:
                self._queue += samples
                self._grew = True

    def clear(self) -> None:
        self._clears += 1
        self._queue.clear()
        self._changed.unpark_all()

    async def wait_played(self) -> None:
        await trio.lowlevel.checkpoint()
        while self._queue or self._in_hand:
            await self._changed.park()
        self._check_open()

    def close(self, reason: str = "the encoder is closed") -> None:
        self._closed = self._closed or reason
        self._in_hand = False
        self._scope.cancel()
        self.clear()

    async def aclose(self) -> None:
        try:
            await trio.lowlevel.checkpoint()
            while self._playing and (self._queue or self._in_hand):
                await self._changed.park()
        finally:
            self.close()

    async def run(self) -> None:
        try:
            await self._sender.wait_ready()
            self._playing = True
            await self._play()
        except (ClosedError, ValueError) as error:  # ValueError: the codec has no encoder
            self.close(str(error))

    def _check_open(self) -> None:
        if self._closed is not None:
            raise ClosedError(self._closed)

    async def _play(self) -> None:
        worker = Worker()
        tick = round(trio.current_time() / PACKET_TIME)
        while True:
            tick += 1
            if trio.current_time() - tick * PACKET_TIME > _MAX_CATCH_UP:
                tick = round(trio.current_time() / PACKET_TIME)
            await trio.sleep_until(tick * PACKET_TIME)
            samples, codec = self._take_packet(), self._sender.codec
            if codec is None:
                await self._notice_closing()
            else:
                for data in await worker.run(self._encoding.encode, samples, codec):
                    timestamp = tick * round(codec.clock_rate * PACKET_TIME)
                    frame = EncodedFrame(data=data, timestamp=timestamp, codec=codec)
                    self._sender.send_frame(frame)
            self._in_hand = False
            self._changed.unpark_all()

    async def _notice_closing(self) -> None:
        with trio.move_on_after(PACKET_TIME / 2):
            await self._sender.wait_ready()

    def _take_packet(self) -> bytes:
        size = self._encoding.packet_size
        grew, self._grew = self._grew, False
        # Less than a packet is either the end of the sound or a source that is a little late. If
        # the queue has just grown, we assume that more is coming, and send silence meanwhile.
        if len(self._queue) < size and grew:
            return bytes(size)
        samples = bytes(self._queue[:size])
        del self._queue[:size]
        self._in_hand = bool(samples)
        return samples.ljust(size, b"\0")


@final
class AudioEncoder(trio.abc.SendChannel["av.AudioFrame"], metaclass=NoPublicConstructor):
    """Plays sound to the peer in real time, however fast and in whatever pieces it is made."""

    def __init__(self, playout: _Playout) -> None:
        self._playout = playout

    async def send(self, value: "av.AudioFrame") -> None:
        """Queue a frame of any length, rate, format and layout. Its ``pts`` is ignored.

        This waits while a second or more is queued.
        """
        await self._playout.add(value)

    def clear(self) -> None:
        """Fall silent at once: drop what is queued, and the frames of calls to `send` under way."""
        self._playout.clear()

    async def wait_played(self) -> None:
        """Wait until all that is queued has been sent or cleared."""
        await self._playout.wait_played()

    @property
    def queued_time(self) -> float:
        """Seconds of sound not yet sent. Read it before `clear` to learn how much went unheard."""
        return self._playout.queued_time

    async def aclose(self) -> None:
        """Play what is queued, unless the sender has never been ready, and stop."""
        await self._playout.aclose()


@asynccontextmanager
async def open_audio_encoder(
    sender: "RtpSender", /, *, channels: Literal[1, 2] = 1, bitrate: int | None = None
) -> AsyncIterator[AudioEncoder]:
    """Encode sound in the sender's codec, from when it is ready. Needs the extra ``av``.

    ``channels`` and ``bitrate`` apply to Opus. The default is 40,000 bit/s for each channel.
    """
    check_kind("sender", sender.transceiver.kind, "audio")
    await require_av()
    from ._ffmpeg.audio_encoding import AudioEncoding, Resampler

    encoding = AudioEncoding(channels, bitrate)

    def build(scope: trio.CancelScope) -> tuple[_Playout, Background]:
        playout = _Playout(sender, Resampler(channels), encoding, scope)
        return playout, playout.run

    async with Lifetime(build) as playout:
        yield AudioEncoder._create(playout)
