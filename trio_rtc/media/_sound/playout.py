"""The playout buffer: packets go in as they arrive, and 20 ms of sound come out every 20 ms.

How it works
============

The buffer plays a timeline (see ``lineup``), on which ``_position`` is the next sound to decode.
Its *lag* is the time at which that sound is played, less its place on the timeline. A packet is in
time if its transit time is no more than the lag, and ``delay`` says what the lag ought to be.

The lag grows only when it must. If a packet is missing at its turn, its sound is concealed and the
position waits. Should the packet come after all, it is played, and the wait has become delay.
Should a later one come, the wait is taken to have stood for the sound in between. So a stall loses
no words. FEC and RED need no rules of their own: a copy is a packet that is a little late.

The lag shrinks by cutting: pauses, long losses and quiet sound first, and whole pitch periods if
that is not enough.
"""

import math

from ..._engine.media.played_sound import PlayedSound
from .decoding import TICKS, Decoding
from .lineup import SHORTEST_FRAME, Lineup, Piece
from .pcm import Shape, level
from .waveform import LONGEST_PERIOD, fade, fade_in, find_period, shorten

FRAME_TIME = 0.02
_FRAME = round(FRAME_TIME * TICKS)

# Concealment fades out over the last `_FADE` of its length. After a packet that announces DTX, it
# is comfort noise, which lasts until the next update is due (RFC 6716 2.1.9).
_CONCEALMENT, _COMFORT_NOISE, _FADE = 6 * _FRAME, 25 * _FRAME, 3 * _FRAME

_MAX_EXCESS = 1.0  # seconds
MARGIN = 0.004  # seconds that a cut leaves above the target
_QUIET_LEVEL = 50  # decibels below full scale
_PERIODIC = 0.9
# Sound that is not quiet is cut once in so many frames while there is one frame too much. That wait
# falls with the square of the excess, and is twice as long for sound that is not periodic.
_PATIENCE, _LEAST_PATIENCE = 100, 2
_GRACE = 20  # frames for which we first hope for a pause


class Playout:
    def __init__(self, shape: Shape) -> None:
        self.lineup = Lineup(shape)
        self.shape = Shape(TICKS, 1)  # of what `pull` last returned
        self._frame_size = self.shape.size(FRAME_TIME)
        self.position = 0
        self.played = PlayedSound()
        self._last: Piece | None = None  # that was played
        # There is too much to cut, so the frame that was last pulled is to take no time.
        self.overfull = False
        self._decoding: Decoding | None = None
        self._ready = bytearray()  # decoded, up to the position
        self._waited = 0  # ticks that were filled in while the position stood still
        self._missed = 0  # ticks that were filled in since the last packet
        self._concealment = 0  # the most to make in this gap
        self._grace, self._impatience = _GRACE, 0.0

    @property
    def is_empty(self) -> bool:
        # Concealment comes in blocks, so after a cut it leaves a few samples over.
        return not self.lineup.waiting and (not self._ready or self._missed > 0)

    @property
    def is_silent(self) -> bool:
        return self.is_empty and self._missed >= self._concealment

    def _excess(self, now: float) -> float:
        """The seconds that could be cut from the sound at hand, with packets still in time."""
        waiting = self.lineup.waiting
        if not waiting:
            return 0.0
        held = waiting[-1].start + waiting[-1].length - self.position
        if held <= _FRAME and not self._ready:
            return 0.0
        # Packets are only taken at the start of a frame, so the part of one that is ready is free.
        ready = self.shape.seconds(len(self._ready))
        part = self.shape.seconds(len(self._ready) % self._frame_size)
        spare = self._lag(now) - part - self.lineup.delay.target - MARGIN
        excess = part + max(math.floor(spare / FRAME_TIME), 0) * FRAME_TIME
        return min(excess, ready + held / TICKS - FRAME_TIME)

    def skip(self, frames: int) -> None:
        """Let so many frames of silence go unplayed."""
        self._waited += frames * _FRAME

    def pull(self, now: float) -> bytes:
        """The frame that is due at ``now``."""
        excess = self._excess(now)
        self.overfull = excess > _MAX_EXCESS and not self._missed
        if excess < FRAME_TIME:
            self._grace, self._impatience = _GRACE, 0.0
        elif self._grace:
            self._grace -= 1
        else:
            self._impatience += min((excess / FRAME_TIME) ** 2, _PATIENCE / _LEAST_PATIENCE)
        if excess > 0.001 and not (self.overfull or self._missed):
            self._cut(excess)
        while len(self._ready) < (size := self._frame_size):
            if not self._play_next():
                self._bridge(now, size - len(self._ready))
        samples = bytes(self._ready[:size])
        del self._ready[:size]
        self.played.played_time += FRAME_TIME
        return samples

    def _lag(self, now: float) -> float:
        return now + self.shape.seconds(len(self._ready)) - self.position / TICKS

    def _play_next(self) -> bool:
        """Decode the next piece, if it starts at the position."""
        waiting = self.lineup.waiting
        if not waiting or waiting[0].start - self.position >= SHORTEST_FRAME:
            return False
        piece = waiting.pop(0)
        if piece.start + piece.length <= self.position:
            return True
        try:
            samples = piece.decoding.decode(piece.packet.payload, piece.length, piece.fec)
        except ValueError:
            self.lineup.drops.add("malformed", not piece.fec)
            return True
        if piece.decoding is not self._decoding:
            self._change_codec(piece)
        elif self._missed > self._concealment - _FADE:
            samples = fade_in(samples, self.shape)
        if self._missed or piece.fec:
            self._count_repairs(piece)
        self._last = piece
        self._ready += samples
        self.position = piece.start + piece.length
        self._waited = self._missed = 0
        self._concealment = _COMFORT_NOISE if piece.is_blank else _CONCEALMENT
        return True

    def _count_repairs(self, piece: Piece) -> None:
        """Only the piece that ends a gap shows whether that was a loss or a pause."""
        played = self.played
        if piece.fec:
            played.recovered_time += piece.length / TICKS
        if self._last and (missed := min(self._missed, piece.most_missed_since(self._last))):
            played.concealed_time += missed / TICKS
            played.concealments += 1

    def _change_codec(self, piece: Piece) -> None:
        self._decoding = piece.decoding
        if piece.decoding.shape != self.shape:
            self._ready.clear()  # less than a frame
            self.shape = piece.decoding.shape
            self._frame_size = self.shape.size(FRAME_TIME)

    def _bridge(self, now: float, size: int) -> None:
        """The sound at the position is missing. Move towards the next piece, or wait."""
        length = math.ceil(self.shape.seconds(size) * TICKS / SHORTEST_FRAME) * SHORTEST_FRAME
        waiting = self.lineup.waiting
        gap = waiting[0].start - self.position if waiting else 0
        spare = self._lag(now) - self.lineup.delay.target
        is_filler = self._missed > 0 or self._concealment == _COMFORT_NOISE
        if gap and self._waited and spare >= FRAME_TIME:
            step = min(gap, self._waited, int(spare / FRAME_TIME) * _FRAME)
            self.position += step
            self._waited -= step
        elif gap and spare >= FRAME_TIME + MARGIN and is_filler:
            self.position += min(gap, int((spare - MARGIN) / FRAME_TIME) * _FRAME)
        elif gap and spare >= 0:
            length = min(length, gap // SHORTEST_FRAME * SHORTEST_FRAME)
            self.position += length
            self._conceal(length)
        else:
            self._waited += length
            self._conceal(length)

    def _conceal(self, length: int) -> None:
        left = self._concealment - self._missed
        self._missed += length
        if self._decoding is None or left <= 0:
            self._ready += bytes(self.shape.size(length / TICKS))
            return
        samples = self._decoding.conceal(length)
        if left - length < _FADE:
            start, end = min(left / _FADE, 1), max((left - length) / _FADE, 0)
            samples = fade(samples, self.shape, start, end)
        self._ready += samples

    def _cut(self, excess: float) -> None:
        """Take out up to ``excess`` seconds, if that will not be heard or can't be put off."""
        most = min(excess, 2 * FRAME_TIME)
        size = self.shape.size(max(most + FRAME_TIME, 2 * LONGEST_PERIOD))
        waiting = self.lineup.waiting
        while len(self._ready) < size:
            if not (waiting and waiting[0].decoding is self._decoding and self._play_next()):
                return
        samples = self._ready[:size]
        if level(samples) < _QUIET_LEVEL:
            if self._impatience < _PATIENCE:
                return
            most, likeness = find_period(samples, self.shape)
            if likeness < _PERIODIC and self._impatience < 2 * _PATIENCE:
                return
        self._ready[:size] = shorten(samples, self.shape, most)
        self._impatience = 0.0
