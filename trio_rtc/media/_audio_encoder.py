"""PyAV audio frames and raw samples into a sender."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, Literal, final

import trio

from .._home import Home, at_home
from .._runtime.errors import ClosedError
from .._runtime.lifetime import Background, Lifetime
from .._util import NoPublicConstructor
from . import _metronome
from ._support import Worker, check_sender, require_av

if TYPE_CHECKING:
    import av
    from numpy.typing import NDArray

    from .._api.local_source import LocalSource
    from .._api.sender import RtpSender
    from ._sound.encoding import Options
    from ._sound.send_queue import Input

MAX_QUEUED_AUDIO = 1.0  # seconds; send() waits while there is more
_LONGEST_IN_LINE = 0.5  # seconds of sound; more is converted in a thread


class _Player:
    """Takes 20 ms from a queue of samples every 20 ms, encodes it and sends it.

    Silence is sent while the queue is empty. ``_clears`` counts the calls to `clear`, so that an
    `add` that was under way during one can tell that its samples are no longer wanted.
    """

    def __init__(
        self, sender: "RtpSender | LocalSource", options: "Options", scope: trio.CancelScope
    ) -> None:
        from ._sound.encoding import Encodings
        from ._sound.send_queue import SendQueue

        self.queue = SendQueue(options.channels)
        self._sender = sender
        self._encodings = Encodings(options)
        self._scope = scope
        self._worker = Worker()
        self._turn = trio.StrictFIFOLock()
        self._changed = trio.lowlevel.ParkingLot()
        self._in_hand = False  # sound has left the queue but has not yet been sent
        self._clears = 0
        self._playing = False
        self._closed: str | None = None

    async def add(self, sound: "Input") -> None:
        queue = self.queue
        if (
            self._turn.locked()
            or queue.seconds >= MAX_QUEUED_AUDIO
            or sound.seconds > _LONGEST_IN_LINE
        ):
            return await self._add_in_turn(sound)
        await trio.lowlevel.checkpoint_if_cancelled()
        try:
            self._check_open()
            queue.add(queue.converter_for(sound).convert(sound))
        finally:
            await trio.lowlevel.cancel_shielded_checkpoint()

    async def _add_in_turn(self, sound: "Input") -> None:
        clears, queue = self._clears, self.queue
        async with self._turn:
            while queue.seconds >= MAX_QUEUED_AUDIO and clears == self._clears:
                await self._changed.park()
            self._check_open()
            if clears != self._clears:
                return
            converter = queue.converter_for(sound)
            if sound.seconds <= _LONGEST_IN_LINE:
                samples = converter.convert(sound)
            else:
                samples = await self._worker.run(converter.convert, sound)
                self._check_open()
            if clears == self._clears:
                queue.add(samples)

    def clear(self) -> None:
        self._clears += 1
        self.queue.clear()
        self._changed.unpark_all()

    async def wait_played(self) -> None:
        await trio.lowlevel.checkpoint()
        while self.queue.seconds or self._in_hand:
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
            self._playing |= self._sender._sender.ready  # `run` may not have had its turn
            while self._playing and (self.queue.seconds or self._in_hand):
                await self._changed.park()
        finally:
            self.close()

    async def run(self) -> None:
        try:
            await self._sender.wait_ready()
            self._playing = True
            await _metronome.repeat(self._step)
        except (ClosedError, ValueError) as error:  # ValueError: the codec has no encoder
            self.close(str(error))

    def _check_open(self) -> None:
        if self._closed is not None:
            raise ClosedError(self._closed)

    def _step(self, tick: int, may_wait: bool) -> bool:
        # Silence in place of sound that is about to come would be a click, and lasting delay.
        if may_wait and self.queue.is_running_dry:
            return False
        self._send(tick)
        if self._changed:
            self._changed.unpark_all()
        return True

    def _send(self, tick: int) -> None:
        engine = self._sender._open()
        samples, codec = self.queue.take(), engine.codec
        if codec is None:
            self._in_hand = False
            return
        encoding = self._encodings.find(self.queue.shape, codec, engine.packet_times)
        for data, level, age in encoding.encode(samples, engine.reported_loss):
            timestamp = round(((tick + 1) * _metronome.TICK_TIME - age) * codec.clock_rate)
            self._sender._send_sound(data, timestamp, codec, level)
        self._in_hand = encoding.holds_sound


@final
@at_home()
class AudioEncoder(trio.abc.SendChannel["av.AudioFrame"], metaclass=NoPublicConstructor):
    """Plays sound to the peer in real time, however fast and in whatever pieces it is made."""

    def __init__(self, player: _Player) -> None:
        from ._sound.send_queue import Input

        self._home = Home()
        self._player = player
        self._input = Input

    async def send(self, value: "av.AudioFrame") -> None:
        """Queue a frame of any length, rate, format and layout. Its ``pts`` is ignored.

        This waits while a second or more is queued.
        """
        await self._player.add(self._input.of_frame(value))

    async def send_pcm(
        self, samples: "bytes | NDArray[Any]", /, *, sample_rate: int, channels: int = 1
    ) -> None:
        """Like `send`, for raw samples of any length.

        Bytes are little-endian 16-bit samples with the channels interleaved, and may be cut
        anywhere, even within a sample. An array holds ``int16``, or floats from -1 to 1. It is
        interleaved, or has a column or else a row for each channel.
        """
        await self._player.add(self._input.of_samples(samples, sample_rate, channels))

    def clear(self) -> None:
        """Fall silent at once: drop what is queued, and the frames of calls to `send` under way."""
        self._player.clear()

    async def wait_played(self) -> None:
        """Wait until all that is queued has been sent or cleared."""
        await self._player.wait_played()

    @property
    def queued_time(self) -> float:
        """Seconds of sound not yet sent. Read it before `clear` to learn how much went unheard."""
        return self._player.queue.seconds

    async def aclose(self) -> None:
        """Play what is queued, unless the sender has never been ready, and stop."""
        await self._player.aclose()


@asynccontextmanager
async def open_audio_encoder(
    sender: "RtpSender | LocalSource",
    /,
    *,
    channels: Literal[1, 2] = 1,
    bitrate: int | None = None,
    dtx: bool | None = None,
) -> AsyncIterator[AudioEncoder]:
    """Encode sound in the sender's codec, from when it is ready. Needs the extra ``av``.

    The options apply to Opus, within the limits that the peer's parameters set. The default
    ``bitrate`` is 40,000 bit/s for each channel. With ``dtx``, almost nothing is sent during
    pauses; by default it is used if the peer asks for it.
    """
    check_sender(sender, "audio")
    await require_av("._sound.encoding", "._sound.send_queue")
    from ._sound.encoding import Options

    Options(channels, bitrate, dtx).check()
    options = Options(int(channels), None if bitrate is None else int(bitrate), dtx)

    def build(scope: trio.CancelScope) -> tuple[_Player, Background]:
        player = _Player(sender, options, scope)
        return player, player.run

    async with Lifetime(build) as player:
        yield AudioEncoder._create(player)
