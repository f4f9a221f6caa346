"""A remote track's sound as PyAV frames, on the clock."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from fractions import Fraction
from typing import TYPE_CHECKING, Literal, final

import trio

from .._home import Home, at_home
from .._log import get_logger
from .._runtime.errors import ClosedError
from .._util import NoPublicConstructor
from . import _metronome
from ._support import check_track, require_av

if TYPE_CHECKING:
    import av

    from .._api.remote_track import RemoteTrack
    from .._api.sound_feed import SoundFeed
    from ._sound.pcm import Shape

logger = get_logger("trio_rtc.media")

_FRAME_TIME = _metronome.TICK_TIME
_FRAME_RATE = 50
# Frames are due halfway between the encoders' packets, which spreads the work.
_PHASE = 0.01
_LOOK_AHEAD = 0.2  # a reader that is behind can use packets that came this much too late
_MAX_PACKETS = 256  # in the playout buffer. The rest wait in the track's queue.
_WARNING_BACKLOG = 1.0
_MAX_SILENT_BACKLOG = 30.0  # a reader that is further behind is spared the pauses


class _Clockwork:
    """Makes a frame for each tick of the clock.

    There is no task behind it. A frame is made when it is read, as of the time when it was due and
    from the times at which the packets arrived, so reading late changes next to nothing.
    """

    def __init__(self, feed: "SoundFeed", shape: "Shape") -> None:
        from ._sound import pcm, playout

        self.journal = feed.journal
        self._shape = shape
        self._feed = feed
        self._playout = playout.Playout(self._shape)
        self._playout.lineup.drops, self._playout.played = feed.drops, feed.played
        self._resampler = pcm.SteadyResampler(self._shape)
        self._to_frame = pcm.to_frame
        self._margin = playout.MARGIN
        self._time_base = Fraction(1, self._shape.rate)
        self._started = False
        self._tick = 0  # of the next frame
        self._count = 0  # of the frames so far, with those that were skipped
        self._warned = False
        self._closed = False

    def backlog(self) -> float:
        if self._closed or not (self._started or self._start()):
            return 0.0
        return max(trio.current_time() - self._due(), 0.0)

    async def receive(self) -> "av.AudioFrame":
        waited = False
        while True:
            if self._closed:
                await trio.lowlevel.checkpoint()
                raise ClosedError("the decoder is closed")
            if not (self._started or self._start()):
                await self._feed.wait()
                waited = True
                continue
            due = self._due()
            if (behind := trio.current_time() - due) < 0 and not self._feed.ended:
                await _metronome.sleep_until(due)
            elif waited:
                return self._make_frame(behind)
            else:
                await trio.lowlevel.checkpoint()
            waited = True

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            lineup = self._playout.lineup
            self._feed.close([piece.packet for piece in lineup.waiting if not piece.fec])

    def _due(self) -> float:
        return self._tick * _FRAME_TIME + _PHASE

    def _tick_for(self, arrival: float) -> int:
        return math.ceil((arrival + self._margin - _PHASE) / _FRAME_TIME)

    def _start(self) -> bool:
        """The clock starts at the first packet that holds sound."""
        while (arrival := self._feed.next_arrival()) != math.inf:
            self._playout.lineup.add(self._feed.take(), 0)
            if not self._playout.is_empty:
                self._started, self._tick = True, self._tick_for(arrival)
                self._feed.begin_playing()
                return True
        return False

    def _make_frame(self, behind: float) -> "av.AudioFrame":
        feed, playout, shape = self._feed, self._playout, self._shape
        feed.check_open()
        if self._warned or behind > _WARNING_BACKLOG or feed.overflowed:
            self._warn(behind)
            if playout.is_silent and (feed.overflowed or behind > _MAX_SILENT_BACKLOG):
                self._skip_pause()
        now, lineup = self._due(), playout.lineup
        lineup.delay.limit = feed.latency
        while feed.next_arrival() <= now + _LOOK_AHEAD and len(lineup.waiting) < _MAX_PACKETS:
            lineup.add(feed.take(), playout.position)
        if feed.ended and playout.is_empty and feed.next_arrival() == math.inf:
            raise feed.ending()
        samples = playout.pull(now)
        first = self._count * shape.rate // _FRAME_RATE
        self._count += 1
        self._tick += not playout.overfull
        size = (self._count * shape.rate // _FRAME_RATE - first) * 2 * shape.channels
        frame = self._to_frame(self._resampler.convert(samples, playout.shape, size), shape)
        frame.pts, frame.time_base = first, self._time_base
        return frame

    def _warn(self, behind: float) -> None:
        """Once, until the reader has caught up."""
        if not self._warned:
            logger.warning(
                "an audio decoder's reader is %.1f s behind%s",
                max(behind, 0),
                ", and the oldest sound has been dropped" if self._feed.overflowed else "",
            )
        self._warned = behind > _FRAME_TIME or self._feed.overflowed

    def _skip_pause(self) -> None:
        resumption = min(self._feed.next_arrival(), trio.current_time() - 2 * _FRAME_TIME)
        frames = max(self._tick_for(resumption) - self._tick, 0)
        self._playout.skip(frames)
        self._tick += frames
        self._count += frames


@final
@at_home()
class AudioDecoder(trio.abc.ReceiveChannel["av.AudioFrame"], metaclass=NoPublicConstructor):
    """A track's sound as frames of 16-bit samples: 20 ms of it every 20 ms, from its first packet.

    A reader that falls behind is given the frames that it missed at once. If it is so far behind
    that sound has been dropped, ``pts`` jumps by as much.
    """

    def __init__(self, clockwork: _Clockwork) -> None:
        self._home = Home()
        self._clockwork = clockwork

    async def receive(self) -> "av.AudioFrame":
        """The next frame. It ends, or raises, as the track's own channels do."""
        return await self._clockwork.receive()

    @property
    def queued_time(self) -> float:
        """The seconds by which the reader is behind. A warning is logged when it exceeds one."""
        return self._clockwork.backlog()

    async def aclose(self) -> None:
        """Stop decoding. The track stays open."""
        self._clockwork.close()
        await trio.lowlevel.checkpoint()


@asynccontextmanager
async def open_audio_decoder(
    track: "RemoteTrack", /, *, sample_rate: int = 48_000, channels: Literal[1, 2] = 1
) -> AsyncIterator[AudioDecoder]:
    """Decode an audio track, resampled to ``sample_rate`` and ``channels``. Needs the extra ``av``.

    Sound is held back for as long as the network's jitter needs. Lost sound is recovered or
    concealed, and a pause becomes silence.
    """
    check_track(track, "audio")
    await require_av("._sound.playout")
    from ._sound.pcm import check_shape

    shape = check_shape(sample_rate, channels)
    async with AudioDecoder._create(_Clockwork(track._open_sound_feed(), shape)) as decoder:
        yield decoder
