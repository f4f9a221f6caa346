"""Interleaves sound and pictures, and keeps a file playable while it grows."""

import contextlib
import io
import math
from collections.abc import Iterator
from pathlib import Path

from .samples import Muxer, Sample

_PART_TIME = 0.5  # seconds
MAX_WAIT = 1.5  # seconds of one track that wait for the other
# Whatever the timestamps do, no more than this waits.
_MAX_HELD_SIZE, _MAX_HELD_SAMPLES = 1 << 24, 4096


class FileWriter:
    """Every `OSError` leaves the file as it was after its last whole part, and ends the writing."""

    def __init__(self, path: Path, muxer: Muxer, has_audio: bool, has_video: bool) -> None:
        self._path = path
        self._file = io.FileIO(path, "w")
        self.can_revise = self._file.seekable()  # The head of a pipe is written once.
        self._muxer = muxer
        self._audio: list[Sample] = []
        self._video: list[Sample] = []
        self._held_size = 0
        # How far each track has come, by whether it is video.
        self._reached = {kind: 0.0 for kind, has in enumerate((has_audio, has_video)) if has}
        self._written = 0.0
        self._size = 0

    def open_with(self, picture: Sample) -> None:
        self._muxer.open_with(picture)

    def add(self, sample: Sample) -> None:
        if self._file.closed:
            return
        is_video = sample.description is not None
        (self._video if is_video else self._audio).append(sample)
        self._held_size += len(sample.data)
        self._reached[is_video] = max(self._reached[is_video], sample.seconds)
        overdue = max(self._reached.values()) - MAX_WAIT
        until = max(min(self._reached.values()), overdue)
        count = len(self._audio) + len(self._video)
        if self._held_size > _MAX_HELD_SIZE or count > _MAX_HELD_SAMPLES:
            self._write(math.inf, math.inf)
        elif until >= self._written + _PART_TIME:
            self._written = until
            self._write(until, overdue)

    def close(self) -> None:
        """Finish the file, or remove it if nothing was written."""
        try:
            if not self._file.closed:
                self._finish()
        finally:
            self._file.close()
            if not self._size and self._path.is_file():
                self._path.unlink()

    def _finish(self) -> None:
        self._write(math.inf, math.inf)
        if self._size and self.can_revise:
            index, head = self._muxer.finish(self._size)
            with self._undoing():
                self._append(index)
                self._revise(head)

    def _write(self, until: float, overdue: float) -> None:
        sound = sum(each.seconds < until for each in self._audio)
        pictures = self._count_pictures(until, overdue)
        audio, self._audio = self._audio[:sound], self._audio[sound:]
        video, self._video = self._video[:pictures], self._video[pictures:]
        if not audio and not video:
            return
        self._held_size -= sum(len(each.data) for each in audio + video)
        if video and self._video:  # The last lasts until the next.
            step = min(each.time for each in self._video) - max(each.time for each in video)
            video[-1] = video[-1]._replace(duration=min(max(step, 1), 0x7FFF_FFFF))
        part = self._muxer.part(audio, video, self._size or self._muxer.head_size)
        with self._undoing():
            if not self._size:
                part = self._muxer.head() + part
            elif self.can_revise:  # first, since the part may bring a track that the head lacks
                self._revise(self._muxer.head())
            self._append(part)

    def _count_pictures(self, until: float, overdue: float) -> int:
        """A part ends before a picture that is shown after all those before it. Otherwise B-frames
        that belong among its pictures could still come."""
        count, latest = 0, -math.inf
        for index, each in enumerate(self._video):
            if each.seconds > latest:
                if latest >= until:
                    return count
                count, latest = index, each.seconds
        return len(self._video) if latest < overdue else count

    def _append(self, data: bytes) -> None:
        self._write_all(data)
        self._size += len(data)

    def _revise(self, head: bytes) -> None:
        self._file.seek(0)
        self._write_all(head)
        self._file.seek(self._size)

    def _write_all(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._file.write(rest) :]

    @contextlib.contextmanager
    def _undoing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            with contextlib.suppress(OSError), self._file:
                self._file.truncate(self._size)
            raise OSError(error.errno, error.strerror, str(self._path)) from None
